//! The software TLB, and the kinds of access and privilege that it tells apart.
//!
//! The interpreter and translated code both look in the [`Tlb`] first. On a miss the interpreter
//! walks the page tables ([`Core::translate`](crate::core::Core::translate)) and fills an entry. An
//! entry has one tag for each kind of access, and leaving a tag out is how the emulator sees an
//! access that it must know of: the first write to a clean page, a write to translated code, or a
//! use of watched memory.

pub(crate) mod bank;
pub(crate) mod jumps;
pub(crate) mod permits;
mod space;
mod tlb;
mod watched;

use reprise_pc::cpu::CpuState;
use reprise_pc::cpu::bits::rflags;
use reprise_pc::{Frame, VirtAddr};
pub(crate) use tlb::Tlb;
pub(crate) use watched::Watched;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    Fetch,
}

/// What decides an access's rights and the meaning of code bytes. Each mode has its own TLB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    User,
    UserCompat,
    /// Also the CPU's own accesses to descriptor tables, at any privilege level.
    Kernel,
    /// With AC set, which lifts SMAP.
    KernelOpen,
}

impl Mode {
    pub const COUNT: usize = 4;
    pub const ALL: [Self; Self::COUNT] =
        [Self::User, Self::UserCompat, Self::Kernel, Self::KernelOpen];

    pub fn of(state: &CpuState) -> Self {
        match state.cpl() {
            3 if state.bitness() == 64 => Self::User,
            3 => Self::UserCompat,
            _ if state.flag(rflags::AC) => Self::KernelOpen,
            _ => Self::Kernel,
        }
    }

    pub fn is_user(self) -> bool {
        matches!(self, Self::User | Self::UserCompat)
    }
}

/// Bits of a page fault's error code.
pub(crate) mod error {
    pub const PRESENT: u16 = 1 << 0;
    pub const WRITE: u16 = 1 << 1;
    pub const USER: u16 = 1 << 2;
    pub const RESERVED: u16 = 1 << 3;
    pub const FETCH: u16 = 1 << 4;
}

/// What a page walk found: one 4 KiB piece of a page of `size` bytes.
pub(crate) struct Mapping {
    pub page: VirtAddr,
    pub frame: Frame,
    pub size: u64,
    pub global: bool,
    /// Its address in this process.
    pub host: u64,
}
