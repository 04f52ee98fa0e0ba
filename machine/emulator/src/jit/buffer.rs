//! The memory that holds translations. It is never mapped writable: code goes in through its file.
//!
//! It is an in-memory file that is mapped once, to read and execute. Code is appended with
//! `pwrite`, in two sections: the hot one for blocks' main lines, and the cold one for their slow
//! paths. Nothing is freed by itself. When either section is full, all translations are discarded.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use memmap2::{Mmap, MmapOptions};
use rustix::fs::{MemfdFlags, memfd_create};

use super::context::HUGE_PAGE;

/// The size of each [`Section`](super::code::Section).
const CAPACITY: u32 = 64 << 20;
/// A run that makes less code than this is over too soon to gain from a huge page.
const WORTH_A_HUGE_PAGE: u32 = 512 << 10;

pub(super) struct CodeBuffer {
    file: File,
    /// The file is mapped at the first huge page in this.
    room: Mmap,
    ends: [u32; 2],
    /// How much of the hot section has been offered huge pages.
    huge: u32,
}

impl CodeBuffer {
    pub fn new() -> io::Result<Self> {
        let file = File::from(memfd_create("reprise-jit", MemfdFlags::CLOEXEC)?);
        let size = 2 * CAPACITY as usize;
        file.set_len(size as u64)?;
        let room = MmapOptions::new()
            .len(size + HUGE_PAGE)
            .no_reserve_swap()
            .map_anon()?
            .make_read_only()?;
        let buffer = Self {
            file,
            room,
            ends: [0, CAPACITY],
            huge: 0,
        };
        let rights = libc::PROT_READ | libc::PROT_EXEC;
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: this replaces pages inside our own mapping, to whose bytes no reference is ever
        // made.
        let mapped = unsafe {
            libc::mmap(
                buffer.base() as _,
                size,
                rights,
                flags,
                buffer.file.as_raw_fd(),
                0,
            )
        };
        if mapped == libc::MAP_FAILED {
            Err(io::Error::last_os_error())
        } else {
            Ok(buffer)
        }
    }

    pub fn base(&self) -> u64 {
        (self.room.as_ptr() as u64).next_multiple_of(HUGE_PAGE as u64)
    }

    /// The offsets at which each section's next code will go.
    pub fn ends(&self) -> [u32; 2] {
        self.ends
    }

    /// The bytes that are left in the fuller section.
    pub fn room(&self) -> usize {
        (CAPACITY - self.ends[0].max(self.ends[1] - CAPACITY)) as usize
    }

    pub fn append(&mut self, sections: [&[u8]; 2]) -> io::Result<()> {
        assert!(sections.iter().all(|code| code.len() <= self.room()));
        for (end, code) in self.ends.iter_mut().zip(sections) {
            self.file.write_all_at(code, (*end).into())?;
            *end += code.len() as u32;
        }
        if self.ends[0] > self.huge.max(WORTH_A_HUGE_PAGE) {
            // SAFETY: the range is inside the mapping, and keeps its contents. Without it we are
            // only slower.
            unsafe {
                libc::madvise(
                    (self.base() + u64::from(self.huge)) as _,
                    HUGE_PAGE,
                    libc::MADV_COLLAPSE,
                )
            };
            self.huge += HUGE_PAGE as u32;
        }
        Ok(())
    }

    /// Keeps only this much of the hot section.
    pub fn truncate(&mut self, len: u32) {
        self.ends = [len, CAPACITY];
    }

    /// Points the jump that ends at `site` to `target`.
    pub fn link(&mut self, site: u32, target: u32) -> io::Result<()> {
        self.file
            .write_all_at(&target.wrapping_sub(site).to_le_bytes(), (site - 4).into())
    }
}
