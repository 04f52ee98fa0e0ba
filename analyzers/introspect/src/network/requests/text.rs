//! The bytes that are kept of requests.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use crate::Task;
use crate::structures::Socket;

/// Of one request, in bytes.
pub const TEXT_SHOWN: usize = 64 << 10;
/// Of all requests that are alive at once. Beyond it, a text keeps only its start.
const TEXT_BUDGET: usize = 128 << 20;
const START_SHOWN: usize = 256;
/// Of one text, so many arrivals are kept. Each counts as so many bytes, and as many for each buffer.
const ARRIVALS_BUDGET: usize = 1024;
const ARRIVAL_COST: usize = 128;

/// A moment at which the next bytes of a text are in the buffers of the running thread.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Arrival {
    pub at: u64,
    pub task: Task,
    /// The one that they were read from. There is none for bytes that are being forwarded.
    pub socket: Option<Socket>,
    /// Whether OpenSSL has put them there.
    pub is_decrypted: bool,
    /// The bytes are the first `length` of these.
    pub buffers: Vec<Range<u64>>,
    pub length: u64,
    /// The same bytes will be read again.
    pub peeks: bool,
}

impl Arrival {
    fn cost(&self) -> usize {
        ARRIVAL_COST * (1 + self.buffers.len())
    }
}

/// How many bytes all texts hold.
#[derive(Clone, Debug, Default)]
pub struct Spent(Rc<Cell<usize>>);

/// A text that grows while others share it.
#[derive(Debug)]
pub struct Text {
    bytes: RefCell<Vec<u8>>,
    /// With the bytes that were not kept.
    length: Cell<u64>,
    arrivals: RefCell<Vec<Arrival>>,
    spent: Spent,
}

impl Text {
    pub fn new(spent: &Spent) -> Self {
        Self {
            bytes: RefCell::default(),
            length: Cell::new(0),
            arrivals: RefCell::default(),
            spent: spent.clone(),
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.bytes.borrow().clone()
    }

    pub fn length(&self) -> u64 {
        self.length.get()
    }

    pub fn arrivals(&self) -> Vec<Arrival> {
        self.arrivals.borrow().clone()
    }

    pub fn arrive(&self, arrival: Arrival) {
        let mut arrivals = self.arrivals.borrow_mut();
        let Spent(spent) = &self.spent;
        if arrivals.is_empty() || arrivals.len() < ARRIVALS_BUDGET && spent.get() < TEXT_BUDGET {
            spent.set(spent.get() + arrival.cost());
            arrivals.push(arrival);
        }
    }

    /// Adds `length` bytes, of which `start` are the first. After a gap it keeps no more.
    pub fn append(&self, start: &[u8], length: u64) {
        let mut bytes = self.bytes.borrow_mut();
        let Spent(spent) = &self.spent;
        if bytes.len() as u64 == self.length() {
            let most = match spent.get() < TEXT_BUDGET {
                true => TEXT_SHOWN,
                false => START_SHOWN,
            };
            let kept = start.len().min(most.saturating_sub(bytes.len()));
            bytes.extend_from_slice(&start[..kept]);
            spent.set(spent.get() + kept);
        }
        self.length.set(self.length().saturating_add(length));
    }
}

impl Drop for Text {
    fn drop(&mut self) {
        let Spent(spent) = &self.spent;
        let arrivals: usize = self.arrivals.get_mut().iter().map(Arrival::cost).sum();
        spent.set(spent.get() - self.bytes.get_mut().len() - arrivals);
    }
}
