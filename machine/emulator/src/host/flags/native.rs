//! Running one instruction on the host, with chosen flags.

/// All that a probed instruction may read or write.
#[derive(Clone, Copy, Debug)]
pub(super) struct Registers {
    /// RAX, the destination.
    pub a: u64,
    /// RSI, the source.
    pub b: u64,
    /// RCX, a count.
    pub c: u64,
    /// RDX, the upper half of a dividend.
    pub d: u64,
    /// Only the arithmetic flags.
    pub flags: u64,
}

/// Makes a `fn(Registers) -> Registers` of the pieces of an instruction's text. The host must have
/// the instruction, which must not fault on the registers that it is given.
macro_rules! native {
    ($($text:expr),+) => {
        |mut r: $crate::host::flags::native::Registers| {
            // SAFETY: the instruction touches only these registers and what it pushes. POPF sets no
            // flag but the arithmetic ones, and cannot clear IF.
            unsafe {
                std::arch::asm!(
                    "push {flags}",
                    "popfq",
                    concat!($($text),+),
                    "pushfq",
                    "pop {flags}",
                    flags = inout(reg) r.flags,
                    inout("rax") r.a,
                    inout("rsi") r.b,
                    inout("rcx") r.c,
                    inout("rdx") r.d,
                );
            }
            r
        }
    };
}

pub(super) use native;
