//! A guest that is being recorded, on a thread of its own and at the end of two pipes.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{IntoRawFd, RawFd};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver};

use pyo3::prelude::*;
use reprise::embed::{self, Publish};
use reprise_recorder::Streams;

use crate::{Error, failure, worker};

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

#[pymethods]
impl Recording {
    /// Returns when the guest is about to run.
    #[new]
    fn new(
        py: Python,
        words: Vec<OsString>,
        merge_stderr: bool,
        is_branch: bool,
    ) -> PyResult<Self> {
        let (its_stdin, stdin) = io::pipe()?;
        let (stdout, its_stdout) = io::pipe()?;
        let its_stderr: Box<dyn Write + Send> = if merge_stderr {
            Box::new(its_stdout.try_clone()?)
        } else {
            Box::new(io::stderr())
        };
        let (tell_ready, ready) = mpsc::channel();
        let (tell_status, status) = mpsc::channel();
        worker::spawn(move || {
            let streams = Streams::new(its_stdin, its_stdout, its_stderr);
            let interrupt = streams.interrupter();
            let ready = move |ports: &[Publish]| {
                let ports = ports.iter().map(|port| {
                    (
                        port.guest_port,
                        port.host.ip().to_string(),
                        port.host.port(),
                    )
                });
                tell_ready.send((ports.collect(), interrupt)).is_ok()
            };
            let recorded = if is_branch {
                embed::branch(words, streams, ready)
            } else {
                embed::record(words, streams, ready)
            };
            let _ = tell_status.send(recorded.map_err(failure));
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

    fn stop(&self) {
        (self.interrupt)();
    }

    /// It answers once.
    fn wait(&self, py: Python) -> PyResult<u8> {
        wait(py, &self.status)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.stop();
    }
}
