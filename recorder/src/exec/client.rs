//! The client's end: it hands the agent a job and its files, and then carries the command's
//! streams.

use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use reprise_guest::Exec;
use reprise_pc::abi::{BURST, CHUNK, Message, Report, Stream};
use rustix::process::Uid;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use super::ExecError;
use super::link::Link;
use crate::{RawMode, Sink, Undelivered, terminal};

type Result<T> = std::result::Result<T, ExecError>;

/// A connection to a running recorder, over which to run one command in its guest.
pub struct ExecClient(Link);

impl ExecClient {
    /// `run` is the path that the recorder writes to.
    pub fn connect(run: &Path) -> Result<Self> {
        let link = Link::connect(run).map_err(|cause| match cause.kind() {
            ErrorKind::ConnectionRefused | ErrorKind::NotFound => {
                ExecError::NoRecording(run.into())
            }
            _ => cause.into(),
        })?;
        // Anybody could have taken the socket's name, and must not be handed a flag.
        let owner = run
            .symlink_metadata()
            .ok()
            .map(|trace| Uid::from_raw(trace.uid()));
        if !link.is_trusted(owner) {
            return Err(ExecError::Stranger(run.into()));
        }
        Ok(Self(link))
    }

    /// For the fuzzer, which plays the recorder at the other end of this socket.
    #[doc(hidden)]
    pub fn over(socket: OwnedFd) -> Self {
        Self(Link(socket.into()))
    }

    /// Runs the command with these streams, and returns its status. If the
    /// process ends first, the command is killed.
    pub fn run(
        self,
        exec: &Exec,
        has_terminal: bool,
        stdin: impl Read + Send + 'static,
        mut stdout: Sink,
        mut stderr: Sink,
    ) -> Result<u8> {
        let mut undelivered = None;
        self.upload(|out| out.write_all(&exec.description))?;
        let (room, has_room) = mpsc::sync_channel(1);
        let mut input = Some((stdin, has_room));
        let mut _raw_mode = None;
        let mut first_unsent = 0;
        let mut outputs = 0;
        loop {
            let (kind, bytes) = self.receive()?;
            match (kind, &bytes[..]) {
                (Report::Want, &[a, b, c, d]) if input.is_some() => {
                    let index = u32::from_le_bytes([a, b, c, d]) as usize;
                    if !(first_unsent..exec.archives()).contains(&index) {
                        return Err(ExecError::Nonsense);
                    }
                    first_unsent = index + 1;
                    self.upload(|out| exec.archive(index, out))?;
                }
                (Report::Started, []) => {
                    let link = self.0.clone();
                    let (stdin, has_room) = input.take().ok_or(ExecError::Nonsense)?;
                    _raw_mode = has_terminal
                        .then(|| self.share_terminal())
                        .transpose()
                        .map_err(ExecError::Terminal)?;
                    thread::spawn(move || feed(stdin, &link, &has_room));
                }
                (Report::Room, []) => _ = room.try_send(()),
                (Report::Stdout | Report::Stderr, _) => {
                    let failure = match kind {
                        Report::Stdout => self.show(Stream::Stdout, &mut stdout, &bytes),
                        _ => self.show(Stream::Stderr, &mut stderr, &bytes),
                    };
                    undelivered = undelivered.or(failure);
                    outputs = (outputs + 1) % BURST;
                    if outputs == 0 {
                        self.0.send(Message::More as u8, &[]);
                    }
                }
                (Report::Exited, &[status]) => {
                    return undelivered.map_or(Ok(status), |cause| Err(cause.into()));
                }
                _ => return Err(ExecError::Nonsense),
            }
        }
    }

    fn receive(&self) -> Result<(Report, Vec<u8>)> {
        use Report::*;
        let mut bytes = self.0.receive().ok_or(ExecError::Ended)?;
        let code = bytes.remove(0);
        match [Room, Want, Started, Stdout, Stderr, Exited, Failed]
            .into_iter()
            .find(|&kind| kind as u8 == code)
        {
            Some(Failed) => Err(ExecError::Failed(String::from_utf8_lossy(&bytes).into())),
            Some(kind) => Ok((kind, bytes)),
            None => Err(ExecError::Nonsense),
        }
    }

    /// Sends one of the parts that come before the command's input.
    fn upload(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let mut out = BufWriter::with_capacity(
            CHUNK,
            Upload {
                client: self,
                outcome: Ok(()),
            },
        );
        let written = write(&mut out).and_then(|()| out.flush());
        out.into_parts().0.outcome?;
        written.map_err(ExecError::Copy)?;
        self.0.send(Message::StdinEnd as u8, &[]);
        Ok(())
    }

    fn show(&self, stream: Stream, sink: &mut Sink, bytes: &[u8]) -> Option<Undelivered> {
        let error = sink.write_all(bytes).and_then(|()| sink.flush()).err()?;
        self.0.send(Message::Closed as u8, &[stream as u8]);
        Undelivered::of(stream, error)
    }

    /// Passes on the terminal's size. A signal that ends us first gives the terminal back as it
    /// was.
    fn share_terminal(&self) -> io::Result<RawMode> {
        let link = self.0.clone();
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGWINCH])?;
        let raw_mode = RawMode::enter()?;
        let spare = raw_mode.clone();
        thread::spawn(move || {
            for signal in &mut signals {
                if signal != SIGWINCH {
                    drop(spare);
                    return signal_hook::low_level::emulate_default_handler(signal);
                }
                if let Some((rows, columns)) = terminal::size() {
                    link.send(
                        Message::Resize as u8,
                        [rows, columns].map(u16::to_le_bytes).as_flattened(),
                    );
                }
            }
            Ok(())
        });
        Ok(raw_mode)
    }
}

/// Sends a chunk at a time, each once the agent has dealt with the last.
struct Upload<'a> {
    client: &'a ExecClient,
    /// A failure is final: the agent would not answer again, and an archive is written to as it is
    /// dropped.
    outcome: Result<()>,
}

impl Write for Upload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        if self.outcome.is_ok() {
            self.client.0.send(Message::Stdin as u8, chunk);
            self.outcome = self.client.receive().and_then(|report| match report {
                (Report::Room, _) => Ok(()),
                _ => Err(ExecError::Nonsense),
            });
        }
        if self.outcome.is_ok() {
            Ok(chunk.len())
        } else {
            Err(ErrorKind::BrokenPipe.into())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends standard input, a chunk for each time that the agent has room.
fn feed(mut stdin: impl Read, link: &Link, has_room: &Receiver<()>) {
    let mut chunk = vec![0; CHUNK];
    loop {
        match stdin.read(&mut chunk) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return link.send(Message::StdinEnd as u8, &[]),
            Ok(length) => link.send(Message::Stdin as u8, &chunk[..length]),
        }
        if has_room.recv().is_err() {
            return;
        }
    }
}
