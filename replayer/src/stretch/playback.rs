//! Steering the machine by the log: the replayer's side of the run loop.
//!
//! Each plan looks at the next logged event. If the guest has not reached it, the CPU is sent
//! towards it. If it has, its state is checked against the log, the event is applied, and the next
//! one is looked at.

use reprise_emulator::Emulator;
use reprise_pc::abi::Stream;
use reprise_pc::cpu::{Stop, Until};
use reprise_pc::{Inputs, Plan, Planner, Question, clock};
use reprise_schema::{Engine, Event, Kind, Moment, PointKind};

use super::observer::{self, Observer};
use crate::checkpoints::Checkpoints;
use crate::log::{Abort, Log};
use crate::search::Approach;
use crate::{At, Difference, Goal, Machine, Progress, ReplayError, Sink};

/// Plays the log as far as one goal.
pub(crate) struct Playback<'a, 'log, 'sink> {
    pub log: &'a mut Log<'log>,
    pub checkpoints: &'a mut Checkpoints<'log>,
    pub gives_up: &'a dyn Fn(Progress) -> bool,
    pub goal: Goal,
    pub sink: Sink<'sink>,
    pub reached: bool,
    /// The position at the last plan.
    pub planned: u64,
}

impl Playback<'_, '_, '_> {
    /// Whether to pause before the machine acts on `event`, which it has or has not arrived at.
    fn pauses(&self, machine: &Machine, event: &Event, arrived: bool) -> bool {
        match self.goal {
            Goal::At(At::Count(count)) => machine.retired() >= Some(count),
            Goal::At(At::Time(time)) => arrived && u128::from(event.time) > time.as_nanos(),
            Goal::End | Goal::Proof => self.reached,
        }
    }

    fn follow_log(&mut self, machine: &mut Machine, stop: &Stop) -> Result<Plan, Abort> {
        if let Stop::Unrecordable(instruction) = stop {
            return Err(Difference::Unrecordable(instruction.clone()).into());
        }
        let position = machine.retired().unwrap_or(0);
        if (self.gives_up)(Progress {
            at: position,
            time: self.log.tally.nanoseconds,
        }) {
            return Err(Abort::Failed(ReplayError::Interrupted));
        }
        if machine.alarm_rang() && self.log.engine == Engine::Kvm {
            self.log.pass_alarm(machine)?;
        }
        // Only the first state that has a count may stand for it.
        if std::mem::replace(&mut self.planned, position) < position
            && self.checkpoints.is_due_at(position)
        {
            self.log.next = self.log.take_next(machine)?;
            self.checkpoints.offer(machine, self.log)?;
        }
        while let Some((event, mut search)) = self.log.take_next(machine)? {
            let landmark = matches!(
                event.kind,
                Kind::Moment(Moment {
                    place: PointKind::Landmark,
                    ..
                })
            );
            let number = landmark.then_some(self.log.tally.landmarks);
            let progress = match &event.kind {
                Kind::Alarm { ticks } if clock::ticks(&machine.ram) > *ticks => {
                    Approach::Lost(Difference::Passed)
                }
                Kind::Alarm { ticks } => {
                    self.log.alarm.set(*ticks);
                    search.onward(machine, u64::MAX, Until::default())
                }
                Kind::Input { .. } => search.onward(machine, u64::MAX, Until::default()),
                Kind::Moment(moment) => {
                    let resolved = number.and_then(|number| self.checkpoints.landmarks.get(number));
                    search.toward(moment, resolved, machine, stop)?
                }
            };
            let pauses = self.pauses(machine, &event, matches!(progress, Approach::Arrived));
            match (progress, &event.kind) {
                (Approach::Lost(why), Kind::Moment(moment)) => {
                    return Err(Abort::Diverged(
                        [vec![why], search.explain(moment, machine)].concat(),
                    ));
                }
                (Approach::Lost(why), _) => return Err(why.into()),
                _ if pauses => {
                    self.log.next = Some((event, search));
                    self.reached = true;
                    return Ok(Plan::Finish);
                }
                (Approach::Run(mut until), _) => {
                    if let Goal::At(At::Count(count)) = self.goal {
                        until.retired = until.retired.min(Some(count));
                    }
                    self.log.next = Some((event, search));
                    return Ok(Plan::Run(until));
                }
                (Approach::Arrived, Kind::Moment(moment)) => {
                    self.log.verify(moment, machine)?;
                    self.log.act(moment, event.time, machine)?;
                    self.log.tally.add(&event);
                    number.inspect(|&number| self.checkpoints.landmarks.resolve(number, position));
                    self.reached = self.goal == Goal::Proof && moment.proof.is_some();
                }
                (Approach::Arrived, _) => unreachable!("only a moment is arrived at"),
            }
        }
        Ok(Plan::Finish)
    }
}

impl Inputs for Playback<'_, '_, '_> {
    type Error = Abort;

    fn answer(&mut self, question: Question) -> Result<Vec<u8>, Abort> {
        match self.log.next.take() {
            Some((
                ref event @ Event {
                    kind: Kind::Input { source, ref bytes },
                    ..
                },
                _,
            )) if source == question.source() => {
                self.log.tally.add(event);
                Ok(bytes.clone())
            }
            _ => Err(Difference::Question(question.source()).into()),
        }
    }

    fn output(&mut self, stream: Stream, bytes: &[u8]) -> Result<(), Abort> {
        (self.sink)(stream, bytes).map_err(|error| Abort::Failed(ReplayError::Output(error)))
    }
}

/// A playback that is shown to an observer.
pub(crate) struct Observed<'a, 'p, 'log, 'sink> {
    pub playback: &'a mut Playback<'p, 'log, 'sink>,
    pub observer: &'a mut dyn Observer,
}

impl Planner<'_, Emulator> for Observed<'_, '_, '_, '_> {
    type Error = Abort;

    fn plan(&mut self, machine: &mut Machine, stop: &Stop) -> Result<Plan, Abort> {
        let plan = self.playback.follow_log(machine, stop);
        observer::show_devices(machine, self.observer)?;
        plan
    }

    fn run_cpu(&mut self, machine: &mut Machine, until: Until) -> Result<Stop, Abort> {
        observer::run_cpu(machine, self.playback, self.observer, until)
    }
}
