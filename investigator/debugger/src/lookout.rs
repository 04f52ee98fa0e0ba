//! The observer of one window of a search. It cannot stop the replay, and only notes where to come
//! back to.

use std::collections::BTreeSet;
use std::sync::Arc;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use reprise_introspect::Linux;
use reprise_pc::VirtAddr;
use reprise_replayer::hooks::{Access, Executed, Hook, Hooks, Rings};
use reprise_replayer::{Observer, View};

use crate::watch::Placement;
use crate::{Direction, Stop, Subject, Watchpoint};

/// Each stops the CPU. With more than these in a window, halving it is quicker than hearing them
/// out.
const HITS_BEFORE_HALVING: u32 = 4096;

/// What a search is for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Quest<'a> {
    pub breakpoints: Option<&'a BTreeSet<VirtAddr>>,
    pub watchpoints: &'a [Watchpoint],
    /// Whether those count in all threads, or only in `thread`.
    pub is_locked: bool,
    /// Whose steps are looked at. Without one, every thread's.
    pub thread: Option<u32>,
    pub goal: Goal<'a>,
}

#[derive(Clone, Copy, Default)]
pub(crate) enum Goal<'a> {
    #[default]
    None,
    /// A return to the subject's user code.
    Return,
    /// The thread's next state after the instruction at this address. A fault that is mended does
    /// not count.
    Past(u64),
    /// A step that passes this test. It sees the machine after the step.
    Step(&'a dyn Fn(&Executed, &View) -> bool),
}

#[derive(Clone)]
pub(crate) struct Hit {
    /// Where a search ends that comes to it backwards, and one that comes to it forwards.
    pub before: u64,
    pub after: u64,
    pub stop: Stop,
    pub thread: Option<u32>,
    pub step: Option<Executed>,
}

pub(crate) fn instruction(step: &Executed) -> Option<Instruction> {
    Some(
        Decoder::with_ip(
            step.bitness,
            step.code()?,
            step.before.rip,
            DecoderOptions::NONE,
        )
        .decode(),
    )
}

pub(crate) struct Lookout<'a> {
    subject: &'a Subject,
    linux: Option<&'a Linux>,
    quest: Quest<'a>,
    direction: Direction,
    hooks: Option<Arc<Hooks>>,
    placement: Placement,
    /// The subject's thread whose user code runs, or ran last, if its steps are looked at.
    followed: Option<u32>,
    /// Whether that has begun the instruction which it is to get past.
    has_stepped: bool,
    hits: u32,
    pub best: Option<Hit>,
}

impl<'a> Lookout<'a> {
    pub fn new(
        subject: &'a Subject,
        linux: Option<&'a Linux>,
        quest: Quest<'a>,
        direction: Direction,
    ) -> Self {
        let (hooks, placement, followed, has_stepped, hits, best) = Default::default();
        Self {
            subject,
            linux,
            quest,
            direction,
            hooks,
            placement,
            followed,
            has_stepped,
            hits,
            best,
        }
    }

    /// Whether it gave up before the window's end.
    pub fn is_swamped(&self) -> bool {
        self.hits >= HITS_BEFORE_HALVING
    }

    fn looks_at_steps(&self) -> bool {
        matches!(self.quest.goal, Goal::Past(_) | Goal::Step(_))
    }

    /// Other processes, and the kernel, run at full speed.
    fn follow(&mut self, view: &View) {
        let wanted = |thread: &u32| self.quest.thread.is_none_or(|wanted| wanted == *thread);
        self.followed = self
            .subject
            .thread(self.linux, view)
            .filter(wanted)
            .filter(|_| self.looks_at_steps());
        let rings = match (self.followed, self.subject) {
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

    /// The machine's watchpoints go with the address space, as debug registers do.
    fn place(&mut self, view: &View) {
        let page_table = self
            .subject
            .process()
            .map_or(view.cpu.cr3, |process| process.page_table);
        let placement = Placement::new(self.quest.watchpoints, view.ram, page_table);
        if let Some(hooks) = self.hooks.as_mut().filter(|_| placement != self.placement) {
            Arc::make_mut(hooks).watches = placement.watches();
            self.placement = placement;
        }
    }

    fn admits(&self, thread: Option<u32>) -> bool {
        !self.quest.is_locked || thread == self.quest.thread
    }

    /// Of two at one position, a watchpoint is kept, since a client can see the other for itself.
    fn offer(&mut self, hit: Hit) {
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
        if self.direction == Direction::Forward || self.is_swamped() {
            self.hooks = None;
        }
    }

    fn offer_here(&mut self, stop: Stop, thread: u32, view: &View) {
        self.offer(Hit {
            before: view.at,
            after: view.at,
            stop,
            thread: Some(thread),
            step: None,
        });
    }

    /// A device's store may come just before the count that it is told at, or just after.
    fn offer_access(&mut self, access: &Access, step: Option<&Executed>, view: &View) {
        for (watchpoint, bytes) in Vec::from_iter(self.placement.set_off_by(access)) {
            let thread = self.subject.thread(self.linux, view);
            // The iterations of a REP come many at once.
            let (before, after) = step.map_or((view.at.saturating_sub(1), view.at + 1), |step| {
                let at =
                    |offset| view.at - step.count + offset * step.count / access.data.len() as u64;
                (at(bytes.end - 1), at(bytes.start) + 1)
            });
            if self.admits(thread) && (access.is_write() || thread.is_some()) {
                self.offer(Hit {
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

impl Observer for Lookout<'_> {
    fn hooks(&self) -> Option<Arc<Hooks>> {
        self.hooks.clone()
    }

    fn start(&mut self, view: &View) {
        let Quest {
            breakpoints,
            watchpoints,
            goal,
            ..
        } = self.quest;
        let is_machine = *self.subject == Subject::Machine;
        self.hooks = Some(Arc::new(Hooks {
            addresses: breakpoints.cloned().unwrap_or_default(),
            returns_to_user: matches!(goal, Goal::Return) || self.looks_at_steps() && !is_machine,
            system_registers: is_machine && !watchpoints.is_empty(),
            ..Hooks::default()
        }));
        (self.placement, self.hits, self.best) = Default::default();
        self.follow(view);
        self.place(view);
    }

    fn observe(&mut self, hook: Hook, view: &View) {
        if hook == Hook::ReturnToUser {
            self.follow(view);
        }
        let Some(thread) = self.subject.running(self.linux, view) else {
            return;
        };
        let is_followed = self.followed == Some(thread);
        match (hook, self.quest.goal) {
            // A thread that steps stops by itself at its next instruction.
            (Hook::Address(_), _) if !is_followed && self.admits(Some(thread)) => {
                self.offer_here(Stop::Breakpoint, thread, view);
            }
            (Hook::ReturnToUser, Goal::Return) => self.offer_here(Stop::Stepped, thread, view),
            (Hook::ReturnToUser, Goal::Past(pc))
                if is_followed && (self.has_stepped || view.cpu.rip != pc) =>
            {
                self.offer_here(Stop::Stepped, thread, view);
            }
            _ => {}
        }
    }

    fn executed(&mut self, step: &Executed, view: &View) {
        step.accesses
            .iter()
            .for_each(|access| self.offer_access(access, Some(step), view));
        if step.system_registers.is_some()
            || step
                .accesses
                .iter()
                .any(|store| self.placement.is_moved_by(store))
        {
            self.place(view);
        }
        if self.followed.is_none() || !self.subject.owns(step.user, step.before.rip) {
            return;
        }
        let is_sought = match self.quest.goal {
            Goal::Past(_) => {
                self.has_stepped |= step.code().is_some();
                self.subject.owns(view.cpu.cpl() == 3, view.cpu.rip)
            }
            Goal::Step(test) => test(step, view),
            Goal::None | Goal::Return => false,
        };
        if is_sought {
            let before = view.at - 1;
            let after = view.at - step.count + 1;
            let thread = self.followed;
            self.offer(Hit {
                before,
                after,
                stop: Stop::Stepped,
                thread,
                step: Some(step.clone()),
            });
        }
    }

    fn transferred(&mut self, store: &Access, view: &View) {
        self.offer_access(store, None, view);
    }
}
