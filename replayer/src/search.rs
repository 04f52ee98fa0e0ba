//! Finding the point that a logged moment names.
//!
//! On the `emu` engine a moment has a count of instructions, and the CPU just runs to it. On KVM it
//! has the number of the last synchronous point, and a way to go on from there. A landmark is found
//! by the cheapest test first: translated code compares the registers and a few witness words, then
//! come the hashes of the other registers, and last the digest of memory.

use std::cmp::Ordering;
use std::sync::Arc;

use reprise_pc::cpu::{Cpu, CpuError, Probe, Stop, Until};
use reprise_pc::{VirtAddr, clock};
use reprise_schema::{Action, Fingerprint, Moment, PointKind, Word};

use crate::divergence::{between_cpus, between_memories};
use crate::{Difference, Machine};

/// A search may spend this many instructions for each logged nanosecond: more than any CPU runs.
const RATE: u64 = 32;
const FLOOR: u64 = 1 << 24;
/// The recorder logs something each second that the guest runs, so a longer gap was spent asleep.
const LONGEST_GAP: u64 = 2_000_000_000;
/// And it may look at a lap or hash a page once for each logged nanosecond, since that is the
/// fastest that a CPU could have made them.
const LOOKS_FLOOR: u64 = 1 << 24;
/// The instructions between looks at the budget.
const SLICE: u64 = 1 << 22;

/// Where the guest stands in relation to the next event.
pub(crate) enum Approach {
    Arrived,
    Run(Until),
    Lost(Difference),
}

/// The way from one event to the next. It has a budget, so an event that never comes is no hang.
pub(crate) struct Search {
    /// The [`work`] at which it gives up.
    budget: [i64; 2],
    probe: Option<Arc<Probe>>,
    /// The last lap that passed the probe and the CPU's digests, or else the first that passed the
    /// probe.
    closest: Option<(u64, Fingerprint)>,
}

/// Instructions run, with a REP's iterations at a discount, and pages hashed or moved.
fn work(machine: &Machine) -> [i64; 2] {
    let bulk = machine.cpu.repeated();
    [
        machine.cpu.retired().unwrap_or(0) - bulk + bulk / 16,
        machine.pages_handled(),
    ]
    .map(u64::cast_signed)
}

impl Search {
    pub fn new(machine: &Machine, elapsed: u64) -> Self {
        let elapsed = elapsed.min(LONGEST_GAP);
        Self::resume(
            machine,
            [FLOOR + elapsed * RATE, LOOKS_FLOOR + elapsed].map(u64::cast_signed),
        )
    }

    /// Goes on with what was [`left`](Self::left) of another's budget.
    pub fn resume(machine: &Machine, left: [i64; 2]) -> Self {
        let work = work(machine);
        Self {
            budget: [0, 1].map(|kind| work[kind] + left[kind]),
            probe: None,
            closest: None,
        }
    }

    pub fn left(&self, machine: &Machine) -> [i64; 2] {
        let work = work(machine);
        [0, 1].map(|kind| self.budget[kind] - work[kind])
    }

    /// Runs on, no further than `limit`, unless the guest cannot or the budget is spent.
    pub fn onward(&self, machine: &Machine, limit: u64, until: Until) -> Approach {
        if let Some(ending) = machine.ending() {
            Approach::Lost(Difference::Ended(ending))
        } else if machine.halted() {
            Approach::Lost(Difference::Halted)
        } else if self.left(machine).iter().any(|&left| left < 0) {
            Approach::Lost(Difference::NotFound)
        } else {
            Approach::Run(Until {
                retired: machine.retired().map(|now| limit.min(now + SLICE)),
                ..until
            })
        }
    }

    /// `stop` is why the CPU is where it is. A landmark that has been `resolved` to a count needs
    /// no search.
    pub fn toward(
        &mut self,
        moment: &Moment,
        resolved: Option<u64>,
        machine: &mut Machine,
        stop: &Stop,
    ) -> Result<Approach, CpuError> {
        // With AMD's idle-HLT intercept, a HLT does not exit while the recorder waits for a window.
        // The recorder then logs a moment after it, but cannot count it.
        if matches!(moment.place, PointKind::Window | PointKind::Landmark)
            && machine.halted()
            && machine.synchronous_points().checked_sub(1) == Some(moment.count)
        {
            machine.skip_halt();
        }
        let counted = moment.place == PointKind::Retired;
        let anywhere = Until::default();
        let count = if counted {
            machine.retired().unwrap_or(0)
        } else {
            machine.synchronous_points()
        };
        let limit = if counted { moment.count } else { u64::MAX };
        if count > moment.count {
            return Ok(Approach::Lost(Difference::Passed));
        }
        if let Action::End(ending) = moment.action
            && !ending.is_imposed()
        {
            // A triple fault retires nothing, so there must be room to try one more instruction.
            let arrived = machine.ending() == Some(ending) && count == moment.count;
            return Ok(if arrived {
                Approach::Arrived
            } else {
                self.onward(machine, limit.saturating_add(1), anywhere)
            });
        }
        if let Some(at) = resolved {
            return Ok(match machine.retired().unwrap_or(0).cmp(&at) {
                Ordering::Less => self.onward(machine, at, anywhere),
                Ordering::Equal if count == moment.count && machine.cpu.settled()? => {
                    Approach::Arrived
                }
                _ => Approach::Lost(Difference::Passed),
            });
        }
        Ok(match (moment.place, &moment.proof) {
            _ if count < moment.count => self.onward(machine, limit, anywhere),
            (PointKind::Retired, _) => Approach::Arrived,
            (PointKind::Synchronous, _) if matches!(stop, Stop::Device | Stop::Halt) => {
                Approach::Arrived
            }
            (PointKind::Window, _) if machine.cpu.interruptible() => Approach::Arrived,
            (PointKind::Window, _) => self.onward(
                machine,
                limit,
                Until {
                    interruptible: true,
                    ..anywhere
                },
            ),
            (PointKind::Landmark, Some(proof)) => {
                self.landmark(VirtAddr(moment.mark.rip), proof, machine, stop)?
            }
            (PointKind::Synchronous | PointKind::Landmark, _) => Approach::Lost(Difference::Passed),
        })
    }

    /// The cheapest test comes first: the CPU's own probe, then its digests, and only then
    /// memory's.
    fn landmark(
        &mut self,
        rip: VirtAddr,
        proof: &Fingerprint,
        machine: &mut Machine,
        stop: &Stop,
    ) -> Result<Approach, CpuError> {
        if *stop == Stop::Probe && self.probe.is_some() {
            self.budget[1] -= 1;
            if machine.cpu_digests()? == (proof.float, proof.system) || self.closest.is_none() {
                let here = machine.fingerprint()?;
                if (here.float, here.system, here.memory)
                    == (proof.float, proof.system, proof.memory)
                    && machine.cpu.settled()?
                {
                    return Ok(Approach::Arrived);
                }
                self.closest = Some((machine.retired().unwrap_or(0), here));
            }
        }
        if clock::ticks(&machine.ram) > proof.ticks {
            return Ok(Approach::Lost(Difference::Passed));
        }
        // Translated code cannot test such a word, so it would stop at every lap until the budget
        // was spent.
        if self.probe.is_none() {
            let state = machine.cpu.state()?;
            if proof
                .witnesses
                .iter()
                .any(|&(word, _)| state.word(word, &machine.ram).is_none())
            {
                return Ok(Approach::Lost(Difference::NoWitness));
            }
        }
        let probe = self.probe.get_or_insert_with(|| {
            let words = proof
                .witnesses
                .iter()
                .copied()
                .chain([(Word::Ram(clock::TICKS.0), proof.ticks)]);
            Arc::new(Probe {
                rip,
                gpr: proof.registers,
                words: words.collect(),
            })
        });
        let until = Until {
            probe: Some(Arc::clone(probe)),
            ..Until::default()
        };
        Ok(self.onward(machine, u64::MAX, until))
    }

    /// What is known of why a moment was missed.
    pub fn explain(&self, moment: &Moment, machine: &Machine) -> Vec<Difference> {
        let (Some((at, closest)), Some(proof)) = (&self.closest, &moment.proof) else {
            return Vec::new();
        };
        [
            vec![Difference::Closest(*at)],
            between_cpus(proof, closest),
            between_memories(proof, closest, &machine.ram),
        ]
        .concat()
    }
}
