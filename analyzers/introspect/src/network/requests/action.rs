//! What a system call means for whom its thread works.

use reprise_pc::VirtAddr;

use crate::syscalls::Call;
use crate::{Guest, SystemCall};

const MSG_PEEK: u64 = 2;
/// The bits of a futex operation that are not flags.
const FUTEX_COMMAND: u64 = 0x7f;

#[derive(Clone, Copy)]
pub enum Action {
    Read(Read),
    Write {
        fd: u32,
    },
    /// From one descriptor to another, inside the kernel.
    Relay {
        from: Read,
        to: u32,
    },
    Connect,
    Accept,
    Wait(Wait),
    /// A wait for a child, which returns its PID.
    Reap,
    FutexWait {
        address: u64,
    },
    FutexWake {
        address: u64,
    },
}

#[derive(Clone, Copy)]
pub struct Read {
    pub fd: u32,
    /// The same bytes will be read again.
    pub peeks: bool,
    pub sender: Sender,
}

/// Where a call leaves the address that a datagram came from.
#[derive(Clone, Copy)]
pub enum Sender {
    Nowhere,
    At(VirtAddr),
    /// Where the `msghdr` at this address says.
    InMessage(VirtAddr),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// `epoll`, which event loops use.
    Events,
    /// `poll` or `select`, which a thread also uses to wait for one reply.
    Descriptors,
    Time,
}

impl Action {
    pub fn of(call: &SystemCall, guest: &Guest) -> Option<Self> {
        let known = Call::of(call, guest);
        let args = known.registers();
        let read = |fd: u64, flags: u64, sender| Read {
            fd: fd as u32,
            peeks: flags & MSG_PEEK != 0,
            sender,
        };
        let relay = |from, flags, to: u64| Self::Relay {
            from: read(from, flags, Sender::Nowhere),
            to: to as u32,
        };
        let message = Sender::InMessage(VirtAddr(args[1]));
        Some(match known.inner.name {
            "read" | "readv" | "preadv2" => Self::Read(read(args[0], 0, Sender::Nowhere)),
            "recv" => Self::Read(read(args[0], args[3], Sender::Nowhere)),
            "recvfrom" => Self::Read(read(args[0], args[3], Sender::At(VirtAddr(args[4])))),
            "recvmsg" => Self::Read(read(args[0], args[2], message)),
            "recvmmsg" | "recvmmsg_time64" => Self::Read(read(args[0], args[3], message)),
            "write" | "writev" | "pwritev2" | "send" | "sendto" | "sendmsg" | "sendmmsg"
            | "vmsplice" => Self::Write { fd: args[0] as u32 },
            "sendfile" | "sendfile64" => relay(args[1], 0, args[0]),
            "splice" => relay(args[0], 0, args[2]),
            "tee" => relay(args[0], MSG_PEEK, args[1]),
            "connect" => Self::Connect,
            "accept" | "accept4" => Self::Accept,
            "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => Self::Wait(Wait::Events),
            "poll" | "ppoll" | "ppoll_time64" | "select" | "_newselect" | "pselect6"
            | "pselect6_time64" => Self::Wait(Wait::Descriptors),
            "nanosleep" | "clock_nanosleep" | "clock_nanosleep_time64" => Self::Wait(Wait::Time),
            "wait4" | "waitpid" => Self::Reap,
            "futex" | "futex_time64" => return Self::of_futex(args),
            _ => return None,
        })
    }

    fn of_futex([address, operation, ..]: [u64; 6]) -> Option<Self> {
        use linux_raw_sys::general::{
            FUTEX_CMP_REQUEUE, FUTEX_REQUEUE, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE,
            FUTEX_WAKE_BITSET, FUTEX_WAKE_OP,
        };
        match (operation & FUTEX_COMMAND) as u32 {
            FUTEX_WAIT | FUTEX_WAIT_BITSET => Some(Self::FutexWait { address }),
            FUTEX_WAKE | FUTEX_WAKE_BITSET | FUTEX_WAKE_OP | FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
                Some(Self::FutexWake { address })
            }
            _ => None,
        }
    }
}
