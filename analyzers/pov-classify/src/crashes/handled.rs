//! A fault that a handler has taken, followed until its thread gets back to work or ends.

use reprise_pass::bits::gpr::RSP;
use reprise_pass::syscalls::{self, Io};
use reprise_pass::{Guest, Severity, SystemCall, WaitStatus};

use super::Crash;
use super::frame::{Context, SignalFrame};

/// A thread that leaves its handler and fails within this many instructions has failed because of
/// the fault. Go takes about 300,000 to print a panic.
const PROMPTLY: u64 = 20_000_000;
const STDERR: u32 = 2;
/// Calls that wait for new work or start some. A thread that is only reporting a fault and cleaning
/// up makes none of them.
const WORK: [&str; 18] = [
    "accept",
    "accept4",
    "connect",
    "socketcall",
    "poll",
    "ppoll",
    "select",
    "_newselect",
    "pselect6",
    "epoll_wait",
    "epoll_pwait",
    "epoll_pwait2",
    "io_uring_enter",
    "recvmmsg",
    "sendmmsg",
    "fork",
    "vfork",
    "wait4",
];

pub struct HandledFault {
    pub crash: Crash,
    frame: SignalFrame,
    has_left_handler: bool,
    /// Whether the thread has made a call that is work. It counts once the handler is seen to have
    /// been left, since a handler may well write to a log.
    has_worked: bool,
    /// Whether this thread has asked for its process to end.
    pub is_exiting: bool,
}

impl HandledFault {
    pub fn new(crash: Crash, frame: SignalFrame) -> Self {
        Self {
            crash,
            frame,
            has_left_handler: false,
            has_worked: false,
            is_exiting: false,
        }
    }

    /// Notes a call that has returned to `now`, and says whether the thread has recovered.
    pub fn recovers_by(&mut self, call: &SystemCall, now: Context, guest: &Guest) -> bool {
        let name = syscalls::name(call).unwrap_or_default();
        if name.ends_with("sigreturn") && !self.has_left_handler && self.frame.saved(guest) == now {
            self.has_left_handler = true;
            self.has_worked = false;
            // If the handler has not mended what was wrong, the instruction faults anew.
            return now.pc == self.crash.site.code.address;
        }
        self.has_worked |= WORK.contains(&name) || uses_file(call, guest);
        !self.is_in_handler(now, guest) && self.has_worked
    }

    /// Whether a new signal, taken at `now`, is only a consequence of this fault.
    pub fn explains(&mut self, is_raised: bool, now: Context, guest: &Guest) -> bool {
        self.is_in_handler(now, guest) || is_raised && !self.has_worked && self.is_recent(guest)
    }

    /// How grave it is that the thread ends at `now`, if that may be for the fault.
    pub fn judge(&mut self, status: WaitStatus, now: Context, guest: &Guest) -> Option<Severity> {
        let fails = self.is_exiting && status.code() != Some(0);
        if self.is_in_handler(now, guest) {
            // Another thread that ends the process in success may merely have come first.
            return match (fails, self.is_exiting || status.code() != Some(0)) {
                (true, _) => Some(Severity::Alert),
                (false, true) => Some(Severity::Warning),
                (false, false) => None,
            };
        }
        let severity = match self.is_recent(guest) {
            true => Severity::Alert,
            false => Severity::Warning,
        };
        (fails && !self.has_worked).then_some(severity)
    }

    /// A handler that is left by `longjmp` shows only in the stack: the thread is outside the
    /// handler's part of it, or has written over the frame.
    fn is_in_handler(&mut self, now: Context, guest: &Guest) -> bool {
        self.has_left_handler = self.has_left_handler
            || !self.frame.encloses(now.registers[RSP])
            || self.has_worked && self.frame.saved_pc(guest) != self.crash.site.code.address;
        !self.has_left_handler
    }

    fn is_recent(&self, guest: &Guest) -> bool {
        guest.at.saturating_sub(self.crash.site.at) < PROMPTLY
    }
}

/// Whether a call opens, reads or writes anything but standard error.
fn uses_file(call: &SystemCall, guest: &Guest) -> bool {
    match Io::of(call, guest) {
        Some(Io::Move(transfer)) => transfer.fd != STDERR,
        Some(Io::Map { .. }) | None => false,
        Some(_) => true,
    }
}
