//! The address space of a DECREE process.

use std::ops::Range;

use reprise_decree as decree;

/// A program's addresses are all below this one, and its loader's above.
pub const LOADER: u64 = 1 << 32;
pub const FLAG_PAGE: Range<u64> = decree::FLAG_PAGE.start as u64..decree::FLAG_PAGE.end as u64;
