//! The places that a stretch can go to: those of its index, and this process's own within a budget.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use reprise_pc::Frame;
use reprise_pc::cpu::{Cpu, CpuError};

use crate::index::{Index, Landmarks};
use crate::logged::{Cue, Logged};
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
const RUN_UP: u64 = 1 << 16;

/// A state of a [`Stretch`](crate::Stretch), and of no other. Its pages are kept for as long as
/// that lives.
#[derive(Clone)]
pub struct Checkpoint {
    rank: Rank,
    cue: Cue,
}

#[derive(Default)]
pub(crate) struct Checkpoints<'a> {
    rewinder: Rewinder,
    /// By position.
    own: BTreeMap<u64, Checkpoint>,
    lasting: BTreeMap<u64, Checkpoint>,
    /// Those that callers hold.
    lent: BTreeSet<Rank>,
    pub landmarks: Landmarks,
    pub pace: Pace,
    /// If it is to be added to.
    index: Option<Index<'a>>,
    /// The most room, whatever memory the trace claims for its guest.
    budget: u64,
}

impl Checkpoint {
    fn here(machine: &Machine, log: &Logged) -> Self {
        let rank = (
            machine.retired().unwrap_or(0),
            2 * log.tally.events + u64::from(log.over),
        );
        Self {
            rank,
            cue: log.cue(machine),
        }
    }
}

impl<'a> Checkpoints<'a> {
    pub fn new(log: &Logged, index: Option<Index<'a>>, budget: u64) -> Self {
        let mut this = Self {
            landmarks: Landmarks::from(log.tally.landmarks),
            budget,
            ..Self::default()
        };
        let Some(index) = index else { return this };
        let notes;
        (this.rewinder, notes) = Rewinder::with_index(index.store, index.key);
        for (rank, note) in notes {
            let Ok((cue, landmarks)) = postcard::from_bytes(&note) else {
                break;
            };
            this.lasting.insert(rank.0, Checkpoint { rank, cue });
            this.landmarks.extend(landmarks);
        }
        tracing::debug!(index = %index.key, checkpoints = this.lasting.len(), "opened the index");
        this.pace = Pace::new(index.spacing, this.lasting.keys().next_back().copied());
        this.index = index.spacing.is_some().then_some(index);
        this
    }

    /// The index alone, for another thread to replay from.
    pub fn share(&self) -> Checkpoints<'static> {
        let rewinder = self.rewinder.share();
        let lasting = self.lasting.clone();
        let landmarks = self.landmarks.clone();
        Checkpoints {
            rewinder,
            lasting,
            landmarks,
            budget: self.budget,
            ..Checkpoints::default()
        }
    }

    /// Makes one that the caller keeps.
    pub fn lend(&mut self, machine: &mut Machine, log: &Logged) -> Result<Checkpoint, CpuError> {
        let checkpoint = Checkpoint::here(machine, log);
        self.rewinder.save(machine, checkpoint.rank)?;
        self.lent.insert(checkpoint.rank);
        Ok(checkpoint)
    }

    /// Makes one of its own.
    pub fn add(&mut self, machine: &mut Machine, log: &Logged) -> Result<(), CpuError> {
        let checkpoint @ Checkpoint {
            rank: (here, _), ..
        } = Checkpoint::here(machine, log);
        self.pace
            .own(|| self.rewinder.save(machine, checkpoint.rank))?;
        if !self.lasting.contains_key(&here) {
            self.own.entry(here).or_insert(checkpoint);
        }
        let room = LEAST_ROOM.max(4 * machine.ram.size()).min(self.budget);
        while (self.own.len() > CHECKPOINTS_CACHED || self.rewinder.bytes() > room)
            && let Some(victim) = least_missed(&Vec::from_iter(self.own.keys().copied()), here)
        {
            let victim = self
                .own
                .remove(&victim)
                .filter(|victim| !self.lent.contains(&victim.rank));
            victim.inspect(|victim| self.rewinder.remove(victim.rank));
        }
        Ok(())
    }

    /// Whether to [`offer`](Self::offer) a state that has this position.
    pub fn look(&mut self, position: u64) -> bool {
        self.pace.look(position)
    }

    /// Makes whichever kind is due, unless the replay could not go on from here.
    pub fn offer(&mut self, machine: &mut Machine, log: &Logged) -> Result<(), CpuError> {
        if !machine.cpu.settled()? || machine.ending().is_some() || log.next_event().is_none() {
            return Ok(());
        }
        if let Some(index) = self.index.as_ref().filter(|_| self.pace.is_lasting_due()) {
            let Checkpoint { rank, cue } = Checkpoint::here(machine, log);
            let last = self
                .lasting
                .values()
                .next_back()
                .map(|last| last.cue.tally.landmarks);
            let note =
                postcard::to_allocvec(&(&cue, self.landmarks.between(last, cue.tally.landmarks)))?;
            let fits = |size| index.has_room(size, cue.tally.events);
            if self
                .pace
                .lasting(|| self.rewinder.keep(machine, rank, note, fits))?
            {
                tracing::trace!(at = rank.0, "added a checkpoint to the index");
                self.own.remove(&rank.0);
                self.lasting.insert(rank.0, Checkpoint { rank, cue });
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
        log: &mut Logged,
        to: Checkpoint,
    ) -> Result<(), ReplayError> {
        self.rewinder.restore(machine, to.rank)?;
        self.pace.restored();
        log.go_to(to.cue, machine)
    }

    /// Checks that the replay has run into exactly the state of a checkpoint.
    pub fn confirm(
        &mut self,
        machine: &mut Machine,
        log: &Logged,
        that: &Checkpoint,
    ) -> Result<(), CpuError> {
        let here = Checkpoint::here(machine, log);
        let same = here.rank == that.rank && here.cue.is(&that.cue);
        if same {
            self.rewinder.confirm(machine, that.rank)
        } else {
            Err(DamagedIndex.into())
        }
    }

    /// Those of the index, with their positions.
    pub fn lasting(&self) -> impl Iterator<Item = (u64, Checkpoint)> {
        self.lasting
            .iter()
            .map(|(&position, checkpoint)| (position, checkpoint.clone()))
    }

    /// Whether the index says that a replay gets past the event that follows this many.
    pub fn promises(&self, events: u64) -> bool {
        self.lasting
            .values()
            .next_back()
            .is_some_and(|last| last.cue.tally.events > events)
    }

    /// Forgets all that may have come from the index, which is all but the first checkpoint.
    pub fn discard_index(&mut self, machine: &mut Machine) {
        self.rewinder.discard_index(machine);
        self.own = self.own.pop_first().into_iter().collect();
        self.lasting.clear();
        self.landmarks.clear();
        self.pace.start_over();
    }

    pub fn first(&self) -> Option<u64> {
        self.own.keys().next().copied()
    }

    /// The one to set out from, with its position.
    pub fn nearest(&self, at: u64) -> Option<(u64, Checkpoint)> {
        let own = self.own.range(..=at).next_back()?;
        let lasting = self.lasting.range(..at.saturating_sub(RUN_UP)).next_back();
        let (&position, checkpoint) = lasting.filter(|lasting| lasting.0 > own.0).unwrap_or(own);
        Some((position, checkpoint.clone()))
    }

    /// The position of the last one at which the guest's clock had not passed this time, or else 0.
    pub fn last_before(&self, time: Duration) -> u64 {
        let all = self.own.iter().chain(&self.lasting);
        let early = all.filter(|(_, checkpoint)| {
            u128::from(checkpoint.cue.tally.nanoseconds) <= time.as_nanos()
        });
        early.map(|(&position, _)| position).max().unwrap_or(0)
    }

    /// Whether those around `window` prove that nothing was stored in these frames during it.
    pub fn untouched(&self, window: &Range<u64>, mut frames: impl Iterator<Item = Frame>) -> bool {
        let kinds = [&self.own, &self.lasting];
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
fn least_missed(positions: &[u64], here: u64) -> Option<u64> {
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
                let victim = least_missed(&positions, here).unwrap();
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
        assert_eq!(least_missed(&[0, 7], 7), None);
    }
}
