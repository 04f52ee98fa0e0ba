//! A trace's file, and plain replays of it.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use pyo3::prelude::*;
use reprise::embed;
use reprise_pc::abi::Stream;
use reprise_replayer::{Backend, Replayer, Report};
use reprise_store::Store;

use crate::worker::Raised;
use crate::{Unverified, failure};

#[pyclass(frozen, module = "reprise._native")]
#[derive(Clone)]
pub struct Trace {
    pub path: PathBuf,
    pub file: Arc<reprise_schema::Trace>,
    pub store: Store,
}

/// What `replay --json` prints. A replay that falls short must never look clean, so that is an
/// error.
pub fn verdict(report: &Report) -> PyResult<String> {
    match report.is_verified() {
        true => Ok(embed::to_json(report).to_string()),
        false => Err(Unverified::new_err(embed::summary(report))),
    }
}

#[pymethods]
impl Trace {
    #[new]
    fn new(path: PathBuf, later_parts: Vec<PathBuf>) -> PyResult<Self> {
        let parts = [vec![path.clone()], later_parts].concat();
        let file = reprise_schema::Trace::open_parts(&parts)
            .with_context(|| format!("cannot read {}", path.display()));
        Ok(Self {
            file: file.map_err(failure)?.into(),
            store: Store::open_default().map_err(failure)?,
            path,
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
        let jobs = jobs.unwrap_or_else(|| embed::default_jobs(self.file.header.memory));
        let files = [(Stream::Stdout, &stdout), (Stream::Stderr, &stderr)];
        Raised::during(py, |raised| {
            let mut sink = |stream, bytes: &[u8]| {
                if let Some((_, Some(file))) = files.iter().find(|&&(its, _)| its == stream) {
                    raised.call(|py| file.call_method1(py, "write", (bytes,)).map(drop));
                }
                Ok(())
            };
            let gives_up = |_| raised.any();
            let mut replayer = Replayer::new(&self.store, Backend::Jit);
            replayer.gives_up = &gives_up;
            verdict(
                &replayer
                    .replay(&self.file, jobs, &mut sink)
                    .map_err(failure)?,
            )
        })
    }

    fn run(&self, py: Python, dispatch: Py<PyAny>) -> PyResult<String> {
        Raised::during(py, |raised| crate::callbacks::run(self, dispatch, raised))
    }
}
