//! Trying an engine: recording one of our own jobs, and replaying it.

use std::time::{Duration, Instant};

use reprise_guest::{Job, workloads};
use reprise_pc::abi::Stream;
use reprise_recorder::{Base, RecordError, Recorder, Run, SaveOptions, Streams, World};
use reprise_replayer::{Backend, Goal, ReplayError, Replayer, Stretch, Verdict};
use reprise_schema::{Ending, Tally, Trace};

use super::network::NetworkOptions;
use crate::error::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A booted guest on the engine that is tried.
pub(crate) struct Trials<'a> {
    pub recorder: &'a Recorder<'a>,
    pub base: &'a Base,
}

/// A job that was recorded, and replayed exactly.
pub(crate) struct Trial {
    pub ending: Ending,
    /// Its standard output.
    pub output: Vec<u8>,
    pub tally: Tally,
    pub recording: Duration,
    pub replay: Duration,
}

impl Trials<'_> {
    /// The inner error says how the engine failed.
    pub fn run(&self, job: Job) -> Result<Result<Trial, String>> {
        let file = tempfile::tempfile().map_err(Error::io("make a temporary file"))?;
        let run = self.run_of(job)?;
        let mut world = world()?;
        let began = Instant::now();
        let saving = SaveOptions::default();
        match self
            .recorder
            .record(run, &mut world, saving, &mut |_| file.try_clone())
        {
            Err(RecordError::Cpu(why)) => return Ok(Err(why.to_string())),
            other => other?,
        };
        let recording = began.elapsed();

        let trace = Trace::from_file(file).map_err(|error| unreadable(error.into()))?;
        let mut output = Vec::new();
        let mut keep = |stream, bytes: &[u8]| {
            if stream == Stream::Stdout {
                output.extend(bytes);
            }
            Ok(())
        };
        let began = Instant::now();
        // This way leaves no index of the temporary trace in the store.
        let to_end = |stretch: &mut Stretch| stretch.run(Goal::End, &mut keep, &mut ());
        let replayed = Replayer::new(self.recorder.store, Backend::Jit).drive(&trace, to_end);
        let report = replayed.map_err(unreadable)?;
        Ok(match report.verdict {
            Verdict::Verified(ending) => Ok(Trial {
                ending,
                output,
                tally: report.tally,
                recording,
                replay: began.elapsed(),
            }),
            Verdict::Incomplete => Err("its trace was incomplete".into()),
            Verdict::Diverged(divergence) => Err(divergence.to_string()),
        })
    }

    /// How long a job takes in the same guest when nothing is logged.
    pub fn time_unrecorded(&self, job: Job) -> Result<Duration> {
        let run = self.run_of(job)?;
        let mut world = world()?;
        let began = Instant::now();
        // The job prepares nothing, so it ends without a snapshot.
        let _outcome = self.recorder.prepare(&run, &mut world)?;
        Ok(began.elapsed())
    }

    fn run_of(&self, job: Job) -> Result<Run> {
        Ok(Run {
            snapshot: self.base.snapshot,
            disks: vec![workloads::disk(self.recorder.store)?],
            job,
            timeout: Some(TIMEOUT),
            kernel: self.base.kernel.clone(),
            command: Vec::new(),
            metadata: Vec::new(),
        })
    }
}

fn unreadable(error: ReplayError) -> Error {
    Error::RunFailed(format!("cannot replay a test recording: {error}"))
}

fn world() -> Result<World> {
    let network = NetworkOptions {
        sinkhole: true,
        ..NetworkOptions::default()
    };
    Ok(World::new(Streams::silent(), network.open()?))
}
