//! `fdwait`.

use linux_raw_sys::general::{__NR_select, __kernel_old_timeval};
use reprise_decree::Errno;

use crate::linux::{self, Result};
use crate::process::{INCOMING, OUTGOING, Process};

const SET_SIZE: u32 = 1024;
const CONNECTION: Set = 1 << INCOMING | 1 << OUTGOING;
/// In microseconds. A timeout is rounded down to it.
const GRAIN: i64 = 10_000;

/// It has room for every descriptor of the largest challenge set.
type Set = u128;

impl Process {
    /// `places` are the addresses of the sets to read and to write. Returns how many are ready.
    pub fn select(&mut self, count: u32, places: [u32; 2], timeout: u32) -> Result<u32> {
        let mut timeout = (timeout != 0).then(|| self.timeout(timeout)).transpose()?;
        let count = if count.cast_signed() < 0 {
            Err(Errno::Invalid)
        } else {
            Ok(count.min(SET_SIZE))
        }?;
        let wanted = [self.set(places[0], count)?, self.set(places[1], count)?];

        let pipes = [1 << INCOMING, 1 << OUTGOING];
        let mut sets = [0, 1].map(|way| exchange(wanted[way], CONNECTION, pipes[way]));
        let timeout = timeout.as_mut().map_or(0, |time| &raw mut *time as u64);
        let [readable, writable] = sets.each_mut().map(|set| &raw mut *set as u64);
        // SAFETY: the call writes the time, and a bit in each set for each descriptor.
        unsafe {
            linux::call(
                __NR_select,
                [self.descriptors.into(), readable, writable, 0, timeout],
            )
        }?;

        let ready = [0, 1].map(|way| exchange(sets[way], pipes[way], CONNECTION) & wanted[way]);
        for (place, set) in places
            .into_iter()
            .zip(ready)
            .filter(|&(place, _)| place != 0)
        {
            let mut bytes = [0; SET_SIZE as usize / 8];
            bytes[..size_of::<Set>()].copy_from_slice(&set.to_le_bytes());
            self.memory.write(place, &bytes[..size(count)])?;
        }
        Ok(ready[0].count_ones() + ready[1].count_ones())
    }

    fn set(&mut self, place: u32, count: u32) -> Result<Set> {
        let mut bytes = [0; SET_SIZE as usize / 8];
        if place != 0 {
            self.memory.read(place, &mut bytes[..size(count)])?;
        }
        (0..count)
            .filter(|fd| bytes[*fd as usize / 8] >> (fd % 8) & 1 != 0)
            .try_fold(0, |set, fd| {
                if fd < self.descriptors {
                    Ok(set | 1 << fd)
                } else {
                    Err(Errno::BadDescriptor)
                }
            })
    }

    /// Linux carries the microseconds over, and refuses a negative time.
    fn timeout(&mut self, place: u32) -> Result<__kernel_old_timeval> {
        let mut words = [[0; 4]; 2];
        self.memory.read(place, words.as_flattened_mut())?;
        let [seconds, microseconds] = words.map(|word| i64::from(i32::from_le_bytes(word)));
        Ok(__kernel_old_timeval {
            tv_sec: seconds,
            tv_usec: microseconds - microseconds.rem_euclid(GRAIN),
        })
    }
}

/// The bytes of a set that a call looks at.
fn size(count: u32) -> usize {
    count.div_ceil(32) as usize * 4
}

/// If `set` has any of `these`, it gets `those` instead.
fn exchange(set: Set, these: Set, those: Set) -> Set {
    if set & these == 0 {
        set
    } else {
        set & !these | those
    }
}
