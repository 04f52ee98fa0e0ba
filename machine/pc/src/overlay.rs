//! Scattered pages, kept in a nameless temporary file so that they take none of our memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::{PAGE_SIZE, PageSet};

/// The contents of one page of RAM or of a volume.
pub type Page = [u8; PAGE_SIZE];

#[derive(Default)]
pub(crate) struct Overlay {
    /// Sparse, with each page at its own offset. It is made at the first write.
    file: Option<File>,
    pages: PageSet,
    /// Those that the file holds. The rest are zero.
    stored: PageSet,
    /// All that the file has ever held, whose room is not given back.
    allocated: PageSet,
    size: u64,
}

pub(crate) fn offset(page: u32) -> u64 {
    u64::from(page) * PAGE_SIZE as u64
}

impl Overlay {
    pub fn pages(&self) -> &PageSet {
        &self.pages
    }

    /// The bytes that the file takes.
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn read(&self, page: u32) -> io::Result<Page> {
        let mut contents = [0; PAGE_SIZE];
        if let Some(file) = self.file.as_ref().filter(|_| self.stored.contains(page)) {
            file.read_exact_at(&mut contents, offset(page))?;
        }
        Ok(contents)
    }

    pub fn remove(&mut self, page: u32) {
        self.pages.remove(page);
        self.stored.remove(page);
    }

    pub fn write(&mut self, page: u32, contents: &Page) -> io::Result<()> {
        if *contents == [0; PAGE_SIZE] {
            self.stored.remove(page);
        } else {
            let file = match &self.file {
                Some(file) => file,
                None => self.file.insert(tempfile::tempfile()?),
            };
            file.write_all_at(contents, offset(page))?;
            self.stored.insert(page);
            if self.allocated.insert(page) {
                self.size += PAGE_SIZE as u64;
            }
        }
        self.pages.insert(page);
        Ok(())
    }
}
