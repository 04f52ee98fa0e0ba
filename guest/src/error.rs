//! Why a system or a job cannot be assembled.

use std::io;
use std::path::{Path, PathBuf};

use reprise_apt::AptError;
use reprise_store::StoreError;

use crate::Protocol;

#[derive(Debug, thiserror::Error)]
pub enum GuestError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Fetch(#[from] AptError),
    #[error(
        "there is no kernel for the guest. None can be fetched, since {fetch}. {installed}. \
         Install your distribution's kernel, give one with --kernel, or set REPRISE_HOME to a copy \
         of another host's store"
    )]
    NoKernel { fetch: AptError, installed: String },
    #[error(
        "you may not read {0}; leave --kernel out to have your distribution's kernel fetched, or \
         have root make you a copy"
    )]
    PrivateKernel(PathBuf),
    #[error("cannot give the guest this host's standard tools: {0}")]
    Tools(io::Error),
    #[error("cannot read {path}: {cause}; check the path given to {option}")]
    BootFile {
        option: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("cannot read the kernel module {path}: {cause}; install it again, or move it away")]
    Module { path: PathBuf, cause: io::Error },
    #[error(
        "{0} needs a newer agent than the one in this prepared guest; prepare the guest again, or \
         leave {0} out"
    )]
    OlderAgent(&'static str),
    #[error(
        "this guest was prepared by a later Reprise, whose agent has protocol {}; upgrade, or \
         prepare it again",
        .0.0
    )]
    NewerAgent(Protocol),
    #[error("{name}= cannot take effect, because {advice}")]
    KernelArgument { name: String, advice: &'static str },
    #[error("`{0}` does not name a file to copy; write HOST or HOST:GUEST")]
    NoHostPath(String),
    #[error(
        "`{0}` is not a valid path in the guest; give a path that starts with / and has no `..`"
    )]
    BadGuestPath(PathBuf),
    #[error(
        "cannot copy {path} into the guest: {cause}; check that it exists and that you may read it"
    )]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "cannot copy {path} into the guest, as it is {kind}; copy only files, directories and \
         symbolic links"
    )]
    Special { path: PathBuf, kind: &'static str },
    #[error(
        "the copies take {} MiB, and the guest has room for {} MiB at most; copy less, raise \
         --memory, or give --rootfs",
        size.div_ceil(1 << 20),
        room >> 20
    )]
    NoRoom { size: u64, room: u64 },
    #[error(
        "{0} changed size while it was copied; try again when nothing writes to it, or copy a \
         copy of it"
    )]
    Changed(PathBuf),
}

impl GuestError {
    /// For `map_err`.
    pub(crate) fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Unreadable {
            path: path.into(),
            cause,
        }
    }
}
