//! Debugging a trace, forwards and backwards.
//!
//! One replay of the whole trace gives an [`Overview`] of its processes and findings. A [`Session`]
//! then stands at one position of the replay and follows one [`Subject`]: a process, or the whole
//! machine. It moves by replaying windows of the run under hooks, and so changes nothing in the
//! guest. A [`Server`] offers the session to a client of GDB's remote protocol, with the guest's
//! own files for symbols.
//!
//! A position is a count of instructions retired. This crate opens no socket and starts no program.
//! It writes only bookmarks and the store's cache.
#![forbid(unsafe_code)]

mod finder;
mod monitor;
mod overview;
mod remote;
mod session;
mod stop;
mod subject;
mod symbols;
mod watch;

pub use overview::Overview;
pub use remote::{Disconnect, Server};
use reprise_evidence::BookmarkError;
use reprise_introspect::Fault;
use reprise_pass::{Exceeded, Limit};
use reprise_pc::cpu::CpuError;
use reprise_replayer::{ReplayError, SeekError};
pub use session::Session;
pub use stop::{Direction, Interrupt, Stop, Stops};
pub use subject::{Process, Subject};
#[doc(hidden)]
pub use symbols::convert_orc;
pub use watch::Watchpoint;

/// A script for GDB to run before it connects. It keeps GDB in step with the monitor commands.
pub const GDB_SCRIPT: &str = include_str!("../clients/reprise.gdb");

/// Why a request to the debugger failed.
#[derive(Debug, thiserror::Error)]
pub enum DebugError {
    #[error(transparent)]
    Seek(#[from] SeekError),
    #[error(transparent)]
    Bookmark(#[from] BookmarkError),
    #[error(transparent)]
    Guest(#[from] Fault),
    #[error("the search was interrupted at instruction {0}")]
    Interrupted(u64),
    /// The request cannot be met. The text says why.
    #[error("{0}")]
    Request(String),
}

impl From<ReplayError> for DebugError {
    fn from(error: ReplayError) -> Self {
        Self::Seek(error.into())
    }
}

impl From<CpuError> for DebugError {
    fn from(error: CpuError) -> Self {
        Self::Seek(error.into())
    }
}

type Result<T, E = DebugError> = std::result::Result<T, E>;

/// A sentence for each limit that has been reached since the last call.
fn limits_reached() -> impl Iterator<Item = String> {
    Limit::take_reached()
        .into_iter()
        .map(|limit| Exceeded(limit).to_string())
}

fn request_error(why: impl Into<String>) -> DebugError {
    DebugError::Request(why.into())
}
