//! A session of the Cyber Grand Challenge: DECREE programs, and their lines to the referee on the
//! host.

mod core_dump;
mod protocol;
mod spawn;

use alloc::vec::Vec;
use core::slice;

use linux_raw_sys::general::SCHED_BATCH;
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::{self, Errno};
use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, Signal, WaitStatus, kill_process};
use rustix::thread::sched_yield;
use syscalls::{Sysno, syscall};

use crate::abi::{CHUNK, Request, Stream};
use crate::channel::Channel;
use crate::error::{Cause, check};
use crate::job::Contest;
use crate::ready::{PollSet, Ready};
use crate::reaper::Reaper;
use crate::streams::Input;
use protocol::{AgentMessage, Line, RefereeMessage};

/// Our end of a [`Line`].
#[derive(Default)]
struct LineEnd {
    input: Input,
    source: Option<OwnedFd>,
}

/// The programs of a session, and our ends of their lines.
struct Programs {
    /// By number. One that has been reaped has no ID.
    programs: Vec<Option<Pid>>,
    /// By [`Line`].
    ends: [LineEnd; 3],
    /// Whether the host may hold an order for which it will not wake us.
    must_ask: bool,
}

/// Returns when the referee says so.
pub fn run_session(
    host: &mut impl Channel,
    reaper: &mut Reaper,
    contest: &Contest,
) -> Result<(), Cause> {
    let mut programs = Programs::start(contest)?;
    loop {
        if programs.must_ask {
            match host.fetch(Request::Receive, [0, 0])? {
                [] => programs.must_ask = false,
                message => {
                    match postcard::from_bytes(message).map_err(|_| Cause::UnknownMessage)? {
                        RefereeMessage::Finish => return Ok(()),
                        order => programs.handle(order),
                    }
                }
            }
        }
        let ready = programs.wait(host, reaper)?;
        programs.transfer(host, &ready);
        if ready.has(Some(reaper.as_fd())) {
            reaper
                .reap()?
                .for_each(|(pid, status)| programs.report_exit(host, pid, status));
        }
    }
}

impl Programs {
    fn start(Contest { challenges, pov }: &Contest) -> io::Result<Self> {
        core_dump::enable()?;
        let pairs = challenges
            .iter()
            .filter(|_| challenges.len() > 1)
            .map(|_| spawn::pair());
        let (mut pids, set) = spawn::start(
            challenges,
            pairs.collect::<Result<Vec<_>, _>>()?.as_flattened(),
        )?;
        let mut ends = [set, LineEnd::default(), LineEnd::default()];
        if let Some(pov) = pov {
            let [ours, theirs] = spawn::pair()?;
            let (pid, line_end) = spawn::start(slice::from_ref(pov), &[theirs])?;
            pids.extend(pid);
            ends[Line::Pov as usize] = line_end;
            ends[Line::Negotiation as usize] =
                spawn::line_end(io::fcntl_dupfd_cloexec(&ours, 0)?, ours)?;
        }
        // A program's transmission then wakes us without preempting it, so a whole answer goes at
        // once.
        // SAFETY: the call reads one number, the priority.
        check(unsafe {
            syscall!(
                Sysno::sched_setscheduler,
                0,
                SCHED_BATCH,
                core::ptr::from_ref(&0)
            )
        })?;
        Ok(Self {
            programs: pids.into_iter().map(Some).collect(),
            ends,
            must_ask: true,
        })
    }

    fn handle(&mut self, order: RefereeMessage) {
        match order {
            RefereeMessage::Send(line, bytes) => self.ends[line as usize].input.push(bytes),
            RefereeMessage::End(line) => {
                let line_end = &mut self.ends[line as usize];
                line_end.input.end();
                // A socket stays open for as long as we read it. On a pipe this does nothing.
                line_end
                    .source
                    .iter()
                    .for_each(|source| _ = shutdown(source, Shutdown::Write));
            }
            RefereeMessage::Refuse(line) => self.ends[line as usize].source = None,
            RefereeMessage::Kill { program, signal } => {
                if let Some(&Some(pid)) = self.programs.get(usize::from(program))
                    && let Some(signal) = Signal::from_named_raw(signal.into())
                {
                    _ = kill_process(pid, signal);
                }
            }
            RefereeMessage::Finish => {}
        }
        // The programs have their turn with each order before the next.
        sched_yield();
    }

    fn wait(&self, host: &impl Channel, reaper: &Reaper) -> io::Result<Ready> {
        let mut watched = PollSet::default();
        watched.readable(host.wake_line().as_fd());
        watched.readable(reaper.as_fd());
        for LineEnd { input, source } in &self.ends {
            watched.input(input);
            source
                .iter()
                .for_each(|source| watched.readable(source.as_fd()));
        }
        watched.wait(!self.must_ask)
    }

    fn transfer(&mut self, host: &mut impl Channel, ready: &Ready) {
        self.must_ask |= ready.is_woken(host);
        for (line, LineEnd { input, source }) in Line::ALL.into_iter().zip(&mut self.ends) {
            if ready.has(input.blocked_fd()) {
                input.feed();
            }
            let Some(open) = source
                .as_ref()
                .filter(|source| ready.has(Some(source.as_fd())))
            else {
                continue;
            };
            match io::read(open, &mut host.data()[..2 * CHUNK]) {
                Err(Errno::AGAIN) => {}
                Ok(0) | Err(_) => {
                    *source = None;
                    notify(host, &AgentMessage::Closed(line));
                }
                Ok(length) if line == Line::Set => {
                    host.call(Request::Write, [Stream::Stdout as u64, length as u64]);
                }
                Ok(length) => {
                    let bytes = host.data()[..length].to_vec();
                    notify(host, &AgentMessage::Transmitted(line, &bytes));
                }
            }
            // The referee answers at once, and to ask spares it an interrupt.
            self.must_ask = true;
        }
    }

    fn report_exit(&mut self, host: &mut impl Channel, pid: Pid, status: WaitStatus) {
        let Some(index) = self.programs.iter().position(|&known| known == Some(pid)) else {
            return;
        };
        self.programs[index] = None;
        self.must_ask = true;
        let program = index as u8;
        let news = match status.terminating_signal() {
            Some(signal) => AgentMessage::Killed {
                program,
                signal: signal as u8,
                registers: core_dump::registers(pid).ok(),
            },
            None => AgentMessage::Exited {
                program,
                status: status.exit_status().unwrap_or(0) as u8,
            },
        };
        notify(host, &news);
    }
}

fn notify(host: &mut impl Channel, news: &AgentMessage) {
    let length = postcard::to_slice(news, host.data())
        .expect("news is far smaller than the window")
        .len();
    host.call(Request::Write, [Stream::Session as u64, length as u64]);
}
