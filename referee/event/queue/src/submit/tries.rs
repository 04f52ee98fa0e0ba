//! Deciding what becomes of a job that has failed.

use crate::wire::{Failure, FailureKind};

/// A job that has failed so often is given up.
pub(crate) const TRIES: u32 = 5;

#[derive(Clone, Default)]
pub(crate) struct Tries {
    pub failed_on: Vec<String>,
    failures: u32,
    crashes: u32,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    Again,
    /// Give it up without a verdict.
    Skip,
    /// Every replay of it crashed, so the trace is the cause.
    Unreadable,
    /// No worker has the passes, so no other job can be done either.
    NoWorker,
}

impl Tries {
    pub fn after(&mut self, failure: &Failure) -> Next {
        use FailureKind::*;
        // A worker takes such a job again only if it finds no other worker.
        let is_repeat = failure
            .worker
            .as_ref()
            .is_some_and(|worker| self.failed_on.contains(worker));
        if !is_repeat && matches!(failure.kind, Unsupported | Crashed | Failed) {
            self.failed_on.extend(failure.worker.clone());
        }
        match failure.kind {
            Broken => {}
            Unsupported if !is_repeat => {}
            Unsupported if self.failures == 0 => return Next::NoWorker,
            Unsupported | Lost(_) | Abandoned | Failed => self.failures += 1,
            Crashed => {
                self.failures += 1;
                self.crashes += 1;
            }
        }
        if self.failures < TRIES {
            Next::Again
        } else if self.crashes == self.failures {
            Next::Unreadable
        } else {
            Next::Skip
        }
    }
}

#[cfg(test)]
mod tests {
    use super::FailureKind::*;
    use super::*;

    /// What follows the last of these failures. Each of the others must lead to another try.
    fn after(failures: &[(&str, FailureKind)]) -> Next {
        let mut tries = Tries::default();
        let mut next = Next::Again;
        for &(worker, kind) in failures {
            assert_eq!(next, Next::Again);
            next = tries.after(&Failure {
                worker: Some(worker.into()),
                kind,
                cause: String::new(),
            });
        }
        next
    }

    #[test]
    fn only_crashes_make_a_verdict() {
        assert_eq!(after(&[("a", Crashed); 5]), Next::Unreadable);
        assert_eq!(after(&[("a", Failed); 5]), Next::Skip);
        assert_eq!(after(&[("a", Abandoned); 5]), Next::Skip);
        assert_eq!(
            after(&[&[("a", Failed)][..], &[("b", Crashed); 4]].concat()),
            Next::Skip
        );
    }

    #[test]
    fn workers_that_could_do_no_job_cost_no_try() {
        assert_eq!(after(&[("a", Broken); 20]), Next::Again);
        assert_eq!(
            after(&["a", "b", "c", "d", "e", "f"].map(|worker| (worker, Unsupported))),
            Next::Again
        );
    }

    #[test]
    fn a_missing_pass_ends_the_run_only_if_no_worker_has_it() {
        assert_eq!(after(&[("a", Unsupported); 2]), Next::NoWorker);
        assert_eq!(
            after(&[("a", Unsupported), ("b", Failed), ("a", Unsupported)]),
            Next::Again
        );
    }
}
