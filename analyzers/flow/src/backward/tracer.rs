//! The walk back through time.

use std::collections::BTreeMap;
use std::ops::{Range, RangeBounds};

use reprise_pc::{PhysAddr, clock};
use reprise_replayer::{SeekError, Stretch};

use super::graph::Dependent;
use super::registers::{RegisterSet, Writes};
use super::window::{self, Record, RecordedStep};
use super::{Budget, Byte, Effect, Flow, Hop, How, Place, Step, Touch, skim};

/// A table's index may itself come from a table, so many deep.
const LOOK_UPS: usize = 3;

/// A byte whose last writer is sought.
struct Wanted {
    byte: Byte,
    dependents: Vec<Dependent>,
    /// The operations between it and the caller.
    depth: u32,
}

/// A load in user mode whose index has not been followed.
struct Load {
    hop: usize,
    at: u64,
    index: Vec<Byte>,
    depth: u32,
}

/// The state of one backward trace: the bytes still wanted, and the hops found so far.
struct Tracer<'a> {
    flow: Flow,
    budget: Budget,
    boundary: &'a mut dyn FnMut(&Step, Touch, &Byte) -> bool,
    ram: Vec<Range<u64>>,
    wanted: BTreeMap<Place, Wanted>,
    /// Those that are wanted as of earlier positions.
    waiting: BTreeMap<u64, Vec<Wanted>>,
    loads: Vec<Load>,
}

fn places(span: Range<PhysAddr>) -> Range<Place> {
    Place::Memory(span.start)..Place::Memory(span.end)
}

pub(super) fn trace(
    stretch: &mut Stretch,
    at: u64,
    bytes: &[Byte],
    budget: Budget,
    boundary: &mut dyn FnMut(&Step, Touch, &Byte) -> bool,
) -> Result<Flow, SeekError> {
    let asked = |(index, &byte)| Wanted {
        byte,
        dependents: vec![Dependent::Caller(index)],
        depth: 0,
    };
    let waiting = [(at, bytes.iter().enumerate().map(asked).collect())].into();
    let flow = Flow::new(bytes.len());
    let ram = stretch.machine.ram.ranges().collect();
    let mut tracer = Tracer {
        flow,
        budget,
        boundary,
        ram,
        wanted: BTreeMap::new(),
        waiting,
        loads: Vec::new(),
    };
    let mut writes = Writes::default();
    tracer.sweep(stretch, &mut writes)?;
    // Only once an entry's own trail is known does it show whether its index matters.
    for _ in 0..LOOK_UPS {
        let explained = tracer.flow.leads_to(|how| matches!(how, How::Boundary(_)));
        for Load {
            hop,
            at,
            index,
            depth,
        } in tracer.loads.drain(..).filter(|load| !explained[load.hop])
        {
            let wanted = index.into_iter().map(|byte| Wanted {
                byte,
                dependents: vec![Dependent::Index(hop)],
                depth,
            });
            tracer.waiting.entry(at).or_default().extend(wanted);
        }
        tracer.sweep(stretch, &mut writes)?;
    }
    Ok(tracer.flow.prune())
}

impl Tracer<'_> {
    /// Goes back until nothing is wanted.
    fn sweep(&mut self, stretch: &mut Stretch, writes: &mut Writes) -> Result<(), SeekError> {
        let start = stretch.start();
        let mut now = u64::MAX;
        loop {
            self.wake(now);
            let next = self.waiting.last_key_value().map(|(&at, _)| at);
            if self.wanted.is_empty() {
                let Some(next) = next else { return Ok(()) };
                now = next;
            } else if now == start || self.budget.steps == 0 || self.flow.size() >= self.budget.hops
            {
                stretch.seek(now)?;
                let step = stretch.show(&mut (), |_, view| window::step_at(view))?;
                let how = if now == start {
                    How::Start
                } else {
                    How::Unfollowed
                };
                self.end_all(.., &step, how);
                self.wake(0);
                self.end_all(.., &step, How::Unfollowed);
            } else {
                let floor = next.unwrap_or(start);
                now = skim::quiet_since(
                    stretch,
                    floor..now,
                    self.registers(),
                    self.memory(),
                    writes,
                )?;
                if now > floor {
                    let from = start.max(now.saturating_sub(window::LENGTH));
                    self.budget.steps = self.budget.steps.saturating_sub(now - from);
                    self.undo_all(&window::record(stretch, from..now)?, writes);
                    now = from;
                }
            }
        }
    }

    fn registers(&self) -> RegisterSet {
        RegisterSet::of(
            self.wanted
                .range(..Place::Memory(PhysAddr(0)))
                .map(|(&place, _)| place),
        )
    }

    fn memory(&self) -> impl Iterator<Item = PhysAddr> {
        self.wanted.keys().filter_map(|place| {
            if let Place::Memory(address) = place {
                Some(*address)
            } else {
                None
            }
        })
    }

    fn wake(&mut self, now: u64) {
        while let Some(due) = self.waiting.last_entry().filter(|due| *due.key() >= now) {
            let (at, due) = due.remove_entry();
            due.into_iter().for_each(|wanted| {
                self.want(
                    wanted,
                    &Step {
                        at,
                        ..Step::default()
                    },
                )
            });
        }
    }

    /// `reader` is the step that reads it.
    fn want(&mut self, new: Wanted, reader: &Step) {
        let is_device = |address: PhysAddr| {
            (clock::TICKS..clock::ALARM + 8).contains(&address)
                || !self.ram.iter().any(|ram| ram.contains(&address.0))
        };
        let end = match new.byte.place {
            Place::Memory(_)
                if new.byte.address.is_some()
                    && (self.boundary)(reader, Touch::Read, &new.byte) =>
            {
                Some(How::Boundary(Touch::Read))
            }
            Place::Memory(address) if is_device(address) => Some(How::Device),
            _ => (new.depth > self.budget.depth || self.flow.size() >= self.budget.hops)
                .then_some(How::Unfollowed),
        };
        if let Some(how) = end {
            self.flow.add(
                Hop {
                    step: reader.clone(),
                    byte: new.byte,
                    how,
                },
                &[],
                &new.dependents,
            );
        } else {
            let known = self.wanted.entry(new.byte.place).or_insert(Wanted {
                dependents: Vec::new(),
                ..new
            });
            known.dependents.extend(new.dependents);
            known.depth = known.depth.min(new.depth);
        }
    }

    fn end_all(&mut self, places: impl RangeBounds<Place>, step: &Step, how: How) {
        for (
            _,
            Wanted {
                byte, dependents, ..
            },
        ) in self.wanted.extract_if(places, |_, _| true)
        {
            self.flow.add(
                Hop {
                    step: step.clone(),
                    byte,
                    how,
                },
                &[],
                &dependents,
            );
        }
    }

    fn undo_all(&mut self, records: &[Record], writes: &mut Writes) {
        for happening in records.iter().rev() {
            match happening {
                Record::Transfer(step, span) => {
                    self.end_all(places(span.clone()), step, How::Device)
                }
                Record::Step(stepped) => {
                    self.wake(stepped.at + 1);
                    if self.may_concern(stepped, writes) {
                        self.undo(stepped);
                    }
                }
            }
        }
    }

    /// Far quicker than working out the step's effects.
    fn may_concern(&self, stepped: &RecordedStep, writes: &mut Writes) -> bool {
        let registers = self.registers();
        let mut stores = stepped
            .executed
            .accesses
            .iter()
            .filter(|access| access.is_write());
        let code = stepped.executed.code().unwrap_or_default();
        let mut written = || writes.of(code, stepped.executed.bitness);
        stores.any(|store| self.wanted.range(places(store.span())).next().is_some())
            || !registers.is_empty() && written().meets(registers)
    }

    fn undo(&mut self, stepped: &RecordedStep) {
        let found = |effect: Effect| Some((self.wanted.remove(&effect.to.place)?, effect));
        let found: Vec<_> = stepped
            .transition()
            .effects()
            .into_iter()
            .filter_map(found)
            .collect();
        let mut step = if found.is_empty() {
            return;
        } else {
            stepped.describe()
        };
        for (
            wanted,
            Effect {
                to: byte,
                mut how,
                mut from,
                index,
            },
        ) in found
        {
            step.at = stepped.iteration(&byte);
            if byte.address.is_some() && (self.boundary)(&step, Touch::Write, &byte) {
                how = How::Boundary(Touch::Write);
                from = Vec::new();
            }
            let hop = self.flow.add(
                Hop {
                    step: step.clone(),
                    byte,
                    how,
                },
                &from,
                &wanted.dependents,
            );
            let depth = wanted.depth + u32::from(how != How::Copied);
            if step.user && !index.is_empty() {
                self.loads.push(Load {
                    hop,
                    at: stepped.at,
                    index,
                    depth: depth + 1,
                });
            }
            for byte in from {
                self.want(
                    Wanted {
                        byte,
                        dependents: vec![Dependent::Operand(hop)],
                        depth,
                    },
                    &step,
                );
            }
        }
    }
}
