//! An ELF file that has names for addresses, and none of the bytes there.

use std::ops::Range;

use object::write::elf::{Encoder, FileHeader, FileHeaderLayout, SectionHeader, Sym};
use object::{Endianness, elf};
use reprise_pass::limit;

limit!(
    pub(super) static SYMBOLS = "debug-symbols",
    1 << 20,
    "symbols in one file that `debug` makes for GDB",
    "the rest of that file's code has no symbols",
);

const SECTION_NAMES: &str = "\0.text\0.data\0.symtab\0.strtab\0.debug_frame\0";

/// Builds such a file. Its sections of code and data are `SHT_NOBITS`.
pub(super) struct SymbolFile {
    encoder: Encoder<Endianness>,
    sections: Vec<SectionHeader>,
    symbols: Vec<u8>,
    /// The string table: the sections' names, and then the symbols'.
    names: Vec<u8>,
}

/// The offset of a section's name in the string table.
fn name(section: &str) -> u32 {
    SECTION_NAMES.find(section).expect("it is listed") as u32
}

fn machine(is_64: bool) -> elf::Machine {
    if is_64 { elf::EM_X86_64 } else { elf::EM_386 }
}

impl SymbolFile {
    /// Begins a file for a program whose words have this many bytes.
    pub fn new(word_size: u8) -> Self {
        let encoder = Encoder::new(Endianness::Little, word_size == 8, machine(word_size == 8));
        let mut symbols = Vec::new();
        encoder.null_symbol(&mut symbols);
        Self {
            encoder,
            sections: Vec::new(),
            symbols,
            names: SECTION_NAMES.into(),
        }
    }

    pub fn add_section(&mut self, addresses: Range<u64>, is_code: bool) {
        self.sections.push(SectionHeader {
            sh_name: name(if is_code { ".text" } else { ".data" }),
            sh_type: elf::SHT_NOBITS,
            sh_flags: elf::SHF_ALLOC
                | if is_code {
                    elf::SHF_EXECINSTR
                } else {
                    elf::SHF_WRITE
                },
            sh_addr: addresses.start,
            sh_size: addresses.end.saturating_sub(addresses.start),
            sh_addralign: 1,
            ..SectionHeader::default()
        });
    }

    /// Adds a symbol, unless its address is in no section.
    pub fn add_symbol(&mut self, name: &[u8], address: u64, size: u64) {
        let holds = |(_, section): &(u32, &SectionHeader)| {
            address.wrapping_sub(section.sh_addr) < section.sh_size
        };
        let Some((index, section)) = (1..).zip(&self.sections).find(holds) else {
            return;
        };
        // The null symbol stands for the new one in this count.
        if !SYMBOLS.allows(self.symbols.len() / self.encoder.sym_size() as usize) {
            return;
        }
        let is_code = section.sh_flags.contains(elf::SHF_EXECINSTR);
        let symbol = Sym {
            section: Some(index),
            st_name: self.names.len() as u32,
            st_info: elf::SymbolInfo::new(
                elf::STB_GLOBAL,
                if is_code {
                    elf::STT_FUNC
                } else {
                    elf::STT_OBJECT
                },
            ),
            st_other: Default::default(),
            st_shndx: elf::SHN_UNDEF,
            st_value: address,
            st_size: size.min(section.sh_size - address.wrapping_sub(section.sh_addr)),
        };
        self.encoder.symbol(&mut self.symbols, &symbol);
        self.names.extend(
            name.iter()
                .map(|&letter| {
                    if letter.is_ascii_graphic() {
                        letter
                    } else {
                        b'_'
                    }
                })
                .chain([0]),
        );
    }

    /// Returns the file, with these contents for its `.debug_frame` section.
    pub fn finish(self, debug_frame: &[u8]) -> Vec<u8> {
        let Self {
            encoder,
            mut sections,
            symbols,
            names,
        } = self;
        let mut contents = Vec::new();
        let strings = sections.len() as u32 + 1;
        let frames = SectionHeader {
            sh_type: elf::SHT_PROGBITS,
            sh_addralign: 1,
            ..SectionHeader::default()
        };
        for (label, header, bytes) in [
            (".strtab", encoder.strtab_section_header(), &names[..]),
            (
                ".symtab",
                encoder.symtab_section_header(strings, 1),
                &symbols,
            ),
            (".debug_frame", frames, debug_frame),
        ] {
            let sh_offset = encoder.file_header_size() + contents.len() as u64;
            sections.push(SectionHeader {
                sh_name: name(label),
                sh_offset,
                sh_size: bytes.len() as u64,
                ..header
            });
            contents.extend(bytes);
            contents.resize(contents.len().next_multiple_of(8), 0);
        }
        let layout = FileHeaderLayout {
            e_shoff: encoder.file_header_size() + contents.len() as u64,
            section_num: sections.len() as u32 + 1,
            shstrtab_index: strings,
            ..FileHeaderLayout::default()
        };
        let header = FileHeader {
            e_type: elf::ET_EXEC,
            e_machine: machine(encoder.is_64()),
            ..FileHeader::default()
        };
        let mut file = Vec::new();
        encoder
            .file_header(&mut file, &header, &layout)
            .expect("it has no segments to count");
        file.extend(contents);
        encoder.null_section_header(&mut file, &layout);
        sections
            .iter()
            .for_each(|section| encoder.section_header(&mut file, section));
        file
    }
}
