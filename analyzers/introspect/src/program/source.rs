//! A guest's file as `object` wants it: read only where it is asked for, and only so much.

use std::cell::Cell;
use std::ops::Range;

use object::elf::ELFMAG;
use object::read::{ReadCache, ReadCacheOps, ReadRef};
use reprise_base::Exceeded;

use super::FILE_SYMBOLS;
use crate::{Fault, Result};

/// Fills a buffer from an offset in the file.
pub(crate) type Fill<'a> = &'a dyn Fn(u64, &mut [u8]) -> Result<()>;

pub(super) struct Source<'a> {
    cache: ReadCache<Cursor<'a>>,
    spent: Cell<u64>,
    exceeded: Cell<Option<Exceeded>>,
}

struct Cursor<'a> {
    fill: Fill<'a>,
    /// What stands for ELF's first bytes in an executable of the hosted ABI.
    other_magic: Option<[u8; 4]>,
    size: u64,
    position: u64,
    /// `object` keeps no reason for a failure.
    fault: Option<Fault>,
}

impl<'a> Source<'a> {
    pub fn new(size: u64, fill: Fill<'a>, other_magic: Option<[u8; 4]>) -> Self {
        let cache = ReadCache::new(Cursor {
            fill,
            other_magic,
            size,
            position: 0,
            fault: None,
        });
        Self {
            cache,
            spent: Cell::new(0),
            exceeded: Cell::new(None),
        }
    }

    pub fn spent(&self) -> u64 {
        self.spent.get()
    }

    /// Why a read failed, if one did that was within the file.
    pub fn fault(self) -> Option<Fault> {
        self.cache
            .into_inner()
            .fault
            .or(self.exceeded.get().map(Fault::Limit))
    }
}

impl<'a> ReadRef<'a> for &'a Source<'_> {
    fn len(self) -> Result<u64, ()> {
        self.cache.len()
    }

    /// A sparse file can be of any size, so the cache's own check bounds nothing.
    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        if size > self.len()? {
            return Err(());
        }
        let spent = self.spent().saturating_add(size);
        FILE_SYMBOLS
            .check(spent)
            .map_err(|exceeded| self.exceeded.set(Some(exceeded)))?;
        self.spent.set(spent);
        self.cache.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        self.cache.read_bytes_at_until(range, delimiter)
    }
}

impl ReadCacheOps for Cursor<'_> {
    fn len(&mut self) -> Result<u64, ()> {
        Ok(self.size)
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.position = position;
        Ok(position)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        self.read_exact(buffer).map(|()| buffer.len())
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> Result<(), ()> {
        (self.fill)(self.position, buffer).map_err(|fault| self.fault = Some(fault))?;
        if self.position == 0
            && self
                .other_magic
                .is_some_and(|magic| buffer.starts_with(&magic))
        {
            buffer[..4].copy_from_slice(&ELFMAG);
        }
        self.position += buffer.len() as u64;
        Ok(())
    }
}
