//! The traits that system calls show.

use reprise_pass::structures::{Opened, TaskStruct};
use reprise_pass::syscalls;
use reprise_pass::{Event, Fault, Guest, Life, Memory, SystemCall, VirtAddr};

use crate::intrusion::traits::{Trait, Traits};

const ROOT: u32 = 0;
/// `EINTR`, `EAGAIN`, `ETIMEDOUT` and the kernel's codes for restarting, which come of load and timing.
const TRANSIENT_ERRORS: [i64; 7] = [4, 11, 110, 512, 513, 514, 516];
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;

/// Notes what the running thread does. A guest whose structures cannot be read is unusual too.
pub fn describe(event: &Event, guest: &Guest, traits: &mut Traits) -> Result<(), Fault> {
    let Some(memory) = guest.memory() else {
        return Ok(());
    };
    let described = match *event {
        Event::SystemCall(call) => note_call(call, guest, &memory, traits),
        Event::Life(life) => life.and_then(|life| note_life(life, &memory, traits)),
        _ => Ok(()),
    };
    described.inspect_err(|_| traits.note(Trait::Call, "(unreadable)"))
}

fn note_call(
    call: &SystemCall,
    guest: &Guest,
    memory: &Memory,
    traits: &mut Traits,
) -> Result<(), Fault> {
    let name = syscalls::name(call).unwrap_or("unknown");
    traits.count(Trait::Calls, 1);
    if let "connect" | "bind" = name
        && let Some(port) = port(VirtAddr(call.args[1]), guest)
    {
        traits.note(Trait::Port, &format!("{name} {port}"));
    }
    let flags = match (call.result, name) {
        (Some(error @ -4095..0), _) if TRANSIENT_ERRORS.contains(&-error) => return Ok(()),
        (Some(error @ -4095..0), _) => {
            traits.count(Trait::Errors, 1);
            traits.note(Trait::Call, &format!("{name} with error {}", -error));
            return Ok(());
        }
        (_, "open") => Some(call.args[1]),
        (_, "openat") => Some(call.args[2]),
        // A server may keep a file open from one request to the next.
        (_, "pread64" | "preadv" | "preadv2" | "sendfile" | "sendfile64") => {
            let descriptor = call.args[usize::from(name.starts_with("sendfile"))];
            if let Some(path) = path(memory.current()?, descriptor as u32)? {
                traits.note(Trait::File, &format!("reading {path}"));
            }
            None
        }
        _ => None,
    };
    traits.note(Trait::Call, name);
    let (Some(flags), Some(descriptor)) = (flags, call.result) else {
        return Ok(());
    };
    let task = memory.current()?;
    if let Some(path) = path(task, descriptor as u32)? {
        let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
        let mode = if flags & 3 == 0 { "reading" } else { "writing" };
        traits.count(Trait::Files, 1);
        traits.note(Trait::File, &format!("{mode} {path}"));
        note_use(Trait::Folder, &format!("{mode} {folder}/"), task, traits)?;
    }
    Ok(())
}

fn path(task: TaskStruct, descriptor: u32) -> Result<Option<String>, Fault> {
    let file = task.file(descriptor)?;
    Ok(match file.map(|file| task.opened(file)).transpose()? {
        Some(Opened::Path(path)) => Some(path),
        _ => None,
    })
}

/// That of the `sockaddr` at this address, if it is the Internet's.
fn port(address: VirtAddr, guest: &Guest) -> Option<u16> {
    let mut name = [0; 4];
    guest.read_user(address, &mut name);
    let family = u16::from_le_bytes([name[0], name[1]]);
    matches!(family, AF_INET | AF_INET6).then(|| u16::from_be_bytes([name[2], name[3]]))
}

fn note_use(of: Trait, what: &str, task: TaskStruct, traits: &mut Traits) -> Result<(), Fault> {
    traits.note(of, what);
    task.credentials()
        .map(|it| traits.note(Trait::Use, &format!("{what} as user {}", it.uids[1])))
}

fn note_life(life: &Life, memory: &Memory, traits: &mut Traits) -> Result<(), Fault> {
    let task = memory.current()?;
    match life {
        Life::Fork { .. } => traits.count(Trait::Processes, 1),
        // A program of many names, as busybox is, goes by the one that it was given.
        Life::Exec => note_use(Trait::Program, &task.describe()?.comm, task, traits)?,
        Life::Credentials(new) => match (task.credentials()?.uids[1], new.uids[1]) {
            (old, new) if old == new => {}
            (old, ROOT) => traits.note(Trait::Privilege, &format!("user {old} to root")),
            (old, new) => traits.note(Trait::Identity, &format!("user {old} to {new}")),
        },
        Life::Exit { status, .. } => status
            .signal()
            .into_iter()
            .for_each(|it| traits.note(Trait::Crash, &it.to_string())),
        Life::Signal(_) => {}
    }
    Ok(())
}
