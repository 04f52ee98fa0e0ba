//! Starting the command.

mod child;
pub mod exec;
pub mod leader;
pub mod vfork;

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use rustix::fs::OFlags;
use rustix::fs::stat;
use rustix::io::{self, Errno};
use rustix::process::{Gid, Uid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

use crate::error::Cause;
use crate::job::Description;
use crate::streams::ChildEnds;
use crate::user::User;
use crate::{container, doorbell, files, path, signals};
pub use child::Child;
use exec::Program;

/// Where a command stands among the guest's processes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Ordinary,
    /// The first process of a container.
    Init,
    /// A later one.
    InContainer,
}

/// What a shell would say of a command that cannot be executed.
#[derive(Debug)]
pub struct Refusal {
    pub status: u8,
    pub message: String,
}

pub fn is_on_path(search_path: &[u8], name: &[u8]) -> bool {
    path::split_list(search_path).any(|folder| {
        stat(path::join(folder, name))
            .is_ok_and(|file| files::kind(&file).is_file() && file.st_mode & 0o111 != 0)
    })
}

/// Whether there is something to execute by this name or path.
pub fn is_present(job: &Description, program: &[u8]) -> bool {
    if program.contains(&b'/') {
        return files::exists(path::join(&job.workdir, program));
    }
    is_on_path(job.search_path(), program)
}

pub fn start(
    job: &Description,
    user: &User,
    streams: ChildEnds,
    role: Role,
) -> Result<Child, Refusal> {
    let name = job.program.as_ref().unwrap_or(&job.command[0]);
    let groups: Vec<_> = user
        .groups
        .iter()
        .map(|&gid| Gid::from_raw_unchecked(gid))
        .collect();
    let started = Program::new(
        name,
        job.search_path(),
        &job.command,
        environment(job, user),
    )
    .and_then(|mut program| {
        let set_up = || {
            if role == Role::Init {
                container::mount_own_proc()?;
            }
            detach(&streams, user, &groups)
        };
        let mut execute = || set_up().err().unwrap_or_else(|| program.execute());
        let spawn = match role {
            Role::Ordinary => leader::spawn,
            Role::Init | Role::InContainer => leader::spawn_leading,
        };
        // SAFETY: both steps only make system calls.
        unsafe { spawn(job.terminal.map(|_| &streams[0]), &mut execute) }
    });
    let mut child = started.map_err(|cause| refuse(job, name, cause))?;
    child.is_init = role == Role::Init;
    Ok(child)
}

/// Each variable as `NAME=VALUE`, once, in the order of their names.
fn environment<'a>(job: &'a Description, user: &'a User) -> impl Iterator<Item = Vec<u8>> {
    let mut variables = BTreeMap::<&[u8], &[u8]>::new();
    variables.insert(b"PATH", job.search_path());
    variables.insert(b"HOME", user.home.as_bytes());
    if job.terminal.is_some() {
        variables.insert(b"TERM", b"xterm");
    }
    variables.extend(job.env.iter().map(|(name, value)| (&name[..], &value[..])));
    variables
        .into_iter()
        .map(|(name, value)| [name, b"=", value].concat())
}

/// Sheds what the child inherited from the agent, and gives it its streams and its user.
pub fn detach([stdin, stdout, stderr]: &ChildEnds, user: &User, groups: &[Gid]) -> io::Result<()> {
    dup2_stdin(stdin)?;
    dup2_stdout(stdout)?;
    dup2_stderr(stderr)?;
    if (user.uid, user.gid) != (0, 0) || !groups.is_empty() {
        // The user comes last, since only root may change the groups.
        set_thread_gid(Gid::from_raw_unchecked(user.gid))?;
        set_thread_groups(groups)?;
        set_thread_uid(Uid::from_raw_unchecked(user.uid))?;
    }
    // This fails only where the right could never have been granted.
    let _ = doorbell::permit(false);
    signals::reset()
}

fn missing_interpreter(job: &Description, program: &[u8]) -> String {
    let mut head = [0; 256];
    let file = files::open(path::join(&job.workdir, program), OFlags::RDONLY);
    let length = file.and_then(|file| io::read(file, &mut head)).unwrap_or(0);
    let line = head[..length].strip_prefix(b"#!").unwrap_or_default();
    let mut words = line.split(|byte| b" \t\n".contains(byte));
    match words.find(|word| !word.is_empty()) {
        Some([.., b'\r']) => {
            "its first line ends in a carriage return; save it with Unix line ends".into()
        }
        Some(name) => {
            let name = name.escape_ascii();
            format!("its interpreter is not in the guest; add {name} with --copy")
        }
        None => "its interpreter is not in the guest; add it with --copy".into(),
    }
}

fn refuse(job: &Description, program: &[u8], cause: Errno) -> Refusal {
    let (status, reason) = match cause {
        Errno::NOENT if is_present(job, program) => (127, missing_interpreter(job, program)),
        Errno::NOENT => (127, "command not found".into()),
        _ => (126, format!("cannot execute: {}", Cause::from(cause))),
    };
    // The message bypasses the pty, and the host's terminal is raw.
    let end = if job.terminal.is_some_and(|terminal| terminal.stderr) {
        "\r\n"
    } else {
        "\n"
    };
    Refusal {
        status,
        message: format!("reprise: {}: {reason}{end}", path::display(&job.command[0])),
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::fs;

    use super::*;
    use crate::streams;

    fn refusal(program: impl AsRef<OsStr>) -> Refusal {
        let job = Description {
            command: vec![program.as_ref().as_encoded_bytes().into()],
            ..Description::default()
        };
        start(
            &job,
            &User::root(),
            streams::open(None, &User::root()).unwrap().0,
            Role::Ordinary,
        )
        .unwrap_err()
    }

    #[test]
    fn what_cannot_run_gets_a_shells_status() {
        let Refusal { status, message } = refusal("no-such-command");
        assert_eq!(
            (status, &*message),
            (127, "reprise: no-such-command: command not found\n")
        );

        let folder = tempfile::tempdir().unwrap();
        let data = folder.path().join("data");
        fs::write(&data, "not executable").unwrap();
        assert_eq!(refusal(&data).status, 126);
    }
}
