//! Versions of pages, and the temporary file that holds those of one process.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use reprise_pc::{PAGE_SIZE, Page, PageSet};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

/// A page's contents at some time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Version {
    /// In a file, or [`Version::ZEROS`].
    pub offset: u64,
    /// Its seed is secret from the guest and from the trace's author, so neither can aim for a
    /// collision.
    pub hash: u64,
}

impl Version {
    const ZEROS: u64 = u64::MAX;

    /// Has `store` find room for the contents, given their hash, unless they need none.
    pub fn new(
        contents: &Page,
        seed: u64,
        store: impl FnOnce(u64) -> io::Result<u64>,
    ) -> io::Result<Self> {
        let hash = XxHash3_64::oneshot_with_seed(seed, contents);
        Ok(Self {
            offset: if *contents == [0; PAGE_SIZE] {
                Self::ZEROS
            } else {
                store(hash)?
            },
            hash,
        })
    }

    pub fn is(self, contents: &Page, seed: u64) -> bool {
        self.hash == XxHash3_64::oneshot_with_seed(seed, contents)
    }

    pub fn read(self, file: Option<&File>, seed: u64) -> io::Result<Page> {
        let mut contents = [0; PAGE_SIZE];
        if let Some(file) = file.filter(|_| self.offset != Self::ZEROS) {
            file.read_exact_at(&mut contents, self.offset)?;
        }
        if self.is(&contents, seed) {
            Ok(contents)
        } else {
            Err(io::Error::other("a page has changed on disk"))
        }
    }
}

/// Stores a page's contents, and returns where.
pub(super) type Put<'a> = &'a mut dyn FnMut(&Page) -> io::Result<Version>;

/// The versions of some pages of one volume, in order of page.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Delta {
    pub pages: PageSet,
    pub versions: Vec<Version>,
}

impl Delta {
    /// The page must be there.
    pub fn get(&self, page: u32) -> Version {
        self.versions[self.pages.rank(page) as usize - 1]
    }

    /// Takes over the pages that it lacks, and returns the older versions of the others.
    pub fn inherit(&mut self, older: &Self) -> Vec<Version> {
        let superseded = (&self.pages & &older.pages)
            .iter()
            .map(|page| older.get(page))
            .collect();
        let pages = &self.pages | &older.pages;
        let newest = |page| {
            if self.pages.contains(page) {
                self.get(page)
            } else {
                older.get(page)
            }
        };
        *self = Self {
            versions: pages.iter().map(newest).collect(),
            pages,
        };
        superseded
    }
}

/// The temporary file with the pages of a process's own savepoints. Freed slots are used again.
#[derive(Default)]
pub(super) struct PageFile {
    /// It is made at the first write.
    pub file: Option<File>,
    end: u64,
    free: Vec<u64>,
}

impl PageFile {
    pub fn bytes(&self) -> u64 {
        self.end - (self.free.len() * PAGE_SIZE) as u64
    }

    pub fn put(&mut self, contents: &Page, seed: u64) -> io::Result<Version> {
        Version::new(contents, seed, |_| {
            let file = match &self.file {
                Some(file) => file,
                None => self.file.insert(tempfile::tempfile()?),
            };
            let offset = self.free.pop().unwrap_or(self.end);
            self.end = self.end.max(offset + PAGE_SIZE as u64);
            file.write_all_at(contents, offset).map(|()| offset)
        })
    }

    pub fn free(&mut self, versions: &[Version]) {
        self.free.extend(
            versions
                .iter()
                .map(|version| version.offset)
                .filter(|&at| at != Version::ZEROS),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delta_inherits_what_it_lacks_and_the_rest_makes_room() {
        let mut page_file = PageFile::default();
        let mut delta = |pages: &[(u32, u8)]| Delta {
            pages: pages.iter().map(|&(page, _)| page).collect(),
            versions: pages
                .iter()
                .map(|&(_, byte)| page_file.put(&[byte; PAGE_SIZE], 7).unwrap())
                .collect(),
        };
        let old = delta(&[(1, 1), (2, 2), (3, 3)]);
        let mut new = delta(&[(2, 9), (u32::MAX, 0)]);
        page_file.free(&new.inherit(&old));
        assert_eq!(page_file.bytes(), 3 * 4096);
        page_file.put(&[4; PAGE_SIZE], 7).unwrap();
        let first_byte = |version: Version| {
            version
                .read(page_file.file.as_ref(), 7)
                .ok()
                .map(|page| page[0])
        };
        assert_eq!(
            [1, 2, 3, u32::MAX].map(|page| first_byte(new.get(page)).unwrap()),
            [1, 9, 3, 0]
        );
        assert_eq!((page_file.end, first_byte(old.get(2))), (4 * 4096, None));
    }
}
