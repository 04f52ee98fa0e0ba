//! `struct sk_buff`: a frame inside the kernel.

use reprise_pc::VirtAddr;

use crate::Result;

/// An IP packet of the greatest length, and its Ethernet header.
const LONGEST_FRAME: u32 = 65_535 + 14;
/// Ethernet's, and the longest of IP and TCP.
const LONGEST_HEADERS: u32 = 14 + 60 + 60;

structure! {
    pub struct SkBuff = "sk_buff" {
        start: VirtAddr = "data",
        length: u32 = "len",
        in_pages: u32 = "data_len",
    }
}

impl SkBuff<'_> {
    /// The frame at its full length, with zeros for most of its payload.
    pub fn headers(self) -> Result<Vec<u8>> {
        let length = self.length()?.min(LONGEST_FRAME);
        let mut frame = vec![0; length as usize];
        let known = length.saturating_sub(self.in_pages()?).min(LONGEST_HEADERS);
        self.memory
            .read(self.start()?, &mut frame[..known as usize])
            .map(|()| frame)
    }
}
