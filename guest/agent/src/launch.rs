//! Starting the command.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use rustix::process::{ioctl_tiocsctty, setsid};

use crate::job::Description;
use crate::streams::Inner;
use crate::user::User;
use crate::{doorbell, reaper};

/// What a shell would say of a command that cannot be executed.
#[derive(Debug)]
pub struct Refusal {
    pub status: u8,
    pub message: String,
}

pub fn is_on(search_path: &OsStr, name: &OsStr) -> bool {
    std::env::split_paths(search_path).any(|folder| {
        folder
            .join(name)
            .metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    })
}

pub fn start(job: &Description, user: &User, [stdin, stdout, stderr]: Inner) -> Result<Child, Refusal> {
    let program = job.program.as_ref().unwrap_or(&job.command[0]);
    let has_terminal = job.terminal.is_some();
    let mut command = Command::new(program);
    command.arg0(&job.command[0]).args(&job.command[1..]).stdin(stdin).stdout(stdout).stderr(stderr);
    command.env_clear().env("PATH", job.search_path()).env("HOME", &user.home);
    command.envs(has_terminal.then_some(("TERM", "xterm"))).envs(job.env.iter().cloned());
    if (user.uid, user.gid) != (0, 0) {
        command.uid(user.uid).gid(user.gid);
    }
    // SAFETY: `detach` only makes system calls, as is needed between fork and exec.
    unsafe { command.pre_exec(move || detach(has_terminal)) };
    command.spawn().map_err(|cause| refuse(job, program.as_ref(), &cause))
}

/// Sheds what the child inherited from the agent, and gives it a session of its own.
fn detach(has_terminal: bool) -> io::Result<()> {
    // This fails only where the right could never have been granted.
    let _ = doorbell::permit(false);
    reaper::mask_sigchld(libc::SIG_UNBLOCK)?;
    setsid()?;
    if has_terminal {
        // SAFETY: standard input has just been set up, and stays open.
        ioctl_tiocsctty(unsafe { BorrowedFd::borrow_raw(libc::STDIN_FILENO) })?;
    }
    Ok(())
}

fn refuse(job: &Description, program: &Path, cause: &io::Error) -> Refusal {
    let is_path = program.as_os_str().as_encoded_bytes().contains(&b'/');
    let exists = if is_path { program.exists() } else { is_on(job.search_path(), program.as_os_str()) };
    let (status, reason) = match cause.kind() {
        ErrorKind::NotFound if exists => {
            (127, "its interpreter is not in the guest; add it with --copy".into())
        }
        ErrorKind::NotFound => (127, "command not found".into()),
        _ => (126, format!("cannot execute: {cause}")),
    };
    // The message bypasses the pty, and the host's terminal is raw.
    let end = if job.terminal.is_some_and(|terminal| terminal.stderr) { "\r\n" } else { "\n" };
    Refusal { status, message: format!("reprise: {}: {reason}{end}", job.command[0].display()) }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::streams;

    fn refusal(program: impl AsRef<OsStr>) -> Refusal {
        let job = Description { command: vec![program.as_ref().into()], ..Description::default() };
        start(&job, &User::root(), streams::open(None, &User::root()).unwrap().0).unwrap_err()
    }

    #[test]
    fn what_cannot_run_gets_a_shells_status() {
        let Refusal { status, message } = refusal("no-such-command");
        assert_eq!((status, &*message), (127, "reprise: no-such-command: command not found\n"));

        let folder = tempfile::tempdir().unwrap();
        let data = folder.path().join("data");
        fs::write(&data, "not executable").unwrap();
        assert_eq!(refusal(&data).status, 126);
    }
}
