//! Replaying the segments between an index's checkpoints side by side.
//!
//! The index is only a guess at the states along the way. The first segment starts from the trace's
//! own origin, and each must run into exactly the state that the next starts from. Together they
//! are then one unbroken replay. A segment's output is shown once it and all before it have held.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, Scope};

use reprise_pc::abi::Stream;
use tempfile::SpooledTempFile;

use crate::{At, Backend, Checkpoint, Goal, Origin, ReplayError, Replayer, Sink, Stretch, Verdict};

/// A thread runs up to this many in a row, since a leap costs about what a checkpoint did.
const BATCH: usize = 4;
/// More of a batch's output than this waits on disk.
const IN_MEMORY: usize = 1 << 20;
/// By number.
const STREAMS: [Stream; 4] = [
    Stream::Console,
    Stream::Stdout,
    Stream::Stderr,
    Stream::Session,
];

/// Where each segment ends.
type Ends = [(u64, Checkpoint)];

/// Runs a stretch from its start to its end.
pub(crate) fn run(
    stretch: &mut Stretch,
    jobs: usize,
    sink: Sink,
) -> Result<Option<Verdict>, ReplayError> {
    let ends: Vec<_> = stretch.checkpoints.indexed().collect();
    // Of the guest's writes.
    let mut shown = 0u64;
    if let Some(start) = (!ends.is_empty())
        .then(|| stretch.checkpoint())
        .transpose()?
    {
        let mut counted = |stream, bytes: &[u8]| sink(stream, bytes).map(|()| shown += 1);
        match run_in_parallel(stretch, &ends, jobs, &mut counted) {
            Ok(()) => shown = 0,
            Err(
                error @ (ReplayError::Output(_) | ReplayError::Spool(_) | ReplayError::Interrupted),
            ) => {
                return Err(error);
            }
            // If the fault is not the index's, it will come again.
            Err(_) => {
                stretch.discard_index();
                stretch.restore(&start)?;
            }
        }
    }
    let mut to_skip = 0..shown;
    let mut rest = |stream, bytes: &[u8]| {
        if to_skip.next().is_some() {
            Ok(())
        } else {
            sink(stream, bytes)
        }
    };
    stretch.run(Goal::End, &mut rest, &mut ())
}

/// Runs all segments on `jobs` threads, which take batches in turn. This thread has the last batch
/// of each round, so `stretch` is left at the last checkpoint.
fn run_in_parallel(
    stretch: &mut Stretch,
    ends: &Ends,
    jobs: usize,
    sink: Sink,
) -> Result<(), ReplayError> {
    // What follows the index counts as one more.
    let segments = ends.len() + 1;
    let jobs = jobs.min(segments);
    tracing::debug!(segments, jobs, "replaying segments in parallel");
    let batches = segments.div_ceil(jobs * BATCH) * jobs;
    let turns = |job: usize| {
        let edge = move |batch: usize| (batch * segments / batches).min(ends.len());
        (job..batches)
            .step_by(jobs)
            .map(move |batch| edge(batch)..edge(batch + 1))
    };
    thread::scope(|scope| {
        let others: Result<Vec<_>, _> = (0..jobs - 1)
            .map(|job| spawn_worker(scope, stretch, ends, turns(job)))
            .collect();
        let others = others.map_err(ReplayError::Emulator)?;
        for batch in turns(jobs - 1) {
            let own = verify_batch(stretch, ends, batch);
            let theirs = others
                .iter()
                .map(|other| other.recv().unwrap_or(Err(ReplayError::Index)));
            theirs
                .chain([own])
                .try_for_each(|output| show(output?, sink))?;
        }
        Ok(())
    })
}

/// Starts a thread, which stops when its batches are done or no longer wanted.
fn spawn_worker<'s, 'a: 's>(
    scope: &'s Scope<'s, '_>,
    like: &Stretch<'a>,
    ends: &'s Ends,
    mut batches: impl Iterator<Item = Range<usize>> + Send + 's,
) -> io::Result<Receiver<Result<SpooledTempFile, ReplayError>>> {
    let (sender, receiver) = mpsc::sync_channel(1);
    let store = like.store();
    let trace = like.trace_file;
    let origin = like.origin;
    let checkpoints = like.checkpoints.share();
    let work = move || {
        let mut replayer = Replayer::new(store, Backend::Jit);
        let shared = replayer.shared(trace, None).ok()?;
        let emulator = replayer.emulator_for(trace).ok()?;
        let origin = Origin::again(trace, store, origin).ok()??;
        let mut stretch = Stretch::new(emulator, shared, &origin).ok()?;
        stretch.checkpoints = checkpoints;
        batches.try_for_each(|batch| {
            let proved = verify_batch(&mut stretch, ends, batch);
            let go_on = proved.is_ok();
            sender.send(proved).ok().filter(|()| go_on)
        })
    };
    thread::Builder::new()
        .spawn_scoped(scope, work)
        .map(|_| receiver)
}

/// Runs some segments, and returns their output. A stretch that is given the first must be at its
/// start.
fn verify_batch(
    stretch: &mut Stretch,
    ends: &Ends,
    batch: Range<usize>,
) -> Result<SpooledTempFile, ReplayError> {
    if let Some((_, start)) = ends[..batch.start]
        .last()
        .filter(|(at, _)| *at != stretch.position())
    {
        stretch.restore(start)?;
    }
    let mut output = BufWriter::new(SpooledTempFile::new(IN_MEMORY));
    let mut hold = |stream, bytes: &[u8]| {
        output.write_all(
            &[stream as u32, bytes.len() as u32]
                .map(u32::to_le_bytes)
                .concat(),
        )?;
        output.write_all(bytes)
    };
    for (at, end) in &ends[batch] {
        match stretch.run(Goal::At(At::Count(*at)), &mut hold, &mut ()) {
            Ok(None) => stretch
                .checkpoints
                .confirm(&mut stretch.machine, &stretch.log, end)?,
            Err(ReplayError::Output(error)) => return Err(ReplayError::Spool(error)),
            Err(error) => return Err(error),
            Ok(Some(_)) => return Err(ReplayError::Index),
        }
    }
    output
        .into_inner()
        .map_err(|error| ReplayError::Spool(error.into_error()))
}

fn show(mut output: SpooledTempFile, sink: Sink) -> Result<(), ReplayError> {
    let end = output
        .stream_position()
        .and_then(|end| output.rewind().map(|()| end))
        .map_err(ReplayError::Spool)?;
    let mut output = BufReader::new(output).take(end);
    let mut bytes = Vec::new();
    while output.limit() > 0 {
        let mut head = [[0; 4]; 2];
        output
            .read_exact(head.as_flattened_mut())
            .map_err(ReplayError::Spool)?;
        let [number, length] = head.map(u32::from_le_bytes);
        bytes.resize(length as usize, 0);
        output.read_exact(&mut bytes).map_err(ReplayError::Spool)?;
        sink(STREAMS[number as usize], &bytes).map_err(ReplayError::Output)?;
    }
    Ok(())
}
