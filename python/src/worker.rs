//! Waiting for the guest without the GIL, and without missing a signal.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// How often to check for signals.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

pub fn spawn(work: impl FnOnce() + Send + 'static) -> PyResult<()> {
    let thread = std::thread::Builder::new()
        .name("reprise".into())
        .spawn(work);
    Ok(thread.map(drop)?)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for a worker's next message. There is none once the worker has ended.
pub fn receive<T: Send>(py: Python, from: &Mutex<Receiver<T>>) -> PyResult<Option<T>> {
    loop {
        match py.detach(|| lock(from).recv_timeout(SIGNAL_INTERVAL)) {
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            received => return Ok(received.ok()),
        }
    }
}

/// The first exception that Python raises during work on the caller's thread. It ends that work,
/// and is raised to the caller afterwards.
pub struct PendingError {
    error: OnceCell<PyErr>,
    last_check: Cell<Instant>,
}

impl PendingError {
    /// Does `work` without the GIL.
    pub fn during<T: Send>(
        py: Python,
        work: impl FnOnce(&Rc<Self>) -> PyResult<T> + Send,
    ) -> PyResult<T> {
        py.detach(|| {
            let pending = Rc::new(Self {
                error: OnceCell::new(),
                last_check: Instant::now().into(),
            });
            let result = work(&pending);
            pending.error.get().map_or(result, |error| {
                Err(Python::attach(|py| error.clone_ref(py)))
            })
        })
    }

    /// Calls into Python, unless it has raised an exception already.
    pub fn call(&self, python: impl FnOnce(Python) -> PyResult<()>) {
        if self.error.get().is_none()
            && let Err(error) = Python::attach(python)
        {
            self.error.get_or_init(|| error);
        }
    }

    /// Whether there is an exception. It also lets Python run its signal handlers.
    pub fn is_set(&self) -> bool {
        if self.last_check.get().elapsed() > SIGNAL_INTERVAL {
            self.call(|py| py.check_signals());
            self.last_check.set(Instant::now());
        }
        self.error.get().is_some()
    }
}
