//! The 32-bit calls that stand for others, or that take their arguments in another way.

use crate::Abi;

use crate::syscalls::decode::Decoder;
use crate::syscalls::decode::types::UINT;
use crate::syscalls::table::{self, Entry};

/// By their numbers in `socketcall`, from 1.
const SOCKET_CALLS: [&str; 20] = [
    "socket",
    "bind",
    "connect",
    "listen",
    "accept",
    "getsockname",
    "getpeername",
    "socketpair",
    "send",
    "recv",
    "sendto",
    "recvfrom",
    "shutdown",
    "setsockopt",
    "getsockopt",
    "sendmsg",
    "recvmsg",
    "accept4",
    "recvmmsg",
    "sendmmsg",
];

/// The call that is meant, with its arguments as a 64-bit program would order them.
pub fn unpack(name: &str, registers: [u64; 6], decoder: &Decoder) -> Option<(Entry, [u64; 6])> {
    let word = |address: u64, index: usize| decoder.load(UINT, address + 4 * index as u64);
    let from_memory = |name, address| {
        let entry = table::named(name)?;
        let mut words = [0; 6];
        for (index, slot) in words
            .iter_mut()
            .enumerate()
            .take(entry.signature.arguments.len())
        {
            *slot = word(address, index)?;
        }
        Some((entry, words))
    };
    let [a, b, c, d, e, f] = registers;
    let (name, [a, b, c, d, e]) = match name {
        _ if decoder.abi != Abi::I386 => return None,
        "socketcall" => return from_memory(SOCKET_CALLS.get((a as usize).checked_sub(1)?)?, b),
        "mmap" | "select" => return from_memory(name, a),
        "clone" => (name, [a, b, c, e, d]),
        // The upper half is a version.
        "ipc" => match a & 0xffff {
            1 => ("semop", [b, e, c, 0, 0]),
            2 => ("semget", [b, c, d, 0, 0]),
            3 => ("semctl", [b, c, d, word(e, 0)?, 0]),
            4 => ("semtimedop", [b, e, c, f, 0]),
            11 => ("msgsnd", [b, e, c, d, 0]),
            12 if a >> 16 == 0 => ("msgrcv", [b, word(e, 0)?, c, word(e, 1)?, d]),
            12 => ("msgrcv", [b, e, c, f, d]),
            13 => ("msgget", [b, c, 0, 0, 0]),
            14 => ("msgctl", [b, c, e, 0, 0]),
            21 => ("shmat", [b, e, c, 0, 0]),
            22 => ("shmdt", [e, 0, 0, 0, 0]),
            23 => ("shmget", [b, c, d, 0, 0]),
            24 => ("shmctl", [b, c, e, 0, 0]),
            _ => return None,
        },
        _ => return None,
    };
    Some((table::named(name)?, [a, b, c, d, e, 0]))
}
