//! The known ways in which x87 units differ in what they remember of the last instruction.

use std::fmt;
use std::str::FromStr;

/// What FXSAVE does with the last opcode and the two pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum SavedPointers {
    /// Intel.
    Always,
    /// AMD since Zen: zeros, unless an exception is pending.
    ZeroUnlessPending,
    /// Earlier AMD: neither stored nor loaded, unless an exception is pending.
    SkippedUnlessPending,
    /// QEMU: zeros are stored, and no instruction loads them.
    Zero,
}

/// When the FPU notes something about an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Tracked {
    Always,
    /// Only if the instruction raises an unmasked exception.
    OnException,
    Never,
}

/// What becomes of condition code C1, which mostly tells the direction of rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum C1Rule {
    /// Intel's manual, and Bochs.
    ClearedByFcomi,
    /// AMD.
    KeptByFcomi,
    /// QEMU: it changes only where it holds a result. FCOMI also keeps OF, SF and AF.
    IgnoresRounding,
}

/// How much of a 64-bit pointer survives FXRSTOR64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PointerWidth {
    bits: u32,
    signed: bool,
}

impl PointerWidth {
    pub const FULL: Self = Self {
        bits: 64,
        signed: false,
    };
    pub const CANONICAL: Self = Self {
        bits: 48,
        signed: true,
    };
    pub const ALL: [Self; 5] = [
        Self::FULL,
        Self::CANONICAL,
        Self {
            bits: 48,
            signed: false,
        },
        Self {
            bits: 57,
            signed: true,
        },
        Self {
            bits: 57,
            signed: false,
        },
    ];

    pub fn keep(self, pointer: u64) -> u64 {
        let lost = 64 - self.bits;
        if self.signed {
            ((pointer << lost) as i64 >> lost) as u64
        } else {
            pointer << lost >> lost
        }
    }
}

impl fmt::Display for PointerWidth {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}-{}",
            if self.signed { "signed" } else { "unsigned" },
            self.bits
        )
    }
}

impl FromStr for PointerWidth {
    type Err = strum::ParseError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::ALL
            .into_iter()
            .find(|width| width.to_string() == name)
            .ok_or(Self::Err::VariantNotFound)
    }
}
