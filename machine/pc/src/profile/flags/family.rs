//! What can be said of an instruction's undefined behaviour before its operands are known.

use super::{Case, Quirk};

/// Instructions that can meet the same [`Case`]s and [`Quirk`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::VariantArray)]
pub enum Family {
    Logic,
    Multiply,
    Divide,
    /// SHL, SHR and SAR by a constant one.
    ShiftOnce,
    /// The same by a larger constant, below the operand's width.
    Shift,
    /// The same by CL or any other constant, zero included.
    ShiftAny,
    /// ROL and ROR by a constant over one.
    Rotate,
    RotateAny,
    /// RCL and RCR by anything but a constant one.
    RotateCarry,
    /// SHLD and SHRD by a constant that is neither zero nor the operand's width or more.
    Double,
    DoubleAny,
    BitTest,
    Scan,
    /// LZCNT and TZCNT.
    ZeroCount,
    /// ANDN, BEXTR, BLSI, BLSMSK, BLSR and BZHI.
    Bmi,
    Decimal,
    /// BSWAP of a word.
    SwapWord,
    /// CMPXCHG of a 32-bit register.
    Exchange,
}

impl Family {
    /// Every family, each at the index that is its number.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn cases(self) -> &'static [Case] {
        use Case::*;
        match self {
            Self::Logic => &[Logic],
            Self::Multiply => &[Mul, Imul],
            Self::Divide => &[Div, Idiv],
            Self::ShiftOnce => &[ShiftOnce],
            Self::Shift => &[Shl, Shr, Sar],
            Self::ShiftAny => &[ShiftOnce, Shl, Shr, Sar, ShlOut, ShrOut],
            Self::Rotate => &[RotateRegister, RotateMemory],
            Self::RotateAny => &[Rotate],
            Self::RotateCarry => &[RotateCarry, RotateCarryAround],
            Self::Double => &[DoubleOnce, Shld, Shrd, ShrdQuad],
            Self::DoubleAny => &[
                DoubleOnce, Shld, Shrd, ShrdQuad, ShldWhole, ShrdWhole, ShldOut, ShrdOut,
            ],
            Self::BitTest => &[BitTest],
            Self::Scan => &[Scan, ScanZero],
            Self::ZeroCount => &[Lzcnt, Tzcnt],
            Self::Bmi => &[Andn, Bextr, LowestBit, Bzhi],
            Self::Decimal => &[Aaa, Aas, Aad, Aam, Daa, Das],
            Self::SwapWord | Self::Exchange => &[],
        }
    }

    pub fn quirks(self) -> &'static [Quirk] {
        use Quirk::*;
        match self {
            Self::ShiftAny => &[IdleShiftKeeps],
            Self::RotateAny => &[IdleRotateKeeps],
            Self::RotateCarry => &[IdleRotateCarryKeeps],
            Self::DoubleAny => &[IdleDoubleKeeps, DoubleRepeatsSource],
            Self::Scan => &[ScanZeroExtends],
            Self::SwapWord => &[SwapWidens],
            Self::Exchange => &[FailedExchangeExtends, ExchangeExtendsAccumulator],
            _ => &[],
        }
    }

    /// Whether the old flags reach the new ones on any CPU: as an input, or past a count of zero.
    pub(super) fn passes_flags(self) -> bool {
        matches!(
            self,
            Self::ShiftAny | Self::RotateAny | Self::RotateCarry | Self::DoubleAny | Self::Decimal
        )
    }
}
