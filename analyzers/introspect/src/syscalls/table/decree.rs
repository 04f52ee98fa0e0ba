//! The seven calls of the Cyber Grand Challenge's DECREE.

use syscalls::Errno;

use super::polling::SET;
use super::prelude::*;
use super::time::TIMEVAL;

const COUNTED: Type = Out(&List(&UINT, ONE));

/// Linux's names for its errors, in the order of their numbers, from 1.
pub const ERRORS: [Errno; 6] = [
    Errno::EBADF,
    Errno::EFAULT,
    Errno::EINVAL,
    Errno::ENOMEM,
    Errno::ENOSYS,
    Errno::EPIPE,
];

// These are in order too.
calls! {
    _terminate(INT);
    transmit(FD, Data(2), SIZE, COUNTED);
    receive(FD, Out(&Data(2)), SIZE, COUNTED);
    fdwait(INT, SET, SET, TIMEVAL, COUNTED);
    allocate(SIZE, INT, Out(&List(&PTR, ONE)));
    deallocate(PTR, SIZE);
    random(Out(&Data(1)), SIZE, COUNTED);
}
