//! Savepoints that outlast the process: an index's file.
//!
//! ```text
//! record     pages_length:u64  table_length:u64  pages  table  check[32]
//! ```
//!
//! The checks are chained from the index's key, and a table has the hashes of its pages. Records
//! are only appended, by the one process that holds the lock, and others read as far as the checks
//! hold. So nothing needs syncing, and a writer that is killed leaves a shorter index.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use reprise_pc::PAGE_SIZE;
use reprise_schema::ImageId;
use reprise_store::Store;
use serde::{Deserialize, Serialize};

use super::versions::{Put, Version};
use super::{Rank, Savepoint};

const HEAD: u64 = 16;
/// No table that we write is larger. An index is a cache, so refusing one loses only time.
const LONGEST_TABLE: u64 = 1 << 30;
/// The store's other indexes make room for this part of the budget at a time.
const STRIDE: u64 = 64;

/// One savepoint, as the file holds it. `note` is the caller's.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub seed: u64,
    pub rank: Rank,
    pub savepoint: Savepoint,
    pub note: Vec<u8>,
}

/// An index's file, read or appended to one record at a time.
#[derive(Clone)]
pub(super) struct IndexFile {
    store: Store,
    key: ImageId,
    file: Option<Arc<File>>,
    /// The end of the last sound record, and its check.
    end: u64,
    check: [u8; 32],
    /// Its size, where small records count for more, since each is also kept in memory.
    pub weight: u64,
    /// Once this process is the writer: where it has put pages, by their hash.
    written: Option<HashMap<u64, u64>>,
    /// Nothing more can be appended.
    pub closed: bool,
    /// How far it may grow before the store is trimmed again.
    trim_at: u64,
}

impl IndexFile {
    pub fn open(store: &Store, key: ImageId) -> Self {
        let file = store.open_index(key).map(Arc::new);
        let check = *key.as_bytes();
        Self {
            store: store.clone(),
            key,
            file,
            end: 0,
            check,
            weight: 0,
            written: None,
            closed: false,
            trim_at: 0,
        }
    }

    pub fn file(&self) -> Option<&File> {
        self.file.as_deref()
    }

    /// Removes it from the store, and begins it anew.
    pub fn discard(&mut self) {
        self.store.remove_index(self.key);
        *self = Self::open(&self.store, self.key);
    }

    /// The next record, if it is there and sound.
    pub fn read(&mut self) -> Option<Record> {
        let file = self.file.as_ref()?;
        let mut lengths = [0u64; 2];
        file.read_exact_at(bytemuck::bytes_of_mut(&mut lengths), self.end)
            .ok()?;
        let start = lengths[0].checked_add(self.end + HEAD)?;
        let end = start.checked_add(lengths[1].min(LONGEST_TABLE) + 32)?;
        let mut rest =
            vec![0; (end <= file.metadata().ok()?.len()).then_some(end - start)? as usize];
        file.read_exact_at(&mut rest, start).ok()?;
        let (table, check) = rest.split_last_chunk()?;
        let record: Record =
            (self.check_of(table) == *check).then(|| postcard::from_bytes(table).ok())??;
        self.pass(&record, end, *check);
        Some(record)
    }

    /// `fill` makes the record, and is given a way to store its pages.
    pub fn append(
        &mut self,
        seed: u64,
        fill: impl FnOnce(Put) -> io::Result<Record>,
    ) -> Option<Record> {
        let record = self.write(seed, fill).ok();
        self.closed = record.is_none();
        if self.closed && self.written.is_some() {
            // The disk is probably full, and has better uses.
            self.store.remove_index(self.key);
        }
        record
    }

    fn write(
        &mut self,
        seed: u64,
        fill: impl FnOnce(Put) -> io::Result<Record>,
    ) -> io::Result<Record> {
        let file = self.claim()?;
        let start = self.end;
        let written = self.written.get_or_insert_default();
        let mut out = BufWriter::with_capacity(1 << 18, &*file);
        let mut end = start + HEAD;
        out.seek(SeekFrom::Start(end))?;
        let record = fill(&mut |page| {
            Version::new(page, seed, |hash| match written.entry(hash) {
                Entry::Occupied(same) => Ok(*same.get()),
                Entry::Vacant(new) => {
                    out.write_all(page)?;
                    end += PAGE_SIZE as u64;
                    Ok(*new.insert(end - PAGE_SIZE as u64))
                }
            })
        })?;
        let table = postcard::to_allocvec(&record).map_err(io::Error::other)?;
        let check = self.check_of(&table);
        out.write_all(&[&table[..], &check].concat())
            .and_then(|()| out.flush())?;
        file.write_all_at(
            bytemuck::bytes_of(&[end - start - HEAD, table.len() as u64]),
            start,
        )?;
        self.pass(&record, end + table.len() as u64 + 32, check);

        if self.end > self.trim_at {
            let budget = self.store.index_budget;
            self.trim_at = self.end + budget / STRIDE;
            // A confined process may not list the others. They are then trimmed when it ends.
            let _ = self.store.trim_indexes(budget - budget / STRIDE);
        }
        Ok(record)
    }

    /// Fails if another process is writing the file, or has added to it since it was read.
    fn claim(&mut self) -> io::Result<Arc<File>> {
        let file = match &self.file {
            Some(file) => Arc::clone(file),
            None => Arc::clone(self.file.insert(self.store.create_index(self.key)?.into())),
        };
        if self.written.is_none() {
            file.try_lock()?;
            if self.read().is_some() {
                return file.unlock().and(Err(io::ErrorKind::AlreadyExists.into()));
            }
            file.set_len(self.end)?;
        }
        Ok(file)
    }

    fn check_of(&self, table: &[u8]) -> [u8; 32] {
        blake3::keyed_hash(&self.check, table).into()
    }

    fn pass(&mut self, record: &Record, end: u64, check: [u8; 32]) {
        let pages: u64 = record
            .savepoint
            .deltas
            .iter()
            .map(|delta| delta.pages.len())
            .sum();
        self.weight += (end - self.end).max((256 + pages) << 10);
        self.end = end;
        self.check = check;
    }
}
