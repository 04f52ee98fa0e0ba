//! The seven calls.

use linux_raw_sys::general::{__NR_read, __NR_write};
use reprise_decree::{Call, Errno, FLAG_PAGE, Generator, Launch, PAGE_SIZE};

use crate::linux::{self, Result};
use crate::memory::{Memory, end_of};

/// To the program, 0 and 1 are one connection. To Linux they are two pipes, which cost far less.
pub const INCOMING: u32 = 0;
pub const OUTGOING: u32 = 1;
const NULL_DEVICE: u32 = 2;

pub struct Process {
    pub memory: Memory,
    pub generator: Generator,
    pub launch: Launch,
    /// How many are open.
    pub descriptors: u32,
}

impl Process {
    pub fn serve(&mut self, call: Call) -> Result<()> {
        match call {
            Call::Terminate { status } => linux::exit(status),
            Call::Transmit {
                fd,
                buffer,
                count,
                sent,
            } => self.with_result(sent, |this| {
                let fd = if fd == INCOMING { OUTGOING } else { fd };
                this.transfer(
                    __NR_write,
                    fd,
                    buffer,
                    capped(count, this.launch.max_transmit),
                )
            }),
            Call::Receive {
                fd,
                buffer,
                count,
                received,
            } => self.with_result(received, |this| {
                let fd = if fd == OUTGOING { INCOMING } else { fd };
                this.transfer(
                    __NR_read,
                    fd,
                    buffer,
                    capped(count, this.launch.max_receive),
                )
            }),
            Call::Fdwait {
                count,
                readable,
                writable,
                timeout,
                ready,
            } => self.with_result(ready, |this| {
                this.select(count, [readable, writable], timeout)
            }),
            Call::Allocate {
                length,
                executable,
                address,
            } => self.allocate(length, executable, address),
            Call::Deallocate { address, length } => self.deallocate(address, length),
            Call::Random {
                buffer,
                count,
                made,
            } => self.with_result(made, |this| this.random(buffer, count)),
        }
    }

    /// A `place` in the kernel's space fails before the work, and any other bad one after it.
    fn with_result(
        &mut self,
        place: u32,
        work: impl FnOnce(&mut Self) -> Result<u32>,
    ) -> Result<()> {
        end_of(place, 4).ok_or(Errno::Fault)?;
        let result = work(self)?;
        if place == 0 {
            Ok(())
        } else {
            self.memory.write(place, &result.to_le_bytes())
        }
    }

    fn transfer(&self, call: u32, fd: u32, buffer: u32, count: u32) -> Result<u32> {
        match end_of(buffer, count) {
            _ if count == 0 => Ok(0),
            _ if fd >= self.descriptors || (call, fd) == (__NR_read, NULL_DEVICE) => {
                Err(Errno::BadDescriptor)
            }
            None => Err(Errno::Fault),
            Some(_) if count.cast_signed() < 0 => Err(Errno::Invalid),
            Some(_) => {
                // SAFETY: the buffer is the program's, and the kernel checks its pages.
                unsafe { linux::call(call, [fd, buffer, count].map(u64::from)) }
                    .map(|moved| moved as u32)
            }
        }
    }

    fn allocate(&mut self, length: u32, executable: bool, place: u32) -> Result<()> {
        let mut made = None;
        let outcome = self.with_result(place, |this| match length {
            0 => Err(Errno::Invalid),
            _ => Ok(made.insert(this.memory.allocate(length, executable)?).start),
        });
        if let (Err(_), Some(addresses)) = (outcome, made) {
            self.memory.unmap(addresses)?;
        }
        outcome
    }

    fn deallocate(&mut self, address: u32, length: u32) -> Result<()> {
        let end = end_of(address, length).ok_or(Errno::Invalid)?;
        let touches_flag = address < FLAG_PAGE.end && end > FLAG_PAGE.start;
        if length == 0 || !address.is_multiple_of(PAGE_SIZE) || touches_flag {
            return Err(Errno::Invalid);
        }
        self.memory.unmap(address..end)
    }

    /// A word at a time, so that a bad buffer costs the stream just what it did in the contest.
    fn random(&mut self, buffer: u32, count: u32) -> Result<u32> {
        for done in (0..count).step_by(4) {
            let word = &mut [0; 4][..(count - done).min(4) as usize];
            self.generator.fill(word);
            self.memory.write(buffer.saturating_add(done), word)?;
        }
        Ok(count)
    }
}

fn capped(count: u32, cap: u32) -> u32 {
    if cap == 0 { count } else { count.min(cap) }
}
