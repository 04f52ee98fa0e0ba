//! Sharing the process's file descriptors with the recorder, which must never find them all taken.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The highest numbers are kept for trace files, images and sessions.
const RESERVE: u64 = 32;

/// The usual soft limit is 1,024 files. If it cannot be raised, clients wait for one to be free.
pub fn raise_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

/// Fails if the next file would come out of the reserve. It would take the lowest free number, and
/// so does a copy of `any` open file.
pub fn check_spare(any: impl AsFd) -> io::Result<()> {
    let next = any.as_fd().try_clone_to_owned()?.as_raw_fd() as u64;
    match getrlimit(Resource::Nofile).current {
        Some(limit) if next + RESERVE >= limit => Err(Errno::MFILE.into()),
        _ => Ok(()),
    }
}
