//! Records a Linux guest, replays it exactly, and analyzes it later.
//!
//! Start with [`Reprise`], which has a method for each job: [`record`](Reprise::record),
//! [`replay`](Reprise::replay), [`analyze`](Reprise::analyze), [`seek`](Reprise::seek) and
//! [`pack`](Reprise::pack). Each takes a struct of options with defaults, and returns a typed
//! result or an [`Error`].
//!
//! ```no_run
#![doc = include_str!("../examples/record_and_analyze.rs")]
//! ```
//!
//! The library prints nothing, never exits, and does not confine the process. It logs through
//! `tracing`. The `reprise` command, in the `cli` module, parses arguments, confines itself, calls
//! the library and prints. [`main_with`] runs it with [passes](pass) of your own.
#![forbid(unsafe_code)]

mod analyze;
mod cli;
mod diff;
mod error;
mod export;
mod handle;
mod limits;
mod output;
mod pack;
mod passes;
mod record;
mod replay;
mod seek;
mod status;
pub mod text;
mod trace;
pub mod units;

pub use analyze::{Analysis, AnalyzeOptions, Analyzer};
pub use cli::main_with;
pub use diff::DiffOptions;
pub use error::{Error, Result};
pub use export::{MemoryExport, Mode, SymbolExport};
pub use handle::Reprise;
pub use limits::set_limits_from_environment;
pub use output::Output;
pub use pack::{PackOptions, PackSummary};
pub use passes::BUILT_IN as PASSES;
pub use record::{
    BootNeeds, BranchOptions, CpuLevel, EngineChoice, Labels, MachineOptions, NetworkOptions,
    RecordOptions, Recorded, Recording, RunOptions,
};
pub use replay::{
    DivergenceSummary, Gap, Position, ReplayOptions, ReplaySummary, ReplayVerdict, describe_replay,
};
pub use reprise_emulator::Backend;
pub use reprise_event::Verdict;
pub use reprise_evidence::PrivateKey;
pub use reprise_evidence::diff::Difference;
pub use reprise_guest::{CopySpec, Terminal};
pub use reprise_net::{Allow, Network, Publish};
pub use reprise_pass as pass;
pub use reprise_pc::abi::Stream;
pub use reprise_recorder::Streams;
pub use reprise_recovery::Edit;
pub use reprise_replayer::{At, Progress, Report};
pub use reprise_schema::{Ending, Engine};
pub use reprise_store::Store;
pub use seek::Timeline;
pub use trace::Trace;
