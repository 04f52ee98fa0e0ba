//! The I/O APIC. Every device here signals by edges, and there is one CPU to route them to.

use std::ops::Range;

pub const REGISTERS: Range<u64> = 0xfec0_0000..0xfec0_1000;

const SELECT: u64 = 0x00;
const WINDOW: u64 = 0x10;

const ID: u8 = 0x00;
const VERSION: u8 = 0x01;
const FIRST_ROUTE: u8 = 0x10;

pub const LINES: usize = 24;
const MASKED: u32 = 1 << 16;
/// Delivery status and remote IRR.
const READ_ONLY: u32 = 1 << 12 | 1 << 14;

#[derive(Clone)]
pub struct IoApic {
    pub selected: u8,
    pub id: u32,
    /// Each line's redirection entry, low half first.
    pub routes: [[u32; 2]; LINES],
}

impl Default for IoApic {
    fn default() -> Self {
        Self {
            selected: 0,
            id: 0,
            routes: [[MASKED, 0]; LINES],
        }
    }
}

impl IoApic {
    /// The vector that an edge on `line` asks for.
    pub fn route(&self, line: u8) -> Option<u8> {
        let [low, _] = self.routes[usize::from(line)];
        (low & MASKED == 0).then_some(low as u8)
    }

    fn selected_register(&mut self) -> Option<&mut u32> {
        match self.selected {
            ID => Some(&mut self.id),
            index => self
                .routes
                .as_flattened_mut()
                .get_mut(usize::from(index.checked_sub(FIRST_ROUTE)?)),
        }
    }

    pub fn read(&mut self, offset: u64) -> u32 {
        match offset {
            SELECT => self.selected.into(),
            WINDOW if self.selected == VERSION => (LINES as u32 - 1) << 16 | 0x11,
            WINDOW => self.selected_register().map_or(0, |register| *register),
            _ => 0,
        }
    }

    pub fn write(&mut self, offset: u64, value: u32) {
        match (offset, self.selected_register()) {
            (SELECT, _) => self.selected = value as u8,
            (WINDOW, Some(register)) => *register = value & !READ_ONLY,
            _ => {}
        }
    }
}
