//! Continuing and stepping in either direction, and the longer steps back that need no symbols.
//!
//! Each move is a search, followed by a move to the subject's state nearest to the hit. The two
//! differ when the kernel or a device triggers a watchpoint on a process's behalf.
//!
//! The longer steps back are built from short ones. To step back over a call, watch the stack slot
//! that the return read, and go back to the CALL that wrote it. To find the caller, go back through
//! each instruction at which the stack was shallower than ever since, until one is a CALL.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use reprise_introspect::{Memory, WaitStatus};
use reprise_pc::VirtAddr;
use reprise_pc::cpu::bits::gpr::{RAX, RSP};
use reprise_replayer::View;
use reprise_replayer::hooks::Executed;
use tracing::debug;

use crate::finder::{Hit, Query, Target, instruction};
use crate::{
    DebugError, Direction, Interrupt, Result, Session, Stop, Stops, Watchpoint, request_error,
};

/// After an interrupt, how many instructions of the searched span are tried for a state of the
/// subject's to stop in.
const INTERRUPT_LOOKBACK: u64 = 1 << 26;
/// If the kernel's stack pointer changes by more than this, it has switched stacks.
const KERNEL_STACK_SIZE: u64 = 16 << 10;

fn restores_vectors(insn: &Instruction) -> bool {
    use Mnemonic::{Fxrstor, Fxrstor64, Xrstor, Xrstor64};
    matches!(insn.mnemonic(), Fxrstor | Fxrstor64 | Xrstor | Xrstor64)
}

/// Whether a system call is a signal handler's return.
fn is_sigreturn(step: &Executed) -> bool {
    const NUMBERS_64: [u64; 1] = [15];
    const NUMBERS_32: [u64; 2] = [119, 173];
    let numbers: &[u64] = if step.bitness == 64 {
        &NUMBERS_64
    } else {
        &NUMBERS_32
    };
    numbers.contains(&step.before.gpr[RAX])
}

fn is_call(step: &Executed) -> bool {
    instruction(step).is_some_and(|insn| insn.mnemonic() == Mnemonic::Call)
}

impl Session<'_> {
    /// Runs to the next breakpoint or watchpoint, or for one instruction of the thread `stepping`.
    /// Going forwards, a breakpoint at the current instruction is hit at once, as on a real CPU.
    pub fn resume(
        &mut self,
        direction: Direction,
        stepping: Option<u32>,
        stops: &Stops,
        interrupt: Interrupt,
    ) -> Result<Stop> {
        debug!(
            from = self.at,
            ?direction,
            stepping,
            breakpoints = stops.breakpoints.len(),
            watchpoints = stops.watchpoints.len(),
            "resuming"
        );
        let moved = match (direction, stepping) {
            (Direction::Backward, None) if self.subject.process().is_some() => {
                self.continue_back(stops, interrupt)
            }
            _ => self
                .run_to_stop(direction, stepping, stops, interrupt)
                .map(|(stop, _)| stop),
        };
        let Err(DebugError::Interrupted(reached)) = moved else {
            return moved;
        };
        let at = match direction {
            Direction::Forward => self.nearest_state(
                self.at.max(reached.saturating_sub(INTERRUPT_LOOKBACK))..reached,
                Direction::Backward,
            )?,
            Direction::Backward => self.nearest_state(
                reached..self.at.min(reached + INTERRUPT_LOOKBACK),
                Direction::Forward,
            )?,
        };
        self.move_to(at.unwrap_or(self.at), None)
            .map(|()| Stop::Interrupted)
    }

    /// Continues a process backwards. After a page fault the thread begins its instruction a second
    /// time, so this first steps back, lest it stop at the same breakpoint again.
    fn continue_back(&mut self, stops: &Stops, interrupt: Interrupt) -> Result<Stop> {
        let running = self.running_at(self.at)?;
        if stops.thread.is_none_or(|thread| running == Some(thread)) {
            match self
                .run_to_stop(Direction::Backward, running, stops, interrupt)?
                .0
            {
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
        Ok(self
            .run_to_stop(Direction::Backward, None, stops, interrupt)?
            .0)
    }

    /// Searches, and moves to the hit or else to the subject's end. Returns why it stopped, and the
    /// instruction that caused that.
    fn run_to_stop(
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
        let query = Query {
            breakpoints: Some(&stops.breakpoints),
            watchpoints: &stops.watchpoints,
            only_in_thread: stops.thread.is_some(),
            thread: stepping.or(stops.thread),
            target: match (pc, direction) {
                (None, _) => Target::None,
                (Some(pc), Direction::Forward) => Target::Past(pc),
                (Some(_), Direction::Backward) => Target::Step(&is_progress),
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
        }) = self.search(span, direction, query, interrupt)?
        {
            // What the kernel does for a process is part of the instruction that led to it.
            let at = match direction {
                Direction::Forward if after > last => None,
                Direction::Forward => self.nearest_state(after..last, direction)?,
                Direction::Backward => self.nearest_state(first..before.max(first), direction)?,
            };
            if let Some(at) = at {
                return self.move_to(at, thread).map(|()| (stop, step));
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
        self.move_to(end, None)?;
        Ok((
            signal.map_or(Stop::End(direction), |signal| Stop::Killed(signal.0)),
            None,
        ))
    }

    /// Steps back, over a call if the last instruction returned from one.
    pub fn back_over(&mut self, interrupt: Interrupt) -> Result<Stop> {
        let thread = self.thread;
        let mut stops = Stops::default();
        let (stop, step) =
            self.run_to_stop(Direction::Backward, Some(thread), &stops, interrupt)?;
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
        while let (_, Some(step)) =
            self.run_to_stop(Direction::Backward, None, &stops, interrupt)?
        {
            if is_call(&step) && self.look(|_, memory| memory?.task())?.map(|task| task.tid) == task
            {
                return Ok(Stop::Stepped);
            }
        }
        self.move_to(at, Some(thread)).map(|()| Stop::Stepped)
    }

    /// Goes back to the call of the current function: the last CALL at which the stack was
    /// shallower than it has been since.
    pub fn back_to_caller(&mut self, interrupt: Interrupt) -> Result<()> {
        let linux = self.linux;
        let mut at = self.at;
        let cpu = self.registers(self.thread)?.cpu;
        let mut top = cpu.gpr[RSP];
        let user = self.subject.process().is_some() || cpu.cpl() == 3;
        // When the subject is the machine, all tasks share one thread ID, so compare the tasks.
        let is_machine = self.subject.process().is_none();
        let task = |view: &View| {
            Some(
                Memory::new(linux.filter(|_| is_machine)?, view.ram, view.disk)
                    .task()?
                    .tid,
            )
        };
        let current_task = self.look(|view, _| task(view))?;
        loop {
            let is_shallower = |step: &Executed, view: &View| {
                let rise = step.before.gpr[RSP].saturating_sub(top);
                rise > 0
                    && step.user == user
                    && (user || rise < KERNEL_STACK_SIZE)
                    && task(view) == current_task
            };
            let (before, step) =
                self.last_step(at, &is_shallower, interrupt)?
                    .ok_or_else(|| {
                        request_error("no call to this function was found before this point")
                    })?;
            if is_call(&step) {
                return self.move_to(before, None);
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
                    let restores =
                        restores_vectors(&insn) || enters && !is_machine && is_sigreturn(step);
                    enters && whole == Register::RAX && !is_machine
                        || restores && whole.is_vector_register()
                        || used.any(|used| {
                            !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                        })
                })
        };
        let (at, _) = self
            .last_step(self.at, &writes, interrupt)?
            .ok_or_else(|| request_error("nothing wrote to it before this point"))?;
        self.move_to(at, None)
    }

    /// Finds the current thread's last step before the position `before` that passes `test`.
    /// Returns its position too.
    fn last_step(
        &mut self,
        before: u64,
        test: &dyn Fn(&Executed, &View) -> bool,
        interrupt: Interrupt,
    ) -> Result<Option<(u64, Executed)>> {
        let query = Query {
            thread: Some(self.thread),
            target: Target::Step(test),
            ..Query::default()
        };
        let hit = self.search(
            *self.span.start()..before,
            Direction::Backward,
            query,
            interrupt,
        )?;
        Ok(hit.and_then(|hit| Some((hit.before, hit.step?))))
    }

    /// Runs forwards until the CPU is in user mode. It does nothing when the subject is a process.
    pub fn run_to_user(&mut self, interrupt: Interrupt) -> Result<()> {
        if self.look(|view, _| view.cpu.cpl() == 3)? {
            return Ok(());
        }
        let query = Query {
            target: Target::Return,
            ..Query::default()
        };
        let hit = self.search(
            self.at..*self.span.end(),
            Direction::Forward,
            query,
            interrupt,
        )?;
        self.move_to(
            hit.ok_or_else(|| request_error("no user code runs after this"))?
                .after,
            None,
        )
    }
}
