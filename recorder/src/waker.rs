//! How the host's other threads get the recorder's attention, whether its guest sleeps or runs.

use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

#[derive(Default)]
struct State {
    woken: bool,
    /// Stops a CPU that would not look up by itself.
    stop_early: Option<Box<dyn Fn() + Send>>,
}

/// Wakes the recorder if it sleeps, and stops its CPU if that runs.
#[derive(Default)]
pub(crate) struct Waker {
    state: Mutex<State>,
    changed: Condvar,
}

impl Waker {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state
            .lock()
            .expect("nothing panics while it holds the waker")
    }

    pub fn wake(&self) {
        let mut state = self.lock();
        state.woken = true;
        state.stop_early.iter().for_each(|stop_early| stop_early());
        self.changed.notify_one();
    }

    pub fn connect(&self, stop_early: impl Fn() + Send + 'static) {
        self.lock().stop_early = Some(Box::new(stop_early));
    }

    /// Sleeps unless, or until, the waker has been called since the last wait.
    pub fn wait(&self, timeout: Duration) {
        let woken = self
            .changed
            .wait_timeout_while(self.lock(), timeout, |state| !state.woken);
        woken.expect("the waker is not poisoned").0.woken = false;
    }
}
