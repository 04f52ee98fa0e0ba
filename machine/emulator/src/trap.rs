//! The ways in which an instruction fails to complete.

use reprise_pc::VirtAddr;

pub(crate) type Outcome<T = ()> = Result<T, Trap>;

/// An exception, or another reason why an instruction did not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trap {
    /// #DE
    Divide,
    /// #DB
    Debug,
    /// #BR
    BoundRange,
    /// #UD
    InvalidOpcode,
    /// #NM
    NoFpu,
    /// #TS, with its error code.
    InvalidTss(u16),
    /// #NP
    NotPresent(u16),
    /// #SS
    Stack(u16),
    /// #GP
    Protection(u16),
    /// #PF
    Page { address: VirtAddr, error: u16 },
    /// #MF
    X87,
    /// #AC
    Alignment,
    /// #XM
    Simd,
    /// The model forbids the instruction, but silicon may run it all the same. That is #UD when the
    /// emulator records, and the end of the replay when hardware did.
    OutsideModel,
}

impl Trap {
    /// The exception's vector and error code.
    pub fn exception(self) -> (u8, Option<u16>) {
        match self {
            Self::Divide => (0, None),
            Self::Debug => (1, None),
            Self::BoundRange => (5, None),
            Self::InvalidOpcode | Self::OutsideModel => (6, None),
            Self::NoFpu => (7, None),
            Self::InvalidTss(error) => (10, Some(error)),
            Self::NotPresent(error) => (11, Some(error)),
            Self::Stack(error) => (12, Some(error)),
            Self::Protection(error) => (13, Some(error)),
            Self::Page { error, .. } => (14, Some(error)),
            Self::X87 => (16, None),
            Self::Alignment => (17, Some(0)),
            Self::Simd => (19, None),
        }
    }
}
