//! Taking a machine back and forth between the states of one run.
//!
//! A savepoint has the pages written since some earlier one. A run is the same however a point in
//! it is reached, so any other page is as the latest savepoint before that has it, or else as its
//! image does. Saving thus costs the pages written, and restoring those that differ. Savepoints can
//! be made and dropped in any order, and those that last, in an index, mix freely with a process's
//! own.

mod index;
mod pages;
mod versions;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use index::{IndexFile, Record};
use pages::Dirt;
use reprise_pc::cpu::CpuError;
use reprise_pc::{Frame, PAGE_SIZE, Page, PageSet, VolumeError, VolumeId};
use reprise_schema::{Ending, ImageId};
use reprise_store::Store;
use serde::{Deserialize, Serialize};
use versions::{Delta, Shelf, Version};

use crate::Machine;

/// Names a state, and sorts as the run goes: a count of instructions, and then whatever breaks
/// ties.
pub type Rank = (u64, u64);

#[derive(Debug, thiserror::Error)]
#[error("the index is damaged")]
pub struct DamagedIndex;

/// A state of the machine, but for its [`Ledger`](crate::hooks::Ledger). Its archives never change.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Savepoint {
    /// What [`describe`] gave.
    state: Vec<u8>,
    /// Of RAM and of the disk.
    deltas: [Delta; 2],
    /// `None` if it is in the index.
    #[serde(skip)]
    own: Option<Own>,
}

/// What only a process's own savepoints need.
#[derive(Clone, Default)]
struct Own {
    ending: Option<Ending>,
    /// Of the disk's coverage.
    supplied: PageSet,
}

/// It serves one machine, whose CPU is the emulator.
pub struct Rewinder {
    savepoints: BTreeMap<Rank, Arc<Savepoint>>,
    /// The last that was saved or restored, since which the machine has noted what it writes.
    at: Option<Rank>,
    seed: u64,
    shelf: Shelf,
    index: Option<IndexFile>,
}

impl Default for Rewinder {
    fn default() -> Self {
        Self {
            savepoints: BTreeMap::new(),
            at: None,
            seed: RandomState::new().hash_one(()),
            shelf: Shelf::default(),
            index: None,
        }
    }
}

/// All but the pages. It also brings the record of written pages up to date.
fn describe(machine: &mut Machine) -> Result<Vec<u8>, CpuError> {
    Ok(postcard::to_allocvec(&machine.saved_state()?)?)
}

impl Rewinder {
    /// One that has an index's savepoints, and the notes that were kept with them.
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

    /// One with the same index, for another machine at the run's start. It must not add to it.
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
        self.shelf.bytes()
    }

    /// The CPU must be [settled](reprise_pc::cpu::Cpu::settled), if it is ever to run on from here.
    pub fn save(&mut self, machine: &mut Machine, rank: Rank) -> Result<(), CpuError> {
        let state = describe(machine)?;
        if !self.savepoints.contains_key(&rank) {
            let put = &mut |page: &_| self.shelf.put(page, self.seed);
            let deltas = Dirt::of(machine)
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
        self.arrive(machine, rank);
        Ok(())
    }

    /// Saves a state that follows all those in the index, and adds it there if `fits` accepts the
    /// size that the index may then have. It says whether it did, since an index is nothing to fail
    /// for.
    pub fn keep(
        &mut self,
        machine: &mut Machine,
        rank: Rank,
        note: Vec<u8>,
        fits: impl FnOnce(u64) -> bool,
    ) -> Result<bool, CpuError> {
        let Some(index) = self.index.as_mut().filter(|index| !index.closed) else {
            return Ok(false);
        };
        let state = describe(machine)?;
        let mut dirt = Dirt::of(machine);
        let seed = self.seed;
        let earlier = self
            .savepoints
            .range(..=rank)
            .rev()
            .map(|(_, savepoint)| savepoint);
        earlier
            .take_while(|savepoint| savepoint.own.is_some())
            .for_each(|own| dirt.add(&own.deltas));
        if !fits(index.weight + dirt.len() * PAGE_SIZE as u64) {
            return Ok(false);
        }
        let appended = index.append(seed, |put| {
            let savepoint = Savepoint {
                state,
                deltas: dirt.store(machine, put)?,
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
                .for_each(|delta| self.shelf.free(&delta.versions));
        }
        self.arrive(machine, rank);
        Ok(true)
    }

    pub fn restore(&mut self, machine: &mut Machine, rank: Rank) -> Result<(), CpuError> {
        let to = Arc::clone(self.savepoints.get(&rank).ok_or(DamagedIndex)?);
        let saved = postcard::from_bytes(&to.state).map_err(|_| DamagedIndex)?;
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
        let state = describe(machine)?;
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
        self.arrive(machine, rank);
        Ok(())
    }

    /// Drops one of its own, other than the one that it is at.
    pub fn remove(&mut self, rank: Rank) {
        let Some(old) = self.savepoints.remove(&rank) else {
            return;
        };
        // Those in the index rely only on each other.
        let mut heir = self
            .savepoints
            .range_mut(rank..)
            .next()
            .map(|(_, next)| next);
        heir.take_if(|next| next.own.is_none());
        for (volume, delta) in old.deltas.iter().enumerate() {
            match &mut heir {
                Some(heir) => self
                    .shelf
                    .free(&Arc::make_mut(heir).deltas[volume].inherit(delta)),
                None => self.shelf.free(&delta.versions),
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
        let mut dirt = Dirt::of(machine);
        while let Some((&rank, last)) = self
            .savepoints
            .last_key_value()
            .filter(|last| Some(*last.0) != self.at)
        {
            dirt.add(&last.deltas);
            match last.own {
                Some(_) => self.remove(rank),
                None => _ = self.savepoints.pop_last(),
            }
        }
        dirt.replace(machine);
    }

    /// If so, nothing was stored in the frame between the two, not even what it already held.
    pub fn untouched(&self, from: Rank, to: Rank, frame: Frame) -> bool {
        let mut between = self.savepoints.range((Excluded(from), Included(to)));
        between.all(|(_, savepoint)| !savepoint.deltas[0].pages.contains(frame.0 as u32))
    }

    fn arrive(&mut self, machine: &mut Machine, rank: Rank) {
        Dirt::default().replace(machine);
        self.at = Some(rank);
    }

    /// The pages in which the machine may differ from a savepoint.
    fn between(&self, machine: &Machine, rank: Rank) -> Dirt {
        let low = self.at.min(Some(rank));
        let high = self.at.map_or(rank, |at| at.max(rank));
        let mut dirt = Dirt::of(machine);
        let between = self
            .savepoints
            .range((low.map_or(Unbounded, Excluded), Included(high)));
        between.for_each(|(_, savepoint)| dirt.add(&savepoint.deltas));
        dirt
    }

    /// Visits each of these pages with its version at `rank`, if it has one, and whether that is
    /// our own.
    fn versions(
        &self,
        dirt: Dirt,
        rank: Rank,
        mut visit: impl FnMut(VolumeId, u32, Option<(Version, bool)>) -> Result<(), CpuError>,
    ) -> Result<(), CpuError> {
        for (index, (volume, mut wanted)) in dirt.into_volumes().enumerate() {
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
                .read(self.shelf.file.as_ref(), self.seed)
                .map_err(VolumeError::Read)?),
            false => Ok(version
                .read(self.index.as_ref().and_then(IndexFile::file), self.seed)
                .map_err(|_| DamagedIndex)?),
        }
    }
}
