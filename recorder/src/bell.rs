//! How the host's other threads get the recorder's attention, whether its guest sleeps or runs.

use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

#[derive(Default)]
struct State {
    rung: bool,
    /// Stops a CPU that would not look up by itself.
    hurry: Option<Box<dyn Fn() + Send>>,
}

#[derive(Default)]
pub(crate) struct Bell {
    state: Mutex<State>,
    changed: Condvar,
}

impl Bell {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state
            .lock()
            .expect("nothing panics while it holds the bell")
    }

    pub fn ring(&self) {
        let mut state = self.lock();
        state.rung = true;
        state.hurry.iter().for_each(|hurry| hurry());
        self.changed.notify_one();
    }

    pub fn connect(&self, hurry: impl Fn() + Send + 'static) {
        self.lock().hurry = Some(Box::new(hurry));
    }

    /// Sleeps unless, or until, the bell has rung since the last wait.
    pub fn wait(&self, timeout: Duration) {
        let woken = self
            .changed
            .wait_timeout_while(self.lock(), timeout, |state| !state.rung);
        woken.expect("the bell is not poisoned").0.rung = false;
    }
}
