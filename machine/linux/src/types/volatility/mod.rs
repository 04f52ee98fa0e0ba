//! A kernel's types and symbols in the Intermediate Symbol Format of Volatility 3.

mod format;

use std::collections::{BTreeMap, HashSet};

use base64::prelude::*;
pub use format::VolatilityTable;
use format::{BaseType, Enumeration, Field, Structure, Symbol, TypeRef};

use super::{Type, Types, kind};
use crate::Symbols;

/// The deepest nesting of pointers and arrays.
const MAX_DEPTH: usize = 16;
/// The kernel allows no longer one.
const MAX_NAME: usize = 512;
/// Debian's kernels come to a tenth of this, in types that are mentioned and bytes of their names.
const BUDGET: usize = 128 << 20;
const TYPE_REF_COST: usize = 64;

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

/// Turns BTF's types into Volatility's, within a budget.
struct Converter<'a> {
    types: &'a Types,
    /// By ID. Volatility has one space for the names of structures and enumerations.
    names: Vec<String>,
    spent: usize,
}

impl<'a> Converter<'a> {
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
        let typedefs = all()
            .filter(|(_, it)| it.kind == kind::TYPEDEF)
            .map(|(_, it)| (it.size_or_type, it.name));
        for (id, name) in own
            .chain(typedefs)
            .filter(|&(id, _)| types.get(id).is_some_and(|it| Self::has_tag(it)))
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

    /// Whether it is one of the kinds that share Volatility's space of names.
    fn has_tag(of: Type) -> bool {
        matches!(
            of.kind,
            kind::STRUCT | kind::UNION | kind::ENUM | kind::ENUM64
        )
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

    fn type_ref(&mut self, id: u32, depth: usize) -> TypeRef {
        self.spent += TYPE_REF_COST;
        let Some(found) = self
            .types
            .get(id)
            .filter(|_| depth < MAX_DEPTH && self.spent < BUDGET)
        else {
            return TypeRef::base("void");
        };
        let name = || self.names[id as usize].clone();
        match found.kind {
            kind::STRUCT => TypeRef::Struct { name: name() },
            kind::UNION => TypeRef::Union { name: name() },
            kind::ENUM | kind::ENUM64 => TypeRef::Enum { name: name() },
            kind::INT | kind::FLOAT => TypeRef::base(&self.text(found.name)),
            kind::FORWARD if found.flag => TypeRef::Union {
                name: self.text(found.name),
            },
            kind::FORWARD => TypeRef::Struct {
                name: self.text(found.name),
            },
            kind::POINTER => self.type_ref(found.size_or_type, depth + 1).pointer(),
            kind::ARRAY if let Some([element, _, count]) = found.entries().next() => {
                self.type_ref(element, depth + 1).array(count.into())
            }
            kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG => {
                self.type_ref(found.size_or_type, depth + 1)
            }
            kind::PROTOTYPE => TypeRef::Function,
            _ => TypeRef::base("void"),
        }
    }

    fn structure(&mut self, of: Type) -> Structure {
        let mut fields = BTreeMap::new();
        for (index, [name, id, offset]) in of.entries().enumerate() {
            let width = offset >> 24;
            let bit = u64::from(offset & 0xff_ffff);
            let mut field = Field {
                anonymous: name == 0 && width == 0,
                offset: bit / 8,
                r#type: self.type_ref(id, 0),
            };
            if width > 0 {
                let size = self
                    .types
                    .get(id)
                    .and_then(|it| self.types.size(it))
                    .unwrap_or(1)
                    .clamp(1, 16);
                field.offset = bit / (8 * size) * size;
                field.r#type = TypeRef::Bitfield {
                    bit_length: width,
                    bit_position: bit % (8 * size),
                    r#type: field.r#type.into(),
                };
            }
            let name = match name {
                0 => format!("unnamed_field_{index}"),
                _ => self.text(name),
            };
            fields.insert(name, field);
        }
        let kind = if of.kind == kind::UNION {
            "union"
        } else {
            "struct"
        };
        Structure {
            fields,
            kind,
            size: of.size_or_type,
        }
    }

    fn enumeration(&mut self, of: Type) -> Enumeration {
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
        let constants = values
            .into_iter()
            .map(|(name, value)| (self.text(name), value))
            .collect();
        Enumeration {
            base,
            constants,
            size: of.size_or_type,
        }
    }

    fn add_type(&mut self, table: &mut VolatilityTable, id: usize, found: Type) {
        match found.kind {
            kind::STRUCT | kind::UNION => {
                table
                    .user_types
                    .insert(self.names[id].clone(), self.structure(found));
            }
            kind::ENUM | kind::ENUM64 => {
                table
                    .enums
                    .insert(self.names[id].clone(), self.enumeration(found));
            }
            kind::FLOAT => {
                let float = BaseType::new("float", found.size_or_type, true);
                table.base_types.insert(self.text(found.name), float);
            }
            kind::INT => {
                let name = self.text(found.name);
                let encoding = found.entries().next().map_or(0, |[word]| word >> 24);
                let kind = if encoding & 4 != 0 {
                    "bool"
                } else if name.ends_with("char") {
                    "char"
                } else {
                    "int"
                };
                let integer = BaseType::new(kind, found.size_or_type, encoding & 1 != 0);
                table.base_types.insert(name, integer);
            }
            _ => {}
        }
    }
}

impl VolatilityTable {
    pub(crate) fn new(types: &Types, symbols: &Symbols, banner: &str) -> Result<Self, TableError> {
        let mut table = Self::default();
        table.base_types.extend([
            ("void".into(), BaseType::new("void", 0, false)),
            ("pointer".into(), BaseType::new("int", 8, false)),
        ]);
        let mut converter = Converter::new(types);
        for (id, found) in (1..).map_while(|id| Some((id as usize, types.get(id)?))) {
            converter.add_type(&mut table, id, found);
        }
        if converter.spent >= BUDGET {
            return Err(TableError::TooLarge);
        }
        for symbol in symbols.iter() {
            table.symbols.entry(symbol.name.into()).or_insert(Symbol {
                address: symbol.address,
                ..Symbol::default()
            });
        }
        table.type_variables(types, symbols);
        // Volatility knows a dump's kernel by this.
        if let Some(symbol) = table.symbols.get_mut("linux_banner") {
            let banner = format!("{banner}\n\0");
            symbol.r#type = Some(TypeRef::base("char").array(banner.len() as u64));
            symbol.constant_data = Some(BASE64_STANDARD.encode(banner));
        }
        Ok(table)
    }

    /// Gives a type to each variable that Volatility's plugins ask for.
    fn type_variables(&mut self, types: &Types, symbols: &Symbols) {
        for (variable, written) in VARIABLES {
            let name = written.trim_start_matches('*');
            let plain = if self.user_types.contains_key(name) {
                TypeRef::Struct { name: name.into() }
            } else if self.base_types.contains_key(name) {
                TypeRef::base(name)
            } else {
                continue;
            };
            if let Some(symbol) = self.symbols.get_mut(variable) {
                symbol.r#type = Some(if name == written {
                    plain
                } else {
                    plain.pointer()
                });
            }
        }
        if let Some(extent) = symbols
            .address("taint_flags")
            .and_then(|start| symbols.surrounding(start))
            && let Some(count) = types
                .size_of("taint_flag")
                .and_then(|size| (extent.end - extent.start).checked_div(size))
            && let Some(symbol) = self.symbols.get_mut("taint_flags")
        {
            let name = "taint_flag".into();
            symbol.r#type = Some(TypeRef::Struct { name }.array(count));
        }
    }
}
