//! The first process of a Reprise guest: it sets the system up, runs the command, and carries its
//! streams and exit status to the host.
//!
//! What is the same for every run happens before `Ready`, where the guest is stored as a snapshot.
//! Every later instruction is paid for in each recording and replay, so the agent then does little,
//! sets no timer and never spins. It needs no kernel module and no file but its own.

#[allow(dead_code, reason = "the host uses the rest")]
#[path = "../../../machine/pc/src/devices/channel/abi.rs"]
mod abi;
mod boot;
mod channel;
mod doorbell;
mod entropy;
mod error;
mod job;
mod launch;
mod pump;
mod reaper;
mod streams;
#[cfg(test)]
mod testing;
mod unpack;
mod user;

use std::fs;
use std::os::unix::fs::chown;
use std::path::Path;
use std::process::ExitCode;

use rustix::time::{ClockId, Timespec, clock_settime};

use abi::{Request, Stream};
use channel::Channel;
use doorbell::Doorbell;
use error::{AgentError, Attempt};
use job::Description;
use reaper::Reaper;
use user::User;

fn main() -> ExitCode {
    if std::process::id() != 1 {
        eprintln!("reprise-agent runs only as the first process of a guest; use `reprise record`");
        return ExitCode::FAILURE;
    }
    match boot::mount_devices().and_then(|()| Doorbell::open()) {
        Ok(mut host) => match serve(&mut host) {
            Ok(status) => _ = host.call(Request::Exit, [status.into(), 0]),
            Err(error) => host.fail(&error.to_string()),
        },
        // The console is all that is left. The kernel panics when we return, which ends the run.
        Err(error) => eprintln!("reprise-agent: {error}"),
    }
    ExitCode::FAILURE
}

fn serve(host: &mut Doorbell) -> Result<u8, AgentError> {
    let random = entropy::Pool::open().to("open the kernel's random pool")?;
    boot::prepare()?;
    let reaper = Reaper::new().to("watch for ending processes")?;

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
        let folder = Path::new(&fallback.program).parent();
        if !std::env::split_paths(job.search_path()).any(|listed| Some(&*listed) == folder) {
            job.command[0].clone_from(&fallback.program);
        }
        job.program = Some(fallback.program);
        job.archives = fallback.archives;
    }
    let workdir = Path::new(&job.workdir);
    let is_new = !workdir.exists();
    for index in 0..job.archives {
        unpack::archive(host, index, Path::new("/"))?;
    }
    let user = job.user.as_deref().map_or(Ok(User::root()), User::find)?;
    let enter = || {
        fs::create_dir_all(workdir)?;
        if is_new && user.uid != 0 {
            chown(workdir, Some(user.uid), Some(user.gid))?;
        }
        std::env::set_current_dir(workdir)
    };
    enter().map_err(|cause| AgentError::Workdir { path: workdir.into(), cause })?;
    Ok(user)
}

fn set_clock(host: &mut Doorbell) -> std::io::Result<()> {
    let bytes = host.fetch(Request::WallClock, [0, 0])?.try_into().map_err(std::io::Error::other)?;
    let now = i64::from_le_bytes(bytes);
    Ok(clock_settime(
        ClockId::Realtime,
        Timespec { tv_sec: now / 1_000_000_000, tv_nsec: now % 1_000_000_000 },
    )?)
}
