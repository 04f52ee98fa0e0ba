//! The pipes or the terminal between the command and the agent.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;

use rustix::io::ioctl_fionbio;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::job::Terminal;
use crate::user::User;

/// The command's standard input, output and error.
pub type Inner = [OwnedFd; 3];

/// The agent's ends, none of which blocks.
pub struct Outer {
    pub stdin: File,
    pub stdout: File,
    /// Absent when it goes to the terminal.
    pub stderr: Option<File>,
    pub pty: Option<Pty>,
}

pub struct Pty {
    pub master: File,
    /// Held so that the master does not hang up while the command has its terminal closed.
    slave: OwnedFd,
}

impl Pty {
    fn open() -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        ioctl_fionbio(&master, true)?;
        Ok(Self { slave: ioctl_tiocgptpeer(&master, flags)?, master: master.into() })
    }

    pub fn resize(&self, rows: u16, columns: u16) -> io::Result<()> {
        Ok(tcsetwinsize(&self.master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?)
    }

    fn ends(&self) -> io::Result<(OwnedFd, File)> {
        Ok((self.slave.try_clone()?, self.master.try_clone()?))
    }
}

pub fn open(terminal: Option<Terminal>, user: &User) -> io::Result<(Inner, Outer)> {
    let (pty, (input, stdin), (output, stdout)) = match terminal {
        Some(Terminal { rows, columns, .. }) => {
            let pty = Pty::open()?;
            pty.resize(rows, columns)?;
            let (input, output) = (pty.ends()?, pty.ends()?);
            (Some(pty), input, output)
        }
        None => (None, input_pipe()?, output_pipe()?),
    };
    let (errors, stderr) = match terminal {
        Some(Terminal { stderr: true, .. }) => (output.try_clone()?, None),
        _ => output_pipe().map(|(theirs, ours)| (theirs, Some(ours)))?,
    };
    let inner = [input, output, errors];
    if user.uid != 0 {
        // Opening /dev/stdout is checked against the pipe's owner.
        inner.iter().try_for_each(|end| fchown(end, Some(user.uid), None))?;
    }
    Ok((inner, Outer { stdin, stdout, stderr, pty }))
}

fn input_pipe() -> io::Result<(OwnedFd, File)> {
    let (reader, writer) = io::pipe()?;
    Ok((reader.into(), unblocked(writer.into())?))
}

fn output_pipe() -> io::Result<(OwnedFd, File)> {
    let (reader, writer) = io::pipe()?;
    Ok((writer.into(), unblocked(reader.into())?))
}

fn unblocked(end: OwnedFd) -> io::Result<File> {
    ioctl_fionbio(&end, true)?;
    Ok(end.into())
}
