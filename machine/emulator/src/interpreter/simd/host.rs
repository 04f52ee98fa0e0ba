//! Running floating-point operations on the host's SSE unit, whose results IEEE 754 fixes.

/// Bits of MXCSR.
pub(super) mod mxcsr {
    pub const INVALID: u32 = 1 << 0;
    pub const DENORMAL: u32 = 1 << 1;
    pub const DIVIDE_BY_ZERO: u32 = 1 << 2;
    pub const OVERFLOW: u32 = 1 << 3;
    pub const UNDERFLOW: u32 = 1 << 4;
    pub const INEXACT: u32 = 1 << 5;
    pub const FLAGS: u32 = 0x3f;
    pub const DENORMALS_ARE_ZERO: u32 = 1 << 6;
    /// From an exception's flag to its mask.
    pub const MASK_SHIFT: u32 = 7;
    pub const ROUNDING_SHIFT: u32 = 13;
    pub const ROUNDING: u32 = 3 << ROUNDING_SHIFT;
    pub const FLUSH_TO_ZERO: u32 = 1 << 15;
    /// AMD's switch that lifts the demand for alignment.
    pub const MISALIGNED: u32 = 1 << 17;

    /// The guest's way of rounding, with no flag set and every exception masked.
    pub const fn harmless(guest: u32) -> u32 {
        guest & (DENORMALS_ARE_ZERO | ROUNDING | FLUSH_TO_ZERO) | FLAGS << MASK_SHIFT
    }

    /// The flags of the exceptions that trap.
    pub const fn unmasked(guest: u32) -> u32 {
        !guest >> MASK_SHIFT & FLAGS
    }
}

/// What an [`Operation`] finds in XMM0 to XMM2.
pub(super) type Arguments = [u128; 3];

/// Also takes the guest's MXCSR. Returns the masked result and the flags that it raised.
pub(super) type Operation = fn(Arguments, u32) -> (u128, u32);

/// Makes an [`Operation`] of instructions that leave their result in XMM0, and may use RAX.
macro_rules! host {
    ($mnemonic:literal) => {
        host!([concat!($mnemonic, " xmm0, xmm1")])
    };
    ([$($line:expr),+]) => {
        |[a, b, c]: [u128; 3], guest: u32| {
            use std::arch::x86_64::__m128i;
            let mut result: __m128i = bytemuck::cast(a);
            let mut csr = [mxcsr::harmless(guest), 0];
            // SAFETY: the host has SSE4.1, and x86-64-v3 if the guest can run AVX. No exception is
            // unmasked, and the host's MXCSR is put back.
            unsafe {
                std::arch::asm!(
                    "stmxcsr [{csr} + 4]",
                    "ldmxcsr [{csr}]",
                    $($line,)+
                    "stmxcsr [{csr}]",
                    "ldmxcsr [{csr} + 4]",
                    csr = in(reg) &raw mut csr,
                    inout("xmm0") result,
                    inout("xmm1") bytemuck::cast::<_, __m128i>(b) => _,
                    in("xmm2") bytemuck::cast::<_, __m128i>(c),
                    out("rax") _,
                    options(nostack),
                );
            }
            (bytemuck::cast::<_, u128>(result), csr[0] & mxcsr::FLAGS)
        }
    };
}
pub(super) use host;

/// The instruction of the same name on the host, if `$mnemonic` is one of these.
macro_rules! verbatim {
    ($mnemonic:expr, $run:ident, $operands:literal; $($name:ident)+) => {
        match $mnemonic {
            $(M::$name => Some(|s| $run(s, host!([concat!(stringify!($name), $operands)]))),)+
            _ => None,
        }
    };
}
pub(super) use verbatim;
