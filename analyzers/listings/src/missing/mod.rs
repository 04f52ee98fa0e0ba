//! Explains a failed command by the files that its guest lacks and the host has.
//!
//! Programs look for many files that they can do without. So [`Lookups`] only gathers what
//! happened, and a file is [blamed](Lookups::blame) only if the command named it in its error
//! message, or gave up right after missing it. The host's files are looked at and never opened.

mod blame;

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use reprise_pass::syscalls;
use reprise_pass::syscalls::Io;
use reprise_pass::syscalls::PATH_MAX;
use reprise_pass::{
    Event, Findings, Guest, Pass, Subscriptions, SystemCall, Task, VirtAddr, limit,
};

const ENOENT: i64 = -2;
const AT_FDCWD: i32 = -100;
const STDERR: u32 = 2;
limit!(
    static MISSES = "missed-paths",
    1 << 12,
    "missing paths that a failed command looked for",
    "`record` suggests `--copy` only for the most recent paths",
);
/// This many bytes at the end of a command's standard error are searched for the names of files.
const STDERR_TAIL: usize = 8 << 10;

#[derive(Default)]
pub struct Lookups {
    /// The paths of calls that have not returned, by where they were made. A successful `execve`
    /// takes its own away.
    pending: HashMap<u64, PathBuf>,
    misses: VecDeque<PathBuf>,
    /// How many calls have ended since the last of those, unless one of them found a file.
    since_miss: Option<u32>,
    /// What was written to standard error.
    stderr: VecDeque<u8>,
}

impl Pass for Lookups {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            system_calls: true,
            ..Subscriptions::default()
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, _: &mut Findings) {
        match *event {
            Event::SystemCallEntry(call) if is_by_command(call) => {
                self.pending
                    .extend(path_of(call, guest).map(|path| (call.at, path)));
                self.note_stderr(call, guest);
            }
            Event::SystemCall(call) if is_by_command(call) => {
                let path = self.pending.remove(&call.at);
                self.ended(path, call.result);
            }
            _ => {}
        }
    }
}

impl Lookups {
    /// A call has ended, which may have looked up a path.
    fn ended(&mut self, path: Option<PathBuf>, result: Option<i64>) {
        self.since_miss = self.since_miss.map(|calls| calls.saturating_add(1));
        match (path, result) {
            (Some(path), Some(ENOENT)) => {
                self.misses.retain(|missed| *missed != path);
                if !MISSES.allows(self.misses.len() + 1) {
                    self.misses.pop_front();
                }
                self.misses.push_back(path);
                self.since_miss = Some(0);
            }
            (Some(path), Some(0..)) => {
                // A search along some path has ended, so the places that it tried first do not
                // matter.
                self.misses
                    .retain(|missed| missed.file_name() != path.file_name());
                self.since_miss = None;
            }
            _ => {}
        }
    }

    fn note_stderr(&mut self, call: &SystemCall, guest: &Guest) {
        let Some(Io::Move(output)) = Io::of(call, guest) else {
            return;
        };
        for buffer in output
            .buffers
            .iter()
            .filter(|_| !output.inward && output.fd == STDERR)
        {
            let mut bytes = vec![0; STDERR_TAIL.min((buffer.end - buffer.start) as usize)];
            let length = guest.read_user(VirtAddr(buffer.end - bytes.len() as u64), &mut bytes);
            self.stderr.extend(&bytes[..length]);
            self.stderr
                .drain(..self.stderr.len().saturating_sub(STDERR_TAIL));
        }
    }
}

/// The agent looks for much while it sets the guest up.
fn is_by_command(call: &SystemCall) -> bool {
    call.task
        .as_ref()
        .is_some_and(|task| task.pid != Task::AGENT_PID)
}

/// The whole path that a call looks up.
fn path_of(call: &SystemCall, guest: &Guest) -> Option<PathBuf> {
    let (folder, address) = match syscalls::name(call)? {
        "open" | "stat" | "lstat" | "stat64" | "lstat64" | "access" | "execve" | "chdir" => {
            (AT_FDCWD, call.args[0])
        }
        "openat" | "openat2" | "newfstatat" | "fstatat64" | "statx" | "faccessat"
        | "faccessat2" | "execveat" => (call.args[0] as i32, call.args[1]),
        _ => return None,
    };
    let path = PathBuf::from(OsString::from_vec(
        guest.user_string(VirtAddr(address), PATH_MAX),
    ));
    let whole = match path.is_absolute() {
        true => path,
        false if folder != AT_FDCWD || path.as_os_str().is_empty() => return None,
        false => Path::new(&guest.memory()?.current().ok()?.current_folder().ok()?).join(path),
    };
    Some(whole.components().collect())
}
