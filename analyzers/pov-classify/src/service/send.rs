//! Who asked the kernel to send each byte.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use reprise_pass::network::{Placement, Request};
use reprise_pass::structures::FileId;
use reprise_pass::{Guest, SystemCall, VirtAddr};
use rustc_hash::FxHashMap;

use super::sockets::{Identity, Kind};
use crate::site::Site;

/// One request to send on a socket: a system call, a message of `sendmmsg`, or an operation of
/// io_uring. It is kept until its bytes have left, which may be long after the call returns.
pub struct SendRequest {
    /// The call that its thread was in, or else the place in the kernel.
    pub site: Site,
    /// The name of its process, and when that began.
    pub program: String,
    pub born: u64,
    /// In nanoseconds since the run began.
    pub time: u64,
    pub socket: Rc<Identity>,
    /// The request that it answers, or else the one that its thread works for.
    pub request: Option<Rc<Request>>,
    /// Whether it is only a hop if it stays in the guest. That is so for a reply to a server that
    /// has a client of its own waiting, and for what `reprise exec` brings to a server.
    pub is_hop: bool,
    /// Where its bytes were in memory, if that is known.
    pub buffers: Vec<Range<u64>>,
    /// The path and identity of the file that the kernel takes its bytes from, if it does.
    pub relays: Option<(String, FileId)>,
    /// Whether `--flag` names that file.
    pub relays_flag_file: bool,
    /// Where it begins in a TCP stream, if that was known when it was made.
    pub placement: Option<Placement>,
    /// Whether its place is known, from that or from its first packet.
    pub is_placed: Cell<bool>,
}

impl SendRequest {
    /// The length of its buffers.
    pub fn length(&self) -> u64 {
        let lengths = self.buffers.iter().map(|it| it.end - it.start);
        lengths.fold(0, u64::saturating_add)
    }

    /// Where the byte was in memory that is this far into what it sends.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        address_in(&self.buffers, offset)
    }
}

/// The address of the byte that is this far into a list of buffers.
pub fn address_in(buffers: &[Range<u64>], mut offset: u64) -> Option<u64> {
    for buffer in buffers {
        match offset.checked_sub(buffer.end - buffer.start) {
            Some(rest) => offset = rest,
            None => return Some(buffer.start + offset),
        }
    }
    None
}

/// A system call that is under way.
pub struct OpenCall {
    pub call: SystemCall,
    /// The last send that it has made, and how many it has.
    pub send: Option<Rc<SendRequest>>,
    pub count: u64,
}

/// The sends that are under way.
#[derive(Default)]
pub struct Sends {
    /// By the address of each one's task.
    calls: FxHashMap<VirtAddr, OpenCall>,
    /// The last send of all. It stands for a thread that sends outside any call, as io_uring's do.
    last: Option<Rc<SendRequest>>,
    /// The last datagram or raw packet, which may be waiting for an answer to ARP.
    last_message: Option<Rc<SendRequest>>,
    /// Whether the one before that had not left yet either.
    has_backlog: bool,
    last_raw: Option<Rc<SendRequest>>,
}

impl Sends {
    pub fn enter(&mut self, call: &SystemCall) {
        if let Some(task) = &call.task {
            let open = OpenCall {
                call: call.clone(),
                send: None,
                count: 0,
            };
            self.calls.insert(task.address, open);
        }
    }

    pub fn leave(&mut self, call: &SystemCall) {
        if let Some(task) = &call.task {
            self.calls.remove(&task.address);
        }
    }

    pub fn call_of(&self, task: VirtAddr) -> Option<&OpenCall> {
        self.calls.get(&task)
    }

    pub fn add(&mut self, task: VirtAddr, send: &Rc<SendRequest>) {
        if let Some(open) = self.calls.get_mut(&task) {
            open.send = Some(Rc::clone(send));
            open.count += 1;
        }
        self.last = Some(Rc::clone(send));
        if send.socket.kind != Kind::Stream {
            let before = self.last_message.replace(Rc::clone(send));
            self.has_backlog = before.is_some_and(|before| !before.is_placed.get());
        }
        if send.socket.kind == Kind::Raw {
            self.last_raw = Some(Rc::clone(send));
        }
    }

    /// The send that the running thread is making.
    pub fn running(&self, guest: &Guest) -> Option<&Rc<SendRequest>> {
        let thread = guest.memory()?.current().ok()?.address;
        match self.calls.get(&thread) {
            Some(open) => open.send.as_ref(),
            None => self.last.as_ref().filter(|send| {
                let task = send.site.task.as_ref();
                !send.is_placed.get() && task.is_some_and(|task| task.address == thread)
            }),
        }
    }

    /// The send that a datagram which leaves now is from: the running one, or else the only one
    /// that waits.
    pub fn of_datagram(&self, guest: &Guest) -> Option<&Rc<SendRequest>> {
        let waiting = || {
            let last = self.last_message.as_ref();
            last.filter(|send| !send.is_placed.get() && !self.has_backlog)
        };
        self.running(guest)
            .filter(|send| send.socket.kind != Kind::Stream)
            .or_else(waiting)
    }

    /// Whether a raw socket has been given a packet that has not been seen to leave.
    pub fn awaits_raw_packet(&self) -> bool {
        self.last_raw.as_ref().is_some_and(|it| !it.is_placed.get())
    }
}
