//! The time-stamp counter, which is three words of guest RAM.
//!
//! The TSC is `base + ticks * STEP` and counts nanoseconds. Only the guest changes `ticks`, by one
//! for each read. Only the machine changes `base`, and never downwards. So the guest reads the time
//! with no exit, and replay reads the same.
//!
//! The base rises to the host's time at each logged interrupt. A [fine clock](crate::Model) also
//! moves in between, when a read that is to tell the time finds it [`STALE`]. On KVM it then rises
//! to the host's time, which is logged. A CPU that counts adds the time of its instructions instead.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::{PhysAddr, Ram};

pub const TICKS: PhysAddr = PhysAddr(0x9_f000);
pub const BASE: PhysAddr = PhysAddr(TICKS.0 + 8);
/// The guest writes to [`ALARM_PORT`] when `ticks` reaches this word. The recorder lowers it while
/// the guest runs, so it must stay out of digests, registers and flags.
pub const ALARM: PhysAddr = PhysAddr(TICKS.0 + 16);
pub const ALARM_OFF: u64 = i64::MAX as u64;
/// Reads that are to tell the time compare the alarm as a signed number, so only they ring at this.
/// The kernel's other reads, such as the one in each system call, compare it as unsigned.
pub const STALE: u64 = i64::MIN as u64;

/// The instructions that count as a nanosecond. Little code is this fast, so the guest's clock stays
/// behind the host's, and catches up at interrupts.
const INSTRUCTIONS_PER_NANOSECOND: u64 = 8;
/// The same, while it has got ahead nonetheless. No code is this fast.
const WHILE_AHEAD: u64 = 128;

/// Below the true cost of a read, so that the guest's clock never runs ahead of the host's.
pub const STEP: u64 = 4;
pub const KILOHERTZ: u64 = 1_000_000;

/// A write here acts as RDTSC, for the sites that have no room for a call.
pub const READ_PORT: u16 = 0xe0;
pub const ALARM_PORT: u16 = 0xe1;
/// A read that is to tell the time rings the alarm here instead. Only such a read may move the
/// clock: Linux counts on even steps between the others while it calibrates the APIC's timer.
pub const TIME_PORT: u16 = 0xe2;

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

/// Adds the time of the instructions between two counts.
pub(crate) fn count(ram: &mut Ram, [from, to]: [u64; 2], is_ahead: bool) {
    let rate = match is_ahead {
        true => WHILE_AHEAD,
        false => INSTRUCTIONS_PER_NANOSECOND,
    };
    let passed = (to / rate).saturating_sub(from / rate);
    raise(ram, now(ram).saturating_add(passed));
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
        self.word().store(ticks, Ordering::Relaxed);
    }

    /// Makes it stop the guest at the next read that is to tell the time, unless it is set already.
    pub fn set_stale(&self) {
        let relaxed = Ordering::Relaxed;
        let _ = self
            .word()
            .compare_exchange(ALARM_OFF, STALE, relaxed, relaxed);
    }

    fn word(&self) -> &AtomicU64 {
        // SAFETY: the word is aligned and inside the mapping, which we keep alive.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().add(ALARM.0 as usize).cast()) }
    }
}
