//! The bytes that are kept of requests.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// Of one request, in bytes.
pub const TEXT_SHOWN: usize = 64 << 10;
/// Of all requests that are alive at once. Beyond it, a text keeps only its start.
const TEXT_BUDGET: usize = 128 << 20;
const START_SHOWN: usize = 256;

/// How many bytes all texts hold.
#[derive(Clone, Debug, Default)]
pub struct Spent(Rc<Cell<usize>>);

/// A text that grows while others share it.
#[derive(Debug)]
pub struct Text {
    bytes: RefCell<Vec<u8>>,
    /// With the bytes that were not kept.
    length: Cell<u64>,
    spent: Spent,
}

impl Text {
    pub fn new(spent: &Spent) -> Self {
        Self {
            bytes: RefCell::default(),
            length: Cell::new(0),
            spent: spent.clone(),
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.bytes.borrow().clone()
    }

    pub fn length(&self) -> u64 {
        self.length.get()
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
        spent.set(spent.get() - self.bytes.get_mut().len());
    }
}
