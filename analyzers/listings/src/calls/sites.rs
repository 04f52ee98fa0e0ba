//! The places in an ELF file at which a call of a named function can be seen.
//!
//! A function that the file defines is seen as it begins. One that it imports is seen at the
//! instruction that goes through its slot of the GOT, since a stripped library does not name the
//! `strlen` that it chooses.

use std::borrow::Cow;
use std::rc::Rc;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{ElfFile, FileHeader, Sym};
use object::{
    FileKind, LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable,
    RelocationTarget, SectionKind,
};
use reprise_pass::Fault;
use rustc_hash::FxHashMap;

/// In bytes. A longer name is matched whole, and shown with `...`.
const NAME_SHOWN: usize = 512;
/// Linux runs no program that has more segments.
const LONGEST_SEGMENT_TABLE: usize = 2048;
/// The length of each instruction that goes through a slot of the GOT.
pub const LENGTH: u64 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Function,
    /// A jump, as in the PLT. The caller's return address is on the stack.
    Stub,
    /// A call through the GOT, which has yet to store its return address.
    Call,
}

#[derive(Clone, Debug)]
pub struct Site {
    pub name: Rc<str>,
    pub kind: Kind,
}

/// The sites in a file, by their offsets. `wanted` chooses by a name, and by whether it is
/// imported.
pub fn find(
    mut file: Vec<u8>,
    wanted: impl FnMut(&str, bool) -> bool,
) -> Result<Vec<(u64, Site)>, Fault> {
    // A CGC executable is ELF under another name.
    if file.starts_with(b"\x7fCGC") {
        file[..4].copy_from_slice(&elf::ELFMAG);
    }
    match FileKind::parse(&*file) {
        Ok(FileKind::Elf32) => find_in::<FileHeader32<LittleEndian>>(&file, wanted),
        Ok(FileKind::Elf64) => find_in::<FileHeader64<LittleEndian>>(&file, wanted),
        // Such as the code that a compiler makes at run time, which has no names.
        _ => Some(Vec::new()),
    }
    .ok_or(Fault::Corrupt("the ELF file of a program or a library"))
}

fn name_of<'a>(symbol: &impl ObjectSymbol<'a>) -> Option<Cow<'a, str>> {
    symbol
        .name_bytes()
        .ok()
        .filter(|name| !name.is_empty())
        .map(String::from_utf8_lossy)
}

fn shown(name: &str) -> Rc<str> {
    match name.len() {
        ..=NAME_SHOWN => name.into(),
        _ => format!("{}...", &name[..name.floor_char_boundary(NAME_SHOWN)]).into(),
    }
}

/// There are none if the file is corrupt.
fn find_in<Elf: FileHeader>(
    bytes: &[u8],
    mut wanted: impl FnMut(&str, bool) -> bool,
) -> Option<Vec<(u64, Site)>> {
    let file = ElfFile::<Elf>::parse(bytes).ok()?;
    let segments = Vec::from_iter(
        file.segments()
            .take(LONGEST_SEGMENT_TABLE)
            .map(|it| (it.address(), it.file_range())),
    );
    let offset = |address: u64| {
        segments.iter().find_map(|&(start, (offset, size))| {
            address
                .checked_sub(start)
                .filter(|&into| into < size)?
                .checked_add(offset)
        })
    };
    let functions = file.symbols().chain(file.dynamic_symbols());
    let functions = functions
        .filter(|symbol| symbol.elf_symbol().st_type() == elf::STT_FUNC && !symbol.is_undefined());
    let mut sites = Vec::from_iter(functions.filter_map(|symbol| {
        let name = name_of(&symbol).filter(|name| wanted(name, false))?;
        Some((
            offset(symbol.address())?,
            Site {
                name: shown(&name),
                kind: Kind::Function,
            },
        ))
    }));
    // Of aliases, `write` is kept and not `__libc_write`.
    sites.sort_by_key(|(offset, site)| (*offset, site.name.starts_with('_'), site.name.len()));
    sites.dedup_by_key(|(offset, _)| *offset);

    let slots = FxHashMap::from_iter(file.dynamic_relocations().into_iter().flatten().filter_map(
        |(slot, relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else {
                return None;
            };
            let symbol = file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
            Some((
                slot,
                shown(&name_of(&symbol).filter(|name| wanted(name, true))?),
            ))
        },
    ));
    let got = [".got.plt", ".got"]
        .iter()
        .find_map(|name| file.section_by_name(name))
        .map_or(0, |it| it.address());
    let mut unread = bytes.len();
    for section in file
        .sections()
        .filter(|section| !slots.is_empty() && section.kind() == SectionKind::Text)
    {
        let code = section.data().ok()?;
        // Only sections that overlap can hold more than the file does.
        unread = unread.checked_sub(code.len())?;
        for (position, &[opcode, form, a, b, c, d]) in (0..).zip(code.array_windows()) {
            let address = section.address().wrapping_add(position);
            let number = i32::from_le_bytes([a, b, c, d]);
            let base = match (opcode, form) {
                (0xff, 0x15 | 0x25) if file.is_64() => address.wrapping_add(LENGTH),
                (0xff, 0x15 | 0x25) => 0,
                (0xff, 0x93 | 0xa3) if !file.is_64() => got,
                _ => continue,
            };
            let kind = if form & 0x20 == 0 {
                Kind::Call
            } else {
                Kind::Stub
            };
            let site = slots
                .get(&base.wrapping_add_signed(number.into()))
                .map(|name| Site {
                    name: name.clone(),
                    kind,
                });
            sites.extend(offset(address).zip(site));
        }
    }
    Some(sites)
}
