//! The bytes that a system call has moved.

use reprise_decree::Call;
use reprise_flow::pieces::LONGEST_TRANSFER;
use reprise_pass::structures::{File, Inode};
use reprise_pass::syscalls::{Io, Move};
use reprise_pass::{DecreeCall, Fault, Guest, SystemCall, VirtAddr};

/// Where a call was made, or an operation submitted.
#[derive(Clone, Copy)]
pub struct Site {
    pub at: u64,
    pub pc: VirtAddr,
}

/// The open file that bytes come from or go to.
#[derive(Clone, Copy)]
pub struct End<'a> {
    pub fd: u32,
    pub file: File<'a>,
    /// Where in the file they begin, unless that is by its own position.
    pub position: Option<u64>,
}

/// What a call that has just returned did, each with how many bytes.
pub fn of(call: &SystemCall, guest: &Guest) -> Vec<(Io, u64)> {
    match Io::batch(call, guest) {
        Some(messages) => messages
            .map(|(moved, length)| (Io::Move(moved), length.min(LONGEST_TRANSFER)))
            .collect(),
        None => Vec::from_iter(single(call, guest)),
    }
}

fn single(call: &SystemCall, guest: &Guest) -> Option<(Io, u64)> {
    let (inward, fd, buffer, count) = match call.decree() {
        Some(Call::Receive {
            fd, buffer, count, ..
        }) => (true, fd, buffer, count),
        Some(Call::Transmit {
            fd, buffer, count, ..
        }) => (false, fd, buffer, count),
        _ => {
            let length = u64::try_from(call.result?)
                .ok()
                .filter(|&length| length > 0)?;
            return Some((Io::of(call, guest)?, length.min(LONGEST_TRANSFER)));
        }
    };
    let buffers = Vec::from_iter(Some(
        u64::from(buffer)..u64::from(buffer) + u64::from(count),
    ));
    let length = call.moved.filter(|&moved| moved > 0)?.into();
    Some((
        Io::Move(Move {
            inward,
            fd,
            buffers,
            peeks: false,
            position: None,
        }),
        length,
    ))
}

/// Where in a file the `length` bytes begin that have just been moved, if it has positions.
pub fn start_in(file: File, length: u64) -> Result<Option<u64>, Fault> {
    Ok(file
        .position()?
        .checked_sub(length)
        .filter(|_| file.inode().and_then(Inode::is_regular) == Ok(true)))
}
