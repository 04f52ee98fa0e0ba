//! Work that waits for a thread.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::{Halt, lock};

/// A signal's handler can wake no thread, so each looks up this often.
const HALT_POLL: Duration = Duration::from_millis(100);

/// Gives out the shortest job first, and among equals the oldest.
pub struct Backlog<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
    halt: Halt,
}

struct State<T> {
    /// By length, and by how many were added before.
    jobs: BTreeMap<(u64, u64), T>,
    added: u64,
    is_closed: bool,
}

impl<T> Backlog<T> {
    pub fn new(halt: &Halt) -> Self {
        let state = State {
            jobs: BTreeMap::new(),
            added: 0,
            is_closed: false,
        };
        Self {
            state: state.into(),
            changed: Condvar::new(),
            halt: halt.clone(),
        }
    }

    /// Each with its length. None is taken until all are in.
    pub fn add(&self, jobs: impl IntoIterator<Item = (u64, T)>) {
        let state = &mut *lock(&self.state);
        for (length, job) in jobs {
            state.jobs.insert((length, state.added), job);
            state.added += 1;
        }
        self.changed.notify_all();
    }

    /// No more will be added.
    pub fn close(&self) {
        lock(&self.state).is_closed = true;
        self.changed.notify_all();
    }

    /// Waits for one, unless there will be no more.
    pub fn take(&self) -> Option<T> {
        let mut state = lock(&self.state);
        while state.jobs.is_empty() && !state.is_closed && !self.halt.is_called() {
            state = self
                .changed
                .wait_timeout(state, HALT_POLL)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        state
            .jobs
            .pop_first()
            .filter(|_| !self.halt.is_called())
            .map(|(_, job)| job)
    }

    /// Takes all that there are now, with their lengths, and says whether they are the last.
    pub fn drain(&self) -> (Vec<(u64, T)>, bool) {
        let mut state = lock(&self.state);
        let jobs = std::mem::take(&mut state.jobs)
            .into_iter()
            .map(|((length, _), job)| (length, job));
        (jobs.collect(), state.is_closed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_job_that_comes_late_goes_first() {
        let backlog = Backlog::new(&Halt::default());
        backlog.add([(9, 'a'), (5, 'b'), (9, 'c')]);
        assert_eq!(backlog.take(), Some('b'));
        backlog.add([(1, 'd')]);
        backlog.close();
        assert_eq!(
            String::from_iter(std::iter::from_fn(|| backlog.take())),
            "dac"
        );
    }
}
