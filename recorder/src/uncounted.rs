//! What it takes to record a CPU that cannot count: stopping it, and describing where.

use std::sync::Arc;
use std::time::{Duration, Instant};

use reprise_emulator::{Backend, Emulator};
use reprise_pc::cpu::{Cpu, CpuError, Stop, Until, paging};
use reprise_pc::profile::Profile;
use reprise_pc::{Machine, VirtAddr, clock};
use reprise_schema::{PointKind, Word};

use crate::intervals::{POLL_INTERVAL, spacing};
use crate::landmark;
use crate::pacer::{Pacer, StopTimes};
use crate::waker::Waker;

/// The longest wait between landmarks, in nanoseconds. A running guest must log something each
/// second.
const LONGEST_WAIT: u64 = 800_000_000;
/// How long the guest runs on one reading of the host's clock before it may ask for another.
const FRESH: Duration = Duration::from_millis(1);
const HLT: u8 = 0xf4;

/// The recorder's extra state for a CPU that cannot count instructions.
pub(crate) struct UncountedCpu {
    pub pacer: Pacer,
    /// Makes the dry runs that choose a landmark's witnesses.
    dry_runner: Emulator,
    next_landmark: u64,
    /// The CPU has been asked to stop when interruptible ever since a point that the replayer
    /// knows.
    anchored: bool,
    /// Its last run was to stop when interruptible.
    awaited_window: bool,
    /// When the guest's clock goes stale, once it has run since that was raised.
    stale: Option<Instant>,
}

/// What the recorder wants of the CPU's next run. Times are nanoseconds since the start.
pub(crate) struct RunRequest {
    pub now: u64,
    /// Whether an interrupt is waiting.
    pub due: bool,
    /// When to stop at the latest.
    pub check: u64,
    /// When to stop if input arrives.
    pub for_input: u64,
    /// Whether the replayer can find the point that the CPU is at.
    pub at_known_point: bool,
}

impl UncountedCpu {
    pub fn new(
        machine: &Machine,
        kick: Arc<dyn Fn() + Send + Sync>,
        profile: &Profile,
        waker: &Waker,
    ) -> Result<Self, CpuError> {
        let mut dry_runner = Emulator::new(profile.clone(), Backend::Interpreter)?;
        dry_runner.set_cpuid(&machine.model().cpuid)?;
        Ok(Self {
            pacer: Pacer::new(clock::Alarm::of(&machine.ram), kick, waker),
            dry_runner,
            next_landmark: 0,
            anchored: false,
            awaited_window: false,
            stale: None,
        })
    }

    /// How the replayer would find the point at which the CPU has stopped.
    pub fn place(&self, machine: &Machine, stop: &Stop) -> PointKind {
        match stop {
            Stop::Device | Stop::Halt => PointKind::Synchronous,
            _ if machine.ending().is_some() => PointKind::Synchronous,
            Stop::Interruptible if self.anchored && machine.cpu.interruptible() => {
                PointKind::Window
            }
            _ => PointKind::Landmark,
        }
    }

    /// Whether the CPU may have come to this point through a HLT that did not exit, as it does on
    /// AMD's newer CPUs while a window is awaited. A moment must then be logged here, or the
    /// replayer would count that HLT.
    pub fn may_have_skipped_halt(
        &self,
        machine: &mut Machine,
        place: PointKind,
    ) -> Result<bool, CpuError> {
        if !self.awaited_window || place == PointKind::Synchronous || !machine.cpu.interruptible() {
            return Ok(false);
        }
        let state = machine.cpu.state()?;
        let before = VirtAddr(state.rip.wrapping_sub(1));
        let mut byte = [0];
        paging::peek(&machine.ram, state.cr3, before, &mut byte);
        Ok(byte == [HLT])
    }

    /// The witnesses for a landmark here, or `None` if this stop will not do.
    pub fn describe(
        &mut self,
        machine: &mut Machine,
        now: u64,
    ) -> Result<Option<Vec<(Word, u64)>>, CpuError> {
        let is_needed = self.may_have_skipped_halt(machine, PointKind::Landmark)?;
        if !is_needed && (now < self.next_landmark || !machine.cpu.settled()?) {
            return Ok(None);
        }
        let state = machine.cpu.state()?;
        let witnesses = landmark::witnesses(&mut self.dry_runner, &mut machine.ram, &state);
        Ok(witnesses.or(is_needed.then(Vec::new)))
    }

    pub fn clock_raised(&mut self) {
        self.stale = None;
    }

    /// A landmark was begun and finished at these times.
    pub fn described(&mut self, begun: u64, finished: u64) {
        let cost = finished - begun;
        // Even a guest that keeps changing much of its memory must have most of the time.
        self.next_landmark = finished + spacing(cost).max(cost.saturating_mul(4).min(LONGEST_WAIT));
    }

    /// Arms the pacer for the next run, and says what else should end it.
    pub fn until(&mut self, machine: &Machine, stop: &Stop, request: RunRequest) -> Until {
        // Asking for a window where one was just turned down would bring the CPU straight back.
        let anchored = request.at_known_point || self.anchored && *stop == Stop::Paused;
        let worthwhile = anchored || *stop == Stop::Paused && request.now >= self.next_landmark;
        let interruptible = request.due && !machine.cpu.interruptible() && worthwhile;
        self.anchored = anchored && interruptible;
        self.awaited_window = interruptible;
        // A window that the replayer can find is on its way, and needs no alarm.
        let times = if self.anchored {
            [request.now + POLL_INTERVAL; 2]
        } else {
            [request.check, request.for_input]
        };
        let now = Instant::now();
        let instant = |time: u64| now + Duration::from_nanos(time.saturating_sub(request.now));
        let [at, for_input] = times.map(instant);
        let stale = *self.stale.get_or_insert(now + FRESH);
        self.pacer.arm(StopTimes {
            at,
            for_input,
            first_kick: instant(self.next_landmark),
            stale: machine.model().fine_clock.then_some(stale),
        });
        Until {
            interruptible,
            ..Until::default()
        }
    }
}
