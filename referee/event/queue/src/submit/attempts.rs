//! Deciding what becomes of a job that has failed.

use crate::wire::{Failure, FailureKind};

/// A job that has failed this often is given up.
pub(crate) const MAX_ATTEMPTS: u32 = 5;

/// The failures of one job so far.
#[derive(Clone, Default)]
pub(crate) struct Attempts {
    /// The workers that have failed at it.
    pub failed_on: Vec<String>,
    failures: u32,
    crashes: u32,
}

/// What becomes of a job after a failure.
#[derive(Debug, PartialEq)]
pub(crate) enum Decision {
    /// Send it again.
    Again,
    /// Give it up without a verdict.
    Skip,
    /// Every replay of it crashed, so the trace is the cause.
    Unreadable,
    /// No worker has the passes, so no other job can be done either.
    NoWorker,
}

impl Attempts {
    /// Counts a failure, and decides what follows. A worker that could do no job at all, or that
    /// lacks a pass, uses up no attempt.
    pub fn after_failure(&mut self, failure: &Failure) -> Decision {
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
            Unsupported if self.failures == 0 => return Decision::NoWorker,
            Unsupported | Lost(_) | Abandoned | Failed => self.failures += 1,
            Crashed => {
                self.failures += 1;
                self.crashes += 1;
            }
        }
        if self.failures < MAX_ATTEMPTS {
            Decision::Again
        } else if self.crashes == self.failures {
            Decision::Unreadable
        } else {
            Decision::Skip
        }
    }
}

#[cfg(test)]
mod tests {
    use super::FailureKind::*;
    use super::*;

    /// What follows the last of these failures. Each of the others must lead to another try.
    fn after_failure(failures: &[(&str, FailureKind)]) -> Decision {
        let mut attempts = Attempts::default();
        let mut next = Decision::Again;
        for &(worker, kind) in failures {
            assert_eq!(next, Decision::Again);
            next = attempts.after_failure(&Failure {
                worker: Some(worker.into()),
                kind,
                cause: String::new(),
            });
        }
        next
    }

    #[test]
    fn only_crashes_make_a_verdict() {
        assert_eq!(after_failure(&[("a", Crashed); 5]), Decision::Unreadable);
        assert_eq!(after_failure(&[("a", Failed); 5]), Decision::Skip);
        assert_eq!(after_failure(&[("a", Abandoned); 5]), Decision::Skip);
        assert_eq!(
            after_failure(&[&[("a", Failed)][..], &[("b", Crashed); 4]].concat()),
            Decision::Skip
        );
    }

    #[test]
    fn workers_that_could_do_no_job_cost_no_try() {
        assert_eq!(after_failure(&[("a", Broken); 20]), Decision::Again);
        assert_eq!(
            after_failure(&["a", "b", "c", "d", "e", "f"].map(|worker| (worker, Unsupported))),
            Decision::Again
        );
    }

    #[test]
    fn a_missing_pass_ends_the_run_only_if_no_worker_has_it() {
        assert_eq!(after_failure(&[("a", Unsupported); 2]), Decision::NoWorker);
        assert_eq!(
            after_failure(&[("a", Unsupported), ("b", Failed), ("a", Unsupported)]),
            Decision::Again
        );
    }
}
