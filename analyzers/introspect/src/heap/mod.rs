//! The blocks that a 64-bit process has from `malloc`.
//!
//! There are two ways to know them. A [`HeapTracker`] follows the calls of the [`Allocator`], and
//! so knows the exact size of each block that was allocated while it watched. A [`GlibcHeap`]
//! reads the headers that glibc keeps between its blocks, and so knows those of any age, even from
//! before the trace, but only by their usable sizes.
//!
//! Only glibc's and musl's allocators are understood. Memory that a program manages by itself, as
//! an interpreter or a garbage collector does, has no blocks here, or lies within a large one.

mod allocator;
mod glibc;
mod tracker;

pub use allocator::{Allocator, Library};
pub use glibc::GlibcHeap;
pub use tracker::HeapTracker;
