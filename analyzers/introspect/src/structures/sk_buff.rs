//! `struct sk_buff`: a frame inside the kernel.
//!
//! Its first bytes are in one buffer. The rest are in the pages that its `skb_shared_info` lists,
//! and then in a list of further `sk_buff`s.

use std::ops::Range;

use reprise_pc::{PhysAddr, VirtAddr};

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
        let mut frame = vec![0; self.whole_length()? as usize];
        let known = self.length_in_buffer()?.min(LONGEST_HEADERS);
        self.memory
            .read(self.start()?, &mut frame[..known as usize])
            .map(|()| frame)
    }

    /// The whole frame.
    pub fn contents(self) -> Result<Vec<u8>> {
        let mut frame = Vec::new();
        for Range { start, end } in self.buffers()? {
            frame.extend(self.memory.ram(start, (end.0 - start.0) as usize)?);
        }
        Ok(frame)
    }

    /// Where the frame's bytes are in RAM, in order.
    pub fn buffers(self) -> Result<Vec<Range<PhysAddr>>> {
        let mut buffers = Vec::new();
        let mut left = self.whole_length()?;
        self.own_buffers(&mut buffers, &mut left)?;
        let mut next = match left {
            0 => None,
            _ => self.shared_info()?.list()?,
        };
        while left > 0 {
            let part = next.ok_or(CORRUPT)?;
            let before = left;
            part.own_buffers(&mut buffers, &mut left)?;
            // Only a list that loops goes on without adding a byte.
            if left == before {
                return Err(CORRUPT);
            }
            next = part.next()?;
        }
        Ok(buffers)
    }

    fn whole_length(self) -> Result<u32> {
        match self.length()? {
            length @ ..=LONGEST_FRAME => Ok(length),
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

    /// Adds its buffer and its pages, and takes their lengths from `left`.
    fn own_buffers(self, buffers: &mut Vec<Range<PhysAddr>>, left: &mut u32) -> Result<()> {
        let mut add = |start: PhysAddr, length: u32| {
            *left = left.checked_sub(length).ok_or(CORRUPT)?;
            if length > 0 {
                self.memory.ram(start, length as usize)?;
                buffers.push(start..start + u64::from(length));
            }
            Ok::<_, Fault>(())
        };
        // The kernel allocates it in one piece of RAM.
        add(
            self.memory.physical(self.start()?)?,
            self.length_in_buffer()?,
        )?;
        if self.length_elsewhere()? == 0 {
            return Ok(());
        }
        let shared = self.shared_info()?;
        for index in 0..u64::from(shared.count()?) {
            let address = shared.fragments()?.0 + index * PAGE_FRAGMENT_SIZE;
            let fragment = PageFragment::at(self.memory, address);
            let start = fragment.page()?.start()? + u64::from(fragment.offset()?);
            add(start, fragment.length()?)?;
        }
        Ok(())
    }
}
