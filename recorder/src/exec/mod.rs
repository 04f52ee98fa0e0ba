//! Running a command in a guest that another process is recording.
//!
//! The client holds the conversation with the agent, which [`Report`](reprise_pc::abi::Report)
//! describes. The recorder only relays it, over a local socket that keeps messages apart: what the
//! client says becomes the guest's logged input, and what the agent says is output like any other.

mod client;
mod link;
mod relay;

use std::io;
use std::path::PathBuf;

pub use client::ExecClient;
pub(crate) use relay::Relay;

#[derive(Debug, thiserror::Error)]
pub enum ExecError {
    #[error("nothing is recording to {0}; give the -o path of a running `reprise record`")]
    NoRecording(PathBuf),
    #[error("{0} is being recorded by another user; run this as that user")]
    Stranger(PathBuf),
    #[error("cannot reach the recorder: {0}")]
    Socket(#[from] io::Error),
    #[error("the recording ended before the command did")]
    Ended,
    /// The reason is the guest's text, and may hold anything.
    #[error("{0}")]
    Failed(String),
    #[error("the guest's agent sent an invalid reply; the guest may have been compromised")]
    Nonsense,
    #[error(transparent)]
    Undelivered(#[from] crate::Undelivered),
    #[error(transparent)]
    Copy(io::Error),
    #[error("cannot hand the terminal to the guest: {0}")]
    Terminal(io::Error),
}
