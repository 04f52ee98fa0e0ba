//! The places that a stretch can go to: those of its index, and this process's own within a budget.
//!
//! There are two kinds. *Indexed* ones are in the store, and serve every process. A process's *own*
//! are closer together, are made only if it seeks, and are thinned out when there are too many.
//! Each pairs a savepoint of the machine, which the [`Rewinder`] keeps, with a position in the log.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use reprise_pc::Frame;
use reprise_pc::cpu::{Cpu, CpuError};

use crate::index::{Index, Landmarks};
use crate::log::{Log, LogPosition};
use crate::pace::Pace;
use crate::rewind::{DamagedIndex, Rank, Rewinder};
use crate::{Machine, ReplayError};

/// Beyond this many of its own, or beyond their room on disk, they are thinned out. The first and
/// the newest stay.
const CHECKPOINTS_CACHED: usize = 512;
/// The room is four times the guest's memory, and at least this.
const LEAST_ROOM: u64 = 2 << 30;
/// A seek passes over those of the index that are this close. It leaves its own on the way from the
/// one before, so that the steps back that follow are short.
const MIN_APPROACH: u64 = 1 << 16;

/// A state of a [`Stretch`](crate::Stretch), and of no other. Its pages are kept for as long as
/// that lives.
#[derive(Clone)]
pub struct Checkpoint {
    rank: Rank,
    log_position: LogPosition,
}

/// All the checkpoints of one stretch.
#[derive(Default)]
pub(crate) struct Checkpoints<'a> {
    rewinder: Rewinder,
    /// By position.
    own: BTreeMap<u64, Checkpoint>,
    indexed: BTreeMap<u64, Checkpoint>,
    /// The checkpoints that callers hold.
    pinned: BTreeSet<Rank>,
    pub landmarks: Landmarks,
    pub pace: Pace,
    /// The index, if it is to be added to.
    index: Option<Index<'a>>,
    /// The most room, whatever memory the trace claims for its guest.
    budget: u64,
}

impl Checkpoint {
    fn here(machine: &Machine, log: &Log) -> Self {
        let rank = (
            machine.retired().unwrap_or(0),
            2 * log.tally.events + u64::from(log.over),
        );
        Self {
            rank,
            log_position: log.log_position(machine),
        }
    }
}

impl<'a> Checkpoints<'a> {
    pub fn new(log: &Log, index: Option<Index<'a>>, budget: u64) -> Self {
        let mut this = Self {
            landmarks: Landmarks::from(log.tally.landmarks),
            budget,
            ..Self::default()
        };
        let Some(index) = index else { return this };
        let (rewinder, notes) = Rewinder::with_index(index.store, index.key);
        this.rewinder = rewinder;
        for (rank, note) in notes {
            let Ok((log_position, landmarks)) = postcard::from_bytes(&note) else {
                break;
            };
            this.indexed
                .insert(rank.0, Checkpoint { rank, log_position });
            this.landmarks.extend(landmarks);
        }
        tracing::debug!(index = %index.key, checkpoints = this.indexed.len(), "opened the index");
        this.pace = Pace::new(index.spacing, this.indexed.keys().next_back().copied());
        this.index = index.spacing.is_some().then_some(index);
        this
    }

    /// The index alone, for another thread to replay from.
    pub fn share(&self) -> Checkpoints<'static> {
        let rewinder = self.rewinder.share();
        let indexed = self.indexed.clone();
        let landmarks = self.landmarks.clone();
        Checkpoints {
            rewinder,
            indexed,
            landmarks,
            budget: self.budget,
            ..Checkpoints::default()
        }
    }

    /// Makes a checkpoint for a caller to hold, which is never thinned out.
    pub fn pin(&mut self, machine: &mut Machine, log: &Log) -> Result<Checkpoint, CpuError> {
        let checkpoint = Checkpoint::here(machine, log);
        self.rewinder.save(machine, checkpoint.rank)?;
        self.pinned.insert(checkpoint.rank);
        Ok(checkpoint)
    }

    /// Makes one of the process's own checkpoints, and thins them out if there are too many.
    pub fn add(&mut self, machine: &mut Machine, log: &Log) -> Result<(), CpuError> {
        let checkpoint @ Checkpoint {
            rank: (here, _), ..
        } = Checkpoint::here(machine, log);
        self.pace
            .own(|| self.rewinder.save(machine, checkpoint.rank))?;
        if !self.indexed.contains_key(&here) {
            self.own.entry(here).or_insert(checkpoint);
        }
        let room = LEAST_ROOM.max(4 * machine.ram.size()).min(self.budget);
        while (self.own.len() > CHECKPOINTS_CACHED || self.rewinder.bytes() > room)
            && let Some(victim) = least_useful(&Vec::from_iter(self.own.keys().copied()), here)
        {
            let victim = self
                .own
                .remove(&victim)
                .filter(|victim| !self.pinned.contains(&victim.rank));
            victim.inspect(|victim| self.rewinder.remove(victim.rank));
        }
        Ok(())
    }

    /// Whether to [`offer`](Self::offer) a state that has this position.
    pub fn is_due_at(&mut self, position: u64) -> bool {
        self.pace.is_due_at(position)
    }

    /// Makes whichever kind is due, unless the replay could not go on from here.
    pub fn offer(&mut self, machine: &mut Machine, log: &Log) -> Result<(), CpuError> {
        if !machine.cpu.settled()? || machine.ending().is_some() || log.next_event().is_none() {
            return Ok(());
        }
        if let Some(index) = self.index.as_ref().filter(|_| self.pace.is_indexed_due()) {
            let Checkpoint { rank, log_position } = Checkpoint::here(machine, log);
            let last = self
                .indexed
                .values()
                .next_back()
                .map(|last| last.log_position.tally.landmarks);
            let note = postcard::to_allocvec(&(
                &log_position,
                self.landmarks.between(last, log_position.tally.landmarks),
            ))?;
            let fits = |size| index.has_room(size, log_position.tally.events);
            if self
                .pace
                .indexed(|| self.rewinder.add_to_index(machine, rank, note, fits))?
            {
                tracing::trace!(at = rank.0, "added a checkpoint to the index");
                self.own.remove(&rank.0);
                self.indexed
                    .insert(rank.0, Checkpoint { rank, log_position });
            }
        }
        if self.pace.is_own_due() {
            self.add(machine, log)
        } else {
            Ok(())
        }
    }

    pub fn restore(
        &mut self,
        machine: &mut Machine,
        log: &mut Log,
        to: Checkpoint,
    ) -> Result<(), ReplayError> {
        self.rewinder.restore(machine, to.rank)?;
        self.pace.restored();
        log.go_to(to.log_position, machine)
    }

    /// Checks that the replay has run into exactly the state of a checkpoint.
    pub fn confirm(
        &mut self,
        machine: &mut Machine,
        log: &Log,
        that: &Checkpoint,
    ) -> Result<(), CpuError> {
        let here = Checkpoint::here(machine, log);
        let same = here.rank == that.rank && here.log_position.is(&that.log_position);
        if same {
            self.rewinder.confirm(machine, that.rank)
        } else {
            Err(DamagedIndex.into())
        }
    }

    /// The index's checkpoints, with their positions.
    pub fn indexed(&self) -> impl Iterator<Item = (u64, Checkpoint)> {
        self.indexed
            .iter()
            .map(|(&position, checkpoint)| (position, checkpoint.clone()))
    }

    /// Whether the index says that a replay gets past the event that follows this many.
    pub fn index_passes(&self, events: u64) -> bool {
        self.indexed
            .values()
            .next_back()
            .is_some_and(|last| last.log_position.tally.events > events)
    }

    /// Forgets all that may have come from the index, which is all but the first checkpoint.
    pub fn discard_index(&mut self, machine: &mut Machine) {
        self.rewinder.discard_index(machine);
        self.own = self.own.pop_first().into_iter().collect();
        self.indexed.clear();
        self.landmarks.clear();
        self.pace.start_over();
    }

    pub fn first(&self) -> Option<u64> {
        self.own.keys().next().copied()
    }

    /// The checkpoint that a seek to `at` should start from, with its position.
    pub fn nearest(&self, at: u64) -> Option<(u64, Checkpoint)> {
        let own = self.own.range(..=at).next_back()?;
        let indexed = self
            .indexed
            .range(..at.saturating_sub(MIN_APPROACH))
            .next_back();
        let (&position, checkpoint) = indexed.filter(|indexed| indexed.0 > own.0).unwrap_or(own);
        Some((position, checkpoint.clone()))
    }

    /// The position of the last one at which the guest's clock had not passed this time, or else 0.
    pub fn last_before(&self, time: Duration) -> u64 {
        let all = self.own.iter().chain(&self.indexed);
        let early = all.filter(|(_, checkpoint)| {
            u128::from(checkpoint.log_position.tally.nanoseconds) <= time.as_nanos()
        });
        early.map(|(&position, _)| position).max().unwrap_or(0)
    }

    /// Whether those around `window` prove that nothing was stored in these frames during it.
    pub fn untouched(&self, window: &Range<u64>, mut frames: impl Iterator<Item = Frame>) -> bool {
        let kinds = [&self.own, &self.indexed];
        let before = kinds
            .iter()
            .filter_map(|kind| Some(kind.range(..=window.start).next_back()?.1.rank))
            .max();
        let after = kinds
            .iter()
            .filter_map(|kind| Some(kind.range(window.end..).next()?.1.rank))
            .min();
        before.zip(after).is_some_and(|(before, after)| {
            frames.all(|frame| self.rewinder.untouched(before, after, frame))
        })
    }
}

/// The position that leaves the smallest hole, where holes count for more the nearer they are to
/// `here`. The root keeps the far ones close enough for a leap to be quick too.
fn least_useful(positions: &[u64], here: u64) -> Option<u64> {
    let loss = |index: usize| {
        let hole = positions
            .get(index + 1)
            .map_or(u64::MAX, |next| next - positions[index - 1]);
        hole / positions[index].abs_diff(here).isqrt()
    };
    let others = (1..positions.len()).filter(|&index| positions[index] != here);
    others
        .min_by_key(|&index| loss(index))
        .map(|index| positions[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_the_start_and_leaves_no_great_hole() {
        let mut positions = vec![0];
        for here in (1..=5000).map(|lap| lap << 25) {
            positions.push(here);
            if positions.len() > 100 {
                let victim = least_useful(&positions, here).unwrap();
                positions.retain(|&position| position != victim);
            }
        }
        let holes: Vec<_> = positions
            .windows(2)
            .map(|pair| (pair[1] - pair[0]) >> 25)
            .collect();
        assert_eq!((positions[0], positions[99]), (0, 5000 << 25));
        assert!(
            holes.iter().all(|&hole| hole < 200) && holes[98] < 5,
            "{holes:?}"
        );
        assert_eq!(least_useful(&[0, 7], 7), None);
    }
}
