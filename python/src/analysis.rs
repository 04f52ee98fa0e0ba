//! The built-in passes' findings, as they are made.

use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, Weak};

use pyo3::prelude::*;
use reprise::{AnalyzeOptions, Verdict};

use crate::errors::{Unchecked, exception};
use crate::trace::{Trace, to_json, verified};
use crate::worker;

/// The replay runs this many findings ahead of their reader.
const AHEAD: usize = 1024;

/// The pass's name, and the rest as JSON.
type Item = PyResult<(&'static str, String)>;

/// An iterator over findings. Dropping it ends its replay.
#[pyclass(frozen, module = "reprise._native")]
pub struct Findings(Arc<Mutex<Receiver<Item>>>);

#[pymethods]
impl Findings {
    #[new]
    fn new(trace: &Trace, names: Vec<String>, flags: Vec<OsString>) -> PyResult<Self> {
        let trace = trace.clone();
        let options = AnalyzeOptions::named(names)
            .and_then(|options| options.with_flags(flags))
            .map_err(exception)?;
        options.check_folder(&trace.file).map_err(exception)?;

        let (sender, receiver) = mpsc::sync_channel(AHEAD);
        let receiver = Arc::new(Mutex::new(receiver));
        let reader = Arc::downgrade(&receiver);
        worker::spawn(move || {
            if let Err(error) = analyze(&trace, &options, &sender, &reader) {
                let _ = sender.send(Err(error));
            }
        })?;
        Ok(Self(receiver))
    }

    fn __iter__(this: PyRef<Self>) -> PyRef<Self> {
        this
    }

    fn __next__(&self, py: Python) -> PyResult<Option<(&'static str, String)>> {
        worker::receive(py, &self.0)?.transpose()
    }
}

/// Sends each finding, for as long as there is a `reader`.
fn analyze<R>(
    trace: &Trace,
    options: &AnalyzeOptions,
    sender: &SyncSender<Item>,
    reader: &Weak<R>,
) -> PyResult<()> {
    let cancel = |_| reader.strong_count() == 0;
    let reprise = trace.reprise().cancel_when(&cancel);
    let analysis = reprise.analyze(&trace.file, options, |pass, finding| {
        let _ = sender.send(Ok((pass, to_json(&finding))));
    });
    let analysis = analysis.map_err(exception)?;
    verified(&analysis.report)?;
    match analysis.verdict() {
        Verdict::Unchecked => Err(Unchecked::new_err(
            analysis.unchecked_reason().map(String::from),
        )),
        _ => Ok(()),
    }
}
