//! Live [`Inputs`]: the host's clock, entropy, streams and network, logged as the guest gets them.
//!
//! Nothing that the host does changes the machine except at a logged moment. A timer that has
//! expired, or input that has arrived, waits here until the CPU is at a place that the replayer
//! can find again and can take an interrupt there.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use reprise_pc::abi::Stream;
use reprise_pc::cpu::{Stop, Until};
use reprise_pc::profile::Profile;
use reprise_pc::{Arrivals, Inputs, Machine, Plan, Planner, Question, clock};
use reprise_schema::{Action, Ending, Event, Fingerprint, Kind, Moment, PointKind, Tally};

use crate::clock::Clock;
use crate::error::random;
use crate::intervals::{MILLISECOND, POLL_INTERVAL, spacing};
use crate::journal::Journal;
use crate::schedule::{Extent, Save};
use crate::uncounted::{RunRequest, UncountedCpu};
use crate::{Outcome, Progress, RecordError, World};

const REPORT_INTERVAL: u64 = 1000 * MILLISECOND;
/// The emulator's instructions between looks at the clock.
const SLICE: u64 = 200_000;
/// The guest stands still while more bytes of its output than this wait for their reader.
const MAX_UNREAD: usize = 256 << 10;
/// Meanwhile the recorder looks for signals this often.
const SIGNAL_POLL: Duration = Duration::from_millis(50);
/// How long a reader has for the last output, once the time is up or a signal has come.
const FINAL_WAIT: Duration = Duration::from_secs(1);

type Result<T> = std::result::Result<T, RecordError>;

/// Steers a live run, answers its devices from the host, and logs both.
pub(crate) struct Live<'a> {
    clock: Clock,
    pub world: &'a mut World,
    /// In a dialogue, the machine stops at this time, or sooner when the guest has said something.
    pub pause: Option<u64>,
    /// `None` in a run that is not recorded, and ends when the agent is ready.
    journal: Option<Journal<'a>>,
    pub tally: Tally,
    stops: u64,
    timeout: u64,
    /// How long the guest has been halted, in all.
    slept: u64,
    next_report: u64,
    /// The time to which the guest's clock was last raised.
    guest_time: u64,
    /// An interrupt was delivered at that time, and the CPU has not stopped since.
    delivering: bool,
    /// The last moment was followed by a keyframe.
    just_saved: bool,
    /// A busy guest gets no interrupt before this. Where exits are slow, it would otherwise spend
    /// all its time in their handlers.
    next_interrupt: u64,
    /// The agent found no message, and has this much room for standard input.
    waiting: Option<usize>,
    /// The card that was last given packets.
    last_card: u8,
    uncounted: Option<UncountedCpu>,
}

pub(crate) fn wall_clock() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_nanos() as u64)
}

impl<'a> Live<'a> {
    pub fn new(
        machine: &Machine,
        profile: &Profile,
        world: &'a mut World,
        journal: Option<Journal<'a>>,
        timeout: Option<Duration>,
    ) -> Result<Self> {
        let uncounted = |kick| UncountedCpu::new(machine, kick, profile, world.streams.waker());
        Ok(Self {
            clock: Clock::new(world.streams.is_dialogue(), machine.retired()),
            pause: None,
            uncounted: machine.cpu.kicker().map(uncounted).transpose()?,
            world,
            journal,
            tally: Tally::default(),
            stops: 0,
            timeout: timeout
                .and_then(|timeout| timeout.as_nanos().try_into().ok())
                .unwrap_or(u64::MAX),
            slept: 0,
            next_report: REPORT_INTERVAL,
            guest_time: 0,
            delivering: false,
            just_saved: false,
            next_interrupt: 0,
            waiting: None,
            last_card: 0,
        })
    }

    /// For a machine that has run this long before. Its agent may be waiting, and to wake one that
    /// is not does no harm.
    pub fn resumed_at(mut self, time: u64) -> Self {
        self.clock.skip(time);
        Self {
            slept: time,
            guest_time: time,
            timeout: self.timeout.saturating_add(time),
            waiting: Some(1),
            ..self
        }
    }

    pub fn record(mut self, machine: &mut Machine) -> Result<Outcome> {
        let ran = machine.run(&mut self);
        let finished = self.write(|journal| journal.finish());
        tracing::debug!(ending = ?self.tally.ending, stops = self.stops, "the recording ended");
        self.deliver_output();
        ran.and(finished)?;
        Ok(self
            .outcome(machine)
            .expect("a recording goes on until it ends"))
    }

    /// Waits for the guest's last output to be read, but not past the timeout or a signal.
    pub fn deliver_output(&mut self) {
        while !self.world.streams.wait_for_output(0, SIGNAL_POLL) {
            if let Some(ending) = self.host_ending(self.now()) {
                let is_read = self.world.streams.wait_for_output(0, FINAL_WAIT);
                self.world.unread = (!is_read).then_some(ending);
                return;
            }
        }
    }

    pub fn write(&mut self, action: impl FnOnce(&mut Journal) -> io::Result<()>) -> Result<()> {
        self.journal
            .as_mut()
            .map_or(Ok(()), action)
            .map_err(RecordError::Write)
    }

    /// How the run ended, or `None` while it goes on.
    pub fn outcome(&self, machine: &Machine) -> Option<Outcome> {
        let last_words = self.world.streams.last_words(machine);
        Some(Outcome {
            ending: self.tally.ending?,
            signal: machine.signal(),
            undelivered: self.world.undelivered(),
            last_words,
            awake: Duration::from_nanos(self.tally.nanoseconds.saturating_sub(self.slept)),
            stops: self.stops,
            pages: machine.pages_handled(),
        })
    }

    pub fn now(&self) -> u64 {
        self.clock.now()
    }

    fn extent(&self, time: u64) -> Extent {
        Extent {
            time,
            awake: time - self.slept,
            size: self.journal.as_ref().map_or(0, Journal::size),
        }
    }

    fn append(&mut self, time: u64, kind: Kind) -> Result<()> {
        let event = Event { time, kind };
        let now = self.extent(time);
        self.tally.add(&event);
        self.write(|journal| {
            journal.schedule.logged(&event.kind, now);
            journal.writer.append(event)
        })
    }

    fn ending(&self, machine: &Machine, now: u64) -> Option<Ending> {
        machine.ending().or(self.host_ending(now))
    }

    fn host_ending(&self, now: u64) -> Option<Ending> {
        let interrupted = self
            .world
            .streams
            .interrupted()
            .then_some(Ending::Interrupted);
        interrupted.or((now >= self.timeout).then_some(Ending::TimedOut))
    }

    fn must_wake(&self) -> bool {
        self.waiting
            .is_some_and(|room| self.world.streams.has_message(room))
    }

    fn due(&self, machine: &Machine) -> Option<u64> {
        let has_input = self.must_wake()
            || self.world.streams.has_power_press()
            || self.world.ready_card(machine, self.last_card).is_some();
        let due = if has_input { 0 } else { machine.due()? };
        Some(if machine.halted() {
            due
        } else {
            due.max(self.next_interrupt)
        })
    }

    fn is_due(&self, machine: &Machine, now: u64) -> bool {
        self.due(machine).is_some_and(|due| due <= now)
    }

    /// The latest time at which to look at the machine and the host again.
    fn next_check(&self, machine: &Machine, now: u64) -> u64 {
        let times = self.due(machine).into_iter().chain(self.pause);
        times
            .fold(self.timeout, u64::min)
            .clamp(now, now + POLL_INTERVAL)
    }

    /// What the schedule says to save now, as far as that can be done with the machine as it is.
    fn save(&self, machine: &mut Machine, now: u64, advances: bool) -> Result<Option<Save>> {
        Ok(
            match self
                .journal
                .as_ref()
                .and_then(|journal| journal.schedule.due(self.extent(now)))
            {
                // Keyframes that are always due must still leave room for interrupts.
                Some(save @ (Save::Keyframe | Save::Rotation))
                    if !(advances && self.just_saved) && machine.cpu.settled()? =>
                {
                    Some(save)
                }
                save => save
                    .filter(|_| advances || !machine.halted())
                    .map(|_| Save::Proof),
            },
        )
    }

    /// Does whatever is due, if it can be done here. Says whether it logged a moment.
    fn act(&mut self, machine: &mut Machine, place: PointKind) -> Result<bool> {
        let now = self.now();
        let ending = self.ending(machine, now);
        let advances = machine.cpu.interruptible() && self.is_due(machine, now);
        let mut save = if ending.is_some() {
            Some(Save::Proof)
        } else {
            self.save(machine, now, advances)?
        };
        if !advances && save.is_none() {
            match &self.uncounted {
                Some(cpu) if cpu.may_have_skipped_halt(machine, place)? => save = Some(Save::Proof),
                _ => return Ok(false),
            }
        }
        let recorded = self.journal.is_some();
        let mut witnesses = Vec::new();
        if place == PointKind::Landmark
            && recorded
            && let Some(uncounted) = &mut self.uncounted
        {
            let Some(found) = uncounted.describe(machine, now)? else {
                return Ok(false);
            };
            witnesses = found;
        }

        let mark = machine.mark()?;
        let mut proof = None;
        if recorded && (save.is_some() || place == PointKind::Landmark) {
            proof = Some(Box::new(Fingerprint {
                witnesses,
                ..machine.fingerprint()?
            }));
        }
        let count = machine.retired().unwrap_or(machine.synchronous_points());
        let time = self.now();
        let mut packets = Vec::new();
        let mut peers = Vec::new();
        let action = match (ending, save) {
            (Some(ending), _) => Action::End(ending),
            (_, Some(Save::Rotation)) => Action::End(Ending::Rotated),
            (_, None | Some(Save::Proof)) if advances => {
                self.advance(machine, time, &mut packets, &mut peers)?
            }
            _ => Action::Check,
        };
        if place == PointKind::Landmark
            && let Some(uncounted) = &mut self.uncounted
        {
            uncounted.described(now, time);
        }
        self.append(
            time,
            Kind::Moment(Moment {
                place,
                count,
                mark,
                proof,
                action,
                packets,
                peers,
            }),
        )?;
        self.just_saved = matches!(save, Some(Save::Keyframe | Save::Rotation));
        if let Some(save @ (Save::Keyframe | Save::Rotation)) = save {
            self.write(|journal| journal.keyframe(save, machine, time))?;
            let now = self.extent(self.now());
            self.journal
                .iter_mut()
                .for_each(|journal| journal.schedule.written(save, now));
            // The end of a part is not the run's.
            self.tally.ending = None;
        }
        Ok(true)
    }

    fn advance(
        &mut self,
        machine: &mut Machine,
        time: u64,
        packets: &mut Vec<Vec<u8>>,
        peers: &mut Vec<Option<SocketAddr>>,
    ) -> Result<Action> {
        let wake = self.must_wake();
        self.waiting.take_if(|_| wake);
        let ready = self.world.ready_card(machine, self.last_card);
        if let Some(card) = ready {
            self.last_card = card;
            let network = &mut self.world.networks[usize::from(card)];
            let room = machine.packet_room(card).min(Moment::MAX_PACKETS);
            for frame in std::iter::from_fn(|| network.receive()).take(room) {
                packets.push(frame.bytes);
                peers.push(frame.peer);
            }
            if peers.iter().all(Option::is_none) {
                peers.clear();
            }
        }
        let power_button = self.world.streams.take_power_press();
        if power_button {
            machine.press_power_button();
        }
        let card = ready.unwrap_or(0);
        let vector = machine.advance(
            time,
            wake,
            Arrivals {
                card,
                packets,
                peers,
            },
        )?;
        self.clock_raised(time);
        self.delivering = vector.is_some();
        Ok(Action::Advance {
            wake,
            power_button,
            card,
            vector,
        })
    }

    fn answer_alarm(&mut self, machine: &mut Machine) -> Result<()> {
        let time = self.now();
        if machine.answer_alarm(time) {
            self.clock_raised(time);
        }
        let ticks = clock::ticks(&machine.ram);
        self.append(time, Kind::Alarm { ticks })
    }

    fn clock_raised(&mut self, time: u64) {
        self.guest_time = time;
        if let Some(uncounted) = &mut self.uncounted {
            uncounted.clock_raised();
        }
    }

    fn until(&mut self, machine: &Machine, stop: &Stop, at_known_point: bool) -> Until {
        let now = self.now();
        let due = self.is_due(machine, now);
        let check = self.next_check(machine, now);
        let request = RunRequest {
            now,
            due,
            check,
            for_input: self.next_interrupt,
            at_known_point,
        };
        match &mut self.uncounted {
            Some(uncounted) => uncounted.until(machine, stop, request),
            None => Until {
                retired: machine.retired().map(|count| count + SLICE),
                interruptible: due,
                ..Until::default()
            },
        }
    }

    /// Writes out old events, and reports on the recording.
    fn flush_and_report(&mut self, now: u64) -> Result<()> {
        self.write(|journal| journal.tick(now))?;
        if let Some(journal) = self.journal.as_ref().filter(|_| now >= self.next_report) {
            let progress = Progress {
                extent: self.extent(now),
                tally: &self.tally,
                part: journal.part(),
            };
            (self.world.watcher)(&progress);
            self.next_report = (now + 1).next_multiple_of(REPORT_INTERVAL);
        }
        Ok(())
    }

    fn sleep(&mut self, machine: &Machine) {
        let now = self.now();
        let flush = self
            .journal
            .as_ref()
            .and_then(|journal| journal.writer.due());
        let until = self.next_check(machine, now).min(flush.unwrap_or(u64::MAX));
        self.clock
            .wait(until.saturating_sub(now), self.world.streams.waker());
        self.slept += self.now() - now;
    }
}

impl<'cpu> Planner<'cpu> for Live<'_> {
    type Error = RecordError;

    fn plan(&mut self, machine: &mut Machine<'cpu>, stop: &Stop) -> Result<Plan> {
        self.stops += 1;
        self.clock.count(machine.retired());
        // A handler acknowledges its interrupt first thing, so this is about the cost of an exit.
        if std::mem::take(&mut self.delivering) {
            self.next_interrupt = self.guest_time + spacing(self.now() - self.guest_time);
        }
        if let Some(uncounted) = &self.uncounted {
            uncounted.pacer.disarm();
            if machine.alarm_rang() {
                self.answer_alarm(machine)?;
            }
        }
        if self.journal.is_none() && machine.ready() {
            return Ok(Plan::Finish);
        }
        while !self.world.streams.wait_for_output(MAX_UNREAD, SIGNAL_POLL)
            && self.ending(machine, self.now()).is_none()
        {
            self.flush_and_report(self.now())?;
        }
        loop {
            // Nothing has been done at this stop yet, so the next turn can begin with it.
            if self
                .pause
                .is_some_and(|pause| self.world.streams.has_output() || pause <= self.now())
            {
                return Ok(Plan::Finish);
            }
            let place = self
                .uncounted
                .as_ref()
                .map_or(PointKind::Retired, |cpu| cpu.place(machine, stop));
            let logged = self.act(machine, place)?;
            self.flush_and_report(self.now())?;
            match machine.ending() {
                _ if self.tally.ending.is_some() => return Ok(Plan::Finish),
                // Receiving a packet has ended the run, and the next lap logs that.
                Some(_) => {}
                None if machine.halted() && !logged => self.sleep(machine),
                None if machine.halted() => {}
                None => {
                    return Ok(Plan::Run(self.until(
                        machine,
                        stop,
                        logged || place == PointKind::Synchronous,
                    )));
                }
            }
        }
    }

    fn run_cpu(&mut self, machine: &mut Machine<'cpu>, until: Until) -> Result<Stop> {
        machine.run_cpu(self, until, |cpu, ram, bus, until| cpu.run(ram, bus, until))
    }
}

impl Inputs for Live<'_> {
    type Error = RecordError;

    fn answer(&mut self, question: Question) -> Result<Vec<u8>> {
        let bytes = match question {
            Question::Entropy => random::<64>()?.into(),
            // The guest's clock stands about where it was last raised to, and will catch up.
            Question::WallClock => wall_clock()
                .saturating_sub(self.now() - self.guest_time)
                .to_le_bytes()
                .into(),
            Question::Message { room } => {
                let message = self.world.streams.take_message(room);
                self.waiting = message.is_empty().then_some(room);
                message
            }
        };
        self.append(
            self.now(),
            Kind::Input {
                source: question.source(),
                bytes: bytes.clone(),
            },
        )?;
        Ok(bytes)
    }

    fn output(&mut self, stream: Stream, bytes: &[u8]) -> Result<()> {
        self.world.streams.write(stream, bytes);
        Ok(())
    }

    fn transmit(&mut self, card: u8, packet: &[u8]) {
        if let Some(network) = self.world.networks.get_mut(usize::from(card)) {
            network.transmit(packet);
        }
    }
}
