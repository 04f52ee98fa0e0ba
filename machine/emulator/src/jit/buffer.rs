//! The memory that holds translations. It is never mapped writable: code goes in through its file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use memmap2::{Mmap, MmapOptions};
use rustix::fs::{MemfdFlags, memfd_create};

const CAPACITY: usize = 96 << 20;

pub(super) struct CodeBuffer {
    file: File,
    mapping: Mmap,
    len: usize,
}

impl CodeBuffer {
    pub fn new() -> io::Result<Self> {
        let file = File::from(memfd_create("reprise-jit", MemfdFlags::CLOEXEC)?);
        // SAFETY: only we have the file, and no reference to the mapped bytes is ever made.
        let mapping = unsafe { MmapOptions::new().len(CAPACITY).map_exec(&file)? };
        Ok(Self { file, mapping, len: 0 })
    }

    pub fn base(&self) -> u64 {
        self.mapping.as_ptr() as u64
    }

    /// The offset at which the next code will go.
    pub fn end(&self) -> u32 {
        self.len as u32
    }

    pub fn room(&self) -> usize {
        CAPACITY - self.len
    }

    pub fn append(&mut self, code: &[u8]) -> io::Result<()> {
        assert!(code.len() <= self.room());
        self.file.write_all_at(code, self.len as u64)?;
        self.len = (self.len + code.len()).next_multiple_of(16);
        Ok(())
    }

    pub fn truncate(&mut self, len: u32) {
        self.len = len as usize;
    }

    /// Points the jump whose displacement is at `site` to `target`.
    pub fn link(&mut self, site: u32, target: u32) -> io::Result<()> {
        self.file.write_all_at(&target.wrapping_sub(site + 4).to_le_bytes(), site.into())
    }
}
