//! Learning a dead program's registers from the kernel.

use alloc::format;

use rustix::fs::OFlags;
use rustix::io::{self, pread};
use rustix::process::{Pid, Resource, Rlimit, setrlimit};

use super::protocol::Registers;
use crate::files;

/// Offsets in a 64-bit ELF file: of its machine, and of where its first segment, the notes, begins.
const MACHINE: u64 = 18;
const NOTES: u64 = 72;
const I386: u16 = 3;
/// The offset of the registers in the first note, `NT_PRSTATUS`.
const SAVED: u64 = 20 + 112;

/// The size of a saved register, and the places of EIP and the general ones, by the mode that the
/// program died in.
const NARROW: (usize, usize, [usize; 8]) = (4, 12, [6, 1, 2, 0, 15, 5, 3, 4]);
const WIDE: (usize, usize, [usize; 8]) = (8, 16, [10, 11, 12, 5, 19, 4, 13, 14]);

/// From now on, our children dump core, with none of their memory.
pub fn enable() -> io::Result<()> {
    files::write("/proc/self/coredump_filter", b"0")?;
    files::write("/proc/sys/kernel/core_pattern", b"/tmp/core.%p")?;
    setrlimit(
        Resource::Core,
        Rlimit {
            current: None,
            maximum: None,
        },
    )
}

pub fn registers(pid: Pid) -> io::Result<Registers> {
    let core = files::open(format!("/tmp/core.{}", pid.as_raw_pid()), OFlags::RDONLY)?;
    let mut machine = [0; 2];
    let mut notes = [0; 8];
    let mut saved = [0; 160];
    pread(&core, &mut machine, MACHINE)?;
    pread(&core, &mut notes, NOTES)?;
    if pread(&core, &mut saved, u64::from_le_bytes(notes) + SAVED)? < saved.len() {
        return Err(io::Errno::NODATA);
    }
    let (size, eip, general) = if u16::from_le_bytes(machine) == I386 {
        NARROW
    } else {
        WIDE
    };
    let register = |place: usize| u32::from_le_bytes(saved.as_chunks().0[place * size / 4]);
    Ok(Registers {
        eip: register(eip),
        general: general.map(register),
    })
}
