//! Why a read of the guest can fail.

use reprise_base::Exceeded;
use reprise_pc::{PhysAddr, VirtAddr};

/// Why something could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the kernel's memory at {0} is not mapped, or not in the trace")]
    Unmapped(VirtAddr),
    #[error("the RAM at {0} does not exist, or is not in the trace")]
    Absent(PhysAddr),
    #[error("byte {0} of the disk does not exist, or is not in the trace")]
    Disk(u64),
    #[error("this kernel has no `{0}` in a form that Reprise knows")]
    Unknown(&'static str),
    #[error("{0} is corrupt")]
    Corrupt(&'static str),
    #[error("part of the file is neither in RAM nor in an ext4 extent of the root disk")]
    Uncached,
    #[error("it is not a well-formed ELF file")]
    NotElf,
    #[error(transparent)]
    Limit(#[from] Exceeded),
}
