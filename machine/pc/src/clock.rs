//! The time-stamp counter, which is three words of guest RAM.
//!
//! The TSC is `base + ticks * STEP` and counts nanoseconds. Only the guest changes `ticks`, by one
//! for each read. Only the recorder changes `base`, at logged moments, and never downwards. So the
//! guest reads the time with no exit, and replay reads the same.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::{PhysAddr, Ram};

pub const TICKS: PhysAddr = PhysAddr(0x9_f000);
pub const BASE: PhysAddr = PhysAddr(TICKS.0 + 8);
/// The guest writes to [`ALARM_PORT`] when `ticks` reaches this word. The recorder lowers it while
/// the guest runs, so it must stay out of digests, registers and flags.
pub const ALARM: PhysAddr = PhysAddr(TICKS.0 + 16);
pub const ALARM_OFF: u64 = u64::MAX;

/// Below the true cost of a read, so that the guest's clock never runs ahead of the host's.
pub const STEP: u64 = 4;
pub const KILOHERTZ: u64 = 1_000_000;

/// A write here acts as RDTSC, for the sites that have no room for a call.
pub const READ_PORT: u16 = 0xe0;
pub const ALARM_PORT: u16 = 0xe1;

const IN_RAM: &str = "the smallest RAM holds the clock";

/// How many times the guest has read the clock.
pub fn ticks(ram: &Ram) -> u64 {
    ram.get(TICKS).expect(IN_RAM)
}

/// The TSC's value, without counting as a read.
pub fn now(ram: &Ram) -> u64 {
    ram.get::<u64>(BASE)
        .expect(IN_RAM)
        .wrapping_add(ticks(ram).wrapping_mul(STEP))
}

/// Reads the clock as the guest does.
pub(crate) fn read(ram: &mut Ram) -> u64 {
    ram.put(TICKS, ticks(ram).wrapping_add(1)).expect(IN_RAM);
    now(ram)
}

pub(crate) fn raise(ram: &mut Ram, to: u64) {
    if to > now(ram) {
        ram.put(BASE, to.wrapping_sub(ticks(ram).wrapping_mul(STEP)))
            .expect(IN_RAM);
    }
}

/// The alarm's threshold, which any thread may set while the guest runs.
#[derive(Clone)]
pub struct Alarm(std::sync::Arc<memmap2::MmapRaw>);

impl Alarm {
    pub fn of(ram: &Ram) -> Self {
        Self(ram.mapping())
    }

    /// Makes the shim stop the guest once it has read the clock this many times.
    pub fn set(&self, ticks: u64) {
        // SAFETY: the word is aligned and inside the mapping, which we keep alive.
        let word = unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().add(ALARM.0 as usize).cast()) };
        word.store(ticks, Ordering::Relaxed);
    }
}
