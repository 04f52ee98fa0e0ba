//! A guest that is being recorded, on a thread of its own and at the end of two pipes.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{IntoRawFd, RawFd};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver};

use pyo3::prelude::*;
use reprise::{Publish, Reprise, Streams, text};

use crate::errors::{Error, exception};
use crate::keywords::Keywords;
use crate::trace::{Trace, parse_at};
use crate::worker;

/// The status of a run that was interrupted.
const INTERRUPTED: u8 = 130;

#[pyclass(frozen, module = "reprise._native")]
pub struct Recording {
    /// The pipes' ends, which belong to the caller.
    #[pyo3(get)]
    stdin: RawFd,
    #[pyo3(get)]
    stdout: RawFd,
    /// Each guest's port, with the host's address and port.
    #[pyo3(get)]
    ports: Vec<(u16, String, u16)>,
    interrupt: Box<dyn Fn() + Send + Sync>,
    status: Mutex<Receiver<PyResult<u8>>>,
}

fn wait(py: Python, status: &Mutex<Receiver<PyResult<u8>>>) -> PyResult<u8> {
    worker::receive(py, status)?.ok_or_else(|| Error::new_err("the recording has failed"))?
}

/// Takes a recording that is set up, runs it to its end, and returns its status.
type Run<'a> = Box<dyn FnOnce(reprise::Recording) -> reprise::Result<u8> + 'a>;

fn print_progress(message: &str) {
    let _ = writeln!(io::stderr(), "reprise: {}", text::line(message));
}

impl Recording {
    /// Has `record` set up a recording on a new thread, and hand it to a [`Run`]. Returns when the
    /// guest is about to run.
    fn start(
        py: Python,
        merge_stderr: bool,
        shows_console: bool,
        record: impl FnOnce(Run) -> reprise::Result<u8> + Send + 'static,
    ) -> PyResult<Self> {
        let (guest_stdin, stdin) = io::pipe()?;
        let (stdout, guest_stdout) = io::pipe()?;
        let guest_stderr: Box<dyn Write + Send> = if merge_stderr {
            Box::new(guest_stdout.try_clone()?)
        } else {
            Box::new(io::stderr())
        };
        let (ready_sender, ready) = mpsc::channel();
        let (status_sender, status) = mpsc::channel();
        let run = move |recording: reprise::Recording| {
            let mut streams = Streams::new(guest_stdin, guest_stdout, guest_stderr);
            if shows_console {
                streams.show_console(text::Escaping::new(io::stderr()));
            }
            let describe = |port: &Publish| {
                (
                    port.guest_port,
                    port.host.ip().to_string(),
                    port.host.port(),
                )
            };
            let ports = recording.ports().iter().map(describe).collect();
            if ready_sender.send((ports, streams.interrupter())).is_err() {
                // Ctrl-C has interrupted the caller, who will not ask for the status.
                return Ok(INTERRUPTED);
            }
            recording.run(streams)?.status()
        };
        worker::spawn(move || {
            let _ = status_sender.send(record(Box::new(run)).map_err(exception));
        })?;

        let status = Mutex::new(status);
        let Some((ports, interrupt)) = worker::receive(py, &Mutex::new(ready))? else {
            return Err(
                wait(py, &status).expect_err("only an error comes before the guest is ready")
            );
        };
        Ok(Self {
            stdin: stdin.into_raw_fd(),
            stdout: stdout.into_raw_fd(),
            ports,
            interrupt,
            status,
        })
    }
}

#[pymethods]
impl Recording {
    #[staticmethod]
    fn record(
        py: Python,
        output: PathBuf,
        command: Vec<OsString>,
        merge_stderr: bool,
        mut keywords: Keywords,
    ) -> PyResult<Self> {
        let output = keywords.output(output)?;
        let options = keywords.record_options(command)?;
        let backend = keywords.backend()?;
        let quiet = keywords.switch("quiet")?;
        let console = keywords.switch("console")?;
        keywords.finish()?;
        Self::start(py, merge_stderr, console, move |run| {
            let mut reprise = Reprise::open()?.with_backend(backend);
            if !quiet {
                reprise = reprise.on_progress(&print_progress);
            }
            run(reprise.set_up_recording(&output, &options, |_| {})?)
        })
    }

    #[staticmethod]
    fn branch(
        py: Python,
        trace: &Trace,
        output: PathBuf,
        at: &str,
        merge_stderr: bool,
        mut keywords: Keywords,
    ) -> PyResult<Self> {
        let trace = trace.clone();
        let at = parse_at(at)?;
        let output = keywords.output(output)?;
        let options = keywords.branch_options()?;
        let network = keywords.network_options()?;
        let backend = keywords.backend()?;
        keywords.finish()?;
        Self::start(py, merge_stderr, false, move |run| {
            let reprise = trace.reprise().with_backend(backend);
            run(reprise.set_up_branch(&trace.file, at, &output, &options, network.open()?)?)
        })
    }

    fn stop(&self) {
        (self.interrupt)();
    }

    /// Returns the status, and may be called only once.
    fn wait(&self, py: Python) -> PyResult<u8> {
        wait(py, &self.status)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.stop();
    }
}
