//! What a program sees: its address space, and seven calls.

use core::ops::Range;

pub const PAGE_SIZE: u32 = 4096;
/// The secret of a session, which every challenge binary can read.
pub const FLAG_PAGE: Range<u32> = 0x4347_c000..0x4347_d000;
pub const STACK: Range<u32> = 0xba2a_b000..0xbaaa_b000;
pub const USER_END: u32 = 0xc000_0000;

/// The registers' names in encoding order, which is also how a proof of vulnerability numbers them.
pub const REGISTERS: [&str; 8] = ["eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi"];

/// What a call leaves in EAX, if not zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errno {
    BadDescriptor = 1,
    Fault,
    Invalid,
    NoMemory,
    NoCall,
    BrokenPipe,
}

/// One of DECREE's system calls, with its arguments. Where a field is named for a result, it is the
/// address at which to store that, or zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Terminate {
        status: u32,
    },
    Transmit {
        fd: u32,
        buffer: u32,
        count: u32,
        sent: u32,
    },
    Receive {
        fd: u32,
        buffer: u32,
        count: u32,
        received: u32,
    },
    Fdwait {
        count: u32,
        readable: u32,
        writable: u32,
        timeout: u32,
        ready: u32,
    },
    Allocate {
        length: u32,
        executable: bool,
        address: u32,
    },
    Deallocate {
        address: u32,
        length: u32,
    },
    Random {
        buffer: u32,
        count: u32,
        made: u32,
    },
}

impl Call {
    /// The call that `int 0x80` makes with this EAX, and these EBX, ECX, EDX, ESI and EDI.
    pub fn decode(number: u32, [a, b, c, d, e]: [u32; 5]) -> Option<Self> {
        Some(match number {
            1 => Self::Terminate { status: a },
            2 => Self::Transmit {
                fd: a,
                buffer: b,
                count: c,
                sent: d,
            },
            3 => Self::Receive {
                fd: a,
                buffer: b,
                count: c,
                received: d,
            },
            4 => Self::Fdwait {
                count: a,
                readable: b,
                writable: c,
                timeout: d,
                ready: e,
            },
            5 => Self::Allocate {
                length: a,
                executable: b != 0,
                address: c,
            },
            6 => Self::Deallocate {
                address: a,
                length: b,
            },
            7 => Self::Random {
                buffer: a,
                count: b,
                made: c,
            },
            _ => return None,
        })
    }
}
