//! The first process of a Reprise guest: it sets the system up, runs the command, and carries its
//! streams and exit status to the host.
//!
//! What is the same for every run happens before `Ready`, where the guest is stored as a snapshot.
//! Every later instruction is paid for in each recording and replay, so the agent then does little,
//! sets no timer and never spins. It needs no kernel module and no file but its own, and links no
//! C library: it makes its system calls itself.
#![cfg_attr(not(test), no_std)]

extern crate alloc;

#[allow(dead_code, reason = "the host uses the rest")]
#[path = "../../../machine/pc/src/devices/channel/abi.rs"]
mod abi;
mod boot;
mod channel;
mod doorbell;
mod entropy;
mod error;
mod files;
mod job;
mod launch;
mod path;
mod pump;
mod reaper;
mod streams;
#[cfg(test)]
mod testing;
mod unpack;
mod user;

use alloc::format;
use alloc::string::ToString;
use core::fmt::Arguments;

use rustix::fd::BorrowedFd;
use rustix::fs::{Gid, Uid, chown};
use rustix::mm::{MlockAllFlags, mlockall};
use rustix::process::{chdir, getpid};
use rustix::stdio::raw_stderr;
use rustix::time::{ClockId, Timespec, clock_settime};
use syscalls::{Sysno, syscall};

use abi::{Request, Stream};
use channel::Channel;
use doorbell::Doorbell;
use error::{AgentError, Attempt, Cause};
use job::Description;
use reaper::Reaper;
use user::User;

/// Returns only if the host cannot be reached, or does not end the run.
pub fn run() {
    if !getpid().is_init() {
        return complain(format_args!(
            "reprise-agent runs only as the first process of a guest; use `reprise record`"
        ));
    }
    match boot::mount_devices().and_then(|()| Doorbell::open()) {
        Ok(mut host) => match serve(&mut host) {
            Ok(status) => _ = host.call(Request::Exit, [status.into(), 0]),
            Err(error) => host.fail(&error.to_string()),
        },
        // The console is all that is left. The kernel panics when we return, which ends the run.
        Err(error) => complain(format_args!("reprise-agent: {error}")),
    }
}

/// Writes a line to standard error, which in a guest is the console.
pub fn complain(message: Arguments) {
    // SAFETY: the agent never closes its standard error.
    let stderr = unsafe { BorrowedFd::borrow_raw(raw_stderr()) };
    let _ = files::write_all(stderr, format!("{message}\n").as_bytes());
}

pub fn exit(status: u8) -> ! {
    // SAFETY: the call takes no pointers.
    let _ = unsafe { syscall!(Sysno::exit_group, status) };
    unreachable!("the process has ended")
}

fn serve(host: &mut Doorbell) -> Result<u8, AgentError> {
    let random = entropy::Pool::open().to("open the kernel's random pool")?;
    boot::prepare()?;
    let reaper = Reaper::new().to("watch for ending processes")?;
    // Takes the page faults on our code, heap and stack now, and not in every run.
    let _ = mlockall(MlockAllFlags::CURRENT);

    host.call(Request::Ready, [0, 0]);

    host.fetch(Request::Entropy, [0, 0]).and_then(|seed| random.reseed(seed)).to("seed the random pool")?;
    let mut job = host.job().to("read the job")?;
    let user = furnish(host, &mut job)?;
    set_clock(host).to("set the clock")?;

    let (inner, outer) = streams::open(job.terminal, &user).to("open the command's streams")?;
    match launch::start(&job, &user, inner) {
        Ok(child) => pump::run(host, outer, reaper.watch(child)).to("carry the command's streams"),
        Err(refusal) => {
            host.write(Stream::Stderr, refusal.message.as_bytes());
            Ok(refusal.status)
        }
    }
}

/// Unpacks the job's files, enters its folder, and finds its user, whom those files may define.
fn furnish(host: &mut Doorbell, job: &mut Description) -> Result<User, AgentError> {
    if let Some(fallback) = job.fallback.take()
        && !launch::is_on(job.search_path(), &job.command[0])
    {
        // A program such as python3 looks itself up by its first argument.
        let folder = path::parent(&fallback.program).unwrap_or_default();
        if !path::split_list(job.search_path()).any(|listed| path::is_same(listed, folder)) {
            job.command[0].clone_from(&fallback.program);
        }
        job.program = Some(fallback.program);
        job.archives = fallback.archives;
    }
    let workdir = job.workdir.as_slice();
    let is_new = !files::exists(workdir);
    for index in 0..job.archives {
        unpack::archive(host, index, b"/")?;
    }
    let user = job.user.as_deref().map_or(Ok(User::root()), User::find)?;
    let enter = || {
        files::create_dir_all(workdir)?;
        if is_new && user.uid != 0 {
            chown(workdir, Some(Uid::from_raw_unchecked(user.uid)), Some(Gid::from_raw_unchecked(user.gid)))?;
        }
        chdir(workdir)
    };
    enter().map_err(|cause| AgentError::Workdir { path: path::display(workdir), cause: cause.into() })?;
    Ok(user)
}

fn set_clock(host: &mut Doorbell) -> Result<(), Cause> {
    let bytes = host.fetch(Request::WallClock, [0, 0])?.try_into().map_err(|_| Cause::Malformed)?;
    let now = i64::from_le_bytes(bytes);
    Ok(clock_settime(
        ClockId::Realtime,
        Timespec { tv_sec: now / 1_000_000_000, tv_nsec: now % 1_000_000_000 },
    )?)
}
