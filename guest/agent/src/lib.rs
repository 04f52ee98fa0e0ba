//! The first process of a Reprise guest: it sets the system up, runs the command, and carries its
//! streams and exit status to the host. Meanwhile it serves sessions: further commands that the
//! host starts beside that one. Or else it holds a [contest].
//!
//! What is the same for every run happens before `Ready`, where the guest is stored as a snapshot.
//! Every later instruction is paid for in each recording and replay, so the agent then does little,
//! sets no timer and never spins. It needs kernel modules only for the network card and the disk,
//! and links no C library: it makes its system calls itself.
#![cfg_attr(not(test), no_std)]

extern crate alloc;

#[allow(dead_code, reason = "the host uses the rest")]
#[path = "../../../machine/pc/src/abi.rs"]
mod abi;
mod boot;
mod channel;
mod container;
mod contest;
mod disk;
mod doorbell;
mod entropy;
mod error;
mod files;
mod job;
mod launch;
mod modules;
mod network;
mod path;
mod pump;
mod ready;
mod reaper;
mod session;
mod setup;
mod signals;
mod streams;
#[cfg(test)]
mod testing;
mod unpack;
mod user;

use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::fmt::Arguments;

use rustix::fd::BorrowedFd;
use rustix::mm::{MlockAllFlags, mlockall};
use rustix::process::getpid;
use rustix::stdio::raw_stderr;
use rustix::time::{ClockId, Timespec, clock_settime};
use syscalls::{Sysno, syscall};

use abi::{Request, Stream};
use channel::Channel;
use doorbell::Doorbell;
use error::{AgentError, Cause, Context};
use job::Description;
use launch::Role;
use network::Card;
use pump::Pump;
use reaper::{Exit, Reaper};
use setup::JobSetup;
use unpack::Attached;
#[doc(hidden)]
pub use user::User;

/// Returns only if the host cannot be reached, or does not end the run.
pub fn run() {
    if !getpid().is_init() {
        launch::leader::wait_if_leader();
        return print_error(format_args!(
            "reprise-agent runs only as the first process of a guest; use `reprise record`"
        ));
    }
    match boot::mount_devices().and_then(|()| Doorbell::open()) {
        Ok(mut host) => match serve(&mut host) {
            Ok(exit) => _ = host.call(Request::Exit, [exit.status(), exit.signal()].map(u64::from)),
            Err(error) => host.fail(&error.to_string()),
        },
        // The console is all that is left. The kernel panics when we return, which ends the run.
        Err(error) => print_error(format_args!("reprise-agent: {error}")),
    }
}

/// Writes a line to standard error, which in a guest is the console.
pub fn print_error(message: Arguments) {
    // SAFETY: the agent never closes its standard error.
    let stderr = unsafe { BorrowedFd::borrow_raw(raw_stderr()) };
    let _ = files::write_all(stderr, format!("{message}\n").as_bytes());
}

pub fn exit(status: u8) -> ! {
    // SAFETY: the call takes no pointers.
    let _ = unsafe { syscall!(Sysno::exit_group, status) };
    unreachable!("the process has ended")
}

fn serve(host: &mut Doorbell) -> Result<Exit, AgentError> {
    let random = entropy::Pool::open().to("open the kernel's random pool")?;
    boot::prepare()?;
    let mut card = Card::start(modules::load());
    let mut pump = Pump::new(Reaper::new().to("watch for ending processes")?);
    // Asks now, so that no run has to.
    signals::ignored();
    // Takes the page faults on our code, heap and stack now, and not in every run.
    let _ = mlockall(MlockAllFlags::CURRENT);

    let mut prepared_env = Vec::new();
    loop {
        host.call(Request::Ready, [0, 0]);

        host.fetch(Request::Entropy, [0, 0])
            .and_then(|seed| random.reseed(seed))
            .to("seed the random pool")?;
        let mut job = host.job().to("read the job")?;
        job.env.splice(..0, prepared_env);
        set_clock(host).to("set the clock")?;
        card.configure(&job)?;
        if job.disk {
            disk::enter(job.address)?;
        }
        if job.container {
            network::open_to_all_users();
        }
        let (job, user) = set_up(host, job)?;
        job.hostname
            .as_deref()
            .map_or(Ok(()), boot::rename_host)
            .to("set the host name")?;
        if let Some(contest) = &job.contest {
            return contest::run_session(host, pump.exits(), contest)
                .map(|()| Exit::Code(0))
                .to("hold the contest's session");
        }
        let exit = run_command(host, &mut pump, &job, &user)?;
        if job.network {
            if job.has_pid_namespace() {
                // The container's /proc does not show the agent, and so has no /proc/net for it.
                let _ = container::mount_own_proc();
            }
            network::drain_sockets();
        }
        match exit {
            Exit::Code(0) if job.prepare => prepared_env = job.env,
            exit => return Ok(exit),
        }
    }
}

fn set_up(host: &mut Doorbell, job: Description) -> Result<(Description, User), AgentError> {
    let mut setup = JobSetup::new(job);
    while let Some(index) = setup.wanted() {
        setup.unpack(Attached { host, index })?;
    }
    setup.finish()
}

/// Runs the job's command, and says how it ended.
fn run_command(
    host: &mut Doorbell,
    pump: &mut Pump<Reaper>,
    job: &Description,
    user: &User,
) -> Result<Exit, AgentError> {
    let command = match job.command[..] {
        [] if job.prepare => return Ok(Exit::Code(0)),
        [] => None,
        _ => {
            let (inner, outer) =
                streams::open(job.terminal, user).to("open the command's streams")?;
            let role = if job.has_pid_namespace() {
                container::create().needs("CONFIG_PID_NS", "run a container")?;
                Role::Init
            } else {
                Role::Ordinary
            };
            match launch::start(job, user, inner, role) {
                Ok(child) => Some((child, outer)),
                Err(refusal) => {
                    host.write(Stream::Stderr, refusal.message.as_bytes());
                    return Ok(Exit::Code(refusal.status));
                }
            }
        }
    };
    pump.run(host, job, command)
        .to("carry the command's streams")
}

fn set_clock(host: &mut Doorbell) -> Result<(), Cause> {
    let bytes = host
        .fetch(Request::WallClock, [0, 0])?
        .try_into()
        .map_err(|_| Cause::Malformed)?;
    let now = i64::from_le_bytes(bytes);
    Ok(clock_settime(
        ClockId::Realtime,
        Timespec {
            tv_sec: now / 1_000_000_000,
            tv_nsec: now % 1_000_000_000,
        },
    )?)
}
