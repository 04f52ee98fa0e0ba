//! A replay from one origin until it ends or diverges. It can be paused anywhere on the way.

mod observer;
mod playback;
mod seek;

use std::cell::Cell;
use std::cmp::Ordering;
use std::rc::Rc;

pub use observer::{Observer, View};
use playback::{Observed, Playback};
use reprise_emulator::{Emulator, host};
use reprise_pc::cpu::{Cpu, CpuError};
use reprise_pc::profile::float::Transcendentals;
use reprise_schema::{Engine, Event, Tally, Trace};
use reprise_store::{Store, StoreError};
pub use seek::SeekError;

use crate::checkpoints::Checkpoints;
use crate::index::Index;
use crate::log::{Abort, Log};

use crate::origin::temp_budget;

use crate::{At, Cause, Difference, Goal, Machine, Origin, Progress, ReplayError, Sink, Verdict};

/// What the stretches of one replay have in common.
pub(crate) struct Shared<'a> {
    pub store: &'a Store,
    index: Option<Index<'a>>,
    gives_up: &'a dyn Fn(Progress) -> bool,
    same_transcendentals: bool,
    /// Whether an earlier divergence has had the images checked.
    images_sound: Cell<bool>,
}

impl<'a> Shared<'a> {
    pub fn new(
        store: &'a Store,
        index: Option<Index<'a>>,
        gives_up: &'a dyn Fn(Progress) -> bool,
        emulator: &Emulator,
    ) -> Rc<Self> {
        let native = host::measurement().profile.float.transcendentals;
        let same_transcendentals =
            [Transcendentals::Portable, native].contains(&emulator.profile().float.transcendentals);
        Rc::new(Self {
            store,
            index,
            gives_up,
            same_transcendentals,
            images_sound: Cell::new(false),
        })
    }
}

/// An unbroken part of a replay: from the trace's start or a keyframe, to its end or a divergence.
pub struct Stretch<'a> {
    pub machine: Machine<'a>,
    pub trace_file: &'a Trace,
    shared: Rc<Shared<'a>>,
    /// The [name](Origin::name) of its origin.
    pub(crate) origin: (u64, u64),
    pub(crate) log: Log<'a>,
    pub(crate) checkpoints: Checkpoints<'a>,
    /// Once it has been there: where it stops, and after how many events if that is by diverging.
    pub(crate) end: Option<u64>,
    pub(crate) diverged: Option<u64>,
}

impl<'a> Stretch<'a> {
    pub(crate) fn new(
        cpu: &'a mut Emulator,
        shared: Rc<Shared<'a>>,
        origin: &Origin<'a>,
    ) -> Result<Self, ReplayError> {
        let trace_file = origin.trace;
        let header = &origin.trace.header;
        let machine = origin
            .checkpoint
            .start(cpu, header, shared.store, origin.retired)?;
        let log = Log::new(
            origin.entries.clone(),
            origin.tally.clone(),
            header.engine,
            &machine,
        );
        let index = shared.index.as_ref().map(|index| index.of_stretch(origin));
        let checkpoints = Checkpoints::new(&log, index, temp_budget(trace_file, shared.store));
        Ok(Self {
            machine,
            trace_file,
            shared,
            origin: origin.name(),
            log,
            checkpoints,
            end: None,
            diverged: None,
        })
    }

    pub fn store(&self) -> &'a Store {
        self.shared.store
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

    /// Whether the replay is at `at`, or beyond it.
    pub fn has_reached(&self, at: At) -> bool {
        self.compared_with(at).is_ge()
    }

    /// Whether the replay is beyond `at`.
    pub fn has_passed(&self, at: At) -> bool {
        self.compared_with(at).is_gt()
    }

    /// The totals of the trace's events up to here.
    pub fn tally(&self) -> &Tally {
        &self.log.tally
    }

    /// The event that the guest is on its way to.
    pub fn next_event(&self) -> Option<&Event> {
        self.log.next_event()
    }

    /// Runs on, checking each logged event. Every replay and seek goes through here. Returns `None`
    /// at the goal, and otherwise why it can go no further.
    pub fn run(
        &mut self,
        goal: Goal,
        sink: Sink,
        observer: &mut dyn Observer,
    ) -> Result<Option<Verdict>, ReplayError> {
        let planned = self.position();
        let log = &mut self.log;
        let checkpoints = &mut self.checkpoints;
        checkpoints.pace.resume(planned);
        let gives_up = self.shared.gives_up;
        let mut playback = Playback {
            log,
            checkpoints,
            gives_up,
            goal,
            sink,
            reached: false,
            planned,
        };
        // The first plan may deliver packets before the CPU runs.
        observer::watch_devices(&mut self.machine, observer.hooks());
        let outcome = self.machine.run(&mut Observed {
            playback: &mut playback,
            observer,
        });
        if outcome.is_ok() && playback.reached {
            return Ok(None);
        }
        self.log.over = true;
        if !matches!(outcome, Err(Abort::Failed(_))) {
            self.end = Some(self.position());
        }
        Ok(match outcome {
            Ok(()) => Some(
                self.log
                    .tally
                    .ending
                    .map_or(Verdict::Incomplete, Verdict::Verified),
            ),
            Err(Abort::Failed(error)) => return Err(error),
            Err(Abort::Diverged(differences)) => {
                let cause = self.likely_cause(&differences)?;
                let state = self.machine.cpu.state()?;
                if self.checkpoints.index_passes(self.log.tally.events) {
                    self.discard_index();
                    return Err(ReplayError::Index);
                }
                self.diverged = Some(self.log.tally.events);
                Some(Verdict::Diverged(Box::new(self.log.divergence(
                    self.position(),
                    &state,
                    differences,
                    cause,
                ))))
            }
        })
    }

    /// Removes an index that proved wrong. The stretch must seek or be restored before it runs
    /// again.
    pub(crate) fn discard_index(&mut self) {
        tracing::debug!("discarding an index that proved wrong");
        self.checkpoints.discard_index(&mut self.machine);
        self.log.over = true;
        self.end = None;
        self.diverged = None;
    }

    /// Lets `observer` look at the machine as it is now. To look for yourself, pass `&mut ()`.
    pub fn show<T>(
        &mut self,
        observer: &mut dyn Observer,
        look: impl FnOnce(&mut dyn Observer, &View) -> T,
    ) -> Result<T, CpuError> {
        observer::show(&mut self.machine, observer, look)
    }

    fn likely_cause(&self, differences: &[Difference]) -> Result<Cause, StoreError> {
        if let [Difference::Unrecordable(_), ..] = differences {
            return Ok(Cause::Unrecordable);
        }
        // An image is mapped once it has been checked, and may have been damaged since.
        let Shared {
            store,
            same_transcendentals,
            images_sound,
            ..
        } = &*self.shared;
        let header = &self.trace_file.header;
        if !images_sound.get() {
            for image in header
                .images()
                .into_iter()
                .filter(|&image| image != header.kernel.hash)
            {
                store.verify(image)?;
            }
            images_sound.set(true);
        }
        Ok(match header.engine {
            _ if !same_transcendentals && self.log.ran_transcendental(&self.machine) => {
                Cause::Transcendentals
            }
            Engine::Kvm => Cause::Hardware,
            Engine::Emu => Cause::Altered,
        })
    }
}
