//! One operation of an io_uring, as it was submitted and as it ended.

use std::rc::Rc;

use reprise_pc::VirtAddr;

use super::io::{MSG_PEEK, Words, buffer};
use super::table::operations::{Field, Opcode};
use super::{Io, Move, Value};
use crate::{Abi, Guest, Task};

const FIXED_FILE: u8 = 1 << 0;
const BUFFER_SELECT: u8 = 1 << 5;
const SPLICE_F_FD_IN_FIXED: u64 = 1 << 31;
/// In `ioprio`: one result covers several of the provided buffers.
const RECVSEND_BUNDLE: u64 = 1 << 4;
/// As an offset, it stands for the file's own position.
const NO_OFFSET: u64 = u64::MAX;

/// The bytes of a `struct io_uring_sqe`.
#[derive(Clone, Copy)]
pub struct Submission(pub [u8; 64]);

impl Submission {
    pub fn opcode(&self) -> &'static Opcode {
        Opcode::numbered(self.0[0])
    }

    /// What the program will know the result by.
    pub fn user_data(&self) -> u64 {
        self.number(32, 8)
    }

    /// Its `IOSQE_` flags by name, if it has any.
    pub fn flags(&self) -> Option<Value> {
        let names = names![| IOSQE_FIXED_FILE = 1 IOSQE_IO_DRAIN = 2 IOSQE_IO_LINK = 4
            IOSQE_IO_HARDLINK = 8 IOSQE_ASYNC = 16 IOSQE_BUFFER_SELECT = 32
            IOSQE_CQE_SKIP_SUCCESS = 64];
        (self.0[1] != 0).then(|| names.show(self.0[1].into()))
    }

    /// In the order of the call that it is like.
    pub fn arguments(&self) -> [u64; 6] {
        let fields = self.opcode().fields;
        std::array::from_fn(|index| fields.get(index).map_or(0, |&field| self.get(field)))
    }

    /// Whether some number in it, or its result, is a slot of the ring's and not a descriptor.
    pub fn has_fixed_file(&self) -> bool {
        let has_slot = match self.opcode().name {
            "openat" | "openat2" | "accept" | "socket" | "close" => self.get(Field::OtherFd) != 0,
            "splice" | "tee" => self.splices_fixed_file(),
            _ => false,
        };
        has_slot || self.0[1] & FIXED_FILE != 0
    }

    /// Whether the kernel is to choose its buffer from those that the program has provided.
    pub fn selects_buffer(&self) -> bool {
        self.0[1] & BUFFER_SELECT != 0
    }

    pub(super) fn is_bundle(&self) -> bool {
        self.number(2, 2) & RECVSEND_BUNDLE != 0
    }

    fn splices_fixed_file(&self) -> bool {
        self.get(Field::Flags) & SPLICE_F_FD_IN_FIXED != 0
    }

    fn get(&self, field: Field) -> u64 {
        match field {
            Field::Fd => self.number(4, 4),
            Field::Offset => self.number(8, 8),
            Field::Address => self.number(16, 8),
            Field::Length => self.number(24, 4),
            Field::Flags => self.number(28, 4),
            Field::Group => self.number(40, 2),
            Field::OtherFd => self.number(44, 4),
            Field::Third => self.number(48, 8),
        }
    }

    fn number(&self, offset: usize, size: usize) -> u64 {
        let bytes = self.0[offset..][..size].iter().rev();
        bytes.fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    /// The bytes that it is to move. The program need not keep an `iovec` or a `msghdr` for long,
    /// so those are read now.
    pub(super) fn io(&self, abi: Abi, guest: &Guest) -> Option<Io> {
        let words = Words::new(abi, guest);
        let address = self.get(Field::Address);
        let length = self.get(Field::Length);
        let like = self.opcode().like;
        let buffers = match like {
            "pread64" | "pwrite64" | "recv" | "send" => vec![buffer(address, length)],
            "preadv" | "pwritev" => words.pieces(address, length),
            "recvmsg" | "sendmsg" => words.message(address),
            "splice_at" | "tee" if !self.splices_fixed_file() => {
                return Some(Io::Relay {
                    from: self.get(Field::OtherFd) as u32,
                    to: self.get(Field::Fd) as u32,
                    end: None,
                    peeks: like == "tee",
                });
            }
            _ => return None,
        };
        let is_socket = !like.starts_with('p');
        Some(Io::Move(Move {
            inward: like.contains("read") || like.contains("recv"),
            fd: self.get(Field::Fd) as u32,
            buffers,
            peeks: is_socket && self.get(Field::Flags) & MSG_PEEK != 0,
            position: Some(self.get(Field::Offset)).filter(|&it| !is_socket && it != NO_OFFSET),
        }))
    }
}

/// An entry that the kernel has taken from a ring.
pub struct Operation {
    /// Where in the run and in the kernel it did so. No other operation has the same position.
    pub at: u64,
    pub pc: VirtAddr,
    /// The thread that submitted it. Under SQPOLL nothing says which one wrote the entry, so this
    /// is the first of the process.
    pub task: Task,
    pub is_polled: bool,
    pub abi: Abi,
    pub entry: Submission,
    /// Its descriptor may be a fixed file's slot, and its buffer may be yet to be chosen.
    /// [`Completion`] has both.
    pub io: Option<Io>,
}

/// A result of an operation.
pub struct Completion {
    pub operation: Rc<Operation>,
    /// `None` if it had none by the end, or that was not seen.
    pub result: Option<i32>,
    /// A multishot operation has many.
    pub is_last: bool,
    /// The running thread, if it is one of the submitter's process. If not, the operation's
    /// addresses mean nothing now.
    pub thread: Option<Task>,
    /// The address of the `struct file` whose bytes it has moved, or of a splice's target.
    pub file: Option<VirtAddr>,
    /// The buffer that the kernel has chosen, if that is known.
    pub selected: Option<u64>,
}

impl Completion {
    /// How many bytes it has moved, if it is an operation that moves some.
    pub fn length(&self) -> Option<u64> {
        let moves = self.operation.io.is_some()
            || matches!(self.operation.entry.opcode().name, "splice" | "tee");
        u64::try_from(self.result?)
            .ok()
            .filter(|&length| moves && length > 0)
    }

    /// Where those bytes are, if that is known.
    pub fn io(&self) -> Option<Io> {
        let Operation { entry, io, .. } = &*self.operation;
        let length = self.length().filter(|_| self.thread.is_some())?;
        let mut io = io.clone()?;
        match &mut io {
            Io::Move(moved) if entry.selects_buffer() => {
                moved.buffers = vec![buffer(self.selected?, length)]
            }
            Io::Relay {
                end, peeks: false, ..
            } if entry.get(Field::Address) != NO_OFFSET => {
                *end = entry.get(Field::Address).checked_add(length);
            }
            _ => {}
        }
        Some(io)
    }
}
