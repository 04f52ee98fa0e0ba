//! The emulator as a [`Cpu`]: the dispatcher, which shares the work between the JIT and the
//! interpreter.
//!
//! Each turn of its loop first checks for a reason to stop. If control has just arrived by a jump,
//! it then asks the JIT for a translation, and runs that until it returns. Otherwise, and whenever
//! translated code gives up on an instruction, the interpreter runs one instruction. An exception
//! ends the loop, is delivered, and the loop starts again at the handler.

mod observed;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use iced_x86::{Formatter, IntelFormatter};
use observed::Interruption;
use reprise_pc::cpu::bits::{gpr, rflags};
use reprise_pc::cpu::{Bus, Cpu, CpuError, CpuState, NoDevices, Probe, Registers, Stop, Until};
use reprise_pc::model::{Cpuid, Level};
use reprise_pc::profile::Profile;
use reprise_pc::{Ram, VirtAddr};

use crate::core::Core;
use crate::first_runs::SeenInstructions;
use crate::hooks::{Hooks, Ledger, RunExit, SystemRegisters, Trail};
use crate::host;
use crate::interpreter::{Interpreter, Step, is_transcendental};
use crate::jit::{self, Jit};
use crate::trail_writer::TrailWriter;
use crate::trap::Trap;

/// How the emulator runs guest code. Both give the same results, and the interpreter is the
/// reference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    #[default]
    Jit,
    Interpreter,
}

/// An exception that was raised but not delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub vector: u8,
}

/// The guest's CPU has instructions that run on the host, and the host lacks them.
#[derive(Debug, thiserror::Error)]
#[error(
    "the guest's CPU is {0}, and this host's lacks AVX2, FMA or another part of that; use a newer \
     host, or record with --cpu x86-64-v2"
)]
pub struct HostTooOld(pub Level);

/// An x86-64 CPU in software. One emulator can serve many runs, and its translations carry over
/// between them.
pub struct Emulator {
    pub(crate) context: jit::ContextMemory,
    pub(crate) interpreter: Interpreter,
    jit: Option<Jit>,
    on_hardware: bool,
    /// The identity and epoch of the RAM that the TLB points into.
    attached: (u64, u64),
    pub(crate) run: RunState,
    pub(crate) seen: SeenInstructions,
    pub(crate) trail_writer: TrailWriter,
    /// The system registers as they were last reported.
    pub(crate) system_registers: SystemRegisters,
}

/// What belongs to one run, and starts again with [`Cpu::set_state`].
#[derive(Default)]
pub(crate) struct RunState {
    /// The vector to deliver before the next instruction.
    interrupt: Option<u8>,
    /// The counts at which a probe and an address hook were last reported, so that a run that
    /// resumes gets past them.
    probed: Option<(Arc<Probe>, u64)>,
    pub hooked: Option<u64>,
    /// The hooks that the TLB is set up for.
    pub hooks: Option<Arc<Hooks>>,
    /// What the last step has yet to report, since it can have several reasons to return.
    pub pending_exits: VecDeque<RunExit>,
    ran_transcendental: bool,
}

/// What became of one interpreted instruction.
pub(crate) enum Stepped {
    /// Execution goes on at the next instruction.
    Onward,
    Jumped,
    Stopped(RunExit),
    Trapped(Trap),
}

impl Emulator {
    pub fn new(profile: Profile, backend: Backend) -> io::Result<Self> {
        let mut context = jit::ContextMemory::new()?;
        let jit = (backend == Backend::Jit)
            .then(|| Jit::new(&mut context, &profile))
            .transpose()?;
        context.core.tlb.initialize();

        Ok(Self {
            context,
            interpreter: Interpreter::new(profile),
            jit,
            on_hardware: false,
            attached: (0, 0),
            run: RunState::default(),
            seen: SeenInstructions::default(),
            trail_writer: TrailWriter::default(),
            system_registers: SystemRegisters::default(),
        })
    }

    pub fn profile(&self) -> &Profile {
        &self.interpreter.profile
    }

    /// Says whether hardware recorded the run. If so, an instruction whose result no log holds ends
    /// it with [`Stop::Unrecordable`]; if not, the emulator defines that result.
    pub fn set_on_hardware(&mut self, on_hardware: bool) {
        self.on_hardware = on_hardware;
    }

    /// Has the JIT trust none of the host's undefined flags, as on a host with mixed cores. It is
    /// for tests, and comes before the first run.
    pub fn assume_mixed_cores(&mut self) {
        self.jit.iter_mut().for_each(Jit::assume_mixed_cores);
    }

    /// Counts the guest's TLB flushes, so that a test CPU can keep stale entries as silicon might.
    pub fn tlb_flushes(&self) -> u64 {
        self.context.core.tlb.flushes
    }

    /// Delivers a page fault now, whatever the page tables say.
    pub fn raise_page_fault(&mut self, ram: &mut Ram, address: VirtAddr, error: u16) {
        self.attach(ram);
        self.interpreter
            .begin(&mut self.context.core, ram, &mut NoDevices)
            .take_exception(Trap::Page { address, error });
    }

    /// Runs `instructions` instructions from `state`, on no devices, and leaves the result there.
    /// The first exception ends it undelivered. The JIT translates all that it meets, however cold.
    pub fn execute(
        &mut self,
        ram: &mut Ram,
        state: &mut CpuState,
        instructions: u64,
    ) -> Result<(), Fault> {
        let paging = |state: &CpuState| (state.cr0, state.cr3, state.cr4, state.efer);
        if paging(state) != paging(&self.core().state) {
            self.core().tlb.flush_all();
        }
        self.core().state = *state;
        self.attach(ram);
        let until = Until {
            retired: Some(self.core().retired + instructions),
            ..Until::default()
        };
        let result = loop {
            match self.run_to_trap(ram, &mut NoDevices, &until, None, jit::EAGER) {
                Ok(_) if Some(self.core().retired) < until.retired => {}
                Ok(_) => break Ok(()),
                Err(trap) => {
                    break Err(Fault {
                        vector: trap.exception().0,
                    });
                }
            }
        };
        *state = self.core().state;
        result
    }

    /// Like [`Cpu::run`], but also returns for whatever `hooks` ask for. Pass the same `Arc` while
    /// they stay the same, since a change costs some work.
    pub fn run_hooked(
        &mut self,
        ram: &mut Ram,
        bus: &mut dyn Bus,
        until: &Until,
        hooks: Option<&Arc<Hooks>>,
    ) -> Result<RunExit, CpuError> {
        self.attach(ram);
        self.install_hooks(ram, hooks)?;
        self.trail_writer
            .begin_run(hooks.and_then(|hooks| hooks.trail_filter.as_deref()));
        let mut interruption = self.run.interrupt.take().map(Interruption::Interrupt);
        loop {
            if let Some(interruption) = interruption {
                self.deliver(ram, bus, interruption, hooks.map(Arc::as_ref));
            }
            if let Some(exit) = self.run.pending_exits.pop_front() {
                return Ok(exit);
            }
            match self.run_to_trap(ram, bus, until, hooks, jit::HOT) {
                Ok(exit) => return Ok(exit),
                Err(trap) => interruption = Some(Interruption::Exception(trap)),
            }
        }
    }

    /// The steps that [`Hooks::trail`] asks for. The caller empties it after each run.
    pub fn trail(&mut self) -> &mut Trail {
        &mut self.trail_writer.trail
    }

    /// The calls that are open in `ram`, as far as [`Hooks::stray_returns`] has had them noted.
    pub fn ledger(&self, ram: &Ram) -> &Ledger {
        match &self.context.core.ledger {
            Some(ledger) if self.attached.0 == ram.id() => ledger,
            _ => Ledger::empty(),
        }
    }

    fn core(&mut self) -> &mut Core {
        &mut self.context.core
    }

    /// Drops whatever the TLB knows that is no longer true of `ram`.
    pub(crate) fn attach(&mut self, ram: &Ram) {
        let (id, epoch) = std::mem::replace(&mut self.attached, (ram.id(), ram.epoch()));
        if id != ram.id() {
            self.context.core.tlb.flush_all();
            self.jit.iter_mut().for_each(Jit::unbind_all);
            self.run.hooks = None;
            self.context.core.ledger = None;
            self.context.core.watched.forget();
        } else if epoch != ram.epoch() {
            self.context.core.tlb.forbid_writes(None);
        }
    }

    fn run_to_trap(
        &mut self,
        ram: &mut Ram,
        bus: &mut dyn Bus,
        until: &Until,
        hooks: Option<&Arc<Hooks>>,
        heat: u32,
    ) -> Result<RunExit, Trap> {
        let renumbered = self.trail_writer.renumber();
        if let Some(jit) = &mut self.jit {
            if renumbered {
                jit.discard_translations(&mut self.context.core, ram);
            }
            jit.prepare(&mut self.context, ram, until, hooks, &self.seen, heat);
        }
        let hooks = hooks.map(Arc::as_ref);
        let limit = until.retired.unwrap_or(u64::MAX);
        // Translations begin only where control arrives by a jump.
        let mut jumped = true;
        loop {
            if let Some(stop) = self.reason_to_stop(ram, until, hooks, limit) {
                return Ok(stop);
            }
            let mut entry = match &mut self.jit {
                Some(jit) if jumped => jit.entry(
                    &mut self.context,
                    ram,
                    (&self.seen, &mut self.trail_writer),
                    limit,
                ),
                _ => None,
            };
            let stepped = loop {
                let (Some(jit), Some(at)) = (&mut self.jit, entry) else {
                    break self.step(ram, bus, until, hooks, limit);
                };
                match jit.run(&mut self.context, ram, &mut self.trail_writer, at, limit) {
                    jit::Exit::Jumped => break Stepped::Jumped,
                    jit::Exit::Probe => break Stepped::Onward,
                    jit::Exit::Interpret(resume) => {
                        let was_paused = self.trail_writer.is_paused;
                        match self.step(ram, bus, until, hooks, limit) {
                            // The rest of this block would write no steps.
                            Stepped::Onward if was_paused && !self.trail_writer.is_paused => {
                                break Stepped::Jumped;
                            }
                            Stepped::Onward => {
                                let jit = self.jit.as_mut().expect("it has just run");
                                entry = jit.resume(&mut self.context, ram, resume, limit);
                                if entry.is_none() || self.trail_writer.is_full() {
                                    break Stepped::Jumped;
                                }
                            }
                            other => break other,
                        }
                    }
                }
            };
            jumped = match stepped {
                Stepped::Onward => false,
                Stepped::Jumped => true,
                Stepped::Stopped(stop) => return Ok(stop),
                Stepped::Trapped(trap) => return Err(trap),
            };
        }
    }

    #[inline]
    fn reason_to_stop(
        &mut self,
        ram: &mut Ram,
        until: &Until,
        hooks: Option<&Hooks>,
        limit: u64,
    ) -> Option<RunExit> {
        let Core { state, retired, .. } = &self.context.core;
        if until.interruptible && self.interruptible() {
            return Some(RunExit::Stop(Stop::Interruptible));
        }
        if let Some(probe) = &until.probe
            && probe.passes(state, ram)
            && !self
                .run
                .probed
                .as_ref()
                .is_some_and(|(last, at)| Arc::ptr_eq(last, probe) && at == retired)
        {
            self.run.probed = Some((Arc::clone(probe), *retired));
            return Some(RunExit::Stop(Stop::Probe));
        }
        if *retired >= limit {
            return Some(RunExit::Stop(Stop::Paused));
        }
        let hooks = hooks?;
        if !self.trail_writer.trail.steps().is_empty()
            && (self.trail_writer.is_full() || !hooks.trail.has_mode_of(state))
        {
            return Some(RunExit::Trail);
        }
        self.hook_ahead(ram, hooks).map(RunExit::Hook)
    }

    #[inline]
    fn step(
        &mut self,
        ram: &mut Ram,
        bus: &mut dyn Bus,
        until: &Until,
        hooks: Option<&Hooks>,
        limit: u64,
    ) -> Stepped {
        let Core { state, retired, .. } = &self.context.core;
        let mut allowance = limit - retired;
        if let Some(probe) = until
            .probe
            .as_ref()
            .filter(|probe| probe.rip.0 == state.rip)
        {
            // A REP must pause at the one iteration that can match.
            let ahead = state.gpr[gpr::RCX].wrapping_sub(probe.gpr[gpr::RCX]);
            allowance = if ahead == 0 {
                allowance
            } else {
                allowance.min(ahead)
            };
        }
        match hooks {
            Some(hooks) => self.step_observed(ram, bus, allowance, hooks),
            None => self.interpret(ram, bus, allowance, |_| {}),
        }
    }

    /// Runs one instruction, and lets `completed` look at it unless it fails.
    #[inline]
    pub(crate) fn interpret(
        &mut self,
        ram: &mut Ram,
        bus: &mut dyn Bus,
        allowance: u64,
        completed: impl FnOnce(&Step),
    ) -> Stepped {
        let before = self.context.core.retired;
        let mut step = self.interpreter.begin(&mut self.context.core, ram, bus);
        step.allowance = allowance;
        step.on_hardware = self.on_hardware;
        match step.execute() {
            Ok(()) => completed(&step),
            Err(Trap::OutsideModel) if self.on_hardware => {
                let mut text = String::new();
                IntelFormatter::new().format(&step.insn, &mut text);
                return Stepped::Stopped(RunExit::Stop(Stop::Unrecordable(text)));
            }
            Err(trap) => return Stepped::Trapped(trap),
        }
        step.core.repeated += step.core.retired - before - 1;
        self.run.ran_transcendental |= is_transcendental(step.insn.mnemonic());
        match step.stop.take() {
            Some(stop) => Stepped::Stopped(RunExit::Stop(stop)),
            // The JIT counts both ways out of a branch, to learn which is the usual one.
            None if step.next_rip == step.insn.next_ip() && !step.insn.is_jcc_short_or_near() => {
                Stepped::Onward
            }
            None => Stepped::Jumped,
        }
    }
}

impl Cpu for Emulator {
    fn run(&mut self, ram: &mut Ram, bus: &mut dyn Bus, until: &Until) -> Result<Stop, CpuError> {
        match self.run_hooked(ram, bus, until, None)? {
            RunExit::Stop(stop) => Ok(stop),
            exit => Err(format!("{exit:?} is left over from a run with hooks").into()),
        }
    }

    fn set_cpuid(&mut self, cpuid: &Cpuid) -> Result<(), CpuError> {
        if cpuid.level() > host::level() {
            return Err(HostTooOld(cpuid.level()).into());
        }
        self.interpreter.cpuid.clone_from(cpuid);
        Ok(())
    }

    fn registers(&mut self) -> Result<Registers, CpuError> {
        Ok(self.core().state.registers())
    }

    fn set_registers(&mut self, registers: &Registers) -> Result<(), CpuError> {
        let state = &mut self.core().state;
        Registers {
            gpr: state.gpr,
            rip: state.rip,
            rflags: state.rflags,
        } = *registers;
        Ok(())
    }

    fn state(&mut self) -> Result<CpuState, CpuError> {
        Ok(self.core().state)
    }

    /// Begins a new run: the count of instructions starts again.
    fn set_state(&mut self, state: &CpuState) -> Result<(), CpuError> {
        let core = &mut self.context.core;
        core.state = *state;
        if self.interpreter.profile.narrow_sysenter {
            core.state.narrow_sysenter();
        }
        core.retired = 0;
        core.shadow = false;
        core.debug_causes = 0;
        core.tlb.flush_all();
        core.watched.forget();
        core.repeated = 0;
        core.ledgers = [false; 2];
        self.run = RunState::default();
        self.trail_writer.trail.clear();
        self.interpreter.accesses.clear();
        self.interpreter.spans.clear();
        self.seen.forget();
        Ok(())
    }

    fn interruptible(&self) -> bool {
        let core = &self.context.core;
        core.state.flag(rflags::IF)
            && !core.shadow
            && core.debug_causes == 0
            && self.run.interrupt.is_none()
    }

    fn settled(&mut self) -> Result<bool, CpuError> {
        Ok(self.run.interrupt.is_none() && !self.core().shadow && self.core().debug_causes == 0)
    }

    fn interrupt(&mut self, vector: u8) -> Result<(), CpuError> {
        self.run.interrupt = Some(vector);
        Ok(())
    }

    fn report_writes(&mut self, _: &mut Ram) -> Result<(), CpuError> {
        Ok(())
    }

    fn retired(&self) -> Option<u64> {
        Some(self.context.core.retired)
    }

    fn repeated(&self) -> u64 {
        self.context.core.repeated
    }

    fn ran_transcendental(&self) -> bool {
        self.run.ran_transcendental
    }
}
