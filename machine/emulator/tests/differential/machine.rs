//! The little user-mode machine that a case runs on, at the same addresses natively and emulated.

use std::fmt;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use reprise_pc::cpu::{Fpu, Vendor};

pub const PAGE: u64 = 4096;
pub const CODE: Range<u64> = 0x2000_0000..0x2000_2000;
/// Writable but for its last page. Nothing is mapped on either side.
pub const DATA: Range<u64> = 0x2010_0000..0x2010_3000;
pub const WRITABLE: Range<u64> = DATA.start..DATA.end - PAGE;
/// Where a sequence counts its laps, out of reach of its instructions.
pub const LAPS: Range<u64> = 0x2f5a_7000..0x2f5a_8000;
pub const GS_BASE: u64 = 0x0123_4560;
/// Linux's selector for user data.
pub const DATA_SELECTOR: u16 = 0x2b;
pub const UD2: [u8; 2] = [0x0f, 0x0b];
const HLT: u8 = 0xf4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    Read,
    Write,
    Execute,
}

pub const REGIONS: [(Range<u64>, Rights); 4] = [
    (CODE, Rights::Execute),
    (WRITABLE, Rights::Write),
    (WRITABLE.end..DATA.end, Rights::Read),
    (LAPS, Rights::Write),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Long,
    Compat,
}

impl Mode {
    pub const ALL: [Self; 2] = [Self::Long, Self::Compat];

    pub fn bitness(self) -> u32 {
        if self == Self::Long { 64 } else { 32 }
    }

    /// The bits of a general register that code can reach.
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bitness())
    }

    /// Linux's selector for user code.
    pub fn code_selector(self) -> u16 {
        if self == Self::Long { 0x33 } else { 0x23 }
    }

    pub fn decoder(self, vendor: Vendor, bytes: &[u8], rip: u64) -> Decoder<'_> {
        let options = if vendor == Vendor::Amd {
            DecoderOptions::AMD
        } else {
            DecoderOptions::NONE
        };
        Decoder::with_ip(self.bitness(), bytes, rip, options)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Context {
    pub gpr: [u64; 16],
    pub rip: u64,
    pub rflags: u64,
    pub fpu: Fpu,
}

pub struct Case {
    /// Failures are grouped under this.
    pub name: String,
    pub mode: Mode,
    pub vendor: Vendor,
    pub start: Context,
    /// The bytes at `start.rip`. Every way through them ends in a fault.
    pub code: Vec<u8>,
    /// The contents of [`DATA`].
    pub data: Vec<u8>,
    /// Where the first instruction's memory operand is meant to be.
    pub operand: Option<u64>,
}

impl Case {
    /// Sets memory up through `write`, which is given addresses and bytes.
    pub fn load(&self, mut write: impl FnMut(u64, &[u8])) {
        // A stray jump or load must not find what an earlier case left.
        let mut code = [HLT; (CODE.end - CODE.start) as usize];
        code[(self.start.rip - CODE.start) as usize..][..self.code.len()]
            .copy_from_slice(&self.code);
        write(CODE.start, &code);
        write(DATA.start, &self.data);
        write(LAPS.start, &1u64.to_le_bytes());
    }

    pub fn instructions(&self) -> impl Iterator<Item = Instruction> {
        self.mode
            .decoder(self.vendor, &self.code, self.start.rip)
            .into_iter()
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.instructions().try_for_each(|insn| {
            let bytes = &self.code[(insn.ip() - self.start.rip) as usize..][..insn.len()];
            let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            writeln!(f, "  {:08x}  {hex:24} {insn}", insn.ip())
        })
    }
}

/// How a case ended.
#[derive(PartialEq, Eq)]
pub struct Ending {
    pub vector: u8,
    /// Without RF, which only delivery sets, and without the MXCSR mask, which is no state.
    pub context: Context,
    pub data: Vec<u8>,
}

impl Ending {
    pub fn new(vector: u8, mut context: Context, data: &[u8]) -> Self {
        context.rflags &= !reprise_pc::cpu::bits::rflags::RF;
        context.fpu.mxcsr_mask = 0;
        Self {
            vector,
            context,
            data: data.to_vec(),
        }
    }
}
