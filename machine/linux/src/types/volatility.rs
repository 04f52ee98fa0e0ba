//! A kernel's types and symbols in the Intermediate Symbol Format of Volatility 3.

use std::collections::HashSet;

use base64::prelude::*;
use serde_json::{Map, Value, json};

use super::{Type, Types, kind};
use crate::KernelNotes;

/// Of pointers and arrays, one inside the other.
const MAX_DEPTH: usize = 16;
/// The kernel allows no longer one.
const MAX_NAME: usize = 512;
/// Debian's kernels come to a tenth of this, in types that are mentioned and bytes of their names.
const BUDGET: usize = 128 << 20;
const MENTION: usize = 64;

/// BTF gives no global variable's type, so here are those that Volatility's plugins ask for.
const VARIABLES: [(&str, &str); 26] = [
    ("init_task", "task_struct"),
    ("init_mm", "mm_struct"),
    ("init_files", "files_struct"),
    ("init_net", "net"),
    ("init_pid_ns", "pid_namespace"),
    ("modules", "list_head"),
    ("net_namespace_list", "list_head"),
    ("tty_drivers", "list_head"),
    ("bpf_kallsyms", "list_head"),
    ("ftrace_mod_maps", "list_head"),
    ("ftrace_list_end", "ftrace_ops"),
    ("ftrace_ops_list", "*ftrace_ops"),
    ("keyboard_notifier_list", "atomic_notifier_head"),
    ("socket_file_ops", "file_operations"),
    ("sockfs_dentry_operations", "dentry_operations"),
    ("iomem_resource", "resource"),
    ("mod_tree", "mod_tree_root"),
    ("module_kset", "*kset"),
    ("prb", "*printk_ringbuffer"),
    ("prog_idr", "idr"),
    ("log_buf", "*char"),
    ("log_buf_len", "unsigned int"),
    ("cap_last_cap", "int"),
    ("vmemmap_base", "long unsigned int"),
    ("_text", "char"),
    ("_etext", "char"),
];

#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error("the kernel has no symbol table (CONFIG_KALLSYMS)")]
    NoSymbols,
    #[error("the kernel has no usable description of its types (CONFIG_DEBUG_INFO_BTF)")]
    NoTypes,
    #[error("the kernel's types are far larger than any real kernel's")]
    TooLarge,
}

struct Table<'a> {
    types: &'a Types,
    /// By ID. Volatility has one space for the names of structures and enumerations.
    names: Vec<String>,
    spent: usize,
}

fn base(name: &str) -> Value {
    json!({ "kind": "base", "name": name })
}

impl<'a> Table<'a> {
    fn new(types: &'a Types) -> Self {
        let all = || (1..).map_while(|id| Some((id, types.get(id)?)));
        let mut table = Self {
            types,
            names: vec![String::new(); types.starts.len() + 1],
            spent: 0,
        };
        let mut taken = HashSet::new();
        let own = all()
            .filter(|(_, it)| it.kind != kind::TYPEDEF)
            .map(|(id, it)| (id, it.name));
        // As `atomic_t` is, a type with no name is known by its first typedef.
        let lent = all()
            .filter(|(_, it)| it.kind == kind::TYPEDEF)
            .map(|(_, it)| (it.size_or_type, it.name));
        for (id, name) in own
            .chain(lent)
            .filter(|&(id, _)| types.get(id).is_some_and(|it| Self::kind(it).is_some()))
        {
            let name = table.text(name);
            if table.names[id as usize].is_empty() && !name.is_empty() && taken.insert(name.clone())
            {
                table.names[id as usize] = name;
            }
        }
        (0..)
            .zip(&mut table.names)
            .filter(|(_, name)| name.is_empty())
            .for_each(|(id, name)| *name = format!("unnamed_{id}"));
        table
    }

    fn kind(of: Type) -> Option<&'static str> {
        match of.kind {
            kind::STRUCT => Some("struct"),
            kind::UNION => Some("union"),
            kind::ENUM | kind::ENUM64 => Some("enum"),
            _ => None,
        }
    }

    fn text(&mut self, string: u32) -> String {
        let rest = self.types.btf[self.types.strings.clone()]
            .get(string as usize..)
            .unwrap_or_default();
        let length = rest
            .iter()
            .take(if self.spent < BUDGET { MAX_NAME } else { 0 })
            .take_while(|&&byte| byte != 0)
            .count();
        self.spent += length;
        String::from_utf8_lossy(&rest[..length]).into()
    }

    fn mention(&mut self, id: u32, depth: usize) -> Value {
        self.spent += MENTION;
        let Some(found) = self
            .types
            .get(id)
            .filter(|_| depth < MAX_DEPTH && self.spent < BUDGET)
        else {
            return base("void");
        };
        match found.kind {
            _ if let Some(kind) = Self::kind(found) => {
                json!({ "kind": kind, "name": self.names[id as usize] })
            }
            kind::INT | kind::FLOAT => base(&self.text(found.name)),
            kind::FORWARD => {
                json!({ "kind": if found.flag { "union" } else { "struct" }, "name": self.text(found.name) })
            }
            kind::POINTER => {
                json!({ "kind": "pointer", "subtype": self.mention(found.size_or_type, depth + 1) })
            }
            kind::ARRAY if let Some([element, _, count]) = found.entries().next() => {
                json!({ "kind": "array", "count": count, "subtype": self.mention(element, depth + 1) })
            }
            kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG => {
                self.mention(found.size_or_type, depth + 1)
            }
            kind::PROTOTYPE => json!({ "kind": "function" }),
            _ => base("void"),
        }
    }

    fn structure(&mut self, of: Type) -> Value {
        let mut fields = Map::new();
        for (place, [name, id, offset]) in of.entries().enumerate() {
            let width = offset >> 24;
            let bit = u64::from(offset & 0xff_ffff);
            let mut field = json!({ "type": self.mention(id, 0), "offset": bit / 8 });
            if width > 0 {
                let size = self
                    .types
                    .get(id)
                    .and_then(|it| self.types.size(it))
                    .unwrap_or(1)
                    .clamp(1, 16);
                let bits = json!({ "kind": "bitfield", "bit_position": bit % (8 * size), "bit_length": width, "type": field["type"] });
                field = json!({ "type": bits, "offset": bit / (8 * size) * size });
            } else if name == 0 {
                field["anonymous"] = true.into();
            }
            fields.insert(
                if name == 0 {
                    format!("unnamed_field_{place}")
                } else {
                    self.text(name)
                },
                field,
            );
        }
        json!({ "kind": Self::kind(of), "size": of.size_or_type, "fields": fields })
    }

    fn enumeration(&mut self, of: Type) -> Value {
        let values: Vec<(u32, i64)> = match of.kind {
            kind::ENUM if of.flag => of
                .entries()
                .map(|[name, value]| (name, (value as i32).into()))
                .collect(),
            kind::ENUM => of
                .entries()
                .map(|[name, value]| (name, value.into()))
                .collect(),
            _ => of
                .entries()
                .map(|[name, low, high]| (name, i64::from(high) << 32 | i64::from(low)))
                .collect(),
        };
        let base = match of.size_or_type {
            1 => "unsigned char",
            2 => "short unsigned int",
            8 => "long unsigned int",
            _ if of.flag => "int",
            _ => "unsigned int",
        };
        let constants = Map::from_iter(
            values
                .into_iter()
                .map(|(name, value)| (self.text(name), value.into())),
        );
        json!({ "size": of.size_or_type, "base": base, "constants": constants })
    }
}

fn number(kind: &str, size: u32, signed: bool) -> Value {
    json!({ "kind": kind, "size": size, "signed": signed, "endian": "little" })
}

impl KernelNotes {
    /// It has the addresses that the kernel was linked at, and so serves every run of it.
    pub fn volatility_table(&self) -> Result<Value, TableError> {
        let all = self.symbols.as_ref().ok_or(TableError::NoSymbols)?;
        let types = self.types.as_ref().ok_or(TableError::NoTypes)?;
        let mut table = Table::new(types);
        let [mut bases, mut structures, mut enumerations, mut symbols] =
            [(); 4].map(|()| Map::new());
        bases.extend([
            ("void".into(), number("void", 0, false)),
            ("pointer".into(), number("int", 8, false)),
        ]);
        for (id, found) in (1..).map_while(|id| Some((id as usize, types.get(id)?))) {
            let (into, name, value) = match found.kind {
                kind::STRUCT | kind::UNION => (
                    &mut structures,
                    table.names[id].clone(),
                    table.structure(found),
                ),
                kind::ENUM | kind::ENUM64 => (
                    &mut enumerations,
                    table.names[id].clone(),
                    table.enumeration(found),
                ),
                kind::FLOAT => (
                    &mut bases,
                    table.text(found.name),
                    number("float", found.size_or_type, true),
                ),
                kind::INT => {
                    let name = table.text(found.name);
                    let encoding = found.entries().next().map_or(0, |[word]| word >> 24);
                    let kind = if encoding & 4 != 0 {
                        "bool"
                    } else if name.ends_with("char") {
                        "char"
                    } else {
                        "int"
                    };
                    (
                        &mut bases,
                        name,
                        number(kind, found.size_or_type, encoding & 1 != 0),
                    )
                }
                _ => continue,
            };
            into.insert(name, value);
        }
        for symbol in all.iter() {
            symbols
                .entry(symbol.name)
                .or_insert_with(|| json!({ "address": symbol.address }));
        }
        for (variable, written) in VARIABLES {
            let name = written.trim_start_matches('*');
            let kind = if structures.contains_key(name) {
                "struct"
            } else {
                "base"
            };
            let plain = json!({ "kind": kind, "name": name });
            if let Some(symbol) = symbols
                .get_mut(variable)
                .filter(|_| kind == "struct" || bases.contains_key(name))
            {
                symbol["type"] = if name == written {
                    plain
                } else {
                    json!({ "kind": "pointer", "subtype": plain })
                };
            }
        }
        if let Some(extent) = all
            .address("taint_flags")
            .and_then(|start| all.surrounding(start))
            && let Some(count) = types
                .size_of("taint_flag")
                .and_then(|size| (extent.end - extent.start).checked_div(size))
            && let Some(symbol) = symbols.get_mut("taint_flags")
        {
            symbol["type"] = json!({ "kind": "array", "count": count, "subtype": { "kind": "struct", "name": "taint_flag" } });
        }
        // Volatility knows a dump's kernel by this.
        if let Some(symbol) = symbols.get_mut("linux_banner") {
            let banner = format!("{}\n\0", self.banner);
            symbol["type"] =
                json!({ "kind": "array", "count": banner.len(), "subtype": base("char") });
            symbol["constant_data"] = BASE64_STANDARD.encode(banner).into();
        }
        let producer = json!({ "name": "reprise", "version": env!("CARGO_PKG_VERSION") });
        let metadata = json!({ "format": "6.2.0", "producer": producer, "linux": {} });
        let parts = [
            ("base_types", bases),
            ("user_types", structures),
            ("enums", enumerations),
            ("symbols", symbols),
        ];
        let parts = parts
            .into_iter()
            .map(|(name, part)| (name, part.into()))
            .chain([("metadata", metadata)]);
        if table.spent < BUDGET {
            Ok(parts.collect::<Value>())
        } else {
            Err(TableError::TooLarge)
        }
    }
}
