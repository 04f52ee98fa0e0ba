//! The bytes that a system call has moved.

use reprise_decree::Call;
use reprise_flow::pieces::LONGEST_TRANSFER;
use reprise_pass::structures::{File, Inode};
use reprise_pass::syscalls::{Io, Move};
use reprise_pass::{DecreeCall, Fault, Guest, SystemCall};

/// What a call that has just returned did, with how many bytes.
pub fn of(call: &SystemCall, guest: &Guest) -> Option<(Io, u64)> {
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
