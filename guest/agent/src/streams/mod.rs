//! The pipes or the terminal between the command and the agent.

mod input;
mod output;

use alloc::vec;
use alloc::vec::Vec;

use rustix::fd::OwnedFd;
use rustix::fs::{Uid, fchown};
use rustix::io::{self, fcntl_dupfd_cloexec, ioctl_fionbio};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, SpecialCodeIndex, Winsize, tcgetattr, tcgetpgrp, tcsetwinsize};

use crate::abi::Stream;
use crate::channel::{CLOSED, RESIZE, STDIN, STDIN_END};
use crate::error::Cause;
use crate::job::Terminal;
use crate::user::User;
pub use input::Input;
pub use output::Output;

/// Usually Ctrl-C and Ctrl-\.
const SIGNAL_KEYS: [(SpecialCodeIndex, Signal); 2] = [
    (SpecialCodeIndex::VINTR, Signal::INT),
    (SpecialCodeIndex::VQUIT, Signal::QUIT),
];
/// What a terminal's settings hold for a function that has no key.
const NO_KEY: u8 = 0;

/// The command's standard input, output and error.
pub type ChildEnds = [OwnedFd; 3];

/// The agent's ends, none of which blocks.
#[derive(Default)]
pub struct AgentEnds {
    pub input: Input,
    pub outputs: Vec<Output>,
    pty: Option<Pty>,
}

impl AgentEnds {
    /// Does what a message about the streams says.
    pub fn handle(&mut self, message: &[u8]) -> Result<(), Cause> {
        match (message, &self.pty) {
            (&[STDIN, ref bytes @ ..], _) => self.input.push(bytes),
            (&[STDIN_END], pty) => {
                // A terminal cannot be half closed: its user types the end-of-file character.
                if let Some(pty) = pty {
                    self.input
                        .push(&[tcgetattr(&pty.master)?.special_codes[SpecialCodeIndex::VEOF]]);
                }
                self.input.end();
            }
            (&[RESIZE, r0, r1, c0, c1], Some(pty)) => {
                pty.resize(u16::from_le_bytes([r0, r1]), u16::from_le_bytes([c0, c1]))?;
            }
            (&[RESIZE, ..], None) => {}
            // The command's next write to a pipe then raises SIGPIPE; a terminal hangs up.
            (&[CLOSED, stream], _) => {
                self.outputs.retain(|output| output.stream as u8 != stream);
                if stream == Stream::Stdout as u8 && self.pty.take().is_some() {
                    self.input = Input::default();
                }
            }
            _ => return Err(Cause::UnknownMessage),
        }
        Ok(())
    }

    /// The deadly signal that the terminal will raise for a message's keys, and the process group
    /// that will get it.
    pub fn typed_signal(&self, message: &[u8]) -> Option<(Signal, Pid)> {
        let keys = message.strip_prefix(&[STDIN])?;
        let master = &self.pty.as_ref()?.master;
        let settings = tcgetattr(master).ok()?;
        if !settings.local_modes.contains(LocalModes::ISIG) {
            return None;
        }
        let (_, signal) = SIGNAL_KEYS.into_iter().find(|&(index, _)| {
            let key = settings.special_codes[index];
            key != NO_KEY && keys.contains(&key)
        })?;
        Some((signal, tcgetpgrp(master).ok()?))
    }

    /// Notes how much output is left to send, once the command has ended.
    pub fn note_exit(&mut self) {
        self.input = Input::default();
        self.outputs.iter_mut().for_each(Output::note_exit);
    }
}

struct Pty {
    master: OwnedFd,
    /// Held so that the master does not hang up while the command has its terminal closed.
    slave: OwnedFd,
}

impl Pty {
    fn open() -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        ioctl_fionbio(&master, true)?;
        Ok(Self {
            slave: ioctl_tiocgptpeer(&master, flags)?,
            master,
        })
    }

    fn resize(&self, rows: u16, columns: u16) -> io::Result<()> {
        tcsetwinsize(
            &self.master,
            Winsize {
                ws_row: rows,
                ws_col: columns,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
    }

    fn ends(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        Ok((duplicate(&self.slave)?, duplicate(&self.master)?))
    }
}

pub fn open(terminal: Option<Terminal>, user: &User) -> io::Result<(ChildEnds, AgentEnds)> {
    let (pty, (input, stdin), (output, stdout)) = match terminal {
        Some(Terminal { rows, columns, .. }) => {
            let pty = Pty::open()?;
            pty.resize(rows, columns)?;
            let input = pty.ends()?;
            let output = pty.ends()?;
            (Some(pty), input, output)
        }
        None => (None, input_pipe()?, output_pipe()?),
    };
    let (errors, stderr) = match terminal {
        Some(Terminal { stderr: true, .. }) => (duplicate(&output)?, None),
        _ => output_pipe().map(|(theirs, ours)| (theirs, Some(ours)))?,
    };
    let inner = [input, output, errors];
    if user.uid != 0 {
        // Opening /dev/stdout is checked against the pipe's owner.
        inner
            .iter()
            .try_for_each(|end| fchown(end, Some(Uid::from_raw_unchecked(user.uid)), None))?;
    }
    let mut outputs = vec![Output::new(Stream::Stdout, stdout)];
    outputs.extend(stderr.map(|source| Output::new(Stream::Stderr, source)));
    Ok((
        inner,
        AgentEnds {
            input: Input::new(stdin),
            outputs,
            pty,
        },
    ))
}

fn input_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
    Ok((reader, unblocked(writer)?))
}

fn output_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
    Ok((writer, unblocked(reader)?))
}

fn unblocked(end: OwnedFd) -> io::Result<OwnedFd> {
    ioctl_fionbio(&end, true)?;
    Ok(end)
}

fn duplicate(end: &OwnedFd) -> io::Result<OwnedFd> {
    // Above the standard three, which the child is about to replace.
    fcntl_dupfd_cloexec(end, 3)
}
