//! Recording a guest.
//!
//! A recording has two steps. Setting it up checks the output, opens the network, chooses the
//! engine, and fetches or boots whatever the store lacks. That gives a [`Recording`], which knows
//! its ports and the files that it needs. [`Recording::run`] then runs the guest. Between the two,
//! the command confines itself and Python hands the ports to its caller.

mod branch;
pub(crate) mod ending;
pub(crate) mod engine;
mod launch;
mod network;
mod options;
mod parts;
mod prepare;
mod spot_check;
pub(crate) mod trial;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

pub use branch::BranchOptions;
pub use engine::EngineChoice;
pub use launch::BootNeeds;
pub use network::NetworkOptions;
pub(crate) use options::check_hostname;
pub use options::{CpuLevel, Labels, MachineOptions, RecordOptions, RunOptions};
pub(crate) use prepare::Prepared;
use reprise_net::{Network, Publish};
use reprise_recorder::{
    Branch, Outcome, Progress, Recorder, Run, SaveOptions, Streams, Undelivered, World,
};
use reprise_schema::{Ending, Engine, ImageId};
use spot_check::{SpotCheck, Warn};

use crate::error::{Error, Result};
use crate::handle::Reprise;
use crate::output::Output;
use crate::text;

/// A recording that is set up, and whose guest has yet to run.
pub struct Recording<'a> {
    recorder: Recorder<'a>,
    network: Network,
    output: Output,
    start: Start<'a>,
    warn: Option<Warn>,
}

/// What the guest starts from.
enum Start<'a> {
    Snapshot {
        run: Box<Run>,
        saving: SaveOptions,
        /// The parts of an earlier recording that this one replaces.
        old_parts: Vec<PathBuf>,
    },
    Branch(Box<Branch<'a>>),
}

/// A recording that has ended.
#[derive(Debug)]
pub struct Recorded {
    /// The trace, or its last part if it was rotated.
    pub path: PathBuf,
    pub outcome: Outcome,
}

impl Reprise<'_> {
    /// Runs a command in a guest, and records the whole machine until the run ends.
    ///
    /// `streams` are the command's standard input, output and error.
    pub fn record(
        &self,
        output: &Output,
        options: &RecordOptions,
        streams: Streams,
    ) -> Result<Recorded> {
        self.set_up_recording(output, options, |_| {})?.run(streams)
    }

    /// Does all of [`record`](Self::record) that comes before the guest runs.
    ///
    /// `before_boot` is called before a kernel of the caller's may be booted, so that the process
    /// can confine itself. No thread has been started by then.
    pub fn set_up_recording(
        &self,
        output: &Output,
        options: &RecordOptions,
        before_boot: impl FnOnce(BootNeeds),
    ) -> Result<Recording<'_>> {
        options.run.check()?;
        let old_parts = options.check_output(output, &options.run.inputs(&output.path))?;
        let network = options.run.network.open()?;
        let mut launch = self.launch(&options.run, launch::Purpose::Record, before_boot)?;
        launch.run.metadata = options.labels.notes(None);
        Ok(Recording {
            start: Start::Snapshot {
                run: launch.run.into(),
                saving: options.saving(launch.recorder.engine),
                old_parts,
            },
            recorder: launch.recorder,
            network,
            output: output.clone(),
            warn: None,
        })
    }
}

impl Recording<'_> {
    pub fn engine(&self) -> Engine {
        self.recorder.engine
    }

    /// The host's ports that lead to the guest. They are open already.
    pub fn ports(&self) -> &[Publish] {
        self.network.published()
    }

    /// The images that the run has yet to open. A branch has opened its own.
    pub(crate) fn images(&self) -> Vec<ImageId> {
        match &self.start {
            Start::Snapshot { run, .. } => run.images(),
            Start::Branch(_) => Vec::new(),
        }
    }

    /// A long KVM recording replays a little of itself now and then. If that fails, another thread
    /// calls `warn` with a sentence for the user. By default the sentence goes to standard error.
    pub fn on_warning(self, warn: impl FnMut(&str) + Send + 'static) -> Self {
        Self {
            warn: Some(Box::new(warn)),
            ..self
        }
    }

    /// Runs the guest until its command ends, its time is up, or `streams` are interrupted.
    pub fn run(self, streams: Streams) -> Result<Recorded> {
        self.run_watched(streams, None::<fn(&Progress)>)
    }

    /// Like [`run`](Self::run), and tells `watcher` of the progress about once a second.
    pub(crate) fn run_watched(
        self,
        streams: Streams,
        watcher: Option<impl FnMut(&Progress) + 'static>,
    ) -> Result<Recorded> {
        let mut world = World::new(streams, self.network);
        if let Some(watcher) = watcher {
            world = world.watched_by(watcher);
        }
        let mut last = self.output.clone();
        let began = Instant::now();
        tracing::info!(trace = ?last.path, engine = %self.recorder.engine, "recording");
        let outcome = match self.start {
            Start::Snapshot {
                run,
                saving,
                old_parts,
            } => {
                parts::remove(&old_parts)?;
                let is_checked = self.recorder.engine == Engine::Kvm && !last.is_stream();
                let warn = self.warn.unwrap_or_else(|| Box::new(to_standard_error));
                let check = is_checked.then(|| SpotCheck::start(self.recorder.store.clone(), warn));
                self.recorder
                    .record(*run, &mut world, saving, &mut |part| {
                        last = self.output.part(part);
                        let file = last.create()?;
                        check.iter().for_each(|check| check.follow(&last.path));
                        Ok(file)
                    })?
            }
            Start::Branch(branch) => {
                let file = last.create().map_err(Error::io("start the trace"))?;
                self.recorder.branch(*branch, &mut world, file)?
            }
        };
        tracing::info!(ending = %outcome.ending, time = ?began.elapsed(), "recorded");
        Ok(Recorded {
            path: last.path,
            outcome,
        })
    }
}

fn to_standard_error(warning: &str) {
    // If nobody reads diagnostics, that is no reason to stop.
    let _ = writeln!(io::stderr(), "reprise: {}", text::line(warning));
}

impl Recorded {
    /// The command's status: 128+N for signal N, 124 after a timeout, and 130 after an interrupt.
    ///
    /// Any other end, such as a kernel panic, is an error. So is output that could not be written.
    pub fn status(&self) -> Result<u8> {
        let is_asked_for = matches!(
            self.outcome.ending,
            Ending::Exited(_) | Ending::TimedOut | Ending::Interrupted
        );
        let (status, message) = ending::describe(&self.outcome);
        if let Some(message) = message.filter(|_| !is_asked_for) {
            return Err(Error::RunFailed(message));
        }
        match &self.outcome.undelivered {
            Some(failure @ Undelivered::Failed(..)) => Err(failure.clone().into()),
            // Output that is only unread waits for its reader, for as long as the program lives.
            _ => Ok(status.0),
        }
    }
}
