//! Waiting for the guest without the GIL, and without missing a signal.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use reprise_emulator::host::keep_to_one_kind_of_core;

/// How long a signal may go unheard.
const PULSE: Duration = Duration::from_millis(50);

pub fn spawn(work: impl FnOnce() + Send + 'static) -> PyResult<()> {
    let thread = std::thread::Builder::new()
        .name("reprise".into())
        .spawn(|| {
            keep_to_one_kind_of_core();
            work();
        });
    Ok(thread.map(drop)?)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` once the worker has ended.
pub fn receive<T: Send>(py: Python, from: &Mutex<Receiver<T>>) -> PyResult<Option<T>> {
    loop {
        match py.detach(|| lock(from).recv_timeout(PULSE)) {
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            received => return Ok(received.ok()),
        }
    }
}

/// What Python has raised during work on the caller's thread. The first exception ends that work.
pub struct Raised {
    error: OnceCell<PyErr>,
    looked: Cell<Instant>,
}

impl Raised {
    /// Does `work` without the GIL.
    pub fn during<T: Send>(
        py: Python,
        work: impl FnOnce(&Rc<Self>) -> PyResult<T> + Send,
    ) -> PyResult<T> {
        py.detach(|| {
            keep_to_one_kind_of_core();
            let raised = Rc::new(Self {
                error: OnceCell::new(),
                looked: Instant::now().into(),
            });
            let result = work(&raised);
            raised.error.get().map_or(result, |error| {
                Err(Python::attach(|py| error.clone_ref(py)))
            })
        })
    }

    pub fn call(&self, python: impl FnOnce(Python) -> PyResult<()>) {
        if self.error.get().is_none()
            && let Err(error) = Python::attach(python)
        {
            self.error.get_or_init(|| error);
        }
    }

    /// It also lets Python handle its signals.
    pub fn any(&self) -> bool {
        if self.looked.get().elapsed() > PULSE {
            self.call(|py| py.check_signals());
            self.looked.set(Instant::now());
        }
        self.error.get().is_some()
    }
}
