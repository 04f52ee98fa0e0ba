//! The situations in which the manuals leave a flag or a result undefined.

use crate::cpu::bits::rflags::{AF, ARITHMETIC, CF, OF, PF, SF, ZF};

/// A way in which some CPUs set a result that the manuals leave undefined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Case {
    /// AND, OR, XOR and TEST.
    Logic,
    Mul,
    Imul,
    Div,
    Idiv,
    /// SHL, SHR and SAR by one.
    ShiftOnce,
    Shl,
    Shr,
    Sar,
    /// SHL of a byte or a word by its width or more.
    ShlOut,
    ShrOut,
    /// ROL and ROR by more than one, in CL.
    Rotate,
    /// The same by an immediate, on a register.
    RotateRegister,
    /// The same by an immediate, on memory.
    RotateMemory,
    /// RCL and RCR by more than one.
    RotateCarry,
    /// The same by a multiple of 9 or 17, which brings every bit back to its place.
    RotateCarryAround,
    /// SHLD and SHRD by one.
    DoubleOnce,
    Shld,
    Shrd,
    /// SHRD of 64 bits, which QEMU treats apart.
    ShrdQuad,
    /// SHLD of a word by 16.
    ShldWhole,
    ShrdWhole,
    /// SHLD of a word by more than 16.
    ShldOut,
    ShrdOut,
    /// BT, BTS, BTR and BTC.
    BitTest,
    /// BSF and BSR of anything but zero.
    Scan,
    ScanZero,
    Lzcnt,
    Tzcnt,
    Andn,
    Bextr,
    /// BLSI, BLSMSK and BLSR.
    LowestBit,
    Bzhi,
    Aaa,
    Aas,
    Aad,
    Aam,
    Daa,
    Das,
}

impl Case {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// The RFLAGS bits that are left to the CPU.
    pub const fn undefined(self) -> u64 {
        use Case::*;
        match self {
            Logic | ShiftOnce | DoubleOnce => AF,
            Mul | Imul => PF | AF | ZF | SF,
            Div | Idiv | ShldOut | ShrdOut => ARITHMETIC,
            Shl | Shr | Sar | Shld | Shrd | ShrdQuad | ShldWhole | ShrdWhole => AF | OF,
            ShlOut | ShrOut | Aad | Aam => CF | AF | OF,
            Rotate | RotateRegister | RotateMemory | RotateCarry | RotateCarryAround | Daa
            | Das => OF,
            BitTest | Lzcnt | Tzcnt => PF | AF | SF | OF,
            Scan | ScanZero => ARITHMETIC & !ZF,
            Andn | LowestBit | Bzhi => PF | AF,
            Bextr => PF | AF | SF,
            Aaa | Aas => PF | ZF | SF | OF,
        }
    }
}

/// A result that some CPUs give and others do not.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray, strum::IntoStaticStr, strum::EnumString,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Quirk {
    /// BSF and BSR of zero clear the upper half of a 32-bit destination, instead of leaving it.
    ScanZeroExtends,
    /// SHL, SHR and SAR of a 32-bit register by zero leave its upper half, instead of clearing it.
    IdleShiftKeeps,
    /// The same for ROL and ROR.
    IdleRotateKeeps,
    /// The same for RCL and RCR.
    IdleRotateCarryKeeps,
    /// The same for SHLD and SHRD.
    IdleDoubleKeeps,
    /// SHLD and SHRD of a word shift in the source again once it is used up, not the destination.
    DoubleRepeatsSource,
    /// BSWAP of a word swaps the 32-bit register, instead of clearing the word.
    SwapWidens,
    /// A 32-bit CMPXCHG that fails clears the upper half of its destination register.
    FailedExchangeExtends,
    /// A 32-bit CMPXCHG that succeeds clears the upper half of RAX.
    ExchangeExtendsAccumulator,
}

impl Quirk {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
}
