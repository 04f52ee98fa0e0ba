//! Traces as evidence: packing one into a file that stands alone, signing and verifying it,
//! keeping its bookmarks, comparing it with another, and exporting it in other tools' formats.
//!
//! Whatever is written here is computed by replay. Only [`diff`] knows anything of Linux: a
//! pack holds what analysis needs because the caller's observer reads it.
#![forbid(unsafe_code)]

mod bookmarks;
mod capture;
mod core_file;
pub mod diff;
mod keys;
mod pack;
mod verify;

use std::io;

pub use bookmarks::{Bookmark, BookmarkError, Bookmarks};
pub use capture::Capture;
pub use core_file::{Core, write_core};
pub use keys::{KeyError, PrivateKey, PublicKey};
pub use pack::{Packed, Packing};
use reprise_base::Exceeded;
use reprise_pc::StartError;
use reprise_pc::cpu::CpuError;
use reprise_replayer::{At, ReplayError, Report, Verdict};
use reprise_schema::TraceError;
pub use verify::{Flaw, Intact, verify};

/// Why a trace could not be packed or exported.
#[derive(Debug, thiserror::Error)]
pub enum EvidenceError {
    #[error(transparent)]
    Replay(#[from] ReplayError),
    #[error(transparent)]
    Trace(#[from] TraceError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error("{0}")]
    Machine(CpuError),
    #[error("cannot write the file: {0}")]
    Write(#[from] io::Error),
    #[error(
        "{at} is not in the trace, which {end} at instruction {instructions}, after {seconds:.3} s"
    )]
    Beyond {
        at: At,
        end: &'static str,
        instructions: u64,
        seconds: f64,
    },
    #[error("{0} is before this trace's start, or in a gap that does not replay")]
    Skipped(At),
    #[error("the window is empty: it ends before it begins")]
    EmptyWindow,
    #[error(transparent)]
    Limit(Exceeded),
}

impl From<CpuError> for EvidenceError {
    fn from(error: CpuError) -> Self {
        Self::Machine(error)
    }
}

impl EvidenceError {
    /// The error for a position that the replay, as `report` describes it, did not reach.
    pub fn beyond(at: At, report: &Report) -> Self {
        if let Some(exceeded) = report.exceeded {
            return Self::Limit(exceeded);
        }
        let end = if matches!(report.verdict, Verdict::Diverged(_)) {
            "diverges"
        } else {
            "ends"
        };
        Self::Beyond {
            at,
            end,
            instructions: report.instructions,
            seconds: report.tally.nanoseconds as f64 / 1e9,
        }
    }
}
