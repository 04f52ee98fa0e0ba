//! The PCI bus: configuration mechanism 1, a host bridge, and what each device on it has.

use std::ops::Range;

pub const PORTS: u8 = 8;
/// The slots for devices. The host bridge is in slot 0.
pub const SLOTS: Range<u8> = 1..32;
/// Where the guest may put the devices' registers.
pub const WINDOW: Range<u32> = 0xe000_0000..0xf000_0000;
/// The devices share the eight inputs of the I/O APIC from this one on.
pub const FIRST_LINE: u8 = 16;
/// Each device has one BAR, of this size. Its MSI-X table and pending bits are in the upper half.
pub const BAR_SIZE: u32 = 0x1000;
const MSIX_TABLE: u32 = 0x800;
const MSIX_PENDING: u32 = 0xc00;
pub const MSIX_VECTORS: usize = 3;

/// Offsets in configuration space.
const COMMAND: usize = 0x04;
const BAR: usize = 0x10;
const MSIX: usize = 0x40;
const MSIX_CONTROL: usize = MSIX + 2;
/// Where a device's own capabilities begin.
pub const CAPABILITIES: usize = MSIX + 12;

const DECODES_MEMORY: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;
const LINE_DISABLED: u16 = 1 << 10;
const MSIX_MASKED: u16 = 1 << 14;
const MSIX_ENABLED: u16 = 1 << 15;

/// One function's configuration space.
pub type Space = [u8; 256];

/// The slot and the offset that the data port at this offset reaches. Only bus 0 and function 0 exist.
pub fn addressed(address: u32, port: u8) -> Option<(u8, usize)> {
    const ENABLED: u32 = 1 << 31;
    const SLOT_AND_OFFSET: u32 = 0xf8ff;
    let offset = (address & 0xfc) as usize + usize::from(port.checked_sub(4)?);
    (address & !SLOT_AND_OFFSET == ENABLED).then_some(((address >> 11) as u8 & 31, offset))
}

/// What a function is.
pub struct Identity {
    pub vendor: u16,
    pub device: u16,
    /// The class, subclass and interface.
    pub class: u32,
}

impl Identity {
    /// QEMU's generic one, for which Linux has no quirks.
    pub const HOST_BRIDGE: Self = Self {
        vendor: 0x1b36,
        device: 0x0008,
        class: 0x06_0000,
    };

    pub fn space(&self) -> Space {
        const REVISION: u32 = 1;
        const SUBSYSTEM: usize = 0x2c;
        let mut space = [0; _];
        let name = u32::from(self.device) << 16 | u32::from(self.vendor);
        put(&mut space, 0, &[name, 0, self.class << 8 | REVISION]);
        put(&mut space, SUBSYSTEM, &[name]);
        space
    }
}

pub fn put(space: &mut Space, offset: usize, words: &[u32]) {
    space[offset..][..size_of_val(words)].copy_from_slice(bytemuck::cast_slice(words));
}

/// How a device interrupts.
pub enum Signal {
    Vector(u8),
    Line,
}

/// The registers that every device on the bus has. All are zero after a reset.
#[derive(Clone, Default)]
pub struct Function {
    pub command: u16,
    /// Where the guest has put the BAR, if it has moved it.
    pub moved_to: Option<u32>,
    pub msix_control: u16,
    pub vectors: [MsixVector; MSIX_VECTORS],
}

/// An entry of the MSI-X table. There is one CPU, so its address has no effect.
#[derive(Clone, Default)]
pub struct MsixVector {
    pub address: [u32; 2],
    pub data: u32,
    pub is_unmasked: bool,
    pub is_pending: bool,
}

impl Function {
    /// The offset of an address in the BAR, which firmware has put at `home`.
    pub fn decode(&self, home: u32, address: u64) -> Option<u32> {
        let offset = address.checked_sub(self.moved_to.unwrap_or(home).into())?;
        (offset < BAR_SIZE.into() && self.command & DECODES_MEMORY != 0).then_some(offset as u32)
    }

    /// Fills in these registers. The device's own capabilities are to follow.
    pub fn describe(&self, space: &mut Space, home: u32, line: u8) {
        const HAS_CAPABILITIES: u32 = 1 << 20;
        const FIRST_CAPABILITY: usize = 0x34;
        const INTERRUPT: usize = 0x3c;
        const PIN_A: u32 = 1 << 8;
        const MSIX_ID: u32 = 0x11;
        put(
            space,
            COMMAND,
            &[HAS_CAPABILITIES | u32::from(self.command)],
        );
        put(space, BAR, &[self.moved_to.unwrap_or(home)]);
        put(space, FIRST_CAPABILITY, &[MSIX as u32]);
        put(space, INTERRUPT, &[PIN_A | u32::from(line)]);
        let control = u32::from(self.msix_control) | (MSIX_VECTORS as u32 - 1);
        let head = control << 16 | (CAPABILITIES as u32) << 8 | MSIX_ID;
        put(space, MSIX, &[head, MSIX_TABLE, MSIX_PENDING]);
    }

    /// Takes the writable registers from a space that the guest has written to.
    pub fn configure(&mut self, space: &Space) {
        let half = |offset: usize| u16::from_le_bytes([space[offset], space[offset + 1]]);
        self.command = half(COMMAND) & (DECODES_MEMORY | BUS_MASTER | LINE_DISABLED);
        self.moved_to =
            Some((u32::from(half(BAR + 2)) << 16 | u32::from(half(BAR))) & !(BAR_SIZE - 1));
        self.msix_control = half(MSIX_CONTROL) & (MSIX_ENABLED | MSIX_MASKED);
    }

    /// The entry and the index of the word in it, at this offset in the BAR.
    fn table_word(&mut self, offset: u32) -> Option<(&mut MsixVector, usize)> {
        let word = offset.checked_sub(MSIX_TABLE)? as usize / 4;
        Some((self.vectors.get_mut(word / 4)?, word % 4))
    }

    /// `None` unless the offset is one of MSI-X's.
    pub fn read_msix(&mut self, offset: u32) -> Option<u32> {
        if offset == MSIX_PENDING {
            let add = |bits, vector: &MsixVector| bits << 1 | u32::from(vector.is_pending);
            return Some(self.vectors.iter().rev().fold(0, add));
        }
        let (vector, word) = self.table_word(offset)?;
        let [low, high] = vector.address;
        Some([low, high, vector.data, (!vector.is_unmasked).into()][word])
    }

    pub fn write_msix(&mut self, offset: u32, value: u32) {
        match self.table_word(offset) {
            Some((vector, word @ ..2)) => vector.address[word] = value,
            Some((vector, 2)) => vector.data = value,
            Some((vector, _)) => vector.is_unmasked = value & 1 == 0,
            None => {}
        }
    }

    /// Asks for an interrupt, with this entry of the table if the guest uses MSI-X.
    pub fn interrupt(&mut self, entry: Option<u16>) -> Option<Signal> {
        if self.msix_control & MSIX_ENABLED == 0 {
            return (self.command & LINE_DISABLED == 0).then_some(Signal::Line);
        }
        self.vectors.get_mut(usize::from(entry?))?.is_pending = true;
        self.take_pending().map(Signal::Vector)
    }

    /// The CPU's vector for a message that waits and is not masked.
    pub fn take_pending(&mut self) -> Option<u8> {
        let is_open = self.msix_control == MSIX_ENABLED;
        let mut vectors = self.vectors.iter_mut();
        let vector = vectors.find(|it| is_open && it.is_unmasked && it.is_pending)?;
        vector.is_pending = false;
        Some(vector.data as u8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_masked_message_waits_until_it_is_unmasked() {
        let mut function = Function {
            msix_control: MSIX_ENABLED,
            ..Function::default()
        };
        function.write_msix(MSIX_TABLE + 16 + 8, 0x41);
        assert!(function.interrupt(Some(1)).is_none());
        assert_eq!(function.read_msix(MSIX_PENDING), Some(0b10));
        function.write_msix(MSIX_TABLE + 16 + 12, 0);
        assert_eq!(
            [function.take_pending(), function.take_pending()],
            [Some(0x41), None]
        );
    }

    #[test]
    fn a_bar_tells_its_size_and_answers_where_it_is_put() {
        let mut function = Function::default();
        let mut space = Identity::HOST_BRIDGE.space();
        put(&mut space, BAR, &[u32::MAX]);
        function.configure(&space);
        assert_eq!(function.moved_to, Some(BAR_SIZE.wrapping_neg()));

        put(&mut space, BAR, &[0xe123_4000]);
        put(&mut space, COMMAND, &[DECODES_MEMORY.into()]);
        function.configure(&space);
        let offsets = [0xe000_1008, 0xe123_4008].map(|at| function.decode(0xe000_1000, at));
        assert_eq!(offsets, [None, Some(8)]);
    }
}
