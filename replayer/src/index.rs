//! What names a trace's index in the store, and how large it may grow.

use std::sync::{Arc, OnceLock};

use reprise_emulator::host;
use reprise_pc::MACHINE_VERSION;
use reprise_schema::{ImageId, Trace, TraceError};
use reprise_store::Store;

use crate::{Origin, ReplayError, Spacing};

/// Changes with anything that a checkpoint holds.
const FORMAT: u16 = 2;

/// A trace's index, as the store knows it.
#[derive(Clone)]
pub(crate) struct Index<'a> {
    pub store: &'a Store,
    pub key: ImageId,
    /// `None` if it is only to be read.
    pub spacing: Option<Spacing>,
    trace: &'a Trace,
    events: Arc<OnceLock<u64>>,
}

impl<'a> Index<'a> {
    /// The key covers all that a replay depends on, so that no index is found which would be stale.
    pub fn new(
        store: &'a Store,
        trace: &'a Trace,
        spacing: Option<Spacing>,
    ) -> Result<Self, ReplayError> {
        let hash = trace.hash().map_err(TraceError::Read)?;
        let host = host::measurement().profile.float.transcendentals;
        let key = format!(
            "{hash} {FORMAT} {MACHINE_VERSION} {} {host:?}",
            env!("CARGO_PKG_VERSION")
        );
        Ok(Self {
            store,
            key: ImageId::of(key.as_bytes()),
            spacing,
            trace,
            events: Arc::default(),
        })
    }

    /// The index of one stretch. Each stretch has a file of its own.
    pub fn of_stretch(&self, origin: &Origin) -> Self {
        Self {
            key: ImageId::of(format!("{} {:?}", self.key, origin.name()).as_bytes()),
            ..self.clone()
        }
    }

    /// An index may take half of the store's budget. A quarter of that is there at once, and the
    /// rest comes as the trace's events pass, so that the end has checkpoints too.
    pub fn has_room(&self, size: u64, events: u64) -> bool {
        let eighths = size as f64 / (self.store.index_budget / 8) as f64;
        let all = || {
            *self
                .events
                .get_or_init(|| self.trace.events().count() as u64)
        };
        eighths <= 1.0 || eighths <= 1.0 + 3.0 * events as f64 / all() as f64
    }
}

/// The counts of a stretch's landmarks, as far as they have been found. Each has its number in the
/// trace.
#[derive(Clone, Default)]
pub(crate) struct Landmarks {
    first: u64,
    counts: Vec<u64>,
}

impl Landmarks {
    pub fn from(first: u64) -> Self {
        Self {
            first,
            counts: Vec::new(),
        }
    }

    pub fn get(&self, number: u64) -> Option<u64> {
        self.counts.get((number - self.first) as usize).copied()
    }

    pub fn resolve(&mut self, number: u64, count: u64) {
        if number - self.first == self.counts.len() as u64 {
            self.counts.push(count);
        }
    }

    pub fn between(&self, from: Option<u64>, to: u64) -> &[u64] {
        &self.counts[(from.unwrap_or(self.first) - self.first) as usize..(to - self.first) as usize]
    }

    pub fn extend(&mut self, counts: Vec<u64>) {
        self.counts.extend(counts);
    }

    pub fn clear(&mut self) {
        self.counts.clear();
    }
}
