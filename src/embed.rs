//! The parts of the command that the bindings to other languages share. Each takes a subcommand's
//! arguments.

use std::ffi::OsString;

pub use crate::commands::limits::set_from_environment as set_limits;
use anyhow::Result;
use clap::Parser;
pub use reprise_net::Publish;
use reprise_recorder::Streams;
use reprise_replayer::Progress;
use serde_json::Value;

pub use crate::commands::record::embedded::record;
pub use crate::commands::replay::{default_jobs, summary, to_json};
pub use crate::text::explain;
use crate::{Status, commands};

fn parse<T: Parser>(name: &str, words: Vec<OsString>) -> Result<T> {
    Ok(T::try_parse_from([name.into()].into_iter().chain(words))?)
}

/// As [`record`].
pub fn branch(
    words: Vec<OsString>,
    streams: Streams,
    ready: impl FnOnce(&[Publish]) -> bool,
) -> Result<u8> {
    let outcome = commands::branch::go_live(&parse("branch", words)?, false, |ports| {
        Ok(ready(ports).then_some(streams))
    })?;
    outcome.map_or(Ok(Status::INTERRUPTED.0), |outcome| {
        commands::record::embedded::status(&outcome)
    })
}

/// These three return what `--json` prints.
pub fn diff(words: Vec<OsString>, gives_up: &dyn Fn(Progress) -> bool) -> Result<Value> {
    Ok(serde_json::to_value(commands::diff::compare(
        &parse("diff", words)?,
        gives_up,
    )?)?)
}

pub fn export_memory(words: Vec<OsString>, gives_up: &dyn Fn(Progress) -> bool) -> Result<Value> {
    commands::export::memory::write(&parse("memory", words)?, gives_up)
        .map(|core| commands::export::memory::to_json(&core))
}

pub fn export_symbols(words: Vec<OsString>) -> Result<Value> {
    commands::export::symbols::write(&parse("symbols", words)?)
}
