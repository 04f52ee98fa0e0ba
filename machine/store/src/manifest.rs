//! The hashes of an image's blocks, with which a part of it can be checked without reading the
//! rest.
//!
//! A manifest is made while the whole image is checked against its name. Blocks of zeros are not
//! listed, so it grows with the data and not with the holes. Its hashes are quick ones: they find
//! damage, and the store is trusted not to forge.

use std::fs::File;
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, iter, thread};

use reprise_schema::ImageId;
use twox_hash::XxHash3_64;

pub const BLOCK_SIZE: usize = 4096;
/// An image's last block is filled up with zeros.
pub type Block = [u8; BLOCK_SIZE];

const BLOCK: u64 = BLOCK_SIZE as u64;
/// How many blocks are read at once. They stay in the CPU's cache while they are hashed.
const BATCH: usize = 64;
/// Fewer take no longer than to start it.
const BATCHES_FOR_A_THREAD: usize = 32;
static ZEROS: [Block; BATCH] = [[0; BLOCK_SIZE]; BATCH];

/// A file's length and when it was written. A write changes it, and decay does not.
pub type Stamp = [u64; 3];

pub fn stamp(file: &File) -> io::Result<Stamp> {
    file.metadata()
        .map(|stat| [stat.len(), stat.mtime() as u64, stat.mtime_nsec() as u64])
}

/// Consecutive blocks that are listed.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Run {
    start: u64,
    end: u64,
    /// Where its hashes begin.
    index: u64,
}

/// An image's length, and a hash of each of its blocks that is not all zeros.
#[derive(Debug)]
pub struct Manifest {
    /// Of the file that it was made from.
    pub stamp: Stamp,
    runs: Vec<Run>,
    hashes: Vec<u64>,
}

impl Manifest {
    /// Reads all of a file but its holes, and also returns the name that it should have.
    pub fn of(file: &File) -> io::Result<(Self, ImageId)> {
        let mut manifest = Self {
            stamp: stamp(file)?,
            runs: Vec::new(),
            hashes: Vec::new(),
        };
        let length = manifest.length();
        let mut whole = blake3::Hasher::new();
        read_each(file, length, &batches(file, length)?, |first, blocks| {
            hash_zeros_up_to(&mut whole, first * BLOCK);
            let bytes = blocks.as_flattened();
            whole.update(&bytes[..bytes.len().min((length - first * BLOCK) as usize)]);
            (first..)
                .zip(blocks)
                .for_each(|(number, block)| manifest.add(number, block));
        })?;
        hash_zeros_up_to(&mut whole, length);
        Ok((manifest, ImageId::from(*whole.finalize().as_bytes())))
    }

    pub fn length(&self) -> u64 {
        self.stamp[0]
    }

    fn add(&mut self, number: u64, block: &Block) {
        if *block == ZEROS[0] {
            return;
        }
        match self.runs.last_mut() {
            Some(run) if run.end == number => run.end += 1,
            _ => self.runs.push(Run {
                start: number,
                end: number + 1,
                index: self.hashes.len() as u64,
            }),
        }
        self.hashes.push(XxHash3_64::oneshot(block));
    }

    /// `None` for a block of zeros.
    fn hash(&self, number: u64) -> Option<u64> {
        let run = self
            .runs
            .get(self.runs.partition_point(|run| run.end <= number))?;
        self.hashes
            .get(run.index.checked_add(number.checked_sub(run.start)?)? as usize)
            .copied()
    }

    pub fn matches(&self, number: u64, block: &Block) -> bool {
        match self.hash(number) {
            Some(hash) => XxHash3_64::oneshot(block) == hash,
            None => *block == ZEROS[0],
        }
    }

    /// Reads all of the file but its holes. Every run waits for this check of its snapshot, so it
    /// uses several cores.
    pub fn matches_all(&self, file: &File) -> io::Result<bool> {
        let batches = batches(file, self.length())?;
        let threads = match batches.len() / BATCHES_FOR_A_THREAD {
            0 | 1 => 1,
            enough => thread::available_parallelism()
                .map_or(1, NonZero::get)
                .min(enough),
        };
        let next = AtomicUsize::new(0);
        let check = || {
            self.count_sound(
                file,
                iter::from_fn(|| batches.get(next.fetch_add(1, Ordering::Relaxed))),
            )
        };
        let counts: io::Result<Option<Vec<usize>>> = thread::scope(|scope| {
            // If a thread cannot be started, the others do its share.
            let others = Vec::from_iter(
                (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, check)),
            );
            iter::once(check())
                .chain(
                    others
                        .into_iter()
                        .map(|it| it.join().expect("checking does not panic")),
                )
                .collect()
        });
        // A listed block may have become a hole, and so not have been read.
        Ok(counts?.is_some_and(|counts| counts.iter().sum::<usize>() == self.hashes.len()))
    }

    /// How many listed blocks are in these batches, unless one of their blocks is damaged.
    fn count_sound<'a>(
        &self,
        file: &File,
        batches: impl Iterator<Item = &'a Range<u64>>,
    ) -> io::Result<Option<usize>> {
        let mut is_sound = true;
        let mut listed = 0;
        read_each(file, self.length(), batches, |first, blocks| {
            for (number, block) in (first..).zip(blocks) {
                is_sound &= self.matches(number, block);
                listed += usize::from(self.hash(number).is_some());
            }
        })?;
        Ok(is_sound.then_some(listed))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let runs = [self.runs.len() as u64];
        let words: [&[u64]; 4] = [
            &self.stamp,
            &runs,
            bytemuck::cast_slice(&self.runs),
            &self.hashes,
        ];
        words.map(bytemuck::cast_slice::<u64, u8>).concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (stamp, rest) = bytes.split_at_checked(size_of::<Stamp>())?;
        let (runs, rest) = rest.split_first_chunk()?;
        let (runs, hashes) =
            rest.split_at_checked(usize::from_ne_bytes(*runs).checked_mul(size_of::<Run>())?)?;
        Some(Self {
            stamp: bytemuck::pod_read_unaligned(stamp),
            runs: bytemuck::pod_collect_to_vec(runs),
            hashes: bytemuck::pod_collect_to_vec(hashes),
        })
    }
}

fn hash_zeros_up_to(hasher: &mut blake3::Hasher, end: u64) {
    let zeros = ZEROS.as_flattened();
    while hasher.count() < end {
        hasher.update(&zeros[..zeros.len().min((end - hasher.count()) as usize)]);
    }
}

/// Reads blocks of a file that has this length. Zeros follow its end.
pub fn read(file: &File, length: u64, first: u64, blocks: &mut [Block]) -> io::Result<()> {
    let bytes = blocks.as_flattened_mut();
    let (stored, beyond) = bytes.split_at_mut(
        bytes
            .len()
            .min(length.saturating_sub(first * BLOCK) as usize),
    );
    beyond.fill(0);
    // Through a mapping, the image would count towards our memory.
    file.read_exact_at(stored, first * BLOCK)
}

/// The numbers of the blocks that are not in holes, each once and in order.
fn batches(file: &File, length: u64) -> io::Result<Vec<Range<u64>>> {
    let mut batches = Vec::new();
    let mut done = 0;
    for data in reprise_base::fs::data_ranges(file)? {
        let start = (data.start / BLOCK).max(done);
        done = data.end.min(length).div_ceil(BLOCK);
        batches.extend(
            (start..done)
                .step_by(BATCH)
                .map(|first| first..done.min(first + BATCH as u64)),
        );
    }
    Ok(batches)
}

/// Shows each batch's blocks, with the number of its first.
fn read_each<'a>(
    file: &File,
    length: u64,
    batches: impl IntoIterator<Item = &'a Range<u64>>,
    mut visit: impl FnMut(u64, &[Block]),
) -> io::Result<()> {
    let mut buffer = vec![[0; BLOCK_SIZE]; BATCH.min(length.div_ceil(BLOCK) as usize)];
    for batch in batches {
        let blocks = &mut buffer[..(batch.end - batch.start) as usize];
        read(file, length, batch.start, blocks)?;
        visit(batch.start, blocks);
    }
    Ok(())
}
