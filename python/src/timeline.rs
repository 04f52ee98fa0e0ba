//! A replay that stays where it is put. Its machine lives on a thread of its own, which takes
//! orders.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use reprise_pass::{Guest, Kernels, Linux};
use reprise_replayer::{self as replayer, At, Backend, Replayer, SeekError};

use crate::trace::Trace;
use crate::{Error, failure, worker};

/// It is given the reason instead, if there is no timeline.
type Order = Box<dyn FnOnce(Result<(&mut replayer::Timeline, Option<&Linux>), &str>) + Send>;

#[pyclass(frozen, module = "reprise._native")]
pub struct Timeline {
    orders: Sender<Order>,
    interrupted: Arc<AtomicBool>,
}

fn serve(trace: &Trace, orders: Receiver<Order>, interrupted: &AtomicBool) {
    let linux = Kernels::default().linux(&trace.file, &trace.store).ok();
    let gives_up = |_| interrupted.load(Ordering::Relaxed);
    let mut replayer = Replayer::new(&trace.store, Backend::Jit);
    replayer.gives_up = &gives_up;
    let mut timeline = replayer
        .timeline(&trace.file)
        .map_err(|error| error.to_string());
    for order in orders {
        order(
            timeline
                .as_mut()
                .map(|timeline| (timeline, linux.as_ref()))
                .map_err(|why| why.as_str()),
        );
    }
}

fn refusal(error: SeekError) -> PyErr {
    match error {
        SeekError::Replay(error) => failure(error),
        other => crate::SeekError::new_err(other.to_string()),
    }
}

impl Timeline {
    fn order<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&mut replayer::Timeline, Option<&Linux>) -> PyResult<T> + Send + 'static,
    ) -> PyResult<T> {
        let (sender, receiver) = mpsc::channel();
        let _ = self.orders.send(Box::new(move |given| {
            let given = given.map_err(|why| Error::new_err(why.to_owned()));
            let _ = sender.send(given.and_then(|(timeline, linux)| work(timeline, linux)));
        }));
        let interrupt = |_: &PyErr| {
            // It holds until the worker is past this order.
            self.interrupted.store(true, Ordering::Relaxed);
            let interrupted = Arc::clone(&self.interrupted);
            let _ = self.orders.send(Box::new(move |_| {
                interrupted.store(false, Ordering::Relaxed)
            }));
        };
        let answer = worker::receive(py, &Mutex::new(receiver)).inspect_err(interrupt)?;
        answer.ok_or_else(|| Error::new_err("the replay's thread has panicked"))?
    }

    pub fn look<T: Send + 'static>(
        &self,
        py: Python,
        look: impl FnOnce(&Guest) -> T + Send + 'static,
    ) -> PyResult<T> {
        self.order(py, |timeline, linux| {
            let stretch = timeline.stretch().map_err(refusal)?;
            stretch
                .show(&mut (), |_, view| look(&Guest::new(view, linux)))
                .map_err(|error| Error::new_err(error.to_string()))
        })
    }
}

#[pymethods]
impl Timeline {
    #[new]
    fn new(trace: &Trace) -> PyResult<Self> {
        let trace = trace.clone();
        let (orders, receiver) = mpsc::channel();
        let interrupted = Arc::<AtomicBool>::default();
        let heard = Arc::clone(&interrupted);
        worker::spawn(move || serve(&trace, receiver, &heard))?;
        Ok(Self {
            orders,
            interrupted,
        })
    }

    /// One that is refused leaves the machine where it was.
    fn seek(&self, py: Python, at: &str) -> PyResult<()> {
        let at: At = at
            .parse()
            .map_err(|why| PyValueError::new_err(format!("{at:?} is no place: {why}")))?;
        self.order(py, move |timeline, _| {
            let from = timeline.stretch().map_err(refusal)?.position();
            let sought = timeline
                .count_of(at)
                .and_then(|count| timeline.seek(count).map(drop));
            if sought
                .as_ref()
                .is_err_and(|error| !matches!(error, SeekError::Replay(_)))
            {
                timeline.seek(from).map_err(refusal)?;
            }
            sought.map_err(refusal)
        })
    }

    fn seek_to_end(&self, py: Python) -> PyResult<()> {
        self.order(py, |timeline, _| {
            timeline.seek_to_end().map(drop).map_err(refusal)
        })
    }
}
