//! An unpacked kernel, addressed as it will be in memory.

pub(crate) mod kaslr;
mod unpack;

use std::io;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{EM_X86_64, ET_EXEC, FileHeader64, PT_LOAD, SHF_EXECINSTR};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};

use self::kaslr::Placement;
use crate::{Symbols, kallsyms};

/// The kernel's image is linked as if physical memory were mapped here.
pub const IMAGE_MAP: u64 = 0xffff_ffff_8000_0000;

#[derive(Debug, thiserror::Error)]
pub enum KernelError {
    #[error("it is not an x86-64 kernel; give a bzImage, such as /boot/vmlinuz-*, or a vmlinux")]
    NotAKernel,
    #[error("it unpacks to the limit of {0} MiB or more, which no real kernel does")]
    TooLarge(u64),
    #[error("it is cut short; copy it again")]
    Truncated,
    #[error("it is packed with none of gzip, LZ4, xz and zstd; give its vmlinux instead")]
    Compression,
    #[error("it cannot be unpacked ({0}); copy it again")]
    Damaged(io::Error),
}

pub(crate) struct Segment {
    pub physical: u64,
    pub file: Range<usize>,
    pub memory_size: u64,
}

#[derive(Clone)]
pub(crate) struct Section {
    pub name: String,
    pub address: u64,
    pub file: Range<usize>,
    pub executable: bool,
}

impl Section {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.file.len() as u64
    }
}

/// A kernel's ELF image, which can be moved and patched before it is loaded.
pub struct Kernel {
    pub(crate) elf: Vec<u8>,
    pub(crate) elf_size: usize,
    /// A physical address, to be entered in 64-bit mode.
    pub(crate) entry: u64,
    pub(crate) segments: Vec<Segment>,
    pub(crate) sections: Vec<Section>,
    pub(crate) placement: Option<Placement>,
}

impl Kernel {
    /// Reads a bzImage or a vmlinux.
    pub fn parse(file: &[u8]) -> Result<Self, KernelError> {
        let elf = unpack::unpack(file)?;
        tracing::debug!(bytes = elf.len(), "unpacked the kernel");
        let header = FileHeader64::<LE>::parse(&*elf).map_err(|_| KernelError::NotAKernel)?;
        if (header.e_machine(LE), header.e_type(LE)) != (EM_X86_64, ET_EXEC) {
            return Err(KernelError::NotAKernel);
        }
        let within = |(offset, size): (u64, u64)| {
            let range = offset as usize..offset.saturating_add(size) as usize;
            elf.get(range.clone())
                .map(|_| range)
                .ok_or(KernelError::Truncated)
        };

        let mut segments = Vec::new();
        for segment in header
            .program_headers(LE, &*elf)
            .map_err(|_| KernelError::Truncated)?
        {
            // These mark an ordinary program.
            if segment.p_type(LE) == object::elf::PT_INTERP
                || segment.p_type(LE) == object::elf::PT_TLS
            {
                return Err(KernelError::NotAKernel);
            }
            if segment.p_type(LE) == PT_LOAD {
                let physical = segment.p_paddr(LE);
                let memory_size = segment.p_memsz(LE);
                segments.push(Segment {
                    physical,
                    file: within(segment.file_range(LE))?,
                    memory_size,
                });
            }
        }

        let mut sections = Vec::new();
        let table = header
            .sections(LE, &*elf)
            .map_err(|_| KernelError::Truncated)?;
        for section in table.iter() {
            let (Some(file), address) = (section.file_range(LE), section.sh_addr(LE)) else {
                continue;
            };
            if address != 0 && address.checked_add(file.1).is_some() {
                sections.push(Section {
                    name: String::from_utf8_lossy(
                        table.section_name(LE, section).unwrap_or_default(),
                    )
                    .into(),
                    address,
                    file: within(file)?,
                    executable: section.sh_flags(LE).contains(SHF_EXECINSTR),
                });
            }
        }
        // The table of sections comes last.
        let elf_size = header.e_shoff(LE) as usize + size_of_val(table.iter().as_slice());
        Ok(Self {
            entry: header.e_entry(LE),
            elf,
            elf_size,
            segments,
            sections,
            placement: None,
        })
    }

    /// The kernel's own symbol table, if it was built with one.
    pub fn symbols(&self) -> Option<Symbols> {
        let rodata = self.section(".rodata")?;
        let text = self.section(".text")?;
        kallsyms::parse(&self.elf[rodata.file.clone()], rodata.address, text.address)
    }

    /// What follows the ELF image in the file.
    pub(crate) fn trailer(&self) -> &[u8] {
        self.elf.get(self.elf_size..).unwrap_or_default()
    }

    pub(crate) fn physical_end(&self) -> u64 {
        let end = |s: &Segment| {
            s.physical
                .saturating_add(s.memory_size.max(s.file.len() as u64))
        };
        self.segments.iter().map(end).max().unwrap_or(0)
    }

    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name)
    }

    pub(crate) fn contents(&self, section: &str) -> Option<&[u8]> {
        Some(&self.elf[self.section(section)?.file.clone()])
    }

    fn file_range(&self, address: u64) -> Range<usize> {
        let section = self
            .sections
            .iter()
            .find(|section| section.addresses().contains(&address));
        section.map_or(0..0, |section| {
            section.file.start + (address - section.address) as usize..section.file.end
        })
    }

    /// The bytes from `address` to the end of its section.
    pub(crate) fn at(&self, address: u64) -> &[u8] {
        &self.elf[self.file_range(address)]
    }

    pub(crate) fn at_mut(&mut self, address: u64) -> &mut [u8] {
        let range = self.file_range(address);
        &mut self.elf[range]
    }
}
