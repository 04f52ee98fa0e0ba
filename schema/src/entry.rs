//! All that can follow a trace's header. `trace.capnp` documents each field.

use crate::{Event, Link};

/// One item of a trace after its header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Event(Event),
    /// Its pages follow.
    Keyframe(Keyframe),
    Pages(Pages),
    /// What analysis needs of a pack's kernel.
    Kernel(Vec<u8>),
    Seal(Seal),
}

/// The machine's state between two events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keyframe {
    pub time: u64,
    pub state: Vec<u8>,
    pub pages: u64,
}

impl Keyframe {
    /// 128 GiB: the largest memory, and as much again on disk.
    pub const MAX_PAGES: u64 = 1 << 25;
}

/// Some of the pages that belong to the keyframe before them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pages {
    pub volume: u32,
    pub numbers: Vec<u32>,
    /// [`Pages::SIZE`] bytes for each number.
    pub contents: Vec<u8>,
}

impl Pages {
    pub const SIZE: usize = 4096;

    pub fn iter(&self) -> impl Iterator<Item = (u32, &[u8; Self::SIZE])> {
        self.numbers
            .iter()
            .copied()
            .zip(self.contents.as_chunks().0)
    }
}

/// A pack's last frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seal {
    /// What is signed: the link of the frame before.
    pub link: Link,
    pub signature: Option<[u8; 64]>,
}
