//! A replay that stays where it is put. Its machine lives on a thread of its own, which runs the
//! jobs that it is sent.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use reprise::pass::Guest;

use crate::errors::{Error, exception};
use crate::trace::{Trace, parse_at};
use crate::worker;

/// Work for the timeline's thread. If the timeline could not be opened, it gets the reason.
type Job = Box<dyn FnOnce(Result<&mut reprise::Timeline, &str>) + Send>;

#[pyclass(frozen, module = "reprise._native")]
pub struct Timeline {
    jobs: Sender<Job>,
    interrupted: Arc<AtomicBool>,
}

fn serve(trace: &Trace, jobs: &Receiver<Job>, interrupted: &AtomicBool) {
    let cancel = |_| interrupted.load(Ordering::Relaxed);
    let reprise = trace.reprise().cancel_when(&cancel);
    let served = reprise.with_timeline(&trace.file, |mut timeline| {
        jobs.iter().for_each(|job| job(Ok(&mut timeline)));
    });
    if let Err(error) = served {
        let why = error.to_string();
        jobs.iter().for_each(|job| job(Err(&why)));
    }
}

impl Timeline {
    /// Runs `work` on the timeline's thread, and waits for it.
    fn run<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&mut reprise::Timeline) -> reprise::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let (sender, receiver) = mpsc::channel();
        let _ = self.jobs.send(Box::new(move |timeline| {
            let _ = sender.send(match timeline {
                Ok(timeline) => work(timeline).map_err(exception),
                Err(why) => Err(Error::new_err(why.to_owned())),
            });
        }));
        let interrupt = |_: &PyErr| {
            // The flag stays set until the thread is past this job.
            self.interrupted.store(true, Ordering::Relaxed);
            let interrupted = Arc::clone(&self.interrupted);
            let _ = self.jobs.send(Box::new(move |_| {
                interrupted.store(false, Ordering::Relaxed)
            }));
        };
        let answer = worker::receive(py, &Mutex::new(receiver)).inspect_err(interrupt)?;
        answer.ok_or_else(|| Error::new_err("the replay's thread has panicked"))?
    }

    pub fn inspect<T: Send + 'static>(
        &self,
        py: Python,
        read: impl FnOnce(&Guest) -> T + Send + 'static,
    ) -> PyResult<T> {
        self.run(py, |timeline| timeline.read(read))
    }
}

#[pymethods]
impl Timeline {
    #[new]
    fn new(trace: &Trace) -> PyResult<Self> {
        let trace = trace.clone();
        let (jobs, receiver) = mpsc::channel();
        let interrupted = Arc::<AtomicBool>::default();
        let flag = Arc::clone(&interrupted);
        worker::spawn(move || serve(&trace, &receiver, &flag))?;
        Ok(Self { jobs, interrupted })
    }

    fn seek(&self, py: Python, at: &str) -> PyResult<()> {
        let at = parse_at(at)?;
        self.run(py, move |timeline| timeline.seek(at))
    }

    fn seek_to_end(&self, py: Python) -> PyResult<()> {
        self.run(py, |timeline| timeline.seek_to_end())
    }
}
