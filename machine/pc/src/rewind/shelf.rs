//! Versions of pages, in one temporary file, and maps of them that share all that they have in common.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use crate::overlay::{Page, offset};
use crate::{PAGE_SIZE, PageSet};

const CHUNK: u32 = 64;

#[derive(Default)]
pub(super) struct Shelf {
    /// It is made at the first write.
    file: Option<File>,
    slots: u32,
    free: Rc<RefCell<Vec<u32>>>,
}

/// A page's contents at some time. Its room is used again once no map has it.
pub(super) struct Version {
    /// Zeros need none.
    slot: Option<u32>,
    free: Rc<RefCell<Vec<u32>>>,
}

impl Drop for Version {
    fn drop(&mut self) {
        self.free.borrow_mut().extend(self.slot);
    }
}

impl Shelf {
    pub fn bytes(&self) -> u64 {
        offset(self.slots - self.free.borrow().len() as u32)
    }

    pub fn put(&mut self, contents: &Page) -> io::Result<Version> {
        let mut version = Version { slot: None, free: Rc::clone(&self.free) };
        if *contents != [0; PAGE_SIZE] {
            let file = match &self.file {
                Some(file) => file,
                None => self.file.insert(tempfile::tempfile()?),
            };
            let slot = *version.slot.insert(self.free.borrow_mut().pop().unwrap_or(self.slots));
            self.slots = self.slots.max(slot + 1);
            file.write_all_at(contents, offset(slot))?;
        }
        Ok(version)
    }

    pub fn get(&self, version: &Version) -> io::Result<Page> {
        let mut contents = [0; PAGE_SIZE];
        if let Some((file, slot)) = self.file.as_ref().zip(version.slot) {
            file.read_exact_at(&mut contents, offset(slot))?;
        }
        Ok(contents)
    }
}

type Chunk = [Option<Rc<Version>>; CHUNK as usize];

/// The pages of a volume that are not as its image has them.
#[derive(Clone, Default)]
pub(super) struct Versions(BTreeMap<u32, Rc<Chunk>>);

impl Versions {
    pub fn get(&self, page: u32) -> Option<&Version> {
        self.0.get(&(page / CHUNK))?[(page % CHUNK) as usize].as_deref()
    }

    pub fn set(&mut self, page: u32, version: Version) {
        let chunk = self.0.entry(page / CHUNK).or_insert_with(|| Rc::new([const { None }; _]));
        Rc::make_mut(chunk)[(page % CHUNK) as usize] = Some(version.into());
    }

    pub fn shares(&self, other: &Self, page: u32) -> bool {
        self.get(page).map(std::ptr::from_ref) == other.get(page).map(std::ptr::from_ref)
    }

    /// The pages that the two do not share.
    pub fn unshared(&self, other: &Self) -> PageSet {
        let differs = |key: &&u32| self.0.get(key).map(Rc::as_ptr) != other.0.get(key).map(Rc::as_ptr);
        let chunks = self.0.keys().chain(other.0.keys()).filter(differs);
        let pages = chunks.flat_map(|key| (0..CHUNK).map(move |index| key * CHUNK + index));
        pages.filter(|&page| !self.shares(other, page)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_share_pages_and_the_last_to_go_frees_them() {
        let (mut shelf, mut old) = (Shelf::default(), Versions::default());
        (1..=3).for_each(|page| old.set(page, shelf.put(&[page as u8; PAGE_SIZE]).unwrap()));
        let mut new = old.clone();
        new.set(2, shelf.put(&[9; PAGE_SIZE]).unwrap());
        new.set(u32::MAX, shelf.put(&[0; PAGE_SIZE]).unwrap());
        assert_eq!((old.unshared(&new), shelf.bytes()), ([2, u32::MAX].into(), offset(4)));
        assert_eq!([&old, &new].map(|map| shelf.get(map.get(2).unwrap()).unwrap()[0]), [2, 9]);

        drop(old);
        new.set(4, shelf.put(&[4; PAGE_SIZE]).unwrap());
        assert_eq!((shelf.slots, shelf.bytes()), (4, offset(4)));
        assert_eq!([1, 2, 3, 4].map(|page| shelf.get(new.get(page).unwrap()).unwrap()[0]), [1, 9, 3, 4]);
    }
}
