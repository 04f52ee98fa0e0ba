//! One trace's share of the work.

use reprise_schema::{ImageId, Trace};
use reprise_store::{Store, StoreError};

use crate::TraceFiles;

/// One trace to replay, with the indices of the passes that have no result for it yet.
#[derive(Clone)]
pub struct Job {
    pub arrival: TraceFiles,
    pub hash: ImageId,
    pub passes: Vec<usize>,
}

impl Job {
    /// The trace, if its files still hold it and the store has its images.
    pub fn open(&self, store: &Store) -> Result<Trace, String> {
        match self
            .arrival
            .open()
            .and_then(|trace| Ok((trace.hash()?, trace)))
        {
            Ok((hash, trace)) if hash == self.hash => check_images(&trace, store).map(|()| trace),
            Ok(_) => Err("the file changed while it waited to be vetted".into()),
            Err(error) => Err(error.to_string()),
        }
    }
}

/// A replay needs no kernel image, but without it the passes would be blind, and their results
/// would be kept.
pub(crate) fn check_images(trace: &Trace, store: &Store) -> Result<(), String> {
    trace
        .header
        .images()
        .into_iter()
        .try_for_each(|id| match store.hold(id) {
            Err(missing @ StoreError::Missing { .. }) => Err(missing.to_string()),
            // Any other error is a fault of the host, which the replay reports.
            _ => Ok(()),
        })
}
