//! Finding instructions in the kernel's code.
//!
//! A search for bytes finds candidates, and decoding from the symbol before each one confirms it.

use iced_x86::{Decoder, DecoderOptions, Instruction};
use memchr::{memchr3_iter, memmem};

use super::{CALL, JMP};
use crate::{Kernel, Symbols};

/// No function is longer, and a crafted image must not make each candidate cost the whole text.
const MAX_FUNCTION: u64 = 256 << 10;
const TWO_BYTE_OPCODE: u8 = 0x0f;

pub(super) struct Scan<'a> {
    pub kernel: &'a Kernel,
    symbols: &'a Symbols,
    /// The target and the place of all that looks like a 32-bit branch or a static key's jump,
    /// sorted.
    branches: Vec<(u64, u64)>,
}

fn relative(end: u64, bytes: &[u8]) -> Option<u64> {
    Some(end.wrapping_add_signed(i32::from_le_bytes(*bytes.first_chunk()?).into()))
}

impl<'a> Scan<'a> {
    pub fn new(kernel: &'a Kernel, symbols: &'a Symbols) -> Self {
        let mut scan = Self {
            kernel,
            symbols,
            branches: Vec::new(),
        };
        let mut branches = Vec::new();
        for (address, code) in scan.code() {
            branches.extend(
                memchr3_iter(CALL, JMP, TWO_BYTE_OPCODE, code).filter_map(|at| {
                    let opcode_size = match code[at..] {
                        [TWO_BYTE_OPCODE, 0x80..=0x8f, ..] => 2,
                        [TWO_BYTE_OPCODE, ..] => return None,
                        _ => 1,
                    };
                    let site = address + at as u64;
                    Some((
                        relative(
                            site.wrapping_add(opcode_size as u64 + 4),
                            &code[at + opcode_size..],
                        )?,
                        site,
                    ))
                }),
            );
        }
        if let [Some(start), Some(end)] =
            ["__start___jump_table", "__stop___jump_table"].map(|name| symbols.address(name))
        {
            // Each entry has a site, a target and a key, all relative to themselves.
            let entries = (start..end)
                .step_by(16)
                .zip(kernel.at(start).as_chunks::<16>().0);
            branches.extend(
                entries.filter_map(|(at, entry)| Some((relative(at + 4, &entry[4..])?, at))),
            );
        }
        branches.sort_unstable();
        scan.branches = branches;
        scan
    }

    fn code(&self) -> impl Iterator<Item = (u64, &'a [u8])> {
        let kernel = self.kernel;
        kernel
            .sections
            .iter()
            // Linux 7.2 marks its data as executable, and a moved pointer may look like RDTSC.
            .filter(|section| section.executable && section.name != ".data")
            .map(|section| (section.address, &kernel.elf[section.file.clone()]))
    }

    /// The instructions of the function that holds `address`.
    pub fn function(&self, address: u64) -> Vec<Instruction> {
        let section = self
            .kernel
            .sections
            .iter()
            .find(|section| section.addresses().contains(&address));
        let (Some(section), Some(symbol)) = (section, self.symbols.surrounding(address)) else {
            return Vec::new();
        };
        // The sections of alternatives have no symbols of their own.
        let start = symbol.start.max(section.address);
        let code = self.kernel.at(start);
        let code = &code[..code
            .len()
            .min((symbol.end - start).min(MAX_FUNCTION) as usize)];
        Decoder::with_ip(64, code, start, DecoderOptions::NONE)
            .into_iter()
            .collect()
    }

    /// The addresses of these bytes in the code, whether or not an instruction begins there.
    pub fn find(&self, bytes: &'a [u8]) -> impl Iterator<Item = u64> {
        self.code().flat_map(move |(address, code)| {
            memmem::find_iter(code, bytes).map(move |at| address + at as u64)
        })
    }

    fn branches_from(&self, target: u64) -> &[(u64, u64)] {
        &self.branches[self.branches.partition_point(|&(to, _)| to < target)..]
    }

    /// Whether a branch may land here. `function` is the one that holds the address.
    pub fn may_be_target(&self, address: u64, function: &[Instruction]) -> bool {
        self.branches_from(address)
            .first()
            .is_some_and(|&(to, _)| to == address)
            || function
                .iter()
                .any(|insn| insn.near_branch_target() == address)
    }

    /// The direct calls and jumps to a function from outside it, each with its opcode.
    pub fn callers(&self, function: u64) -> impl Iterator<Item = (u64, u8)> {
        let sites = self
            .branches_from(function)
            .iter()
            .take_while(move |&&(to, _)| to == function);
        sites.filter_map(move |&(_, site)| {
            let opcode = *self
                .kernel
                .at(site)
                .first()
                .filter(|opcode| [CALL, JMP].contains(opcode))?;
            let instructions = self.function(site);
            let outside = instructions.first()?.ip() != function;
            (outside && instructions.iter().any(|insn| insn.ip() == site)).then_some((site, opcode))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::Section;

    #[test]
    fn data_is_not_searched_though_it_is_marked_as_code() {
        const RDTSC: &[u8] = &[0x0f, 0x31];
        let section = |name: &str, address, file| Section {
            name: name.into(),
            address,
            file,
            executable: true,
        };
        let kernel = Kernel {
            elf: RDTSC.repeat(2),
            elf_size: 4,
            entry: 0,
            segments: Vec::new(),
            sections: vec![
                section(".text", 0x1000, 0..2),
                section(".data", 0x2000, 2..4),
            ],
            placement: None,
        };
        let symbols = Symbols::from_columns(Vec::new(), Vec::new(), "\n".into()).unwrap();
        let scan = Scan::new(&kernel, &symbols);
        assert_eq!(Vec::from_iter(scan.find(RDTSC)), [0x1000]);
    }
}
