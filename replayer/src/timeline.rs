//! A whole trace to move about in, across its gaps.

use std::rc::Rc;

use reprise_emulator::Emulator;
use reprise_schema::Trace;

use crate::stretch::Shared;
use crate::{At, GAPS, Goal, Origin, SeekError, Stretch};

/// Where a stretch diverged.
#[derive(Clone, Copy)]
struct Gap {
    events: u64,
    at: u64,
}

/// A trace that is open for seeking. It holds one [`Stretch`] at a time, and moves to another when
/// a seek crosses a gap.
pub struct Timeline<'a> {
    trace: &'a Trace,
    shared: Rc<Shared<'a>>,
    /// `None` once a stretch has failed to start.
    stretch: Option<Stretch<'a>>,
    /// That stretch's, until it has been moved on in search of the next.
    origin: Option<Origin<'a>>,
    /// Those found so far, and how many come before the stretch.
    gaps: Vec<Gap>,
    behind: usize,
}

impl<'a> Timeline<'a> {
    pub(crate) fn new(
        cpu: &'a mut Emulator,
        shared: Rc<Shared<'a>>,
        trace: &'a Trace,
    ) -> Result<Self, SeekError> {
        let mut timeline = Self {
            trace,
            shared,
            stretch: None,
            origin: None,
            gaps: Vec::new(),
            behind: 0,
        };
        timeline.start(
            cpu,
            Origin::first(trace, timeline.shared.store)?.ok_or(SeekError::NoStart)?,
        )?;
        Ok(timeline)
    }

    /// The stretch that it is in.
    pub fn stretch(&mut self) -> Result<&mut Stretch<'a>, SeekError> {
        self.stretch.as_mut().ok_or(SeekError::NoStart)
    }

    /// Goes to the count `at`, and returns the stretch that has it. A gap in a KVM trace counts no
    /// instructions, and its count stands for the state before it.
    pub fn seek(&mut self, at: u64) -> Result<&mut Stretch<'a>, SeekError> {
        loop {
            self.enter(self.gaps.partition_point(|gap| gap.at < at))?;
            let unexplored = self.behind == self.gaps.len();
            let stretch = self.stretch()?;
            let Err(error) = stretch.seek(at) else {
                return self.stretch();
            };
            match (&error, stretch.diverged) {
                (&SeekError::Beyond { end, .. }, Some(events)) if unexplored => {
                    let Some(origin) = self.origin.take() else {
                        return Err(error);
                    };
                    let Some(next) = origin.after(events, end)? else {
                        return Err(error);
                    };
                    GAPS.check(self.gaps.len() + 1)?;
                    self.gaps.push(Gap { events, at: end });
                    self.restart(next, self.gaps.len())?;
                }
                _ => return Err(error),
            }
        }
    }

    /// Goes as far as the trace replays.
    pub fn seek_to_end(&mut self) -> Result<&mut Stretch<'a>, SeekError> {
        match self.seek(u64::MAX).map(drop) {
            Err(SeekError::Beyond { end, .. }) => self.seek(end),
            sought => sought.and_then(|()| self.stretch()),
        }
    }

    /// The count that `at` stands for. For a time, it has to replay to there, and stays there.
    pub fn count_of(&mut self, at: At) -> Result<u64, SeekError> {
        let time = match at {
            At::Count(count) => return Ok(count),
            At::Time(time) => time,
        };
        let mut from = 0;
        loop {
            let stretch = match self.seek(from).map(drop) {
                Err(SeekError::Before { start, .. }) => self.seek(start),
                Err(SeekError::Beyond { .. }) => {
                    Err(SeekError::Request(format!("the replay stops before {at}")))
                }
                sought => sought.and_then(|()| self.stretch()),
            }?;
            if stretch.has_passed(at) {
                return Err(SeekError::Request(format!(
                    "{at} is before the replay's start or in a gap"
                )));
            }
            stretch.seek(
                stretch
                    .checkpoints
                    .last_before(time)
                    .max(stretch.position()),
            )?;
            match stretch.run(Goal::At(at), &mut |_, _| Ok(()), &mut ())? {
                None => return Ok(stretch.position()),
                Some(_) => from = stretch.position() + 1,
            }
        }
    }

    /// Moves to the stretch that follows this many of the known gaps.
    fn enter(&mut self, behind: usize) -> Result<(), SeekError> {
        if behind == self.behind {
            return Ok(());
        }
        let mut origin = Origin::first(self.trace, self.shared.store)?;
        for gap in &self.gaps[..behind] {
            origin = origin
                .ok_or(SeekError::NoStart)?
                .after(gap.events, gap.at)?;
        }
        self.restart(origin.ok_or(SeekError::NoStart)?, behind)
    }

    fn restart(&mut self, origin: Origin<'a>, behind: usize) -> Result<(), SeekError> {
        let cpu = self.stretch.take().ok_or(SeekError::NoStart)?.machine.cpu;
        self.behind = behind;
        self.start(cpu, origin)
    }

    fn start(&mut self, cpu: &'a mut Emulator, origin: Origin<'a>) -> Result<(), SeekError> {
        let mut stretch = Stretch::new(cpu, Rc::clone(&self.shared), &origin)?;
        stretch.remember()?;
        stretch.checkpoints.pace.seeks = true;
        self.stretch = Some(stretch);
        self.origin = Some(origin);
        Ok(())
    }
}
