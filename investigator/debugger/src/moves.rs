//! Continuing and stepping, either way, and the longer steps back that need no symbols.

use std::collections::BTreeSet;

use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use reprise_introspect::{Memory, WaitStatus};
use reprise_pc::VirtAddr;
use reprise_pc::cpu::bits::gpr::RSP;
use reprise_replayer::View;
use reprise_replayer::hooks::Executed;

use crate::lookout::{Goal, Hit, Quest, instruction};
use crate::{DebugError, Direction, Interrupt, Result, Session, Watchpoint, refusal};

/// How far an interrupted search looks for a state of the subject's to stop in.
const SETTLING: u64 = 1 << 26;
/// A greater leap of the kernel's stack pointer is to another stack.
const KERNEL_STACK: u64 = 16 << 10;

#[derive(Clone, Debug, Default)]
pub struct Stops {
    pub breakpoints: BTreeSet<VirtAddr>,
    pub watchpoints: Vec<Watchpoint>,
    /// Only in this thread.
    pub thread: Option<u32>,
}

/// Why a move ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Stepped,
    Breakpoint,
    /// Going forwards, the access is just behind. Going backwards, it is just ahead.
    Watch(Watchpoint),
    /// It has come to the process's last state, and this signal kills it.
    Killed(i32),
    End(Direction),
    Interrupted,
}

fn is_call(step: &Executed) -> bool {
    instruction(step).is_some_and(|insn| insn.mnemonic() == Mnemonic::Call)
}

impl Session<'_> {
    /// Runs to the next stop, or for one instruction of the thread `stepping`. Going forwards, a
    /// breakpoint at the very next instruction is hit, as on a real CPU.
    pub fn resume(
        &mut self,
        direction: Direction,
        stepping: Option<u32>,
        stops: &Stops,
        interrupt: Interrupt,
    ) -> Result<Stop> {
        let moved = match (direction, stepping) {
            (Direction::Backward, None) if self.subject.process().is_some() => {
                self.continue_back(stops, interrupt)
            }
            _ => self
                .run(direction, stepping, stops, interrupt)
                .map(|(stop, _)| stop),
        };
        let Err(DebugError::Interrupted(reached)) = moved else {
            return moved;
        };
        let at = match direction {
            Direction::Forward => self.nearest(
                self.at.max(reached.saturating_sub(SETTLING))..reached,
                Direction::Backward,
            )?,
            Direction::Backward => {
                self.nearest(reached..self.at.min(reached + SETTLING), Direction::Forward)?
            }
        };
        self.land(at.unwrap_or(self.at), None)
            .map(|()| Stop::Interrupted)
    }

    /// A fault may have had the thread begin this instruction twice, so it steps back before it
    /// looks for breakpoints.
    fn continue_back(&mut self, stops: &Stops, interrupt: Interrupt) -> Result<Stop> {
        let running = self.running_at(self.at)?;
        if stops.thread.is_none_or(|thread| running == Some(thread)) {
            match self.run(Direction::Backward, running, stops, interrupt)?.0 {
                Stop::Stepped
                    if stops
                        .breakpoints
                        .contains(&VirtAddr(self.look(|view, _| view.cpu.rip)?)) =>
                {
                    return Ok(Stop::Breakpoint);
                }
                Stop::Stepped => {}
                other => return Ok(other),
            }
        }
        Ok(self.run(Direction::Backward, None, stops, interrupt)?.0)
    }

    /// Returns the step that it stopped at, too.
    fn run(
        &mut self,
        direction: Direction,
        stepping: Option<u32>,
        stops: &Stops,
        interrupt: Interrupt,
    ) -> Result<(Stop, Option<Executed>)> {
        let pc = stepping
            .map(|thread| self.registers(thread))
            .transpose()?
            .map(|registers| registers.cpu.rip);
        let is_machine = self.subject.process().is_none();
        let is_progress = |step: &Executed, _: &View| {
            is_machine || step.code().is_some() || Some(step.before.rip) != pc
        };
        let quest = Quest {
            breakpoints: Some(&stops.breakpoints),
            watchpoints: &stops.watchpoints,
            is_locked: stops.thread.is_some(),
            thread: stepping.or(stops.thread),
            goal: match (pc, direction) {
                (None, _) => Goal::None,
                (Some(pc), Direction::Forward) => Goal::Past(pc),
                (Some(_), Direction::Backward) => Goal::Step(&is_progress),
            },
        };
        let (first, last) = self.span.clone().into_inner();
        let span = match direction {
            Direction::Forward => {
                self.at..self.subject.process().map_or(last, |process| process.until)
            }
            Direction::Backward => first..self.at,
        };
        if let Some(Hit {
            before,
            after,
            stop,
            thread,
            step,
        }) = self.search(span, direction, quest, interrupt)?
        {
            // What the kernel does for a process is part of the instruction that led to it.
            let at = match direction {
                Direction::Forward if after > last => None,
                Direction::Forward => self.nearest(after..last, direction)?,
                Direction::Backward => self.nearest(first..before.max(first), direction)?,
            };
            if let Some(at) = at {
                return self.land(at, thread).map(|()| (stop, step));
            }
        }
        let status = self.subject.process().and_then(|process| process.status);
        let (end, signal) = match direction {
            Direction::Forward => (
                last,
                status
                    .and_then(|status| WaitStatus(status).signal())
                    .filter(|_| self.at < last),
            ),
            Direction::Backward => (first, None),
        };
        self.land(end, None)?;
        Ok((
            signal.map_or(Stop::End(direction), |signal| Stop::Killed(signal.0)),
            None,
        ))
    }

    /// Steps back, over a call if the last instruction returned from one.
    pub fn back_over(&mut self, interrupt: Interrupt) -> Result<Stop> {
        let thread = self.thread;
        let mut stops = Stops::default();
        let (stop, step) = self.run(Direction::Backward, Some(thread), &stops, interrupt)?;
        let Some(step) = step
            .filter(|step| instruction(step).is_some_and(|insn| insn.mnemonic() == Mnemonic::Ret))
        else {
            return Ok(stop);
        };
        let at = self.at;
        let task = self.look(|_, memory| memory?.task())?.map(|task| task.tid);
        stops
            .watchpoints
            .push(Watchpoint::on_writes(VirtAddr(step.before.gpr[RSP]), 1));
        while let (_, Some(step)) = self.run(Direction::Backward, None, &stops, interrupt)? {
            if is_call(&step) && self.look(|_, memory| memory?.task())?.map(|task| task.tid) == task
            {
                return Ok(Stop::Stepped);
            }
        }
        self.land(at, Some(thread)).map(|()| Stop::Stepped)
    }

    /// Goes back to the call that is still open: the last at which the stack was shallower than it
    /// has been since.
    pub fn back_to_caller(&mut self, interrupt: Interrupt) -> Result<()> {
        let linux = self.linux;
        let mut at = self.at;
        let cpu = self.registers(self.thread)?.cpu;
        let mut top = cpu.gpr[RSP];
        let user = self.subject.process().is_some() || cpu.cpl() == 3;
        // The machine's one thread stands for all tasks.
        let is_machine = self.subject.process().is_none();
        let task = |view: &View| {
            Some(
                Memory::new(linux.filter(|_| is_machine)?, view.ram, view.disk)
                    .task()?
                    .tid,
            )
        };
        let ours = self.look(|view, _| task(view))?;
        loop {
            let is_shallower = |step: &Executed, view: &View| {
                let rise = step.before.gpr[RSP].saturating_sub(top);
                rise > 0 && step.user == user && (user || rise < KERNEL_STACK) && task(view) == ours
            };
            let (before, step) = self
                .last_step(at, &is_shallower, interrupt)?
                .ok_or_else(|| refusal("no call led here"))?;
            if is_call(&step) {
                return self.land(before, None);
            }
            at = before;
            top = step.before.gpr[RSP];
        }
    }

    /// Goes back to the last instruction that wrote any of the register, or that had the kernel
    /// change it.
    pub fn back_to_write_of(&mut self, register: Register, interrupt: Interrupt) -> Result<()> {
        let whole = register.full_register();
        let cpu = self.registers(self.thread)?.cpu;
        let is_machine = self.subject.process().is_none();
        let factory = std::cell::RefCell::new(InstructionInfoFactory::new());
        let writes = |step: &Executed, _: &View| {
            let differs =
                whole.is_gpr() && step.before.gpr[whole.number()] != cpu.gpr[whole.number()];
            differs
                || instruction(step).is_some_and(|insn| {
                    let enters = matches!(insn.mnemonic(), Mnemonic::Syscall | Mnemonic::Sysenter)
                        || insn.flow_control() == FlowControl::Interrupt;
                    let mut factory = factory.borrow_mut();
                    let mut used = factory
                        .info(&insn)
                        .used_registers()
                        .iter()
                        .filter(|used| used.register().full_register() == whole);
                    enters && whole == Register::RAX && !is_machine
                        || used.any(|used| {
                            !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                        })
                })
        };
        let (at, _) = self
            .last_step(self.at, &writes, interrupt)?
            .ok_or_else(|| refusal("nothing wrote it before now"))?;
        self.land(at, None)
    }

    fn last_step(
        &mut self,
        before: u64,
        test: &dyn Fn(&Executed, &View) -> bool,
        interrupt: Interrupt,
    ) -> Result<Option<(u64, Executed)>> {
        let quest = Quest {
            thread: Some(self.thread),
            goal: Goal::Step(test),
            ..Quest::default()
        };
        let hit = self.search(
            *self.span.start()..before,
            Direction::Backward,
            quest,
            interrupt,
        )?;
        Ok(hit.and_then(|hit| Some((hit.before, hit.step?))))
    }

    /// A process is always there already.
    pub fn run_to_user(&mut self, interrupt: Interrupt) -> Result<()> {
        if self.look(|view, _| view.cpu.cpl() == 3)? {
            return Ok(());
        }
        let quest = Quest {
            goal: Goal::Return,
            ..Quest::default()
        };
        let hit = self.search(
            self.at..*self.span.end(),
            Direction::Forward,
            quest,
            interrupt,
        )?;
        self.land(
            hit.ok_or_else(|| refusal("no user code runs after this"))?
                .after,
            None,
        )
    }
}
