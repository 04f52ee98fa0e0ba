//! A position in the trace's log, and checking the machine against the events there.

use reprise_pc::cpu::bits::rflags;
use reprise_pc::cpu::{Cpu, CpuError, CpuState};
use reprise_pc::{Arrivals, VirtAddr, clock};
use reprise_schema::{
    Action, Ending, Engine, Entries, Entry, EntryPosition, Event, Kind, Moment, Tally,
};
use serde::{Deserialize, Serialize};

use crate::divergence::{between_cpus, between_marks, between_memories};
use crate::search::Search;
use crate::{Cause, Difference, Divergence, Machine, ReplayError};

/// Undefined flags may differ on hardware, so these are loaded from the log and not compared.
const LOADED_FLAGS: u64 = rflags::ARITHMETIC | rflags::RF;

/// Why a playback stopped before its goal.
pub(crate) enum Abort {
    Diverged(Vec<Difference>),
    Failed(ReplayError),
}

impl From<CpuError> for Abort {
    fn from(error: CpuError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Difference> for Abort {
    fn from(difference: Difference) -> Self {
        Self::Diverged(vec![difference])
    }
}

/// Reads the trace's events one at a time, and keeps the totals so far.
pub(crate) struct Log<'a> {
    entries: Entries<'a>,
    /// The event that the guest is on its way to.
    pub next: Option<(Event, Search)>,
    pub engine: Engine,
    pub alarm: clock::Alarm,
    pub tally: Tally,
    /// The replay has ended or diverged here.
    pub over: bool,
    last_verified: u64,
    last_proven: u64,
    /// The CPU forgets this when it is rewound.
    ran_transcendental: bool,
}

/// All of a [`Log`]'s state, as a checkpoint keeps it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LogPosition {
    spot: EntryPosition,
    /// What is left of the search for the next event, if that has begun.
    budget: Option<[i64; 2]>,
    pub tally: Tally,
    over: bool,
    last_verified: u64,
    last_proven: u64,
    ran_transcendental: bool,
}

impl LogPosition {
    /// Leaves out what only serves to explain a divergence.
    pub fn is(&self, other: &Self) -> bool {
        (&self.spot, &self.tally, self.over) == (&other.spot, &other.tally, other.over)
    }
}

impl<'a> Log<'a> {
    pub fn new(entries: Entries<'a>, tally: Tally, engine: Engine, machine: &Machine) -> Self {
        let alarm = clock::Alarm::of(&machine.ram);
        let start = machine.retired().unwrap_or(0);
        Self {
            entries,
            next: None,
            engine,
            alarm,
            tally,
            over: false,
            last_verified: start,
            last_proven: start,
            ran_transcendental: false,
        }
    }

    pub fn log_position(&self, machine: &Machine) -> LogPosition {
        let Self {
            over,
            last_verified,
            last_proven,
            ..
        } = *self;
        let spot = self.entries.spot();
        let budget = self.next.as_ref().map(|(_, search)| search.left(machine));
        let spot = if budget.is_some() { spot.back() } else { spot };
        let tally = self.tally.clone();
        let ran_transcendental = self.ran_transcendental(machine);
        LogPosition {
            spot,
            budget,
            tally,
            over,
            last_verified,
            last_proven,
            ran_transcendental,
        }
    }

    /// Follows a machine that has been taken there.
    pub fn go_to(
        &mut self,
        log_position: LogPosition,
        machine: &Machine,
    ) -> Result<(), ReplayError> {
        LogPosition {
            tally: self.tally,
            over: self.over,
            last_verified: self.last_verified,
            last_proven: self.last_proven,
            ran_transcendental: self.ran_transcendental,
            ..
        } = log_position;
        self.entries = self.entries.at(log_position.spot);
        self.next = None;
        if let Some(left) = log_position.budget {
            self.next = self
                .read_event()?
                .map(|event| (event, Search::resume(machine, left)));
        }
        Ok(())
    }

    pub fn ran_transcendental(&self, machine: &Machine) -> bool {
        self.ran_transcendental || machine.cpu.ran_transcendental()
    }

    pub fn next_event(&self) -> Option<&Event> {
        self.next.as_ref().map(|(event, _)| event)
    }

    pub fn divergence(
        &self,
        at: u64,
        state: &CpuState,
        differences: Vec<Difference>,
        cause: Cause,
    ) -> Divergence {
        let Self {
            last_verified,
            last_proven,
            ..
        } = *self;
        let rip = VirtAddr(state.rip);
        let user_mode = state.cpl() == 3;
        Divergence {
            last_verified,
            last_proven,
            at,
            rip,
            user_mode,
            time: self.tally.nanoseconds,
            event: self.tally.events,
            differences,
            cause,
        }
    }

    fn read_event(&mut self) -> Result<Option<Event>, ReplayError> {
        for entry in &mut self.entries {
            if let Entry::Event(event) = entry? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    pub fn take_next(&mut self, machine: &Machine) -> Result<Option<(Event, Search)>, Abort> {
        if let Some(next) = self.next.take() {
            return Ok(Some(next));
        }
        Ok(self.read_event().map_err(Abort::Failed)?.map(|event| {
            let search = Search::new(machine, event.time - self.tally.nanoseconds);
            (event, search)
        }))
    }

    pub fn pass_alarm(&mut self, machine: &mut Machine) -> Result<(), Abort> {
        let rung = Kind::Alarm {
            ticks: clock::ticks(&machine.ram),
        };
        let (event, _) = self
            .next
            .take_if(|(event, _)| event.kind == rung)
            .ok_or(Difference::Alarm)?;
        machine.answer_alarm(event.time);
        self.tally.add(&event);
        self.alarm.set(clock::ALARM_OFF);
        Ok(())
    }

    pub fn verify(&mut self, moment: &Moment, machine: &mut Machine) -> Result<(), Abort> {
        let compared = if self.engine == Engine::Kvm {
            !LOADED_FLAGS as u32
        } else {
            u32::MAX
        };
        let mut differences = between_marks(moment.mark, machine.mark()?, compared);
        if let Some(proof) = &moment.proof {
            let here = machine.fingerprint()?;
            differences.extend(between_cpus(proof, &here));
            // A triple fault resets an AMD CPU, so the recorder never saw its registers.
            if moment.action == Action::End(Ending::TripleFault) && self.engine == Engine::Kvm {
                differences.clear();
            }
            differences.extend(between_memories(proof, &here, &machine.ram));
        }
        if !differences.is_empty() {
            return Err(Abort::Diverged(differences));
        }
        self.last_verified = machine.retired().unwrap_or(0);
        if moment.proof.is_some() {
            self.last_proven = self.last_verified;
        }
        Ok(())
    }

    pub fn act(&mut self, moment: &Moment, time: u64, machine: &mut Machine) -> Result<(), Abort> {
        // RF lasts only until the next instruction, so it matters only in an interrupt's frame.
        let interrupts = matches!(
            moment.action,
            Action::Advance {
                vector: Some(_),
                ..
            }
        );
        let loaded = if interrupts {
            LOADED_FLAGS
        } else {
            rflags::ARITHMETIC
        };
        let mut registers = machine.cpu.registers()?;
        registers.rflags = registers.rflags & !loaded | u64::from(moment.mark.flags) & loaded;
        machine.cpu.set_registers(&registers)?;

        let Action::Advance {
            wake,
            power_button,
            card,
            vector: recorded,
        } = moment.action
        else {
            return Ok(());
        };
        if !machine.cpu.interruptible() {
            return Err(Difference::Uninterruptible.into());
        }
        if power_button {
            machine.press_power_button();
        }
        let arrivals = Arrivals {
            card,
            packets: &moment.packets,
            peers: &moment.peers,
        };
        match machine.advance(time, wake, arrivals)? {
            replayed if replayed == recorded => Ok(()),
            replayed => Err(Difference::Interrupt { recorded, replayed }.into()),
        }
    }
}
