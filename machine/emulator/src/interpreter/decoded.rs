//! Instructions that were decoded lately. Each is checked against the bytes just fetched, so no
//! write to code ever has to be noticed here.

use iced_x86::Instruction;

const ENTRIES: usize = 1 << 14;

#[derive(Clone, Copy, Default)]
struct Entry {
    insn: Instruction,
    bitness: u32,
    bytes: [u8; 16],
}

/// A cache of decoded instructions, for one CPU profile.
pub(crate) struct Decoded(Box<[Entry]>);

impl Default for Decoded {
    fn default() -> Self {
        Self(vec![Entry::default(); ENTRIES].into())
    }
}

fn slot(rip: u64) -> usize {
    (rip ^ rip >> 14) as usize % ENTRIES
}

impl Decoded {
    #[inline]
    pub(super) fn get(&self, rip: u64, bitness: u32, bytes: &[u8; 16]) -> Option<&Instruction> {
        let entry = &self.0[slot(rip)];
        (entry.insn.ip() == rip && entry.bitness == bitness && entry.bytes == *bytes)
            .then_some(&entry.insn)
    }

    pub(super) fn insert(
        &mut self,
        insn: Instruction,
        bitness: u32,
        bytes: &[u8; 16],
    ) -> Instruction {
        self.0[slot(insn.ip())] = Entry {
            insn,
            bitness,
            bytes: *bytes,
        };
        insn
    }
}
