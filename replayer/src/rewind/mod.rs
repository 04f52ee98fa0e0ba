//! Taking a machine back and forth between the states of one run.
//!
//! A savepoint has the pages written since some earlier one. A run is the same however a point in
//! it is reached, so any other page is as the latest savepoint before that has it, or else as its
//! image does. Saving thus costs the pages written, and restoring those that differ. Savepoints can
//! be made and dropped in any order, and those that last, in an index, mix freely with a process's
//! own.

mod dirty;
mod index;
mod versions;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use dirty::DirtyPages;
use index::{IndexFile, Record};
use reprise_pc::cpu::CpuError;
use reprise_pc::{Frame, PAGE_SIZE, Page, PageSet, VolumeError, VolumeId};
use reprise_schema::{Ending, ImageId};
use reprise_store::Store;
use serde::{Deserialize, Serialize};
use versions::{Delta, PageFile, Version};

use crate::Machine;

/// Names a state, and sorts as the run goes: a count of instructions, and then whatever breaks
/// ties.
pub type Rank = (u64, u64);

/// The index cannot be read, or does not match the replay.
#[derive(Debug, thiserror::Error)]
#[error("the index is damaged")]
pub struct DamagedIndex;

/// A state of the machine, but for its [`Ledger`](crate::hooks::Ledger). Its archives never change.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Savepoint {
    /// What [`encode_state`] gave.
    state: Vec<u8>,
    /// The pages of RAM and of the disk that it has.
    deltas: [Delta; 2],
    /// `None` if it is in the index.
    #[serde(skip)]
    own: Option<Own>,
}

/// What only a process's own savepoints need.
#[derive(Clone, Default)]
struct Own {
    ending: Option<Ending>,
    /// See [`Machine::supplied_disk_pages`].
    supplied: PageSet,
}

/// Keeps the savepoints of one machine, and moves it between them.
pub struct Rewinder {
    savepoints: BTreeMap<Rank, Arc<Savepoint>>,
    /// The last that was saved or restored, since which the machine has noted what it writes.
    at: Option<Rank>,
    seed: u64,
    page_file: PageFile,
    index: Option<IndexFile>,
}

impl Default for Rewinder {
    fn default() -> Self {
        Self {
            savepoints: BTreeMap::new(),
            at: None,
            seed: RandomState::new().hash_one(()),
            page_file: PageFile::default(),
            index: None,
        }
    }
}

/// All of the machine's state but its pages. It also brings the record of dirty pages up to date.
fn encode_state(machine: &mut Machine) -> Result<Vec<u8>, CpuError> {
    Ok(serde_json::to_vec(&machine.saved_state()?)?)
}

impl Rewinder {
    /// Opens an index. Returns a rewinder with its savepoints, and the notes that were kept with
    /// them.
    pub fn with_index(store: &Store, key: ImageId) -> (Self, Vec<(Rank, Vec<u8>)>) {
        let mut rewinder = Self::default();
        let mut notes = Vec::new();
        let index = rewinder.index.insert(IndexFile::open(store, key));
        while let Some(Record {
            seed,
            rank,
            savepoint,
            note,
        }) = index.read()
        {
            rewinder.seed = seed;
            rewinder.savepoints.insert(rank, savepoint.into());
            notes.push((rank, note));
        }
        (rewinder, notes)
    }

    /// A rewinder with the same index, for another machine at the run's start. It must not add to
    /// the index.
    pub fn share(&self) -> Self {
        let mut savepoints = self.savepoints.clone();
        savepoints.retain(|_, savepoint| savepoint.own.is_none());
        Self {
            savepoints,
            seed: self.seed,
            index: self.index.clone(),
            ..Self::default()
        }
    }

    /// What this process's own savepoints take on disk.
    pub fn bytes(&self) -> u64 {
        self.page_file.bytes()
    }

    /// The CPU must be [settled](reprise_pc::cpu::Cpu::settled), if it is ever to run on from here.
    pub fn save(&mut self, machine: &mut Machine, rank: Rank) -> Result<(), CpuError> {
        let state = encode_state(machine)?;
        if !self.savepoints.contains_key(&rank) {
            let put = &mut |page: &_| self.page_file.put(page, self.seed);
            let deltas = DirtyPages::of(machine)
                .store(machine, put)
                .map_err(VolumeError::Write)?;
            let supplied = machine.supplied_disk_pages().clone();
            let own = Some(Own {
                ending: machine.ending(),
                supplied,
            });
            self.savepoints
                .insert(rank, Savepoint { state, deltas, own }.into());
        }
        self.mark_clean_at(machine, rank);
        Ok(())
    }

    /// Saves a state that follows all those in the index, and adds it there if `fits` accepts the
    /// size that the index may then have. It says whether it did, since an index is nothing to fail
    /// for.
    pub fn add_to_index(
        &mut self,
        machine: &mut Machine,
        rank: Rank,
        note: Vec<u8>,
        fits: impl FnOnce(u64) -> bool,
    ) -> Result<bool, CpuError> {
        let Some(index) = self.index.as_mut().filter(|index| !index.closed) else {
            return Ok(false);
        };
        let state = encode_state(machine)?;
        let mut dirty = DirtyPages::of(machine);
        let seed = self.seed;
        let earlier = self
            .savepoints
            .range(..=rank)
            .rev()
            .map(|(_, savepoint)| savepoint);
        earlier
            .take_while(|savepoint| savepoint.own.is_some())
            .for_each(|own| dirty.add(&own.deltas));
        if !fits(index.weight + dirty.len() * PAGE_SIZE as u64) {
            return Ok(false);
        }
        let appended = index.append(seed, |put| {
            let savepoint = Savepoint {
                state,
                deltas: dirty.store(machine, put)?,
                own: None,
            };
            Ok(Record {
                seed,
                rank,
                savepoint,
                note,
            })
        });
        let Some(record) = appended else {
            return Ok(false);
        };
        if let Some(own) = self.savepoints.insert(rank, record.savepoint.into()) {
            own.deltas
                .iter()
                .for_each(|delta| self.page_file.free(&delta.versions));
        }
        self.mark_clean_at(machine, rank);
        Ok(true)
    }

    pub fn restore(&mut self, machine: &mut Machine, rank: Rank) -> Result<(), CpuError> {
        let to = Arc::clone(self.savepoints.get(&rank).ok_or(DamagedIndex)?);
        let saved = serde_json::from_slice(&to.state).map_err(|_| DamagedIndex)?;
        let own = to.own.clone().unwrap_or_default();
        machine.restore(saved, own.ending, own.supplied, |machine| {
            self.versions(
                self.between(machine, rank),
                rank,
                |volume, page, version| {
                    let contents = version
                        .map(|(version, own)| self.read(version, own))
                        .transpose()?;
                    machine.put_page(volume, page, contents)
                },
            )
        })?;
        self.at = Some(rank);
        Ok(())
    }

    /// Checks that the machine has run into exactly the state that restoring `rank` gives.
    pub fn confirm(&mut self, machine: &mut Machine, rank: Rank) -> Result<(), CpuError> {
        let state = encode_state(machine)?;
        self.savepoints
            .get(&rank)
            .filter(|savepoint| savepoint.state == state)
            .ok_or(DamagedIndex)?;
        self.versions(
            self.between(machine, rank),
            rank,
            |volume, page, version| {
                let contents = machine.page(volume, page)?;
                let same = match version {
                    Some((version, _)) => version.is(&contents, self.seed),
                    None => {
                        volume == VolumeId::RAM
                            && contents == *machine.ram.original_page(Frame(page as usize))
                    }
                };
                if same {
                    Ok(())
                } else {
                    Err(DamagedIndex.into())
                }
            },
        )?;
        self.mark_clean_at(machine, rank);
        Ok(())
    }

    /// Drops one of its own, other than the one that it is at.
    pub fn remove(&mut self, rank: Rank) {
        let Some(old) = self.savepoints.remove(&rank) else {
            return;
        };
        // Those in the index rely only on each other.
        let mut successor = self
            .savepoints
            .range_mut(rank..)
            .next()
            .map(|(_, next)| next);
        successor.take_if(|next| next.own.is_none());
        for (volume, delta) in old.deltas.iter().enumerate() {
            match &mut successor {
                Some(successor) => self
                    .page_file
                    .free(&Arc::make_mut(successor).deltas[volume].inherit(delta)),
                None => self.page_file.free(&delta.versions),
            }
        }
    }

    /// Removes the index from the store, and drops all but the first savepoint if that is its own.
    /// The machine must be restored before it runs again.
    pub fn discard_index(&mut self, machine: &mut Machine) {
        self.index.iter_mut().for_each(IndexFile::discard);
        self.at = self
            .savepoints
            .first_key_value()
            .filter(|(_, first)| first.own.is_some())
            .map(|(&at, _)| at);
        let mut dirty = DirtyPages::of(machine);
        while let Some((&rank, last)) = self
            .savepoints
            .last_key_value()
            .filter(|last| Some(*last.0) != self.at)
        {
            dirty.add(&last.deltas);
            match last.own {
                Some(_) => self.remove(rank),
                None => _ = self.savepoints.pop_last(),
            }
        }
        dirty.replace(machine);
    }

    /// Whether nothing was stored in the frame between two savepoints, not even what it already
    /// held.
    pub fn untouched(&self, from: Rank, to: Rank, frame: Frame) -> bool {
        let mut between = self.savepoints.range((Excluded(from), Included(to)));
        between.all(|(_, savepoint)| !savepoint.deltas[0].pages.contains(frame.0 as u32))
    }

    fn mark_clean_at(&mut self, machine: &mut Machine, rank: Rank) {
        DirtyPages::default().replace(machine);
        self.at = Some(rank);
    }

    /// The pages in which the machine may differ from a savepoint.
    fn between(&self, machine: &Machine, rank: Rank) -> DirtyPages {
        let low = self.at.min(Some(rank));
        let high = self.at.map_or(rank, |at| at.max(rank));
        let mut dirty = DirtyPages::of(machine);
        let between = self
            .savepoints
            .range((low.map_or(Unbounded, Excluded), Included(high)));
        between.for_each(|(_, savepoint)| dirty.add(&savepoint.deltas));
        dirty
    }

    /// Visits each of these pages with its version at `rank`, if it has one, and whether that is
    /// our own.
    fn versions(
        &self,
        dirty: DirtyPages,
        rank: Rank,
        mut visit: impl FnMut(VolumeId, u32, Option<(Version, bool)>) -> Result<(), CpuError>,
    ) -> Result<(), CpuError> {
        for (index, (volume, mut wanted)) in dirty.into_volumes().enumerate() {
            for (_, savepoint) in self.savepoints.range(..=rank).rev() {
                if wanted.is_empty() {
                    break;
                }
                let delta = &savepoint.deltas[index];
                let own = savepoint.own.is_some();
                let found = &wanted & &delta.pages;
                found
                    .iter()
                    .try_for_each(|page| visit(volume, page, Some((delta.get(page), own))))?;
                wanted -= found;
            }
            wanted
                .iter()
                .try_for_each(|page| visit(volume, page, None))?;
        }
        Ok(())
    }

    fn read(&self, version: Version, own: bool) -> Result<Page, CpuError> {
        match own {
            true => Ok(version
                .read(self.page_file.file.as_ref(), self.seed)
                .map_err(VolumeError::Read)?),
            false => Ok(version
                .read(self.index.as_ref().and_then(IndexFile::file), self.seed)
                .map_err(|_| DamagedIndex)?),
        }
    }
}
