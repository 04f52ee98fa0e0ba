//! [`Inputs`] from a trace.

use reprise_pc::abi::Stream;
use reprise_pc::cpu::bits::rflags;
use reprise_pc::cpu::{CpuError, CpuState, Stop, Until};
use reprise_pc::{Inputs, Machine, Plan, Question, VirtAddr, clock};
use reprise_schema::{Action, Ending, Engine, Event, Events, Kind, Moment, Tally, Trace};

use crate::divergence::{between_cpus, between_marks, between_memories};
use crate::search::{Progress, Search};
use crate::{Cause, Difference, Divergence, ReplayError, Sink};

/// Undefined flags may differ on hardware, so these are loaded from the log and not compared.
const LOADED_FLAGS: u64 = rflags::ARITHMETIC | rflags::RF;

pub(crate) enum Halt {
    Diverged(Vec<Difference>),
    Failed(ReplayError),
}

impl From<CpuError> for Halt {
    fn from(error: CpuError) -> Self {
        Self::Failed(ReplayError::Emulator(error))
    }
}

impl From<Difference> for Halt {
    fn from(difference: Difference) -> Self {
        Self::Diverged(vec![difference])
    }
}

pub(crate) struct Logged<'a> {
    events: Events<'a>,
    /// The event that the guest is on its way to.
    next: Option<(Event, Search)>,
    engine: Engine,
    alarm: clock::Alarm,
    sink: Sink<'a>,
    pub tally: Tally,
    last_verified: u64,
    last_proven: u64,
}

impl<'a> Logged<'a> {
    pub fn new(trace: &'a Trace, machine: &Machine, sink: Sink<'a>) -> Self {
        Self {
            events: trace.events(),
            next: None,
            engine: trace.header.engine,
            alarm: clock::Alarm::of(&machine.ram),
            sink,
            tally: Tally::default(),
            last_verified: 0,
            last_proven: 0,
        }
    }

    pub fn divergence(
        &self,
        at: u64,
        state: &CpuState,
        differences: Vec<Difference>,
        cause: Cause,
    ) -> Divergence {
        let Self { last_verified, last_proven, .. } = *self;
        let (rip, user_mode) = (VirtAddr(state.rip), state.cpl() == 3);
        Divergence {
            last_verified,
            last_proven,
            at,
            rip,
            user_mode,
            event: self.tally.events,
            differences,
            cause,
        }
    }

    fn take_next(&mut self, machine: &Machine) -> Result<Option<(Event, Search)>, Halt> {
        if let Some(next) = self.next.take() {
            return Ok(Some(next));
        }
        let event = self.events.next().transpose().map_err(|error| Halt::Failed(error.into()))?;
        Ok(event.map(|event| {
            let search = Search::new(machine, event.time - self.tally.nanoseconds);
            (event, search)
        }))
    }

    fn pass_alarm(&mut self, machine: &Machine) -> Result<(), Halt> {
        let rung = Kind::Alarm { ticks: clock::ticks(&machine.ram) };
        let (event, _) = self.next.take_if(|(event, _)| event.kind == rung).ok_or(Difference::Alarm)?;
        self.tally.add(&event);
        self.alarm.set(clock::ALARM_OFF);
        Ok(())
    }

    fn verify(&mut self, moment: &Moment, machine: &mut Machine) -> Result<(), Halt> {
        let compared = if self.engine == Engine::Kvm { !LOADED_FLAGS as u32 } else { u32::MAX };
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
            return Err(Halt::Diverged(differences));
        }
        self.last_verified = machine.cpu.retired().unwrap_or(0);
        if moment.proof.is_some() {
            self.last_proven = self.last_verified;
        }
        Ok(())
    }

    fn act(&mut self, moment: &Moment, time: u64, machine: &mut Machine) -> Result<(), Halt> {
        // RF lasts only until the next instruction, so it matters only in an interrupt's frame.
        let interrupts = matches!(moment.action, Action::Advance { vector: Some(_), .. });
        let loaded = if interrupts { LOADED_FLAGS } else { rflags::ARITHMETIC };
        let mut registers = machine.cpu.registers()?;
        registers.rflags = registers.rflags & !loaded | u64::from(moment.mark.flags) & loaded;
        machine.cpu.set_registers(&registers)?;

        let Action::Advance { wake, vector: recorded } = moment.action else { return Ok(()) };
        if !machine.cpu.interruptible() {
            return Err(Difference::Uninterruptible.into());
        }
        match machine.advance(time, wake)? {
            replayed if replayed == recorded => Ok(()),
            replayed => Err(Difference::Interrupt { recorded, replayed }.into()),
        }
    }
}

impl Inputs for Logged<'_> {
    type Error = Halt;

    fn plan(&mut self, machine: &mut Machine, stop: &Stop) -> Result<Plan, Halt> {
        if let Stop::Unrecordable(instruction) = stop {
            return Err(Difference::Unrecordable(instruction.clone()).into());
        }
        if machine.alarm_rang() && self.engine == Engine::Kvm {
            self.pass_alarm(machine)?;
        }
        while let Some((event, mut search)) = self.take_next(machine)? {
            let progress = match &event.kind {
                Kind::Alarm { ticks } if clock::ticks(&machine.ram) > *ticks => {
                    Progress::Lost(Difference::Passed)
                }
                Kind::Alarm { ticks } => {
                    self.alarm.set(*ticks);
                    search.onward(machine, u64::MAX, Until::default())
                }
                Kind::Input { .. } => search.onward(machine, u64::MAX, Until::default()),
                Kind::Moment(moment) => search.toward(moment, machine, stop)?,
            };
            match (progress, &event.kind) {
                (Progress::Run(until), _) => {
                    self.next = Some((event, search));
                    return Ok(Plan::Run(until));
                }
                (Progress::Arrived, Kind::Moment(moment)) => {
                    self.verify(moment, machine)?;
                    self.act(moment, event.time, machine)?;
                    self.tally.add(&event);
                }
                (Progress::Arrived, _) => unreachable!("only a moment is arrived at"),
                (Progress::Lost(why), Kind::Moment(moment)) => {
                    return Err(Halt::Diverged([vec![why], search.explain(moment, machine)].concat()));
                }
                (Progress::Lost(why), _) => return Err(why.into()),
            }
        }
        Ok(Plan::Finish)
    }

    fn answer(&mut self, question: Question) -> Result<Vec<u8>, Halt> {
        match self.next.take() {
            Some((ref event @ Event { kind: Kind::Input { source, ref bytes }, .. }, _))
                if source == question.source() =>
            {
                self.tally.add(event);
                Ok(bytes.clone())
            }
            _ => Err(Difference::Question(question.source()).into()),
        }
    }

    fn output(&mut self, stream: Stream, bytes: &[u8]) -> Result<(), Halt> {
        (self.sink)(stream, bytes).map_err(|error| Halt::Failed(ReplayError::Output(error)))
    }
}
