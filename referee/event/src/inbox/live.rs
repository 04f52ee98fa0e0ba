//! A recording that is replayed while it is still being written.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use reprise_replayer::Progress;
use reprise_schema::{Entry, EntryPosition, Trace, TraceError};

use crate::inbox::TraceFile;
use crate::{Halt, TraceFiles, lock};

/// A trace whose recorder is still at work, with the parts that it has so far.
pub struct LiveRecording {
    /// That of its first file.
    pub path: PathBuf,
    /// Reading it waits for the recorder.
    pub trace: Trace,
    pub(crate) halt: Halt,
    /// The parts so far.
    arrival: Mutex<TraceFiles>,
    /// The recording's time at the last event that was replayed.
    replayed: AtomicU64,
    recorded: Mutex<Recorded>,
}

/// The last event that has been seen in the files.
#[derive(Default)]
struct Recorded {
    time: u64,
    /// The file that it is in, and the place there.
    spot: Option<(PathBuf, EntryPosition)>,
}

impl LiveRecording {
    pub(crate) fn open(arrival: TraceFiles, halt: &Halt) -> Result<Self, TraceError> {
        Ok(Self {
            path: arrival.path().into(),
            trace: arrival.open()?.following(halt.0.clone()),
            halt: halt.clone(),
            arrival: arrival.into(),
            replayed: 0.into(),
            recorded: Mutex::default(),
        })
    }

    pub(crate) fn append(&self, part: &TraceFile) -> Result<(), TraceError> {
        let mut whole = self.arrival();
        whole.files.push(part.clone());
        self.trace.append_part(&part.path)?;
        *lock(&self.arrival) = whole;
        // This is its last chance at the earlier parts, which may be deleted before the recording
        // ends.
        let _ = self.trace.hash();
        Ok(())
    }

    /// Its files as they are now.
    pub fn arrival(&self) -> TraceFiles {
        let mut arrival = lock(&self.arrival).clone();
        if let Some(last) = arrival.files.last_mut() {
            *last = TraceFile::of(last.path.clone());
            // Another recording may have taken its name.
            if !self.trace.is_at(&last.path) {
                last.stamp.clear();
            }
        }
        arrival
    }

    pub(crate) fn real_paths(&self) -> HashSet<PathBuf> {
        lock(&self.arrival)
            .files
            .iter()
            .map(|file| file.real_path.clone())
            .collect()
    }

    pub(crate) fn has_reached(&self, progress: Progress) {
        // A pass that looks back replays earlier times again.
        self.replayed.fetch_max(progress.time, Ordering::Relaxed);
    }

    /// How much of the recording has been replayed, and how much more its files hold.
    pub(crate) fn lag(&self) -> (Duration, Duration) {
        let replayed = self.replayed.load(Ordering::Relaxed);
        let recorded = &mut *lock(&self.recorded);
        let last = lock(&self.arrival)
            .files
            .last()
            .map(|file| file.path.clone())
            .unwrap_or_default();
        if let Ok(now) = Trace::open(&last) {
            let spot = recorded.spot.take().filter(|(path, _)| *path == last);
            let mut entries =
                spot.map_or_else(|| now.entries(), |(_, spot)| now.entries().at(spot));
            for entry in entries.by_ref().map_while(Result::ok) {
                if let Entry::Event(event) = entry {
                    recorded.time = event.time;
                }
            }
            recorded.spot = Some((last, entries.spot()));
        }
        (
            Duration::from_nanos(replayed),
            Duration::from_nanos(recorded.time.saturating_sub(replayed)),
        )
    }
}
