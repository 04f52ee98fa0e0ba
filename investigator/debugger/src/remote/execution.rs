//! A client's breakpoints, and its requests to move.

use std::convert::Infallible;

use gdbstub::common::{Signal, Tid};
use gdbstub::stub::MultiThreadStopReason as Reason;
use gdbstub::target::TargetResult;
use gdbstub::target::ext::base::multithread::{
    MultiThreadResume, MultiThreadSchedulerLocking, MultiThreadSchedulerLockingOps,
    MultiThreadSingleStep, MultiThreadSingleStepOps,
};
use gdbstub::target::ext::base::reverse_exec::{
    ReplayLogPosition, ReverseCont, ReverseContOps, ReverseStep, ReverseStepOps,
};
use gdbstub::target::ext::breakpoints::{
    Breakpoints, HwBreakpoint, HwBreakpointOps, HwWatchpoint, HwWatchpointOps, SwBreakpoint,
    SwBreakpointOps, WatchKind,
};
use reprise_pc::VirtAddr;
use tracing::debug;

use super::target::{Client, support, thread_id};
use crate::{Direction, Stop, Watchpoint};

/// The most breakpoints that a client may set.
const BREAKPOINT_SLOTS: usize = 1 << 16;

type Done = Result<(), Infallible>;

/// Converts Linux's number for a signal to GDB's, if the last instruction can have caused it.
fn fault_signal(signal: i32) -> Option<Signal> {
    Some(match signal {
        4 => Signal::SIGILL,
        6 => Signal::SIGABRT,
        7 => Signal::SIGBUS,
        8 => Signal::SIGFPE,
        11 => Signal::SIGSEGV,
        31 => Signal::SIGSYS,
        _ => return None,
    })
}

fn watchpoint(address: u64, length: u64, kind: WatchKind) -> Watchpoint {
    Watchpoint {
        address: VirtAddr(address),
        length,
        reads: kind != WatchKind::Write,
        writes: kind != WatchKind::Read,
    }
}

impl Client<'_, '_> {
    /// Makes the move that was asked for, and returns why it stopped.
    pub fn run(&mut self) -> Reason<u64> {
        let Self {
            server,
            transport,
            stops,
            stay_put,
            direction,
            stepping,
            ..
        } = self;
        let stop = match std::mem::take(stay_put) {
            true => Ok(Stop::Stepped),
            false if transport.take_interrupt() => Ok(Stop::Interrupted),
            false => server
                .session
                .resume(*direction, *stepping, stops, &mut || {
                    transport.take_interrupt()
                }),
        };
        debug!(at = server.session.at, stop = ?stop.as_ref().ok(), "stopped");
        let tid = thread_id(server.session.thread);
        let message = match &stop {
            Ok(Stop::End(direction)) => Some(server.session.describe_end(*direction)),
            Ok(Stop::Killed(_)) => Some(server.session.describe_end(Direction::Forward)),
            Ok(_) => None,
            Err(error) => Some(format!("error: {error}")),
        };
        // If the client is gone, the reply will show that.
        let _ =
            message.map(|message| transport.print(&format!("{}\n", (server.sanitize)(&message))));
        let signalled = |signal| Reason::SignalWithThread { tid, signal };
        let end = |pos| Reason::ReplayLog {
            tid: Some(tid),
            pos,
        };
        match stop {
            // A monitor command has switched threads. GDB would take a SIGTRAP in another thread
            // for the program's own.
            Ok(Stop::Stepped) if stepping.is_some_and(|thread| thread_id(thread) != tid) => {
                signalled(Signal::SIGZERO)
            }
            Ok(Stop::Stepped) => signalled(Signal::SIGTRAP),
            Ok(Stop::Breakpoint) => Reason::SwBreak(tid),
            Ok(Stop::Watch(Watchpoint {
                address,
                reads,
                writes,
                ..
            })) => {
                let kind = match (reads, writes) {
                    (true, true) => WatchKind::ReadWrite,
                    (true, false) => WatchKind::Read,
                    (false, _) => WatchKind::Write,
                };
                Reason::Watch {
                    tid,
                    kind,
                    addr: address.0,
                }
            }
            Ok(Stop::Killed(signal)) => {
                fault_signal(signal).map_or(end(ReplayLogPosition::End), signalled)
            }
            Ok(Stop::End(Direction::Forward)) => end(ReplayLogPosition::End),
            Ok(Stop::End(Direction::Backward)) => end(ReplayLogPosition::Begin),
            Ok(Stop::Interrupted) => signalled(Signal::SIGINT),
            Err(_) => signalled(Signal::SIGZERO),
        }
    }
}

/// The recording has fixed every signal, so any that the client gives are ignored.
impl MultiThreadResume for Client<'_, '_> {
    fn clear_resume_actions(&mut self) -> Done {
        self.direction = Direction::Forward;
        self.stepping = None;
        self.vcont_thread = None;
        self.stops.thread = None;
        Ok(())
    }

    fn set_resume_action_continue(&mut self, thread: Tid, _: Option<Signal>) -> Done {
        self.vcont_thread = Some(thread.get() as u32);
        Ok(())
    }

    fn resume(&mut self) -> Done {
        Ok(())
    }

    support! {
        support_single_step: MultiThreadSingleStepOps<'_, Self>,
        support_scheduler_locking: MultiThreadSchedulerLockingOps<'_, Self>,
        support_reverse_step: ReverseStepOps<'_, Tid, Self>,
        support_reverse_cont: ReverseContOps<'_, Tid, Self>,
    }
}

impl MultiThreadSingleStep for Client<'_, '_> {
    fn set_resume_action_step(&mut self, thread: Tid, _: Option<Signal>) -> Done {
        self.stepping = Some(thread.get() as u32);
        Ok(())
    }
}

/// The other threads run as they did, but do not stop.
impl MultiThreadSchedulerLocking for Client<'_, '_> {
    fn set_resume_action_scheduler_lock(&mut self) -> Done {
        self.stops.thread = self.stepping.or(self.vcont_thread);
        Ok(())
    }
}

impl ReverseStep<Tid> for Client<'_, '_> {
    fn reverse_step(&mut self, _: Tid) -> Done {
        let thread = self.hc_thread.unwrap_or(self.server.session.thread);
        self.direction = Direction::Backward;
        self.stepping = Some(thread);
        self.stops.thread = self.hc_thread;
        Ok(())
    }
}

impl ReverseCont<Tid> for Client<'_, '_> {
    fn reverse_cont(&mut self) -> Done {
        self.direction = Direction::Backward;
        self.stepping = None;
        self.stops.thread = self.hc_thread;
        Ok(())
    }
}

impl Breakpoints for Client<'_, '_> {
    support! {
        support_sw_breakpoint: SwBreakpointOps<'_, Self>,
        support_hw_breakpoint: HwBreakpointOps<'_, Self>,
        support_hw_watchpoint: HwWatchpointOps<'_, Self>,
    }
}

/// A breakpoint is a hook in the emulator, and changes no byte of the guest.
impl SwBreakpoint for Client<'_, '_> {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        let has_room = self.stops.breakpoints.len() < BREAKPOINT_SLOTS;
        self.stops
            .breakpoints
            .extend(has_room.then_some(VirtAddr(address)));
        Ok(has_room)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.stops.breakpoints.remove(&VirtAddr(address));
        Ok(true)
    }
}

impl HwBreakpoint for Client<'_, '_> {
    fn add_hw_breakpoint(&mut self, address: u64, kind: usize) -> TargetResult<bool, Self> {
        self.add_sw_breakpoint(address, kind)
    }

    fn remove_hw_breakpoint(&mut self, address: u64, kind: usize) -> TargetResult<bool, Self> {
        self.remove_sw_breakpoint(address, kind)
    }
}

impl HwWatchpoint for Client<'_, '_> {
    fn add_hw_watchpoint(
        &mut self,
        address: u64,
        length: u64,
        kind: WatchKind,
    ) -> TargetResult<bool, Self> {
        let fits = self.stops.watchpoints.len() < Watchpoint::SLOTS
            && (1..=Watchpoint::LONGEST).contains(&length);
        self.stops
            .watchpoints
            .extend(fits.then(|| watchpoint(address, length, kind)));
        Ok(fits)
    }

    fn remove_hw_watchpoint(
        &mut self,
        address: u64,
        length: u64,
        kind: WatchKind,
    ) -> TargetResult<bool, Self> {
        self.stops
            .watchpoints
            .retain(|old| *old != watchpoint(address, length, kind));
        Ok(true)
    }
}
