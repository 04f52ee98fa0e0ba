//! What is kept of an ELF file: its build ID, its layout and its symbols.

use std::ops::Range;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{FileKind, LittleEndian as LE, ReadRef};

/// Of a symbol. Many may share one long name, so each look at one must be short.
const NAME_SHOWN: usize = 512;
/// Linkers make them of 8 to 32 bytes.
const LONGEST_BUILD_ID: usize = 64;
/// Linux runs no program that has more.
const LONGEST_SEGMENT_TABLE: usize = 2048;

#[derive(Default)]
pub struct Program {
    pub build_id: Option<Vec<u8>>,
    /// The parts of the file that are loaded, and the addresses they were linked at.
    segments: Vec<(Range<u64>, u64)>,
    /// The first of those that is executable.
    pub code: Option<(Range<u64>, u64)>,
    /// Sorted, with one name for each address.
    symbols: Vec<Symbol>,
    names: Vec<u8>,
}

struct Symbol {
    addresses: Range<u64>,
    /// An offset in `names`.
    name: usize,
    /// Whether it is data, with a size of its own.
    is_variable: bool,
}

impl Program {
    /// How many addresses have a name, in `.symtab` or in `.dynsym`.
    pub fn symbol_count(&self) -> usize {
        self.symbols.len()
    }

    /// The symbol that covers this offset in the file, and how far into it that is.
    pub fn symbol_at(&self, offset: u64) -> Option<(String, u64)> {
        let (file, linked) = self
            .segments
            .iter()
            .find(|(file, _)| file.contains(&offset))?;
        let address = linked.wrapping_add(offset - file.start);
        let symbol = self.covering(address)?;
        Some((self.name_of(symbol), address - symbol.addresses.start))
    }

    /// The variable that was linked at this address, and all of its addresses.
    pub(super) fn variable_at(&self, address: u64) -> Option<(String, Range<u64>)> {
        let symbol = self.covering(address).filter(|symbol| symbol.is_variable)?;
        Some((self.name_of(symbol), symbol.addresses.clone()))
    }

    fn covering(&self, address: u64) -> Option<&Symbol> {
        let before = &self.symbols[..self
            .symbols
            .partition_point(|symbol| symbol.addresses.start <= address)];
        before
            .last()
            .filter(|symbol| symbol.addresses.contains(&address))
    }

    fn name_of(&self, symbol: &Symbol) -> String {
        let name = symbol.name(&self.names);
        let is_cut = self
            .names
            .get(symbol.name + name.len())
            .is_some_and(|&letter| letter != 0);
        String::from_utf8_lossy(name).into_owned() + if is_cut { "..." } else { "" }
    }

    /// Where in the file the byte is that was linked at this address.
    pub fn offset_of(&self, linked: u64) -> Option<u64> {
        self.segments.iter().find_map(|(file, start)| {
            let offset = linked.checked_sub(*start)?.checked_add(file.start)?;
            file.contains(&offset).then_some(offset)
        })
    }

    /// The address that the start of the file was linked at.
    pub fn base(&self) -> u64 {
        self.segments
            .first()
            .map_or(0, |(file, linked)| linked.wrapping_sub(file.start))
    }

    /// Each name, with the addresses that it was linked at.
    pub fn symbols(&self) -> impl Iterator<Item = (&[u8], Range<u64>)> {
        self.symbols
            .iter()
            .map(|symbol| (symbol.name(&self.names), symbol.addresses.clone()))
    }

    #[doc(hidden)]
    pub fn parse<'a>(file: impl ReadRef<'a>) -> Option<Self> {
        match FileKind::parse(file).ok()? {
            FileKind::Elf32 => Self::parse_as::<FileHeader32<LE>>(file),
            FileKind::Elf64 => Self::parse_as::<FileHeader64<LE>>(file),
            _ => None,
        }
    }

    fn parse_as<'a, Elf: FileHeader<Endian = LE>>(file: impl ReadRef<'a>) -> Option<Self> {
        let header = Elf::parse(file).ok()?;
        let mut program = Self::default();
        for segment in header
            .program_headers(LE, file)
            .ok()?
            .iter()
            .take(LONGEST_SEGMENT_TABLE)
        {
            if segment.p_type(LE) == elf::PT_LOAD {
                let (offset, size) = segment.file_range(LE);
                program.segments.push((
                    offset..offset.saturating_add(size),
                    segment.p_vaddr(LE).into(),
                ));
                if program.code.is_none() && segment.p_flags(LE).contains(elf::PF_X) {
                    program.code = program.segments.last().cloned();
                }
            }
            let notes = segment
                .notes(LE, file)
                .ok()
                .flatten()
                .into_iter()
                .flatten()
                .map_while(Result::ok);
            let mut ids = notes.filter(|note| {
                (note.name(), note.n_type(LE)) == (elf::ELF_NOTE_GNU, elf::NT_GNU_BUILD_ID)
            });
            if let Some(id) = ids.find(|note| note.desc().len() <= LONGEST_BUILD_ID) {
                program.build_id = Some(id.desc().into());
            }
        }
        // Nothing that runs a program reads its sections, so they may be missing or nonsense.
        let sections = header.section_headers(LE, file).unwrap_or_default();
        for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
            program.add_table::<Elf>(file, sections, kind);
        }

        let names = &program.names;
        program
            .symbols
            .retain(|symbol| !symbol.name(names).is_empty());
        // Of aliases, `write` is kept and not `__libc_write`.
        program.symbols.sort_by_cached_key(|symbol| {
            let name = symbol.name(names);
            (
                symbol.addresses.start,
                name.iter().take_while(|&&letter| letter == b'_').count(),
                name.len(),
            )
        });
        program
            .symbols
            .dedup_by_key(|symbol| symbol.addresses.start);
        program.symbols.shrink_to_fit();
        Some(program)
    }

    fn add_table<'a, Elf: FileHeader<Endian = LE>>(
        &mut self,
        file: impl ReadRef<'a>,
        sections: &[Elf::SectionHeader],
        kind: elf::SectionType,
    ) -> Option<()> {
        let table = sections
            .iter()
            .find(|section| section.sh_type(LE) == kind)?;
        let entries: &[Elf::Sym] = table.data_as_array(LE, file).ok()?;
        let names = sections
            .get(table.sh_link(LE) as usize)?
            .data(LE, file)
            .ok()?;
        let base = self.names.len();
        self.names.extend(names);
        self.symbols.extend(entries.iter().filter_map(|entry| {
            let kinds = [
                elf::STT_NOTYPE,
                elf::STT_OBJECT,
                elf::STT_FUNC,
                elf::STT_GNU_IFUNC,
            ];
            let section = sections.get(entry.st_shndx(LE).index()? as usize)?;
            let start: u64 = entry.st_value(LE).into();
            // A label in assembly has no size, and stands until the next symbol or its section's
            // end.
            let end = match entry.st_size(LE).into() {
                0 => section
                    .sh_addr(LE)
                    .into()
                    .checked_add(section.sh_size(LE).into())?,
                size => start.checked_add(size)?,
            };
            (kinds.contains(&entry.st_type()) && start < end).then(|| Symbol {
                addresses: start..end,
                name: base + entry.st_name(LE) as usize,
                is_variable: entry.st_type() == elf::STT_OBJECT && entry.st_size(LE).into() != 0,
            })
        }));
        Some(())
    }
}

impl Symbol {
    fn name<'a>(&self, names: &'a [u8]) -> &'a [u8] {
        let rest = names.get(self.name..).unwrap_or_default();
        &rest[..rest
            .iter()
            .take(NAME_SHOWN)
            .take_while(|&&letter| letter != 0)
            .count()]
    }
}
