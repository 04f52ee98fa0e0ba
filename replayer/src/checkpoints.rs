//! The places that a stretch can go back to, within a budget.

use std::collections::BTreeMap;
use std::ops::Range;

use reprise_pc::cpu::CpuError;
use reprise_pc::{Frame, Machine, Rewinder, Savepoint};

use crate::logged::Logged;

/// Beyond this many, or beyond their room on disk, they are thinned out. The first and the newest stay.
const MOST: usize = 512;
/// The room is four times the guest's memory, and at least this.
const LEAST_ROOM: u64 = 2 << 30;

/// A state of a [`Stretch`](crate::Stretch), and of no other.
pub struct Checkpoint<'a> {
    machine: Savepoint,
    log: Logged<'a>,
}

pub(crate) struct Checkpoints<'a> {
    room: u64,
    rewinder: Rewinder,
    by_position: BTreeMap<u64, Checkpoint<'a>>,
}

impl<'a> Checkpoints<'a> {
    pub fn new(machine: &Machine) -> Self {
        let (rewinder, by_position) = Default::default();
        Self { room: LEAST_ROOM.max(4 * machine.ram.size()), rewinder, by_position }
    }

    /// Makes one that the caller keeps.
    pub fn save(&mut self, machine: &mut Machine, log: &Logged<'a>) -> Result<Checkpoint<'a>, CpuError> {
        Ok(Checkpoint { machine: self.rewinder.save(machine)?, log: log.copy(machine) })
    }

    pub fn restore(&mut self, machine: &mut Machine, to: &Checkpoint<'a>) -> Result<Logged<'a>, CpuError> {
        self.rewinder.restore(machine, &to.machine).map(|()| to.log.copy(machine))
    }

    /// Restores the one at `position`, which must be there.
    pub fn go_to(&mut self, machine: &mut Machine, position: u64) -> Result<Logged<'a>, CpuError> {
        let to = &self.by_position[&position];
        self.rewinder.restore(machine, &to.machine).map(|()| to.log.copy(machine))
    }

    pub fn insert(&mut self, position: u64, checkpoint: Checkpoint<'a>) {
        self.by_position.insert(position, checkpoint);
        while (self.by_position.len() > MOST || self.rewinder.bytes() > self.room)
            && let Some(victim) = least_missed(&Vec::from_iter(self.by_position.keys().copied()), position)
        {
            self.by_position.remove(&victim);
        }
    }

    pub fn first(&self) -> Option<u64> {
        self.by_position.keys().next().copied()
    }

    /// The position of the last one that is not beyond `at`.
    pub fn nearest(&self, at: u64) -> Option<u64> {
        self.by_position.range(..=at).next_back().map(|(&position, _)| position)
    }

    /// Whether those around `window` prove that nothing was stored in these frames during it.
    pub fn untouched(&self, window: &Range<u64>, mut frames: impl Iterator<Item = Frame>) -> bool {
        let (before, after) = (self.by_position.range(..=window.start), self.by_position.range(window.end..));
        before.rev().zip(after).next().is_some_and(|((_, before), (_, after))| {
            frames.all(|frame| before.machine.shares(&after.machine, frame))
        })
    }
}

/// The position that leaves the smallest hole, where holes count for more the nearer they are to `here`.
/// The root keeps the far ones close enough for a leap to be quick too.
fn least_missed(positions: &[u64], here: u64) -> Option<u64> {
    let loss = |index: usize| {
        let hole = positions.get(index + 1).map_or(u64::MAX, |next| next - positions[index - 1]);
        hole / positions[index].abs_diff(here).isqrt()
    };
    let others = (1..positions.len()).filter(|&index| positions[index] != here);
    others.min_by_key(|&index| loss(index)).map(|index| positions[index])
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
        let holes: Vec<_> = positions.windows(2).map(|pair| (pair[1] - pair[0]) >> 25).collect();
        assert_eq!((positions[0], positions[99]), (0, 5000 << 25));
        assert!(holes.iter().all(|&hole| hole < 200) && holes[98] < 5, "{holes:?}");
        assert_eq!(least_missed(&[0, 7], 7), None);
    }
}
