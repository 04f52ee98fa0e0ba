//! The Linux calls that open files and move bytes, in one form.

use std::ops::Range;

use crate::{Abi, Guest, SystemCall};
use reprise_pc::VirtAddr;

pub(super) const MSG_PEEK: u64 = 2;
/// The kernel takes no more pieces in one message, and no more messages in one call.
const IOV_MAX: u64 = 1024;

/// What a call does with files, pipes or sockets.
#[derive(Clone)]
pub enum Io {
    /// The path is at this address.
    Open {
        path: u64,
    },
    Move(Move),
    /// From one descriptor to another, inside the kernel.
    Relay {
        from: u32,
        to: u32,
        /// Where in the first the call has stopped, unless that is its own position.
        end: Option<u64>,
        /// The bytes also stay where they were, as with `tee`.
        peeks: bool,
    },
    /// A file into memory.
    Map {
        fd: u32,
    },
}

/// A transfer between a descriptor and the caller's buffers.
#[derive(Clone)]
pub struct Move {
    pub inward: bool,
    pub fd: u32,
    pub buffers: Vec<Range<u64>>,
    /// The same bytes will be read again.
    pub peeks: bool,
    /// Where in the file, unless that is its own position.
    pub position: Option<u64>,
}

#[derive(Clone, Copy)]
enum Form {
    /// The index of the path among the arguments.
    Open(usize),
    Plain,
    Vector,
    /// These two take flags.
    Socket,
    Message,
    Sendfile,
    /// The indices of the target, and of the pointer to the source's position.
    Splice(usize, Option<usize>),
}

impl Io {
    /// For a call that has just been made, or has just returned.
    pub fn of(call: &SystemCall, guest: &Guest) -> Option<Self> {
        use Abi::{I386, X86_64};
        let words = Words::new(call.abi, guest);
        let mut args = call.args;
        let (inward, form) = match (call.abi, call.number) {
            (X86_64, 2) | (I386, 5) => (true, Form::Open(0)),
            (X86_64, 257 | 437) | (I386, 295 | 437) => (true, Form::Open(1)),
            (X86_64, 0 | 17) | (I386, 3 | 180) => (true, Form::Plain),
            (X86_64, 1 | 18) | (I386, 4 | 181) => (false, Form::Plain),
            (X86_64, 19 | 295 | 327) | (I386, 145 | 333 | 378) => (true, Form::Vector),
            (X86_64, 20 | 278 | 296 | 328) | (I386, 146 | 316 | 334 | 379) => (false, Form::Vector),
            (X86_64, 45) | (I386, 371) => (true, Form::Socket),
            (X86_64, 44) | (I386, 369) => (false, Form::Socket),
            (X86_64, 47) | (I386, 372) => (true, Form::Message),
            (X86_64, 46) | (I386, 370) => (false, Form::Message),
            (X86_64, 40) | (I386, 187 | 239) => (false, Form::Sendfile),
            (X86_64, 275 | 326) | (I386, 313 | 377) => (false, Form::Splice(2, Some(1))),
            (X86_64, 276) | (I386, 315) => (false, Form::Splice(1, None)),
            (X86_64, 9) | (I386, 192) => return Some(Self::Map { fd: args[4] as u32 }),
            // `socketcall` has the real call's arguments in memory.
            (I386, 102) => {
                args = words.arguments(call.args[1]);
                match call.args[0] {
                    call @ 9..=12 => (call % 2 == 0, Form::Socket),
                    call @ (16 | 17) => (call == 17, Form::Message),
                    _ => return None,
                }
            }
            _ => return None,
        };
        let relay = |from: u64, to: u64, position: u64| {
            let width = if (call.abi, call.number) == (I386, 187) {
                4
            } else {
                8
            };
            let end = (position != 0).then(|| guest.user_word(VirtAddr(position), width));
            Some(Self::Relay {
                from: from as u32,
                to: to as u32,
                end,
                peeks: matches!(form, Form::Splice(_, None)),
            })
        };
        let (buffers, flags) = match form {
            Form::Open(index) => return Some(Self::Open { path: args[index] }),
            Form::Sendfile => return relay(args[1], args[0], args[2]),
            Form::Splice(to, position) => {
                return relay(args[0], args[to], position.map_or(0, |index| args[index]));
            }
            Form::Plain => (vec![buffer(args[1], args[2])], 0),
            Form::Socket => (vec![buffer(args[1], args[2])], args[3]),
            Form::Vector => (words.pieces(args[1], args[2]), 0),
            Form::Message => (words.message(args[1]), args[2]),
        };
        let position = match (call.abi, call.number) {
            (X86_64, 17 | 18 | 295 | 296 | 327 | 328) => Some(args[3]),
            (I386, 180 | 181 | 333 | 334 | 378 | 379) => Some(args[3] | args[4] << 32),
            _ => None,
        };
        let peeks = flags & MSG_PEEK != 0;
        let position = position.filter(|&position| position != u64::MAX);
        Some(Self::Move(Move {
            inward,
            fd: args[0] as u32,
            buffers,
            peeks,
            position,
        }))
    }

    /// The messages that `sendmmsg` or `recvmmsg` has moved, each with its length in bytes.
    pub fn batch(call: &SystemCall, guest: &Guest) -> Option<impl Iterator<Item = (Move, u64)>> {
        let batch = Batch::of(call, guest)?;
        let count = call.result.unwrap_or(0).max(0) as u64;
        Some((0..count.min(IOV_MAX)).map(move |index| (batch.message(index), batch.moved(index))))
    }

    /// One of the messages that such a call has been given.
    pub fn message(call: &SystemCall, guest: &Guest, index: u64) -> Option<Move> {
        Some(Batch::of(call, guest)?.message(index))
    }
}

/// A call of `sendmmsg` or `recvmmsg`.
struct Batch<'a> {
    words: Words<'a>,
    inward: bool,
    args: [u64; 6],
}

impl<'a> Batch<'a> {
    fn of(call: &SystemCall, guest: &Guest<'a>) -> Option<Self> {
        use Abi::{I386, X86_64};
        let words = Words::new(call.abi, guest);
        let (inward, args) = match (call.abi, call.number) {
            (X86_64, 299) | (I386, 337 | 417) => (true, call.args),
            (X86_64, 307) | (I386, 345) => (false, call.args),
            (I386, 102) if matches!(call.args[0], 19 | 20) => {
                (call.args[0] == 19, words.arguments(call.args[1]))
            }
            _ => return None,
        };
        Some(Self {
            words,
            inward,
            args,
        })
    }

    /// The address of an `mmsghdr`, which is the seven words of a `msghdr` and then a length.
    fn header(&self, index: u64) -> u64 {
        self.args[1].wrapping_add(8 * self.words.width * index)
    }

    fn message(&self, index: u64) -> Move {
        Move {
            inward: self.inward,
            fd: self.args[0] as u32,
            buffers: self.words.message(self.header(index)),
            peeks: self.args[3] & MSG_PEEK != 0,
            position: None,
        }
    }

    fn moved(&self, index: u64) -> u64 {
        (self.words.get(self.header(index), 7) as u32).into()
    }
}

/// The caller's memory, in words of its own width.
#[derive(Clone, Copy)]
pub(super) struct Words<'a> {
    guest: Guest<'a>,
    width: u64,
}

impl<'a> Words<'a> {
    pub fn new(abi: Abi, guest: &Guest<'a>) -> Self {
        Self {
            guest: *guest,
            width: if abi == Abi::I386 { 4 } else { 8 },
        }
    }

    fn get(self, array: u64, index: u64) -> u64 {
        self.guest
            .user_word(VirtAddr(array) + index * self.width, self.width as usize)
    }

    fn arguments(self, array: u64) -> [u64; 6] {
        std::array::from_fn(|index| self.get(array, index as u64))
    }

    /// The buffers of an array of `iovec`.
    pub fn pieces(self, array: u64, count: u64) -> Vec<Range<u64>> {
        let piece = |index| buffer(self.get(array, 2 * index), self.get(array, 2 * index + 1));
        (0..count.min(IOV_MAX)).map(piece).collect()
    }

    /// The buffers of a `msghdr`.
    pub fn message(self, header: u64) -> Vec<Range<u64>> {
        self.pieces(self.get(header, 2), self.get(header, 3))
    }
}

pub(super) fn buffer(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(length)
}
