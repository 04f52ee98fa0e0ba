//! ACPI's reset and sleep registers.

pub const SLEEP_PORT: u16 = 0x600;
pub const RESET_PORT: u16 = 0x601;
/// The sleep type of S5.
pub const SOFT_OFF: u8 = 5;
/// What the guest writes to [`SLEEP_PORT`] to power off: the sleep type, and the enable bit.
pub const POWER_OFF: u8 = SOFT_OFF << 2 | 1 << 5;
