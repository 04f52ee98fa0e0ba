//! The observer that watches one window of a search for breakpoints, watchpoints and steps.
//!
//! An observer cannot stop a replay. So [`HitFinder`] only remembers the best [`Hit`] in the
//! window, which is the first going forwards and the last going backwards, and the session seeks to
//! it afterwards. It turns on the costly hook for each instruction only while the thread of
//! interest runs, and drops all hooks once it needs no more hits.

use std::collections::BTreeSet;
use std::sync::Arc;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use reprise_introspect::Linux;
use reprise_pc::VirtAddr;
use reprise_replayer::hooks::{Access, Executed, Hook, Hooks, Rings};
use reprise_replayer::{Observer, View};

use crate::watch::PhysicalWatches;
use crate::{Direction, Stop, Subject, Watchpoint};

/// Each hit stops the CPU. Beyond this many in one window, a backward search is quicker if it
/// halves the window than if it takes them all.
const HITS_BEFORE_HALVING: u32 = 4096;

/// What a search looks for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Query<'a> {
    pub breakpoints: Option<&'a BTreeSet<VirtAddr>>,
    pub watchpoints: &'a [Watchpoint],
    /// Whether the breakpoints and watchpoints count only in `thread`, rather than in all threads.
    pub only_in_thread: bool,
    /// The thread whose steps are tested against `target`. With `None`, every thread's are.
    pub thread: Option<u32>,
    pub target: Target<'a>,
}

/// What a search looks for besides breakpoints and watchpoints.
#[derive(Clone, Copy, Default)]
pub(crate) enum Target<'a> {
    #[default]
    None,
    /// A return to the subject's user code.
    Return,
    /// The thread's next state after the instruction at this address. A fault that the kernel
    /// handles, so that the instruction runs again, does not count.
    Past(u64),
    /// An executed instruction that passes this test. The test sees the machine after it.
    Step(&'a dyn Fn(&Executed, &View) -> bool),
}

/// A point at which a search could end.
#[derive(Clone)]
pub(crate) struct Hit {
    /// The position to stop at when coming to it backwards.
    pub before: u64,
    /// The position to stop at when coming to it forwards.
    pub after: u64,
    pub stop: Stop,
    pub thread: Option<u32>,
    /// The instruction that caused it, if one did.
    pub step: Option<Executed>,
}

/// Decodes a step's instruction. A step that only delivered a fault or an interrupt has none.
pub(crate) fn instruction(step: &Executed) -> Option<Instruction> {
    let mut decoder = Decoder::with_ip(
        step.bitness,
        step.code()?,
        step.before.rip,
        DecoderOptions::NONE,
    );
    Some(decoder.decode())
}

/// Finds the hit in a window that is nearest to where the search began.
pub(crate) struct HitFinder<'a> {
    subject: &'a Subject,
    linux: Option<&'a Linux>,
    query: Query<'a>,
    direction: Direction,
    /// `None` once no more hits are wanted from this window.
    hooks: Option<Arc<Hooks>>,
    watches: PhysicalWatches,
    /// The subject's thread that runs user code, or last did, if the search needs its steps.
    stepped_thread: Option<u32>,
    /// For [`Target::Past`]: whether that thread has executed the instruction.
    has_stepped: bool,
    hits: u32,
    pub best: Option<Hit>,
}

impl<'a> HitFinder<'a> {
    pub fn new(
        subject: &'a Subject,
        linux: Option<&'a Linux>,
        query: Query<'a>,
        direction: Direction,
    ) -> Self {
        Self {
            subject,
            linux,
            query,
            direction,
            hooks: None,
            watches: PhysicalWatches::default(),
            stepped_thread: None,
            has_stepped: false,
            hits: 0,
            best: None,
        }
    }

    /// Whether it gave up before the window's end, so that there may be hits later than `best`.
    pub fn has_too_many_hits(&self) -> bool {
        self.hits >= HITS_BEFORE_HALVING
    }

    fn needs_steps(&self) -> bool {
        matches!(self.query.target, Target::Past(_) | Target::Step(_))
    }

    /// Hooks each instruction only while the wanted thread runs. Other processes, and the kernel,
    /// run at full speed.
    fn update_step_hook(&mut self, view: &View) {
        let wanted = |thread: &u32| self.query.thread.is_none_or(|wanted| wanted == *thread);
        self.stepped_thread = self
            .subject
            .thread(self.linux, view)
            .filter(wanted)
            .filter(|_| self.needs_steps());
        let rings = match (self.stepped_thread, self.subject) {
            (None, _) => Rings::default(),
            (Some(_), Subject::Machine) => Rings::BOTH,
            (Some(_), Subject::Process(_)) => Rings::USER,
        };
        if let Some(hooks) = self
            .hooks
            .as_mut()
            .filter(|hooks| hooks.instructions != rings)
        {
            Arc::make_mut(hooks).instructions = rings;
        }
    }

    /// Translates the watchpoints to physical addresses again. When the subject is the machine,
    /// they apply to whichever address space is current, as debug registers do.
    fn update_watches(&mut self, view: &View) {
        let page_table = self
            .subject
            .process()
            .map_or(view.cpu.cr3, |process| process.page_table);
        let watches = PhysicalWatches::new(self.query.watchpoints, view.ram, page_table);
        if let Some(hooks) = self.hooks.as_mut().filter(|_| watches != self.watches) {
            Arc::make_mut(hooks).watches = watches.for_emulator();
            self.watches = watches;
        }
    }

    /// Whether breakpoints and watchpoints count in this thread.
    fn stops_in(&self, thread: Option<u32>) -> bool {
        !self.query.only_in_thread || thread == self.query.thread
    }

    /// Keeps the hit if it is better than the best so far. Of two at one position a watchpoint
    /// wins, since a client can see for itself that it is at a breakpoint.
    fn record_hit(&mut self, hit: Hit) {
        let is_better = |best: &Hit| match self.direction {
            Direction::Forward => hit.after < best.after,
            Direction::Backward if hit.before == best.before => {
                !matches!(best.stop, Stop::Watch(_))
            }
            Direction::Backward => hit.before > best.before,
        };
        if self.best.as_ref().is_none_or(is_better) {
            self.best = Some(hit);
        }
        self.hits += 1;
        if self.direction == Direction::Forward || self.has_too_many_hits() {
            self.hooks = None;
        }
    }

    fn record_hit_here(&mut self, stop: Stop, thread: u32, view: &View) {
        self.record_hit(Hit {
            before: view.at,
            after: view.at,
            stop,
            thread: Some(thread),
            step: None,
        });
    }

    /// Records a hit for each watchpoint that the access triggers. A device's store has no `step`,
    /// and may have come just before or just after the position at which it is reported.
    fn record_access(&mut self, access: &Access, step: Option<&Executed>, view: &View) {
        for (watchpoint, bytes) in Vec::from_iter(self.watches.triggered_by(access)) {
            let thread = self.subject.thread(self.linux, view);
            // One step covers many iterations of a REP. Find those that touch the watched bytes.
            let (before, after) = step.map_or((view.at.saturating_sub(1), view.at + 1), |step| {
                let at =
                    |offset| view.at - step.count + offset * step.count / access.data.len() as u64;
                (at(bytes.end - 1), at(bytes.start) + 1)
            });
            if self.stops_in(thread) && (access.is_write() || thread.is_some()) {
                self.record_hit(Hit {
                    before,
                    after,
                    stop: Stop::Watch(watchpoint),
                    thread,
                    step: step.cloned(),
                });
            }
        }
    }
}

impl Observer for HitFinder<'_> {
    fn hooks(&self) -> Option<Arc<Hooks>> {
        self.hooks.clone()
    }

    fn start(&mut self, view: &View) {
        let Query {
            breakpoints,
            watchpoints,
            target,
            ..
        } = self.query;
        let is_machine = *self.subject == Subject::Machine;
        self.hooks = Some(Arc::new(Hooks {
            addresses: breakpoints.cloned().unwrap_or_default(),
            returns_to_user: matches!(target, Target::Return) || self.needs_steps() && !is_machine,
            system_registers: is_machine && !watchpoints.is_empty(),
            ..Hooks::default()
        }));
        self.watches = PhysicalWatches::default();
        self.hits = 0;
        self.best = None;
        self.update_step_hook(view);
        self.update_watches(view);
    }

    fn observe(&mut self, hook: Hook, view: &View) {
        if hook == Hook::ReturnToUser {
            self.update_step_hook(view);
        }
        let Some(thread) = self.subject.running(self.linux, view) else {
            return;
        };
        let is_stepped = self.stepped_thread == Some(thread);
        match (hook, self.query.target) {
            // A thread that steps stops by itself at its next instruction.
            (Hook::Address(_), _) if !is_stepped && self.stops_in(Some(thread)) => {
                self.record_hit_here(Stop::Breakpoint, thread, view);
            }
            (Hook::ReturnToUser, Target::Return) => {
                self.record_hit_here(Stop::Stepped, thread, view)
            }
            (Hook::ReturnToUser, Target::Past(pc))
                if is_stepped && (self.has_stepped || view.cpu.rip != pc) =>
            {
                self.record_hit_here(Stop::Stepped, thread, view);
            }
            _ => {}
        }
    }

    fn executed(&mut self, step: &Executed, view: &View) {
        step.accesses
            .iter()
            .for_each(|access| self.record_access(access, Some(step), view));
        if step.system_registers.is_some()
            || step
                .accesses
                .iter()
                .any(|store| self.watches.is_moved_by(store))
        {
            self.update_watches(view);
        }
        if self.stepped_thread.is_none() || !self.subject.owns(step.user, step.before.rip) {
            return;
        }
        let is_target = match self.query.target {
            Target::Past(_) => {
                self.has_stepped |= step.code().is_some();
                self.subject.owns(view.cpu.cpl() == 3, view.cpu.rip)
            }
            Target::Step(test) => test(step, view),
            Target::None | Target::Return => false,
        };
        if is_target {
            let before = view.at - 1;
            let after = view.at - step.count + 1;
            let thread = self.stepped_thread;
            self.record_hit(Hit {
                before,
                after,
                stop: Stop::Stepped,
                thread,
                step: Some(step.clone()),
            });
        }
    }

    fn transferred(&mut self, store: &Access, view: &View) {
        self.record_access(store, None, view);
    }
}
