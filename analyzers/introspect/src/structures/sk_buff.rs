//! `struct sk_buff`: a frame inside the kernel.
//!
//! Its first bytes are in one buffer. The rest are in the pages that its `skb_shared_info` lists,
//! and then in a list of further `sk_buff`s.

use reprise_pc::VirtAddr;

use super::folio::Folio;
use super::{FieldAddress, Structure};
use crate::{Fault, Result};

/// The kernel's `GSO_MAX_SIZE`, and an Ethernet header.
const LONGEST_FRAME: u32 = 8 * 65_535 + 14;
/// Ethernet's, and the longest of IPv4 and TCP.
const LONGEST_HEADERS: u32 = 14 + 60 + 60;
const PAGE_FRAGMENT_SIZE: u64 = 16;
const CORRUPT: Fault = Fault::Corrupt("a packet on the loopback");

structure! {
    pub struct SkBuff = "sk_buff" {
        start: VirtAddr = "data",
        length: u32 = "len",
        length_elsewhere: u32 = "data_len",
        buffer: VirtAddr = "head",
        buffer_size: u32 = "end",
        next: Option<SkBuff<'a>> = "next",
    }
}

structure! {
    /// It follows the buffer.
    struct SharedInfo = "skb_shared_info" {
        count: u8 = "nr_frags",
        fragments: FieldAddress = "frags",
        list: Option<SkBuff<'a>> = "frag_list",
    }
}

structure! {
    /// Newer kernels call it `skb_frag`, and keep this layout.
    struct PageFragment = "bio_vec" {
        page: Folio<'a> = "bv_page",
        length: u32 = "bv_len",
        offset: u32 = "bv_offset",
    }
}

impl<'a> SkBuff<'a> {
    /// The frame at its full length, with zeros for most of its payload.
    pub fn headers(self) -> Result<Vec<u8>> {
        let mut frame = self.zeros()?;
        let known = self.length_in_buffer()?.min(LONGEST_HEADERS);
        self.memory
            .read(self.start()?, &mut frame[..known as usize])
            .map(|()| frame)
    }

    /// The whole frame.
    pub fn contents(self) -> Result<Vec<u8>> {
        let mut frame = self.zeros()?;
        let mut rest = &mut frame[..];
        self.read_own_bytes(&mut rest)?;
        let mut next = match rest.is_empty() {
            true => None,
            false => self.shared_info()?.list()?,
        };
        while !rest.is_empty() {
            let part = next.ok_or(CORRUPT)?;
            let before = rest.len();
            part.read_own_bytes(&mut rest)?;
            // Only a list that loops goes on without adding a byte.
            if rest.len() == before {
                return Err(CORRUPT);
            }
            next = part.next()?;
        }
        Ok(frame)
    }

    fn zeros(self) -> Result<Vec<u8>> {
        match self.length()? {
            length @ ..=LONGEST_FRAME => Ok(vec![0; length as usize]),
            _ => Err(CORRUPT),
        }
    }

    fn length_in_buffer(self) -> Result<u32> {
        Ok(self.length()?.saturating_sub(self.length_elsewhere()?))
    }

    fn shared_info(self) -> Result<SharedInfo<'a>> {
        let address = self.buffer()? + u64::from(self.buffer_size()?);
        Ok(SharedInfo::at(self.memory, address))
    }

    /// Fills the start of `rest` from its buffer and its pages, and leaves the remainder there.
    fn read_own_bytes(self, rest: &mut &mut [u8]) -> Result<()> {
        let mut take = |length: u32| rest.split_off_mut(..length as usize).ok_or(CORRUPT);
        self.memory
            .read(self.start()?, take(self.length_in_buffer()?)?)?;
        if self.length_elsewhere()? == 0 {
            return Ok(());
        }
        let shared = self.shared_info()?;
        for index in 0..u64::from(shared.count()?) {
            let address = shared.fragments()?.0 + index * PAGE_FRAGMENT_SIZE;
            let fragment = PageFragment::at(self.memory, address);
            let start = fragment.page()?.start()? + u64::from(fragment.offset()?);
            let part = take(fragment.length()?)?;
            part.copy_from_slice(self.memory.ram(start, part.len())?);
        }
        Ok(())
    }
}
