//! A replay from one origin until it ends or diverges. It can be paused anywhere on the way.

use std::cell::Cell;
use std::cmp::Ordering;

use reprise_emulator::{Emulator, host};
use reprise_pc::{Machine, Observer};
use reprise_schema::{Engine, Event, Header, Tally};
use reprise_store::{Store, StoreError};

use crate::logged::{Halt, Logged, Playback};
use crate::{At, Cause, Difference, Goal, Origin, ReplayError, Sink, Verdict};

pub struct Stretch<'a> {
    pub machine: Machine<'a>,
    header: &'a Header,
    pub store: &'a Store,
    log: Logged<'a>,
    same_transcendentals: bool,
    /// Whether an earlier divergence of this replay has had the images checked.
    images_sound: &'a Cell<bool>,
}

impl<'a> Stretch<'a> {
    pub(crate) fn new(
        emulator: &'a mut Emulator,
        store: &'a Store,
        origin: &Origin<'a>,
        images_sound: &'a Cell<bool>,
    ) -> Result<Self, ReplayError> {
        let header = &origin.trace.header;
        let same_transcendentals =
            emulator.profile().float.transcendentals == host::measurement().profile.float.transcendentals;
        let machine = origin.checkpoint.start(emulator, header, store, origin.retired)?;
        let log = Logged::new(origin.entries.clone(), origin.tally.clone(), header.engine, &machine);
        Ok(Self { machine, header, store, log, same_transcendentals, images_sound })
    }

    /// Instructions retired.
    pub fn position(&self) -> u64 {
        self.machine.retired().expect("the emulator counts")
    }

    fn compared_with(&self, at: At) -> Ordering {
        match at {
            At::Count(count) => self.position().cmp(&count),
            At::Time(time) => u128::from(self.tally().nanoseconds).cmp(&time.as_nanos()),
        }
    }

    pub fn has_reached(&self, at: At) -> bool {
        self.compared_with(at).is_ge()
    }

    pub fn has_passed(&self, at: At) -> bool {
        self.compared_with(at).is_gt()
    }

    /// Of the trace's events up to here.
    pub fn tally(&self) -> &Tally {
        &self.log.tally
    }

    /// The event that the guest is on its way to.
    pub fn next_event(&self) -> Option<&Event> {
        self.log.next_event()
    }

    /// Runs on. Returns `None` at the goal, and otherwise why it can go no further.
    pub fn run(
        &mut self,
        goal: Goal,
        sink: Sink,
        observer: &mut dyn Observer,
    ) -> Result<Option<Verdict>, ReplayError> {
        let mut inputs = Playback { log: &mut self.log, goal, sink, reached: false };
        Ok(match self.machine.run(&mut inputs, observer) {
            Ok(()) if inputs.reached => None,
            Ok(()) => Some(self.log.tally.ending.map_or(Verdict::Incomplete, Verdict::Verified)),
            Err(Halt::Failed(error)) => return Err(error),
            Err(Halt::Diverged(differences)) => {
                let (cause, state) = (self.likely_cause(&differences)?, self.machine.cpu.state()?);
                Some(Verdict::Diverged(Box::new(self.log.divergence(
                    self.position(),
                    &state,
                    differences,
                    cause,
                ))))
            }
        })
    }

    fn likely_cause(&self, differences: &[Difference]) -> Result<Cause, StoreError> {
        if let [Difference::Unrecordable(_), ..] = differences {
            return Ok(Cause::Unrecordable);
        }
        // Hashing every image before each replay would cost more than a short run, so it waits until now.
        if !self.images_sound.get() {
            for image in self.header.images().into_iter().filter(|&image| image != self.header.kernel.hash) {
                self.store.verify(image)?;
            }
            self.images_sound.set(true);
        }
        Ok(match self.header.engine {
            _ if !self.same_transcendentals && self.machine.cpu.ran_transcendental() => {
                Cause::Transcendentals
            }
            Engine::Kvm => Cause::Hardware,
            Engine::Emu => Cause::Altered,
        })
    }
}
