//! What a call was for that the kernel refused before it asked its security modules.

use reprise_pass::syscalls::{self, PATH_MAX};
use reprise_pass::{Fault, Guest, Memory, SystemCall, VirtAddr};

use super::hooks::verb_of_flags;
use crate::behavior::model::Action;

/// EPERM, EACCES and EROFS.
const REFUSALS: [i32; 3] = [1, 13, 30];
const AT_FDCWD: i32 = -100;
const O_PATH: u64 = 0o1000_0000;

pub fn is_refused(call: &SystemCall) -> bool {
    syscalls::error(call).is_some_and(|error| REFUSALS.contains(&error))
}

/// The argument that is a path. One `At` a folder comes after that folder's descriptor.
#[derive(Clone, Copy)]
enum Path {
    Plain(usize),
    At(usize),
}

/// What the running thread's call would have done to files.
pub fn attempts(call: &SystemCall, guest: &Guest, memory: &Memory) -> Result<Vec<Action>, Fault> {
    use Path::{At, Plain};
    let args = call.args;
    let opens = |flags: u64| (flags & O_PATH == 0).then(|| verb_of_flags(flags as u32));
    let (verb, follows, paths): (_, _, &[_]) = match syscalls::name(call).unwrap_or_default() {
        "open" => (opens(args[1]), true, &[Plain(0)]),
        "openat" => (opens(args[2]), true, &[At(1)]),
        "openat2" => (opens(guest.user_word(VirtAddr(args[2]), 8)), true, &[At(1)]),
        "execve" => (Some("run"), true, &[Plain(0)]),
        "execveat" => (Some("run"), true, &[At(1)]),
        "creat" | "truncate" | "truncate64" | "chmod" | "chown" | "chown32" => {
            (Some("write"), true, &[Plain(0)])
        }
        "fchmodat" | "fchmodat2" | "fchownat" => (Some("write"), true, &[At(1)]),
        "mkdir" | "mknod" | "rmdir" | "unlink" | "lchown" | "lchown32" => {
            (Some("write"), false, &[Plain(0)])
        }
        "mkdirat" | "mknodat" | "unlinkat" => (Some("write"), false, &[At(1)]),
        "link" | "symlink" => (Some("write"), false, &[Plain(1)]),
        "linkat" => (Some("write"), false, &[At(3)]),
        "symlinkat" => (Some("write"), false, &[At(2)]),
        "rename" => (Some("write"), false, &[Plain(0), Plain(1)]),
        "renameat" | "renameat2" => (Some("write"), false, &[At(1), At(3)]),
        _ => (None, false, &[]),
    };
    let Some(verb) = verb else {
        return Ok(Vec::new());
    };
    let attempt = |&path| {
        let path = absolute(path, args, guest, memory)?;
        Ok(Action(verb, resolve(&path, follows, memory)))
    };
    paths.iter().map(attempt).collect()
}

fn absolute(path: Path, args: [u64; 6], guest: &Guest, memory: &Memory) -> Result<String, Fault> {
    let (folder, index) = match path {
        Path::Plain(index) => (AT_FDCWD, index),
        Path::At(index) => (args[index - 1] as i32, index),
    };
    let text = guest.user_string(VirtAddr(args[index]), PATH_MAX);
    let text = String::from_utf8_lossy(&text);
    if text.starts_with('/') {
        return Ok(text.into());
    }
    let task = memory.current()?;
    let folder = match task.file(folder as u32)? {
        Some(file) => task.path_of(file)?,
        None => task.current_folder()?,
    };
    Ok(format!("{folder}/{text}"))
}

/// Follows the links in a path, and one at its end if the call `follows` that.
fn resolve(path: &str, follows: bool, memory: &Memory) -> String {
    match path.trim_end_matches('/').rsplit_once('/') {
        Some((folder, name)) if !follows => {
            let folder = memory.look_up(folder).resolved;
            format!("{}/{name}", folder.trim_end_matches('/'))
        }
        _ => memory.look_up(path).resolved,
    }
}
