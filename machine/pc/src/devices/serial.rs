//! Two 16550 UARTs: the kernel's console, and the line that wakes the agent.

use std::cell::Cell;
use std::convert::Infallible;

use vm_superio::serial::{NoEvents, SerialState};
use vm_superio::{Serial, Trigger};

/// How many ports each has.
pub const PORTS: u8 = 8;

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

    pub fn state(&self) -> SerialState {
        self.0.state()
    }

    pub fn restore(state: &SerialState) -> Result<Self, &'static str> {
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
        Self::restore(&self.state()).expect("a live UART's state is valid")
    }
}
