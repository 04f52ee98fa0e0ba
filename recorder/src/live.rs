//! Live [`Inputs`]: the host's clock, entropy and streams, logged as the guest gets them.
//!
//! Nothing that the host does changes the machine except at a logged moment. A timer that has
//! expired, or input that has arrived, waits here until the CPU is at a place that the replayer
//! can find again and can take an interrupt there.

use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use reprise_emulator::{Backend, Emulator};
use reprise_pc::abi::Stream;
use reprise_pc::cpu::{CpuError, Stop, Until};
use reprise_pc::profile::Profile;
use reprise_pc::{Inputs, Machine, Plan, Question, clock};
use reprise_schema::{Action, Ending, Event, Kind, Moment, Place, Tally, Word, Writer};

use crate::error::random;
use crate::pacer::Pacer;
use crate::{RecordError, Streams, landmark};

const MILLISECOND: u64 = 1_000_000;
/// A running guest's state is proven at least this often, which bounds the replayer's search.
const PROOF_INTERVAL: u64 = 1000 * MILLISECOND;
/// The longest that the host goes unheard when the guest has no timer.
const POLL_INTERVAL: u64 = 250 * MILLISECOND;
/// How long a guest has to ring the alarm before it is kicked.
const GRACE: u64 = MILLISECOND;
/// The emulator's instructions between looks at the clock.
const SLICE: u64 = 200_000;

/// Landmarks, and the interrupts of a busy guest, are kept this far apart, given what one costs.
fn spacing(cost: u64) -> u64 {
    cost.saturating_mul(20).min(100 * MILLISECOND)
}

type Result<T> = std::result::Result<T, RecordError>;

/// What it takes to record a CPU that cannot count.
struct Uncounted {
    pacer: Pacer,
    scout: Emulator,
    next_landmark: u64,
    /// The CPU has been asked to stop when interruptible ever since a point that the replayer knows.
    anchored: bool,
}

pub(crate) struct Live<'a> {
    start: Instant,
    streams: &'a mut Streams,
    /// `None` while booting, which is not recorded and ends when the agent is ready.
    log: Option<Writer<&'a mut dyn Write>>,
    tally: Tally,
    timeout: u64,
    next_proof: u64,
    /// The time to which the guest's clock was last raised.
    guest_time: u64,
    /// An interrupt was delivered at that time, and the CPU has not stopped since.
    delivering: bool,
    /// A busy guest gets no interrupt before this. Where exits are slow, it would otherwise spend
    /// all its time in the timer's handler.
    next_interrupt: u64,
    /// The agent found no message, and has this much room for standard input.
    waiting: Option<usize>,
    uncounted: Option<Uncounted>,
}

pub(crate) fn wall_clock() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

impl<'a> Live<'a> {
    pub fn new(
        machine: &Machine,
        profile: &Profile,
        streams: &'a mut Streams,
        log: Option<Writer<&'a mut dyn Write>>,
        timeout: Option<Duration>,
    ) -> Result<Self> {
        let uncounted = match machine.cpu.kicker() {
            Some(kick) => Some(Uncounted {
                pacer: Pacer::new(clock::Alarm::of(&machine.ram), kick),
                scout: Emulator::new(profile.clone(), Backend::Interpreter).map_err(CpuError::from)?,
                next_landmark: 0,
                anchored: false,
            }),
            None => None,
        };
        let timeout = timeout.and_then(|timeout| timeout.as_nanos().try_into().ok()).unwrap_or(u64::MAX);
        let (start, tally) = (Instant::now(), Tally::default());
        Ok(Self {
            start,
            streams,
            log,
            tally,
            timeout,
            next_proof: PROOF_INTERVAL,
            guest_time: 0,
            delivering: false,
            next_interrupt: 0,
            waiting: None,
            uncounted,
        })
    }

    pub fn flush(&mut self) -> Result<()> {
        self.log.as_mut().map_or(Ok(()), Writer::flush).map_err(RecordError::Write)
    }

    pub fn tally(self) -> Tally {
        self.tally
    }

    fn now(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    fn append(&mut self, time: u64, kind: Kind) -> Result<()> {
        let event = Event { time, kind };
        self.tally.add(&event);
        self.log.as_mut().map_or(Ok(()), |log| log.append(event)).map_err(RecordError::Write)
    }

    fn ending(&self, machine: &Machine, now: u64) -> Option<Ending> {
        let interrupted = self.streams.interrupted().then_some(Ending::Interrupted);
        machine.ending().or(interrupted).or((now >= self.timeout).then_some(Ending::TimedOut))
    }

    fn must_wake(&self) -> bool {
        self.waiting.is_some_and(|room| self.streams.has_message(room))
    }

    fn due(&self, machine: &Machine) -> Option<u64> {
        let due = if self.must_wake() { 0 } else { machine.due()? };
        Some(if machine.halted() { due } else { due.max(self.next_interrupt) })
    }

    fn is_due(&self, machine: &Machine, now: u64) -> bool {
        self.due(machine).is_some_and(|due| due <= now)
    }

    /// The latest time at which to look at the machine and the host again.
    fn next_look(&self, machine: &Machine, now: u64) -> u64 {
        self.due(machine).unwrap_or(u64::MAX).min(self.timeout).min(now + POLL_INTERVAL)
    }

    fn place(&self, machine: &Machine, stop: &Stop) -> Place {
        match (&self.uncounted, stop) {
            (None, _) => Place::Retired,
            (_, Stop::Device | Stop::Halt) => Place::Synchronous,
            _ if machine.ending().is_some() => Place::Synchronous,
            (Some(Uncounted { anchored: true, .. }), Stop::Interruptible) if machine.cpu.interruptible() => {
                Place::Window
            }
            _ => Place::Landmark,
        }
    }

    /// The witnesses that this place needs, or `None` if it will not do.
    fn describe(
        &mut self,
        machine: &mut Machine,
        place: Place,
        now: u64,
    ) -> Result<Option<Vec<(Word, u64)>>> {
        let (Place::Landmark, Some(uncounted), Some(_)) = (place, &mut self.uncounted, &self.log) else {
            return Ok(Some(Vec::new()));
        };
        if now < uncounted.next_landmark || !machine.cpu.settled()? {
            return Ok(None);
        }
        Ok(landmark::witnesses(&mut uncounted.scout, &mut machine.ram, &machine.cpu.state()?))
    }

    /// Does whatever is due, if it can be done here. Says whether it logged a moment.
    fn act(&mut self, machine: &mut Machine, place: Place) -> Result<bool> {
        let now = self.now();
        let ending = self.ending(machine, now);
        let advances = machine.cpu.interruptible() && self.is_due(machine, now);
        let proves = self.log.is_some() && now >= self.next_proof && (advances || !machine.halted());
        if ending.is_none() && !advances && !proves {
            return Ok(false);
        }
        let Some(witnesses) = self.describe(machine, place, now)? else { return Ok(false) };

        let (mark, mut proof) = (machine.mark()?, None);
        if self.log.is_some() && (proves || ending.is_some() || place == Place::Landmark) {
            proof = Some(Box::new(reprise_schema::Fingerprint { witnesses, ..machine.fingerprint()? }));
            self.next_proof = now + PROOF_INTERVAL;
        }
        let count = machine.cpu.retired().unwrap_or(machine.synchronous_points());
        let time = self.now();
        let action = match ending {
            Some(ending) => Action::End(ending),
            None if advances => {
                let wake = self.must_wake();
                self.waiting.take_if(|_| wake);
                self.guest_time = time;
                let vector = machine.advance(time, wake)?;
                self.delivering = vector.is_some();
                Action::Advance { wake, vector }
            }
            None => Action::Check,
        };
        if let (Place::Landmark, Some(uncounted)) = (place, &mut self.uncounted) {
            uncounted.next_landmark = time + spacing(time - now);
        }
        self.append(time, Kind::Moment(Moment { place, count, mark, proof, action }))?;
        Ok(true)
    }

    fn until(&mut self, machine: &Machine, stop: &Stop, at_known_point: bool) -> Until {
        let now = self.now();
        let due = self.is_due(machine, now);
        let look = self.next_look(machine, now).max(now);
        let Some(uncounted) = &mut self.uncounted else {
            return Until {
                retired: machine.cpu.retired().map(|count| count + SLICE),
                interruptible: due,
                ..Until::default()
            };
        };

        // Asking for a window where one was just turned down would bring the CPU straight back.
        let anchored = at_known_point || uncounted.anchored && *stop == Stop::Paused;
        let worthwhile = anchored || *stop == Stop::Paused && now >= uncounted.next_landmark;
        let interruptible = due && !machine.cpu.interruptible() && worthwhile;
        uncounted.anchored = anchored && interruptible;
        // A window that the replayer can find is on its way, and needs no alarm.
        let look = if uncounted.anchored { now + POLL_INTERVAL } else { look };
        let at = |time| self.start + Duration::from_nanos(time);
        uncounted.pacer.arm(at(look), at((look + GRACE).max(uncounted.next_landmark)));
        Until { interruptible, ..Until::default() }
    }
}

impl Inputs for Live<'_> {
    type Error = RecordError;

    fn plan(&mut self, machine: &mut Machine, stop: &Stop) -> Result<Plan> {
        if let Some(uncounted) = &self.uncounted {
            uncounted.pacer.disarm();
            if machine.alarm_rang() {
                self.append(self.now(), Kind::Alarm { ticks: clock::ticks(&machine.ram) })?;
            }
        }
        // A handler acknowledges its interrupt first thing, so this is about the cost of an exit.
        if std::mem::take(&mut self.delivering) {
            self.next_interrupt = self.guest_time + spacing(self.now() - self.guest_time);
        }
        if self.log.is_none() && machine.ready() {
            return Ok(Plan::Finish);
        }
        let place = self.place(machine, stop);
        loop {
            let logged = self.act(machine, place)?;
            let now = self.now();
            self.log.as_mut().map_or(Ok(()), |log| log.tick(now)).map_err(RecordError::Write)?;
            if self.tally.ending.is_some() {
                return Ok(Plan::Finish);
            }
            if !machine.halted() {
                return Ok(Plan::Run(self.until(machine, stop, logged || place == Place::Synchronous)));
            }
            self.streams
                .wait(Duration::from_nanos(self.next_look(machine, now).saturating_sub(now)), self.waiting);
        }
    }

    fn answer(&mut self, question: Question) -> Result<Vec<u8>> {
        let bytes = match question {
            Question::Entropy => random::<64>()?.into(),
            // The guest's clock stands where the last interrupt left it, and will catch up.
            Question::WallClock => {
                wall_clock().saturating_sub(self.now() - self.guest_time).to_le_bytes().into()
            }
            Question::Message { room } => {
                let message = self.streams.take_message(room);
                self.waiting = message.is_empty().then_some(room);
                message
            }
        };
        self.append(self.now(), Kind::Input { source: question.source(), bytes: bytes.clone() })?;
        Ok(bytes)
    }

    fn output(&mut self, stream: Stream, bytes: &[u8]) -> Result<()> {
        self.streams.write(stream, bytes);
        Ok(())
    }
}
