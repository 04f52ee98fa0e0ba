//! What can go wrong with a recording.

use std::io;

use reprise_guest::GuestError;
use reprise_linux::shim::ShimError;
use reprise_linux::{BootError, KernelError};
use reprise_pc::SnapshotError;
use reprise_pc::cpu::CpuError;
use reprise_schema::{Ending, ImageId};
use reprise_store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error(
        "a guest can have 31 disks and network cards in all, and only one of each unless its \
         kernel has CONFIG_VIRTIO_PCI"
    )]
    Devices,
    #[error(transparent)]
    Start(#[from] reprise_pc::StartError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Guest(#[from] GuestError),
    #[error("cannot boot {0}: {1}")]
    Kernel(String, KernelError),
    #[error("{0} cannot be recorded on KVM, because {1}; use --engine emu")]
    Unshimmable(String, ShimError),
    #[error(transparent)]
    Load(#[from] BootError),
    #[error("the guest did not boot: {ending}. Check --kernel, --initrd, --append and --memory")]
    Boot {
        ending: Ending,
        /// What the kernel or the agent said last. It is the guest's text, and may hold anything.
        last_words: Vec<u8>,
    },
    #[error(
        "cannot start from snapshot {0}: {1}; remove it from the store, and it will be made again"
    )]
    Snapshot(ImageId, SnapshotError),
    #[error(transparent)]
    Memory(SnapshotError),
    #[error(transparent)]
    Net(#[from] reprise_net::NetError),
    #[error("cannot use the prepared guest {0}: {1}; prepare it again, with --force")]
    Prepared(String, String),
    #[error("cannot start the trace: {0}")]
    Create(io::Error),
    #[error("cannot write the trace: {0}; what was written before still replays")]
    Write(io::Error),
    #[error("cannot get random bytes from the host: {0}")]
    Entropy(getrandom::Error),
    #[error("{0}")]
    Cpu(CpuError),
}

impl From<CpuError> for RecordError {
    fn from(error: CpuError) -> Self {
        Self::Cpu(error)
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], RecordError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(RecordError::Entropy)?;
    Ok(bytes)
}
