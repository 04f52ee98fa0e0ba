//! The subprocess that replays a worker's traces. A job that crashes or hangs ends it, and not the
//! worker.
//!
//! The two exchange lines of JSON over a socket that is the subprocess's standard input. The
//! subprocess says that it has started, is given an order, and says whether it can follow that.
//! Then each job is one byte that carries the descriptors of the trace and of a file for findings,
//! and a line with the indices of the passes. The answer is a line with the outcome.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use reprise_base::fs::descriptors;
use reprise_event::{Halt, Outcome, Task, TaskSpec, Vetter, VetterPool};
use reprise_pass::PassInfo;
use reprise_schema::Trace;
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::debug;

use crate::{QueueError, Result, wire};

/// How often a wait for the subprocess checks for a halt.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a subprocess may take beyond its budget before it counts as hung. A replay keeps to its
/// budget of CPU time by itself, unless a pass hangs.
const GRACE: Duration = Duration::from_secs(60);
/// The status of a Rust program that has panicked.
const PANICKED: i32 = 101;

/// The worker's handle on a subprocess. After an error it is of no more use. Dropping it kills the
/// process.
pub(crate) struct Subprocess {
    process: Child,
    socket: BufReader<UnixStream>,
    timeout: Duration,
    halt: Halt,
}

impl Subprocess {
    /// Starts the subprocess, and waits until it is ready for an order.
    pub fn start(command: Command, halt: &Halt) -> Result<Self> {
        let mut subprocess = Self::spawn(command, halt)
            .map_err(|error| QueueError::SubprocessStart(error.to_string()))?;
        match subprocess.receive() {
            Ok(()) => Ok(subprocess),
            Err(QueueError::Halted) => Err(QueueError::Halted),
            Err(QueueError::SubprocessEnded(status)) => Err(QueueError::SubprocessStart(format!(
                "it ended with {status}"
            ))),
            Err(_) => Err(QueueError::SubprocessStart("it did not answer".into())),
        }
    }

    fn spawn(mut command: Command, halt: &Halt) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(POLL_INTERVAL))?;
        // In a group of its own, it gets no Ctrl-C.
        let process = command
            .stdin(OwnedFd::from(theirs))
            .process_group(0)
            .spawn()?;
        debug!(pid = process.id(), "started a process for replays");
        Ok(Self {
            process,
            socket: BufReader::new(ours),
            timeout: GRACE,
            halt: halt.clone(),
        })
    }

    /// Gives it the one order that it follows for its whole life.
    pub fn order(&mut self, order: &TaskSpec) -> Result<()> {
        ignore_broken_pipe(send(self.socket.get_ref(), order))?;
        self.receive::<Result<(), String>>()?
            .map_err(QueueError::Unsupported)?;
        self.timeout = order.budget.time.map_or(Duration::MAX, |time| {
            time.saturating_mul(4).saturating_add(GRACE)
        });
        Ok(())
    }

    pub fn is_alive(&mut self) -> bool {
        self.process.try_wait().is_ok_and(|status| status.is_none())
    }

    /// Has it replay `trace` under these passes of the order, and write what they find to
    /// `findings`.
    pub fn replay(&mut self, passes: &[usize], trace: &File, findings: &File) -> Result<Outcome> {
        let socket = self.socket.get_ref();
        ignore_broken_pipe(
            descriptors::send(socket, &[trace.as_fd(), findings.as_fd()])
                .and_then(|()| send(socket, &passes)),
        )?;
        self.receive::<Result<Outcome, String>>()?
            .map_err(QueueError::Host)
    }

    /// Waits for its next message.
    fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let start = Instant::now();
        let mut line = Vec::new();
        loop {
            match self.socket.read_until(b'\n', &mut line) {
                Ok(_) if line.ends_with(b"\n") => return Ok(serde_json::from_slice(&line)?),
                // A service manager signals the subprocess along with its worker, so check this
                // first.
                _ if self.halt.is_called() => return Err(QueueError::Halted),
                _ if start.elapsed() > self.timeout => return Err(QueueError::SubprocessHung),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => return Err(QueueError::SubprocessEnded(self.process.wait()?)),
            }
        }
    }
}

impl Drop for Subprocess {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Whether a subprocess with this status died of a bug, rather than by a signal from outside or for
/// lack of memory.
pub(crate) fn is_crash(status: ExitStatus) -> bool {
    let signal = status.signal().and_then(Signal::from_named_raw);
    status.code() == Some(PANICKED)
        || matches!(signal, Some(Signal::SEGV | Signal::ILL | Signal::FPE))
}

/// If the subprocess has ended, the next read says how.
fn ignore_broken_pipe(sent: io::Result<()>) -> io::Result<()> {
    match sent {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        sent => sent,
    }
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all(&[wire::encode(message), vec![b'\n']].concat())
}

/// Receives a job's trace and its file for findings. Returns `None` once the worker has gone.
fn receive_files(socket: &UnixStream) -> Option<[File; 2]> {
    descriptors::receive(socket).ok()?.try_into().ok()
}

/// The main function of the subprocess: serves the worker that started it. `known` are the passes
/// that this build has.
pub fn run_subprocess(pool: &VetterPool, known: &[PassInfo]) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL)).map_err(io::Error::from)?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // The worker waits for a reply to each line, so this never reads ahead into a byte that carries
    // files.
    let mut lines = BufReader::new(&socket).lines();
    send(&socket, &())?;
    let Some(order) = lines.next().transpose()? else {
        return Ok(());
    };
    let task = serde_json::from_str::<TaskSpec>(&order)?.task(known);
    send(&socket, &task.as_ref().map(drop))?;
    let Ok(task) = task else { return Ok(()) };
    pool.with_vetter(|vetter| {
        while let Some([trace, findings]) = receive_files(&socket) {
            let passes: Vec<usize> =
                serde_json::from_str(&lines.next().transpose()?.unwrap_or_default())?;
            send(
                &socket,
                &replay(vetter, &task.only(&passes), trace, findings),
            )?;
        }
        Ok(())
    })
}

/// Replays one job. The submitter has opened the same bytes, so any error is a fault of this host.
fn replay(
    vetter: &mut Vetter,
    task: &Task,
    trace: File,
    mut findings: File,
) -> Result<Outcome, String> {
    let trace = Trace::from_file(trace).map_err(|error| error.to_string())?;
    let mut answer = vetter
        .replay(&trace, task, &mut |_, _| {})
        .map_err(|fault| fault.to_string())?;
    let copied = answer
        .findings
        .rewind()
        .and_then(|()| io::copy(&mut answer.findings, &mut findings));
    copied.map_err(|error| QueueError::Temporary(error).to_string())?;
    Ok(answer.outcome)
}
