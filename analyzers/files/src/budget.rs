//! The bounds on the time and the space that a guest can have us spend.

use crate::{Loss, Result};

/// Lets so many pieces be read from the guest, until they come to so many GiB.
#[derive(Default)]
pub struct Budget<const PIECES: u64, const GIB: u64> {
    pieces: u64,
    bytes: u64,
}

impl<const PIECES: u64, const GIB: u64> Budget<PIECES, GIB> {
    /// `units` are those of the two limits.
    pub fn allows(&self, units: [&'static str; 2]) -> Result<()> {
        match self {
            _ if self.pieces >= PIECES => Err(Loss::Limit(PIECES, units[0])),
            _ if self.bytes >= GIB << 30 => Err(Loss::Limit(GIB, units[1])),
            _ => Ok(()),
        }
    }

    pub fn spend(&mut self, bytes: u64) {
        (self.pieces, self.bytes) = (self.pieces + 1, self.bytes + bytes);
    }
}
