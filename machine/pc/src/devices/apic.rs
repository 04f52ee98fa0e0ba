//! The local APIC in xAPIC mode, with its timer. It lives here and not in KVM, which would keep
//! it out of the recorder's sight.

use std::ops::Range;

pub const REGISTERS: Range<u64> = 0xfee0_0000..0xfee0_1000;
/// The value of its base MSR: enabled, on the boot processor, and never moved.
pub const BASE_MSR: u64 = REGISTERS.start | 1 << 11 | 1 << 8;

const VERSION: u64 = 0x30;
const TASK_PRIORITY: u64 = 0x80;
const PROCESSOR_PRIORITY: u64 = 0xa0;
const END_OF_INTERRUPT: u64 = 0xb0;
const LOGICAL_DESTINATION: u64 = 0xd0;
const DESTINATION_FORMAT: u64 = 0xe0;
const SPURIOUS: u64 = 0xf0;
const IN_SERVICE: Range<u64> = 0x100..0x180;
const REQUESTED: Range<u64> = 0x200..0x280;
const COMMAND: u64 = 0x300;
const COMMAND_HIGH: u64 = 0x310;
/// The local vector table, whose first entry is the timer's.
const LOCAL_VECTORS: Range<u64> = 0x320..0x380;
const INITIAL_COUNT: u64 = 0x380;
const CURRENT_COUNT: u64 = 0x390;
const DIVIDER: u64 = 0x3e0;

const MASKED: u32 = 1 << 16;
const PERIODIC: u32 = 1 << 17;
const ENABLED: u32 = 1 << 8;

/// A set of vectors.
#[derive(Clone, Default)]
pub struct Vectors(pub [u32; 8]);

impl Vectors {
    fn set(&mut self, vector: u8, present: bool) {
        let word = &mut self.0[usize::from(vector / 32)];
        let bit = 1 << (vector % 32);
        *word = if present { *word | bit } else { *word & !bit };
    }

    fn highest(&self) -> Option<u8> {
        let word = self.0.iter().rposition(|&word| word != 0)?;
        Some(word as u8 * 32 + self.0[word].ilog2() as u8)
    }
}

#[derive(Clone)]
pub struct Apic {
    pub requested: Vectors,
    pub in_service: Vectors,
    pub task_priority: u32,
    pub logical_destination: u32,
    pub destination_format: u32,
    pub spurious: u32,
    pub command: [u32; 2],
    pub local_vectors: [u32; 6],
    pub initial_count: u32,
    pub divider: u32,
    /// When the timer fires, by the TSC. Its bus runs at the TSC's rate.
    pub deadline: Option<u64>,
}

impl Default for Apic {
    fn default() -> Self {
        Self {
            requested: Vectors::default(),
            in_service: Vectors::default(),
            task_priority: 0,
            logical_destination: 0,
            destination_format: u32::MAX,
            spurious: 0xff,
            command: [0; 2],
            local_vectors: [MASKED; 6],
            initial_count: 0,
            divider: 0,
            deadline: None,
        }
    }
}

impl Apic {
    pub fn request(&mut self, vector: u8) {
        if vector >= 16 && self.spurious & ENABLED != 0 {
            self.requested.set(vector, true);
        }
    }

    fn priority(&self) -> u8 {
        (self.task_priority as u8).max(self.in_service.highest().unwrap_or(0) & 0xf0)
    }

    /// The interrupt that the CPU would get now.
    pub fn pending(&self) -> Option<u8> {
        self.requested
            .highest()
            .filter(|vector| vector >> 4 > self.priority() >> 4)
    }

    pub fn acknowledge(&mut self) -> Option<u8> {
        let vector = self.pending()?;
        self.requested.set(vector, false);
        self.in_service.set(vector, true);
        Some(vector)
    }

    fn divisor(&self) -> u64 {
        1 << (((self.divider >> 1 & 4 | self.divider & 3) + 1) % 8)
    }

    fn next_period(&self, now: u64) -> Option<u64> {
        (self.initial_count != 0)
            .then(|| now.saturating_add(u64::from(self.initial_count) * self.divisor()))
    }

    /// When the timer next interrupts. A masked one must not make the clock jump: Linux masks it
    /// while it measures its rate.
    pub fn deadline(&self) -> Option<u64> {
        self.deadline
            .filter(|_| self.local_vectors[0] & MASKED == 0)
    }

    /// Fires the timer if its time has come, and says so. Missed periods are dropped.
    pub fn advance(&mut self, now: u64) -> bool {
        let expired = self.deadline.is_some_and(|deadline| deadline <= now);
        if expired {
            self.deadline = self
                .next_period(now)
                .filter(|_| self.local_vectors[0] & PERIODIC != 0);
            if self.local_vectors[0] & MASKED == 0 {
                self.request(self.local_vectors[0] as u8);
            }
        }
        expired
    }

    pub fn read(&self, offset: u64, now: u64) -> u32 {
        let index = |range: Range<u64>| (offset - range.start) as usize / 16;
        match offset {
            VERSION => (self.local_vectors.len() as u32 - 1) << 16 | 0x14,
            TASK_PRIORITY => self.task_priority,
            PROCESSOR_PRIORITY => self.priority().into(),
            LOGICAL_DESTINATION => self.logical_destination,
            DESTINATION_FORMAT => self.destination_format,
            SPURIOUS => self.spurious,
            COMMAND => self.command[0],
            COMMAND_HIGH => self.command[1],
            INITIAL_COUNT => self.initial_count,
            CURRENT_COUNT => {
                (self
                    .deadline
                    .map_or(0, |deadline| deadline.saturating_sub(now))
                    / self.divisor()) as u32
            }
            DIVIDER => self.divider,
            _ if IN_SERVICE.contains(&offset) => self.in_service.0[index(IN_SERVICE)],
            _ if REQUESTED.contains(&offset) => self.requested.0[index(REQUESTED)],
            _ if LOCAL_VECTORS.contains(&offset) => self.local_vectors[index(LOCAL_VECTORS)],
            _ => 0,
        }
    }

    pub fn write(&mut self, offset: u64, value: u32, now: u64) {
        match offset {
            TASK_PRIORITY => self.task_priority = value & 0xff,
            END_OF_INTERRUPT => {
                if let Some(vector) = self.in_service.highest() {
                    self.in_service.set(vector, false);
                }
            }
            LOGICAL_DESTINATION => self.logical_destination = value & 0xff00_0000,
            DESTINATION_FORMAT => self.destination_format = value | 0x0fff_ffff,
            SPURIOUS => self.spurious = value & 0x3ff,
            COMMAND => self.send(value),
            COMMAND_HIGH => self.command[1] = value,
            INITIAL_COUNT => {
                self.initial_count = value;
                self.deadline = self.next_period(now);
            }
            DIVIDER => self.divider = value & 0xb,
            _ if LOCAL_VECTORS.contains(&offset) => {
                self.local_vectors[(offset - LOCAL_VECTORS.start) as usize / 16] = value;
            }
            _ => {}
        }
    }

    /// Sends an interprocessor interrupt. Only ordinary ones that include this CPU go anywhere.
    fn send(&mut self, command: u32) {
        const BUSY: u32 = 1 << 12;
        const LOGICAL: u32 = 1 << 11;
        self.command[0] = command & !BUSY;
        let destination = self.command[1] >> 24;
        let includes_self = match command >> 18 & 3 {
            0 if command & LOGICAL != 0 => destination & self.logical_destination >> 24 != 0,
            0 => destination == 0 || destination == 0xff,
            shorthand => shorthand != 3,
        };
        if includes_self && command >> 8 & 7 <= 1 {
            self.request(command as u8);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enabled() -> Apic {
        let mut apic = Apic::default();
        apic.write(SPURIOUS, ENABLED, 0);
        apic
    }

    #[test]
    fn an_interrupt_waits_for_the_end_of_one_in_its_class() {
        let mut apic = enabled();
        [0x31, 0x35]
            .into_iter()
            .for_each(|vector| apic.request(vector));
        assert_eq!([apic.acknowledge(), apic.acknowledge()], [Some(0x35), None]);
        apic.request(0x40);
        assert_eq!(apic.acknowledge(), Some(0x40));
        (0..2).for_each(|_| apic.write(END_OF_INTERRUPT, 0, 0));
        assert_eq!(apic.acknowledge(), Some(0x31));
    }

    #[test]
    fn no_timer_fires_early() {
        let mut apic = enabled();
        apic.write(LOCAL_VECTORS.start, 0xec, 0);
        apic.write(INITIAL_COUNT, 400, 200);
        apic.advance(999);
        assert_eq!(apic.pending(), None);
        apic.advance(1000);
        assert_eq!((apic.pending(), apic.deadline()), (Some(0xec), None));
    }

    #[test]
    fn the_periodic_timer_counts_down_and_rearms() {
        let mut apic = enabled();
        apic.write(LOCAL_VECTORS.start, PERIODIC | 0xec, 0);
        apic.write(DIVIDER, 3, 0);
        apic.write(INITIAL_COUNT, 100, 50);
        assert_eq!(apic.read(CURRENT_COUNT, 50 + 16 * 40), 60);
        apic.advance(1700);
        assert_eq!((apic.pending(), apic.deadline()), (Some(0xec), Some(3300)));
    }
}
