//! ACPI's reset and sleep registers, and the panic port.

pub const SLEEP_PORT: u16 = 0x600;
pub const RESET_PORT: u16 = 0x601;
/// The sleep type of S5.
pub const SOFT_OFF: u8 = 5;
/// What the guest writes to [`SLEEP_PORT`] to power off: the sleep type, and the enable bit.
pub const POWER_OFF: u8 = SOFT_OFF << 2 | 1 << 5;
/// The one event that the panic port knows. A read tells the guest so, and a write reports it.
pub const PANICKED: u8 = 1;
