//! An open trace, and the jobs that are done on the caller's thread.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use reprise::{At, Output, ReplayOptions, ReplaySummary, Report, Reprise, Store, Stream};
use serde::Serialize;

use crate::errors::{Unverified, exception};
use crate::keywords::Keywords;
use crate::worker::PendingError;

#[pyclass(frozen, module = "reprise._native")]
#[derive(Clone)]
pub struct Trace {
    pub file: Arc<reprise::Trace>,
    store: Store,
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("results are plain data")
}

/// What `replay --json` prints. A replay that falls short must never look clean, so that is an
/// error.
pub fn verified(report: &Report) -> PyResult<String> {
    if report.is_verified() {
        Ok(to_json(&ReplaySummary::from(report)))
    } else {
        Err(Unverified::new_err(reprise::describe_replay(report)))
    }
}

/// A count of instructions, or a time such as `1.5s`.
pub fn parse_at(at: &str) -> PyResult<At> {
    at.parse()
        .map_err(|why| PyValueError::new_err(format!("{at:?} is not a position: {why}")))
}

impl Trace {
    /// The library, for the calling thread, with the store that this trace was opened with.
    pub fn reprise<'a>(&self) -> Reprise<'a> {
        Reprise::with_store(self.store.clone())
    }
}

#[pymethods]
impl Trace {
    #[new]
    fn new(path: PathBuf, later_parts: Vec<PathBuf>) -> PyResult<Self> {
        let parts = [vec![path], later_parts].concat();
        Ok(Self {
            file: reprise::Trace::open_parts(&parts)
                .map_err(exception)?
                .into(),
            store: Store::open_default().map_err(|error| exception(error.into()))?,
        })
    }

    #[getter]
    fn command(&self) -> Vec<String> {
        self.file.header.command.clone()
    }

    #[getter]
    fn engine(&self) -> String {
        self.file.header.engine.to_string()
    }

    fn replay(
        &self,
        py: Python,
        stdout: Option<Py<PyAny>>,
        stderr: Option<Py<PyAny>>,
        jobs: Option<NonZeroUsize>,
    ) -> PyResult<String> {
        let options = ReplayOptions {
            jobs,
            ..ReplayOptions::default()
        };
        PendingError::during(py, |pending| {
            let on_output = |stream, bytes: &[u8]| {
                let file = match stream {
                    Stream::Stdout => &stdout,
                    Stream::Stderr => &stderr,
                    _ => &None,
                };
                if let Some(file) = file {
                    pending.call(|py| file.call_method1(py, "write", (bytes,)).map(drop));
                }
                Ok(())
            };
            let cancel = |_| pending.is_set();
            let reprise = self.reprise().cancel_when(&cancel);
            let report = reprise.replay(&self.file, &options, on_output);
            verified(&report.map_err(exception)?)
        })
    }

    /// Returns what `diff --json` prints.
    fn diff(&self, py: Python, other: &Self, mut keywords: Keywords) -> PyResult<String> {
        let options = keywords.diff_options()?;
        let backend = keywords.backend()?;
        keywords.finish()?;
        PendingError::during(py, |pending| {
            let cancel = |_| pending.is_set();
            let reprise = self.reprise().with_backend(backend).cancel_when(&cancel);
            let difference = reprise.diff(&self.file, &other.file, &options);
            Ok(to_json(&difference.map_err(exception)?))
        })
    }

    /// Returns the position that the core holds.
    fn export_memory(
        &self,
        py: Python,
        path: PathBuf,
        at: Option<&str>,
        force: bool,
    ) -> PyResult<u64> {
        let at = at.map(parse_at).transpose()?;
        PendingError::during(py, |pending| {
            let cancel = |_| pending.is_set();
            let reprise = self.reprise().cancel_when(&cancel);
            let core = reprise.export_memory(&self.file, at, &Output { path, force });
            Ok(core.map_err(exception)?.at)
        })
    }

    fn export_symbols(&self, py: Python, path: PathBuf, force: bool) -> PyResult<()> {
        let output = Output { path, force };
        py.detach(|| {
            let table = self.reprise().export_symbols(&self.file, &output);
            table.map(drop).map_err(exception)
        })
    }
}
