//! The built-in passes' findings, as they are made.

use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, Weak};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use reprise::PASSES;
use reprise_event::{Outcome, Verdict};
use reprise_pass::{Analyzer, Kernels, Options, PassInfo};
use reprise_replayer::Backend;

use crate::trace::{Trace, verdict};
use crate::{Unchecked, failure, worker};

/// The replay runs this many findings ahead of their reader.
const AHEAD: usize = 1024;

/// The pass's name, and the rest as JSON.
type Item = PyResult<(&'static str, String)>;

/// To drop it ends its replay.
#[pyclass(frozen, module = "reprise._native")]
pub struct Findings(Arc<Mutex<Receiver<Item>>>);

fn chosen(names: &[String]) -> PyResult<Vec<PassInfo>> {
    if let Some(unknown) = names
        .iter()
        .find(|&name| PASSES.iter().all(|pass| pass.name != name))
    {
        let known: Vec<_> = PASSES.iter().map(|pass| pass.name).collect();
        return Err(PyValueError::new_err(format!(
            "no pass is called {unknown:?}; the passes are: {}",
            known.join(", ")
        )));
    }
    let wanted = |pass: &&PassInfo| {
        pass.vets && names.is_empty() || names.iter().any(|name| name == pass.name)
    };
    Ok(PASSES.iter().filter(wanted).copied().collect())
}

#[pymethods]
impl Findings {
    #[new]
    fn new(trace: &Trace, names: Vec<String>, words: Vec<OsString>) -> PyResult<Self> {
        let trace = trace.clone();
        let passes = chosen(&names)?;
        let command = Options::declare(PASSES, clap::Command::new("analyze").no_binary_name(true));
        let options = Options::new(command.try_get_matches_from(words).map_err(failure)?);
        options
            .check(PASSES, &passes)
            .map_err(PyValueError::new_err)?;
        options
            .folder()
            .check(std::slice::from_ref(&trace.path))
            .map_err(failure)?;

        let (sender, receiver) = mpsc::sync_channel(AHEAD);
        let receiver = Arc::new(Mutex::new(receiver));
        let reader = Arc::downgrade(&receiver);
        worker::spawn(move || {
            if let Err(error) = analyze(&trace, &passes, options, &sender, &reader) {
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

fn analyze<R>(
    trace: &Trace,
    passes: &[PassInfo],
    options: Options,
    to: &SyncSender<Item>,
    reader: &Weak<R>,
) -> PyResult<()> {
    let kernels = Kernels::default();
    let mut shelf = options.folder().shelf(&trace.path);
    let gives_up = |_| reader.strong_count() == 0;
    let mut analyzer = Analyzer::new(&trace.store, &kernels, Backend::Jit)
        .with_options(options)
        .giving_up(&gives_up);
    let mut outcome = Outcome::CLEAN;
    let report = analyzer.analyze(&trace.file, passes, &mut |name, mut finding| {
        outcome.add(name, &finding);
        let kept = shelf
            .as_mut()
            .map_or(Ok(()), |shelf| shelf.keep(&mut finding))
            .map_err(failure);
        let _ = to.send(
            kept.and_then(|()| Ok((name, serde_json::to_string(&finding).map_err(failure)?))),
        );
    });
    verdict(&report.map_err(failure)?)?;
    match outcome.verdict() {
        Verdict::Unchecked => Err(Unchecked::new_err(outcome.reason)),
        _ => Ok(()),
    }
}
