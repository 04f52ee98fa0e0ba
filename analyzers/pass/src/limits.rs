//! Turning each limit that is reached into a finding.

use reprise_base::Limit;

use crate::Finding;
use crate::finding::Sink;

/// Reports the limits that a thread has reached, after each pass's turn.
pub(crate) enum LimitReporter {
    /// It holds the names of each analyzer and limit that have been reported together.
    Reporting(Vec<(&'static str, &'static str)>),
    /// For a replay within a pass's turn. The limits are left for the end of that turn.
    Deferred,
}

impl LimitReporter {
    /// What the thread reached before now is no part of this replay.
    pub fn new() -> Self {
        Limit::take_reached();
        Self::Reporting(Vec::new())
    }

    /// Blames `analyzer` for the limits that were reached since the last call.
    #[inline]
    pub fn report(&mut self, analyzer: &'static str, at: u64, sink: Sink) {
        let Self::Reporting(reported) = self else {
            return;
        };
        for limit in Limit::take_reached() {
            if !reported.contains(&(analyzer, limit.name)) {
                reported.push((analyzer, limit.name));
                sink(analyzer, Finding::limit(at, limit));
            }
        }
    }
}
