//! Two 16550 UARTs: the kernel's console, and the line that wakes the agent.

use std::cell::Cell;
use std::convert::Infallible;

use serde::{Deserialize, Serialize};
use vm_superio::serial::{NoEvents, SerialState};
use vm_superio::{Serial, Trigger};

/// Each one's first port and interrupt line.
pub const PORTS: [(u16, u8); 2] = [(0x3f8, 4), (0x2f8, 3)];
pub const CONSOLE: usize = 0;
pub const WAKE_UP: usize = 1;

/// Which UART has this port, and which of its registers it is.
pub fn decode(port: u16) -> Option<(usize, u8)> {
    let index = PORTS.iter().position(|&(base, _)| base == port & !7)?;
    Some((index, port as u8 & 7))
}

#[derive(Default)]
struct Edge(Cell<bool>);

impl Trigger for Edge {
    type E = Infallible;

    fn trigger(&self) -> Result<(), Infallible> {
        self.0.set(true);
        Ok(())
    }
}

pub struct Uart(Serial<Edge, NoEvents, Vec<u8>>);

impl Uart {
    pub fn read(&mut self, register: u8) -> u8 {
        self.0.read(register)
    }

    /// Returns what the write transmitted.
    pub fn write(&mut self, register: u8, value: u8) -> Vec<u8> {
        // The only failure is an overrun in loopback mode, which loses the byte on a real one too.
        let _ = self.0.write(register, value);
        std::mem::take(self.0.writer_mut())
    }

    pub fn receive(&mut self, byte: u8) {
        // With its FIFO full, the guest has been told already.
        let _ = self.0.enqueue_raw_bytes(&[byte]);
    }

    /// Whether the interrupt line has risen since this was last asked.
    pub fn take_edge(&mut self) -> bool {
        self.0.interrupt_evt().0.take()
    }

    fn restore(state: &SerialState) -> Result<Self, &'static str> {
        let serial = Serial::from_state(state, Edge::default(), NoEvents, Vec::new());
        let mut uart = Self(serial.map_err(|_| "a UART's FIFO is overfull")?);
        // An interrupt that was pending is in the saved APIC already.
        uart.take_edge();
        Ok(uart)
    }
}

impl Default for Uart {
    fn default() -> Self {
        Self(Serial::new(Edge::default(), Vec::new()))
    }
}

impl Clone for Uart {
    fn clone(&self) -> Self {
        Self::restore(&self.0.state()).expect("a live UART's state is valid")
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SerialState")]
struct Saved {
    baud_divisor_low: u8,
    baud_divisor_high: u8,
    interrupt_enable: u8,
    interrupt_identification: u8,
    line_control: u8,
    line_status: u8,
    modem_control: u8,
    modem_status: u8,
    scratch: u8,
    in_buffer: Vec<u8>,
}

impl Serialize for Uart {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Saved::serialize(&self.0.state(), serializer)
    }
}

impl<'de> Deserialize<'de> for Uart {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::restore(&Saved::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
