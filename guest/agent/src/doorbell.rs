//! The real channel: a window of physical memory, an I/O port, and a serial line to wake us.

use core::arch::asm;
use core::{ptr, slice};

use rustix::fd::OwnedFd;
use rustix::fs::OFlags;
use rustix::io;
use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::termios::{ControlModes, OptionalActions, tcgetattr, tcsetattr};
use syscalls::{Sysno, syscall};

use crate::abi::{ARGUMENTS, DATA, DATA_SIZE, DOORBELL, RESULT, Request, WINDOW, WINDOW_SIZE};
use crate::channel::Channel;
use crate::error::{AgentError, Context, check};
use crate::files;

/// The [`Channel`] of a real guest.
pub struct Doorbell {
    /// [`WINDOW_SIZE`] bytes, mapped for good. The host touches them only during a call.
    window: *mut u8,
    wake_line: OwnedFd,
}

impl Doorbell {
    pub fn open() -> Result<Self, AgentError> {
        permit(true).needs("CONFIG_X86_IOPL_IOPERM", "grant an I/O port")?;
        Ok(Self {
            window: map_window().needs("CONFIG_DEVMEM", "map /dev/mem")?,
            wake_line: open_wake_line().needs("CONFIG_SERIAL_8250", "open /dev/ttyS1")?,
        })
    }
}

/// Gives or takes this process's right to ring, which outlives both fork and exec.
pub fn permit(allowed: bool) -> io::Result<()> {
    // SAFETY: ioperm takes no pointers.
    check(unsafe { syscall!(Sysno::ioperm, DOORBELL, 1, allowed) }).map(drop)
}

fn map_window() -> io::Result<*mut u8> {
    let memory = files::open("/dev/mem", OFlags::RDWR)?;
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks an unused address, and leaves the reserved RAM behind it alone.
    Ok(unsafe {
        mmap(
            ptr::null_mut(),
            WINDOW_SIZE,
            access,
            MapFlags::SHARED,
            memory,
            WINDOW,
        )
    }?
    .cast())
}

fn open_wake_line() -> io::Result<OwnedFd> {
    let line = files::open(
        "/dev/ttyS1",
        OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY,
    )?;
    let mut settings = tcgetattr(&line)?;
    settings.make_raw();
    settings.control_modes |= ControlModes::CLOCAL | ControlModes::CREAD;
    tcsetattr(&line, OptionalActions::Now, &settings)?;
    Ok(line)
}

impl Channel for Doorbell {
    fn data(&mut self) -> &mut [u8] {
        // SAFETY: the range is inside the window, and the borrow of `self` keeps calls away.
        unsafe { slice::from_raw_parts_mut(self.window.add(DATA), DATA_SIZE) }
    }

    fn call(&mut self, request: Request, arguments: [u64; 2]) -> u64 {
        // SAFETY: the words are aligned and inside the window, and `open` got leave to use the
        // port. Without `nomem`, the compiler knows that the instruction reads and writes the
        // window.
        unsafe {
            for (offset, value) in ARGUMENTS.into_iter().zip(arguments) {
                self.window.add(offset).cast::<u64>().write(value);
            }
            asm!(
                "out dx, al",
                in("dx") DOORBELL,
                in("al") request as u8,
                options(nostack, preserves_flags)
            );
            self.window.add(RESULT).cast::<u64>().read()
        }
    }

    fn wake_line(&self) -> &OwnedFd {
        &self.wake_line
    }
}
