//! Running with hooks: setting up for them, and turning each interpreted step into the [`RunExit`]s
//! that they ask for.

use std::sync::Arc;

use iced_x86::{Code, Mnemonic};
use reprise_pc::cpu::{Bus, CpuError, NoDevices, Stop};
use reprise_pc::{Ram, VirtAddr};

use crate::hooks::trail_filter::vectors_used;
use crate::hooks::{Action, Executed, Hook, Hooks, Ledger, RunExit, SystemRegisters};

use super::{Emulator, Stepped};
use crate::trap::Trap;

/// What the CPU takes in place of its next instruction.
#[derive(Clone, Copy)]
pub(crate) enum Interruption {
    Interrupt(u8),
    Exception(Trap),
}

fn may_change_system_registers(code: Code) -> bool {
    use Mnemonic::*;
    code == Code::Mov_cr_r64
        || code == Code::Mov_cr_r32
        || matches!(code.mnemonic(), Wrmsr | Lgdt | Lidt | Lmsw | Clts)
}

impl Emulator {
    /// Sets up the TLB and the ledger for the hooks of the run that begins.
    pub(crate) fn install_hooks(
        &mut self,
        ram: &Ram,
        hooks: Option<&Arc<Hooks>>,
    ) -> Result<(), CpuError> {
        if hooks.map(Arc::as_ptr) == self.run.hooks.as_ref().map(Arc::as_ptr) {
            return Ok(());
        }
        let filter = hooks.and_then(|hooks| hooks.trail_filter.as_ref());
        if filter.is_some_and(|filter| !filter.covers(ram)) {
            return Err("the trail's filter was made for less RAM".into());
        }
        let core = &mut self.context.core;
        let rings = hooks.map(|hooks| hooks.stray_returns).unwrap_or_default();
        if (rings.kernel || rings.user) && core.ledger.is_none() {
            let ledger = Ledger::new(ram)
                .map_err(|error| format!("cannot map the ledger of the guest's calls: {error}"))?;
            core.ledger = Some(Box::new(ledger));
        }
        core.ledgers = [rings.kernel, rings.user];
        self.run.hooks = hooks.cloned();
        let watches = hooks.map(|hooks| hooks.watches.clone()).unwrap_or_default();
        if let Some(frames) = core.watched.change(watches) {
            core.tlb.forbid_access(&frames);
        }
        self.system_registers = SystemRegisters::of(&core.state);
        Ok(())
    }

    /// The hook to report before the next instruction runs, if there is one.
    #[inline]
    pub(crate) fn hook_ahead(&mut self, ram: &mut Ram, hooks: &Hooks) -> Option<Hook> {
        let core = &mut self.context.core;
        let rip = VirtAddr(core.state.rip);
        let user = core.state.cpl() == 3;
        if hooks.addresses.contains(&rip)
            && self.run.hooked.replace(core.retired) != Some(core.retired)
        {
            return Some(Hook::Address(rip));
        }
        let scope = self.seen.scope(&hooks.first_runs, user, rip)?;
        let mut bus = NoDevices;
        let mut step = self.interpreter.begin(core, ram, &mut bus);
        step.fetch().ok()?;
        let new = self
            .seen
            .insert(scope, rip.offset(), &step.bytes[..step.insn.len()]);
        let known = !user && hooks.first_runs.known.contains(&rip);
        (new && !known).then_some(Hook::FirstRun {
            length: step.insn.len() as u8,
        })
    }

    /// Interprets one instruction. Whatever an observer should hear of it comes before its own
    /// stop.
    pub(crate) fn step_observed(
        &mut self,
        ram: &mut Ram,
        bus: &mut dyn Bus,
        allowance: u64,
        hooks: &Hooks,
    ) -> Stepped {
        let mut executed = Executed::starting(&self.context.core.state);
        let retired = self.begin_report(hooks);
        let mut hook = None;
        let mut code = Code::INVALID;
        let marked_vectors = hooks.trail_filter.as_ref().map_or(0, |it| it.vectors());
        let mut uses_marked_vector = false;
        let stepped = self.interpret(ram, bus, allowance, |step| {
            uses_marked_vector =
                marked_vectors != 0 && vectors_used(&step.insn) & marked_vectors != 0;
            executed.action = Action::Instruction {
                bytes: step.bytes,
                length: step.insn.len() as u8,
            };
            executed.selection = step.selection;
            executed.stray_return = step.stray_return;
            hook = step.hook;
            code = step.insn.code();
        });
        if let Stepped::Trapped(_) | Stepped::Stopped(RunExit::Stop(Stop::Unrecordable(_))) =
            stepped
        {
            // What it stored before it faulted is told with the exception.
            self.interpreter.accesses.retain(|access| access.is_write());
            self.interpreter.spans.retain(|span| span.is_write);
            self.context.core.notes_spans = false;
            return stepped;
        }
        self.trail_writer.is_paused &= !uses_marked_vector;
        if hooks.system_registers && may_change_system_registers(code) {
            let new = SystemRegisters::of(&self.context.core.state);
            let old = std::mem::replace(&mut self.system_registers, new);
            executed.system_registers = (old != new).then(|| old.into());
        }
        let wanted = executed.stray_return.is_some() || executed.system_registers.is_some();
        self.finish_report(&executed, retired, hooks, wanted);
        if let Some(hook) = hook
            && if hook == Hook::ReturnToUser {
                hooks.returns_to_user
            } else {
                hooks.system_calls
            }
        {
            self.run.pending_exits.push_back(RunExit::Hook(hook));
        }
        match (self.run.pending_exits.pop_front(), stepped) {
            (None, stepped) => stepped,
            (Some(first), stepped) => {
                if let Stepped::Stopped(last) = stepped {
                    self.run.pending_exits.push_back(last);
                }
                Stepped::Stopped(first)
            }
        }
    }

    /// Enters a handler, and queues any exits that this causes.
    pub(crate) fn deliver(
        &mut self,
        ram: &mut Ram,
        bus: &mut dyn Bus,
        what: Interruption,
        hooks: Option<&Hooks>,
    ) {
        let report = hooks.map(|hooks| {
            (
                Executed::starting(&self.context.core.state),
                self.begin_report(hooks),
                hooks,
            )
        });
        let mut step = self.interpreter.begin(&mut self.context.core, ram, bus);
        let action = match what {
            Interruption::Interrupt(vector) => {
                step.take_interrupt(vector);
                Action::Interrupt { vector }
            }
            Interruption::Exception(trap) => {
                step.take_exception(trap);
                let (vector, error) = trap.exception();
                Action::Exception { vector, error }
            }
        };
        let stop = step.stop;
        if let Some((mut executed, retired, hooks)) = report {
            executed.action = action;
            let wanted =
                matches!(what, Interruption::Exception(_)) && hooks.exceptions.has(executed.user);
            self.finish_report(&executed, retired, hooks, wanted);
        }
        if let Some(stop) = stop {
            self.run.pending_exits.push_back(RunExit::Stop(stop));
        }
    }

    /// Turns on the logging of accesses if the next step needs it. Returns the count of retired
    /// instructions.
    #[inline]
    fn begin_report(&mut self, hooks: &Hooks) -> u64 {
        let core = &mut self.context.core;
        core.logging = hooks.instructions.has_mode_of(&core.state);
        core.notes_spans = hooks.trail.has_mode_of(&core.state);
        core.retired
    }

    /// Adds the step to the trail, unless that is paused and the step has used no marked byte.
    #[inline]
    fn add_to_trail(&mut self, executed: &Executed, retired: u64, hooks: &Hooks) {
        let spans = &mut self.interpreter.spans;
        let writer = &mut self.trail_writer;
        if writer.is_paused
            && let Some(filter) = &hooks.trail_filter
        {
            let marks = filter.marks();
            writer.is_paused = !spans.iter().any(|it| marks.any(it.start.0, it.length));
        }
        if !writer.is_paused {
            writer.interpreted(executed, [retired, self.context.core.retired], spans);
        }
        spans.clear();
    }

    /// Adds the step to the trail, and queues it as [`RunExit::Executed`] if it is `wanted`, its
    /// ring is traced or it touched watched memory.
    #[inline]
    fn finish_report(&mut self, executed: &Executed, retired: u64, hooks: &Hooks, wanted: bool) {
        if std::mem::take(&mut self.context.core.notes_spans) {
            self.add_to_trail(executed, retired, hooks);
        }
        let core = &mut self.context.core;
        let accesses = &mut self.interpreter.accesses;
        core.logging = false;
        let traced = hooks.instructions.has(executed.user);
        if !traced && !accesses.is_empty() {
            accesses.retain(|access| hooks.watches.cover(access));
        }
        if wanted || traced || !accesses.is_empty() {
            let mut report = Box::new(executed.clone());
            report.count = core.retired - retired;
            report.accesses = std::mem::take(accesses);
            self.run.pending_exits.push_back(RunExit::Executed(report));
        }
    }
}
