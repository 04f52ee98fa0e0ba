//! What one thread did, in little memory: a hash for each chunk of records, and on a second replay
//! one chunk in full.

use std::hash::BuildHasher;

use reprise_pass::WaitStatus;
use rustc_hash::FxBuildHasher;

use super::code::Site;

/// The indices of a thread's two histories.
pub const CALLS: usize = 0;
pub const BRANCHES: usize = 1;

const CHUNK_LENGTH: u64 = 1 << 14;

/// What a thread did at one point.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// It branched to this code.
    Jump(Site),
    /// It made the system call of this name, which may have failed with this error number.
    Call(&'static str, Option<i32>),
    /// It exited or was killed.
    End(WaitStatus),
}

/// One action, and where and when it was taken.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub at: u64,
    pub pc: u64,
    pub site: Site,
    pub action: Action,
    /// A hash of all about it that must be the same in both runs.
    pub fingerprint: u64,
}

/// A run of [`CHUNK_LENGTH`] records.
struct Chunk {
    hash: u64,
    /// The position of its first record.
    start: u64,
}

/// A sequence of records.
#[derive(Default)]
pub struct History {
    count: u64,
    chunks: Vec<Chunk>,
    /// The index of the chunk to keep in full.
    pub wanted: Option<usize>,
    /// That chunk's records.
    pub records: Vec<Record>,
}

/// Hashes the parts of an action that must be the same in both runs.
pub fn fingerprint(of: impl std::hash::Hash) -> u64 {
    FxBuildHasher.hash_one(of)
}

impl History {
    #[inline]
    pub fn add(&mut self, record: Record) {
        if self.count.is_multiple_of(CHUNK_LENGTH) {
            self.chunks.push(Chunk {
                hash: 0,
                start: record.at,
            });
        }
        let last = self.chunks.len() - 1;
        let hash = &mut self.chunks[last].hash;
        *hash = (*hash ^ *hash >> 29)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .wrapping_add(record.fingerprint | 1 << 63);
        self.count += 1;
        if self.wanted == Some(last) {
            self.records.push(record);
        }
    }

    /// The index of the first chunk that differs, and the position at which it begins in this
    /// history.
    pub fn first_differing_chunk(&self, other: &Self) -> Option<(usize, u64)> {
        let hash = |of: &Self, chunk: usize| of.chunks.get(chunk).map(|chunk| chunk.hash);
        let chunk = (0..self.chunks.len().max(other.chunks.len()))
            .find(|&it| hash(self, it) != hash(other, it))?;
        Some((
            chunk,
            self.chunks.get(chunk).map_or(u64::MAX, |chunk| chunk.start),
        ))
    }

    /// The first records of the kept chunks that differ. A history that ends sooner has `None`.
    pub fn first_difference([one, other]: [&Self; 2]) -> Option<[Option<&Record>; 2]> {
        let pairs = (0..one.records.len().max(other.records.len()))
            .map(|place| [one, other].map(|it| it.records.get(place)));
        pairs.into_iter().find(|[one, other]| {
            one.map(|record| record.fingerprint) != other.map(|record| record.fingerprint)
        })
    }
}
