//! Starting a contest's programs, with their descriptors.

use alloc::vec::Vec;
use core::iter;

use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::OFlags;
use rustix::io::{self, fcntl_dupfd_cloexec, ioctl_fionbio};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::Pid;
use syscalls::{Sysno, syscall};

use super::LineEnd;
use crate::error::check;
use crate::files;
use crate::job::{Bytes, LOADER};
use crate::launch::exec::Program;
use crate::launch::{detach, vfork};
use crate::streams::{ChildEnds, Input};
use crate::user::User;

const NOBODY: u32 = 65534;
/// Above every descriptor that a program gets, so that giving it one cannot close the next.
const ALOFT: i32 = 128;

/// Two connected sockets.
pub fn pair() -> io::Result<[OwnedFd; 2]> {
    let (one, other) = socketpair(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    Ok([
        fcntl_dupfd_cloexec(one, ALOFT)?,
        fcntl_dupfd_cloexec(other, ALOFT)?,
    ])
}

pub fn line_end(sink: OwnedFd, source: OwnedFd) -> io::Result<LineEnd> {
    ioctl_fionbio(&sink, true)?;
    ioctl_fionbio(&source, true)?;
    Ok(LineEnd {
        input: Input::new(sink),
        source: Some(source),
    })
}

/// Starts programs that share one connection, and `more` descriptors from 3 on.
pub fn start(programs: &[Vec<Bytes>], more: &[OwnedFd]) -> io::Result<(Vec<Pid>, LineEnd)> {
    let (stdin, sink) = pipe_with(PipeFlags::CLOEXEC)?;
    let (source, stdout) = pipe_with(PipeFlags::CLOEXEC)?;
    let streams = [stdin, stdout, files::open("/dev/null", OFlags::WRONLY)?];
    let pids = programs
        .iter()
        .map(|program| start_one(program, &streams, more))
        .collect::<Result<_, _>>()?;
    Ok((pids, line_end(sink, source)?))
}

fn start_one(command: &[Bytes], streams: &ChildEnds, more: &[OwnedFd]) -> io::Result<Pid> {
    let mut loader = Program::new(LOADER.as_bytes(), b"", command, iter::empty())?;
    let nobody = User {
        uid: NOBODY,
        gid: NOBODY,
        ..User::root()
    };
    let prepare = || {
        detach(streams, &nobody, &[])?;
        (3..).zip(more).try_for_each(|(number, fd): (i32, _)| {
            // SAFETY: the call takes no pointers, and the child has no use for what it closes.
            check(unsafe { syscall!(Sysno::dup2, fd.as_raw_fd(), number) }).map(drop)
        })
    };
    // SAFETY: both steps only make system calls.
    unsafe {
        vfork::spawn(vfork::Parent::Us, &mut || {
            prepare().err().unwrap_or_else(|| loader.execute())
        })
    }
}
