//! The real-time clock, an MC146818 in BCD and 24-hour mode with no interrupt.
//!
//! It runs at a fixed distance from the TSC, so only the time of day that sets it is logged.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

pub const PORTS: u8 = 2;
pub const INDEX_PORT: u8 = 0;

/// The registers of the second, minute, hour, weekday, day, month and year.
const TIME: [u8; 7] = [0, 2, 4, 6, 7, 8, 9];
const STATUS_A: u8 = 10;
const STATUS_B: u8 = 11;
const STATUS_D: u8 = 13;

/// In A. The clock runs at its usual rate, and is never in the middle of an update.
const RUNNING: u8 = 0x26;
/// In B.
const HOURS_24: u8 = 1 << 1;
const SETTING: u8 = 1 << 7;
/// In D.
const BATTERY_GOOD: u8 = 1 << 7;

#[derive(Clone, Default)]
pub struct Rtc {
    pub selected: u8,
    /// The nanoseconds since 1970, less the TSC, once that is known.
    pub offset: Option<u64>,
    /// While the guest sets the time, these are the [`TIME`] registers.
    pub staged: Option<[u8; 7]>,
}

impl Rtc {
    /// `now` is the TSC, here and below.
    pub fn set(&mut self, nanoseconds: u64, now: u64) {
        self.offset = Some(nanoseconds.wrapping_sub(now));
    }

    fn time(&self, now: u64) -> [u8; 7] {
        self.staged.unwrap_or_else(|| {
            let nanoseconds = now.wrapping_add(self.offset.unwrap_or(0));
            let instant = Timestamp::from_nanosecond(nanoseconds.into());
            let time = Offset::UTC.to_datetime(instant.expect("it ends in the year 2554"));
            let fields = [
                time.second(),
                time.minute(),
                time.hour(),
                time.weekday().to_sunday_one_offset(),
                time.day(),
                time.month(),
                (time.year() % 100) as i8,
            ];
            fields.map(|field| field as u8 / 10 * 16 + field as u8 % 10)
        })
    }

    fn time_index(&self) -> Option<usize> {
        TIME.iter().position(|&register| register == self.selected)
    }

    pub fn read(&self, now: u64) -> u8 {
        match self.selected {
            STATUS_A => RUNNING,
            STATUS_B if self.staged.is_some() => HOURS_24 | SETTING,
            STATUS_B => HOURS_24,
            STATUS_D => BATTERY_GOOD,
            _ => self.time_index().map_or(0, |index| self.time(now)[index]),
        }
    }

    pub fn write(&mut self, port: u8, value: u8, now: u64) {
        match (port, self.selected) {
            // The top bit would mask NMIs.
            (INDEX_PORT, _) => self.selected = value & 0x7f,
            (_, STATUS_B) if value & SETTING != 0 => self.staged = Some(self.time(now)),
            (_, STATUS_B) => {
                if let Some(nanoseconds) = self.staged.take().and_then(since_1970) {
                    self.set(nanoseconds, now);
                }
            }
            _ => {
                if let (Some(index), Some(staged)) = (self.time_index(), &mut self.staged) {
                    staged[index] = value;
                }
            }
        }
    }
}

/// `None` if the registers hold no date. Linux takes the years below 70 for this century's.
fn since_1970(registers: [u8; 7]) -> Option<u64> {
    let [second, minute, hour, _, day, month, year] =
        registers.map(|bcd| (bcd / 16 * 10 + bcd % 16) as i8);
    let year = i16::from(year) + if year < 70 { 2000 } else { 1900 };
    let time = DateTime::new(year, month, day, hour, minute, second, 0).ok()?;
    let instant = Offset::UTC.to_timestamp(time).ok()?;
    instant.as_nanosecond().try_into().ok()
}
