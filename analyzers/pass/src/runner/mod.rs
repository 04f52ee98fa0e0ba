//! One replay, shown to many passes.
//!
//! The runner joins the subscriptions of all its passes into one set of hooks for the emulator, and
//! does so again whenever a pass changes its own. Each hook becomes one or more [`Event`]s, which
//! go to the passes that asked for them. A pass runs inside `catch_unwind`, so one that panics is
//! dropped and reported while the others go on. When a stretch of the replay is over, each pass may
//! look back over it through a [`Past`].

mod past;

use std::ops::DerefMut;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use reprise_introspect::structures::{Structure, TaskStruct};
use reprise_introspect::{CallTracker, Life, LifeTracker, Linux, Stage, Task};
use reprise_pc::{Absent, DiskTransfer, Packet, VirtAddr};
use reprise_replayer::hooks::{Access, Action, Executed, FirstRuns, Hook, Hooks, Rings, Trail};
use reprise_replayer::{Observer, Stretch, View};
use reprise_schema::Header;

pub use past::Past;

use crate::finding::{REPLAY, Sink};
use crate::limits::LimitReporter;
use crate::{
    At, Event, Finding, Findings, Guest, Options, Pass, PassInfo, Subscriptions, missing_part,
};

/// A pass, and what it subscribes to.
struct Running<P> {
    name: &'static str,
    pass: P,
    wants: Subscriptions,
    /// The last place that it was woken at.
    woken: Option<At>,
}

impl<P> Running<P> {
    fn wake(&self) -> Option<At> {
        self.wants.wake.filter(|&wake| Some(wake) != self.woken)
    }
}

fn failure(name: &str, at: u64, cause: &str) -> Finding {
    let message = format!("the pass `{name}` failed here, and has not vetted the rest: {cause}");
    Finding::unchecked("pass-failed", at, message)
}

/// Runs a pass's own code. A panic there becomes a finding, and the pass must not be called again.
fn catching_panics<T>(
    name: &'static str,
    at: u64,
    sink: Sink,
    work: impl FnOnce(Sink) -> T,
) -> Option<T> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(sink)));
    let report = |panic: Box<dyn std::any::Any + Send>| {
        let cause = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref().copied());
        sink(
            name,
            failure(name, at, cause.unwrap_or("it gave no reason")),
        );
    };
    outcome.map_err(report).ok()
}

/// The observer that turns the emulator's hooks into events, and shows each to the passes that
/// subscribe to it.
pub(crate) struct Runner<'a, 's, P = Box<dyn Pass>> {
    passes: Vec<Running<P>>,
    linux: Option<&'a Linux>,
    calls: CallTracker<'a>,
    lives: LifeTracker,
    /// Where the kernel switches tasks.
    switch: Option<VirtAddr>,
    hooks: Arc<Hooks>,
    sink: Sink<'s>,
    /// What was running at the end of each stretch.
    pub last_tasks: Vec<Option<Task>>,
    lacks_pages: bool,
    limits: LimitReporter,
    /// That of the trace, until the replay has begun.
    header: Option<&'a Header>,
}

impl<'a, 's> Runner<'a, 's> {
    pub fn new(
        passes: &[PassInfo],
        options: &Options,
        header: &'a Header,
        linux: Option<&'a Linux>,
        sink: Sink<'s>,
    ) -> Self {
        let mut limits = LimitReporter::new();
        let start = |info: &PassInfo| {
            let running = catching_panics(info.name, 0, sink, |_| {
                let pass = (info.new)(linux, options);
                Running {
                    name: info.name,
                    wants: pass.subscriptions(),
                    pass,
                    woken: None,
                }
            });
            limits.report(info.name, 0, sink);
            running
        };
        let passes = passes.iter().filter_map(start).collect();
        Self {
            header: Some(header),
            ..Self::of(passes, linux, limits, sink)
        }
    }
}

impl<'a, 's> Runner<'a, 's, &'a mut dyn Pass> {
    /// For a helper pass that another pass owns. Its findings go out under the owner's name.
    pub fn borrowing(
        pass: &'a mut dyn Pass,
        linux: Option<&'a Linux>,
        findings: &'s mut Findings,
    ) -> Self {
        let running = Running {
            name: findings.analyzer,
            wants: pass.subscriptions(),
            pass,
            woken: None,
        };
        Self::of(vec![running], linux, LimitReporter::Deferred, findings.sink)
    }
}

impl<'a, 's, P: DerefMut<Target: Pass>> Runner<'a, 's, P> {
    fn of(
        passes: Vec<Running<P>>,
        linux: Option<&'a Linux>,
        limits: LimitReporter,
        sink: Sink<'s>,
    ) -> Self {
        let text = linux.and_then(|linux| linux.symbol("_stext").zip(linux.symbol("_etext")));
        let mut runner = Self {
            passes,
            linux,
            calls: CallTracker::new(linux),
            lives: linux.map(LifeTracker::new).unwrap_or_default(),
            switch: linux.and_then(|linux| linux.symbol("__switch_to")),
            hooks: Arc::new(Hooks {
                first_runs: FirstRuns {
                    known: text.map_or_else(Default::default, |(start, end)| start..end),
                    ..FirstRuns::default()
                },
                ..Hooks::default()
            }),
            sink,
            last_tasks: Vec::new(),
            lacks_pages: false,
            limits,
            header: None,
        };
        runner.subscribe(0);
        runner
    }

    fn subscribe(&mut self, at: u64) {
        let first_runs = FirstRuns {
            rings: Default::default(),
            ..self.hooks.first_runs.clone()
        };
        let mut hooks = Hooks {
            first_runs,
            ..Hooks::default()
        };
        self.calls.locates = self
            .passes
            .iter()
            .any(|running| running.wants.call_locations);
        for running @ Running { wants, .. } in &self.passes {
            let soonest =
                |of_others: Option<u64>, own: u64| Some(of_others.unwrap_or(own).min(own));
            match running.wake() {
                Some(At::Count(count)) => hooks.wake_at = soonest(hooks.wake_at, count),
                Some(At::Time(time)) => {
                    hooks.wake_time = soonest(
                        hooks.wake_time,
                        time.as_nanos().try_into().unwrap_or(u64::MAX),
                    );
                }
                None => {}
            }
            hooks.returns_to_user |= wants.returns_to_user || wants.first_runs.user;
            hooks.addresses.extend(
                wants
                    .addresses
                    .iter()
                    .chain(self.switch.iter().filter(|_| wants.switches)),
            );
            hooks.first_runs.rings |= wants.first_runs;
            hooks.instructions |= wants.instructions;
            hooks.trail |= wants.trail;
            hooks.exceptions |= wants.exceptions;
            hooks.stray_returns |= wants.stray_returns;
            hooks.system_registers |= wants.system_registers;
            hooks.watches.extend(&wants.accesses);
            if wants.system_calls {
                self.calls.subscribe(&mut hooks);
            }
            // A task that is killed inside a call never comes out of it.
            if wants.system_calls || wants.lives {
                hooks.addresses.extend(self.lives.addresses());
            }
            if wants.lives {
                for name in self.lives.missing.drain(..) {
                    let message =
                        format!("some events of processes are missed: the kernel has no `{name}`");
                    (self.sink)(REPLAY, Finding::unchecked("unknown-kernel", at, message));
                }
            }
        }
        // There is one trail, so with two readers it must be whole.
        let wishes = self.passes.iter().map(|running| &running.wants);
        let mut readers = wishes.filter(|wants| wants.trail != Rings::default());
        if let (Some(only), None) = (readers.next(), readers.next()) {
            hooks.trail_filter.clone_from(&only.trail_filter);
        }
        self.hooks = Arc::new(hooks);
    }

    /// Tells the emulator whose user code runs. Page tables are reused, so they are the last
    /// resort.
    fn set_address_space(&mut self, guest: &Guest) {
        if self.hooks.first_runs.rings.user {
            let id = guest
                .memory()
                .and_then(|memory| memory.current().ok()?.mm().ok()??.id().ok());
            let space = id.unwrap_or(guest.cpu.cr3);
            if space != self.hooks.first_runs.space {
                Arc::make_mut(&mut self.hooks).first_runs.space = space;
            }
        }
    }

    fn reach(&mut self, address: VirtAddr, guest: &Guest) {
        self.show(&Event::Address(address), guest);
        let Some(memory) = guest.memory() else { return };
        if Some(address) == self.switch {
            let next = TaskStruct::at(&memory, VirtAddr(guest.argument(1))).describe();
            self.show(&Event::Switch(next.as_ref().map_err(|&fault| fault)), guest);
        }
        if let Some(life) = self.lives.observe(address, guest.cpu, &memory) {
            if let Ok(Life::Exit { .. }) = life
                && let Some(call) = guest.task().and_then(|task| self.calls.abandon(&task))
            {
                self.show(&Event::SystemCall(&call), guest);
            }
            self.show(&Event::Life(life.as_ref().map_err(|&fault| fault)), guest);
        }
    }

    fn wake(&mut self, now: u64, guest: &Guest) {
        let due = |wake: &At| match *wake {
            At::Count(count) => guest.at >= count,
            At::Time(time) => u128::from(now) > time.as_nanos(),
        };
        self.each(guest, |running, findings| {
            if let Some(wake) = running.wake().filter(due) {
                running.woken = Some(wake);
                running.pass.observe(&Event::Wake, guest, findings);
                findings.resubscribe();
            }
        });
    }

    fn show(&mut self, event: &Event, guest: &Guest) {
        self.each(guest, |running, findings| {
            if running.wants.include(event) {
                running.pass.observe(event, guest, findings);
            }
        });
    }

    fn each(&mut self, guest: &Guest, mut turn: impl FnMut(&mut Running<P>, &mut Findings)) {
        let mut changed = false;
        self.limits.report(REPLAY, guest.at, self.sink);
        self.passes.retain_mut(|running| {
            let resubscribed = catching_panics(running.name, guest.at, self.sink, |sink| {
                let mut findings = Findings {
                    analyzer: running.name,
                    sink,
                    resubscribe: false,
                };
                turn(running, &mut findings);
                if findings.resubscribe {
                    running.wants = running.pass.subscriptions();
                }
                findings.resubscribe
            });
            self.limits.report(running.name, guest.at, self.sink);
            changed |= resubscribed != Some(false);
            resubscribed.is_some()
        });
        if changed {
            self.subscribe(guest.at);
            self.set_address_space(guest);
        }
    }
}

impl<P: DerefMut<Target: Pass>> Observer for Runner<'_, '_, P> {
    fn conclude(&mut self, stretch: &mut Stretch, last: bool) {
        let end = stretch.position();
        let ending = stretch.tally().ending;
        self.limits.report(REPLAY, end, self.sink);
        let mut past = Past {
            stretch,
            linux: self.linux,
            end,
            ending,
            last,
            missed: Default::default(),
        };
        self.passes.retain_mut(|Running { name, pass, .. }| {
            let conclude = |sink: Sink| {
                let ending = ending.filter(|_| pass.depends_on().is_some());
                if let Some(finding) =
                    ending.and_then(|ending| missing_part::at_end(ending, end, name))
                {
                    sink(name, finding);
                }
                let outcome = pass.conclude(
                    &mut past,
                    &mut Findings {
                        analyzer: name,
                        sink,
                        resubscribe: false,
                    },
                );
                outcome
                    .map_err(|error| sink(name, failure(name, end, &error.to_string())))
                    .is_ok()
            };
            let goes_on = catching_panics(name, end, self.sink, conclude) == Some(true);
            self.limits.report(name, end, self.sink);
            goes_on
        });
        if let Some((page, at)) = past.missed.0 {
            self.absent(page, at);
        }
    }

    fn hooks(&self) -> Option<Arc<Hooks>> {
        Some(Arc::clone(&self.hooks))
    }

    fn start(&mut self, view: &View) {
        let guest = Guest::new(view, self.linux);
        let header = self.header.take();
        self.each(&guest, |running, findings| {
            if let Some((header, unknown)) = header.zip(running.pass.depends_on())
                && let Some(finding) =
                    missing_part::at_start(header, guest.at, running.name, unknown)
            {
                findings.report(finding);
            }
            running.pass.start(&guest, findings);
        });
        self.set_address_space(&guest);
    }

    fn observe(&mut self, hook: Hook, view: &View) {
        let guest = Guest::new(view, self.linux);
        match hook {
            Hook::Address(address) => self.reach(address, &guest),
            Hook::FirstRun { length } => {
                let address = VirtAddr(view.cpu.rip);
                let user = view.cpu.cpl() == 3;
                self.show(
                    &Event::FirstRun {
                        address,
                        length,
                        user,
                    },
                    &guest,
                );
            }
            Hook::ReturnToUser => self.set_address_space(&guest),
            Hook::Wake { time } => self.wake(time, &guest),
            Hook::SystemCall { .. } => {}
        }
        for (stage, call) in self.calls.observe(hook, view) {
            match stage {
                Stage::Made => self.show(&Event::SystemCallEntry(&call), &guest),
                Stage::Over => self.show(&Event::SystemCall(&call), &guest),
            }
        }
        // In some kernels a call's result is known only now. It must still come before the return.
        if hook == Hook::ReturnToUser {
            self.show(&Event::ReturnToUser, &guest);
        }
    }

    fn executed(&mut self, step: &Executed, view: &View) {
        let guest = Guest::new(view, self.linux);
        let events = [
            Some(Event::Instruction(step)),
            matches!(step.action, Action::Exception { .. }).then_some(Event::Exception(step)),
            step.stray_return
                .map(|stray| Event::StrayReturn(step, stray)),
            step.system_registers
                .as_deref()
                .map(|old| Event::SystemRegisters(step, old)),
        ];
        let accesses = step
            .accesses
            .iter()
            .map(|access| Event::Access(Some(step), access));
        let events = events.into_iter().flatten().chain(accesses);
        self.each(&guest, |Running { pass, wants, .. }, findings| {
            let wanted = events.clone().filter(|event| wants.include(event));
            wanted.for_each(|event| pass.observe(&event, &guest, findings));
        });
    }

    fn walked(&mut self, trail: &Trail, view: &View) {
        self.show(&Event::Trail(trail), &Guest::new(view, self.linux));
    }

    fn transferred(&mut self, store: &Access, view: &View) {
        self.show(&Event::Access(None, store), &Guest::new(view, self.linux));
    }

    fn wants_packets(&self) -> bool {
        self.passes.iter().any(|running| running.wants.packets)
    }

    fn packet(&mut self, packet: &Packet, view: &View) {
        self.show(&Event::Packet(packet), &Guest::new(view, self.linux));
    }

    fn wants_disk_transfers(&self) -> bool {
        self.passes.iter().any(|running| running.wants.disk)
    }

    fn disk_transfer(&mut self, transfer: &DiskTransfer, view: &View) {
        self.show(&Event::Disk(transfer), &Guest::new(view, self.linux));
    }

    fn absent(&mut self, page: Absent, at: u64) {
        if !std::mem::replace(&mut self.lacks_pages, true) {
            let message = format!(
                "{page}, which a pass needed, so some findings may be missing; a pack holds only \
                 what the passes read with their default options, so for the rest ask its \
                 sender to analyze the original trace"
            );
            (self.sink)(REPLAY, Finding::unchecked("absent-page", at, message));
        }
    }

    fn finish(&mut self, view: &View) {
        let guest = Guest::new(view, self.linux);
        for call in self.calls.finish() {
            self.show(&Event::SystemCall(&call), &guest);
        }
        self.each(&guest, |running, findings| {
            running.pass.finish(&guest, findings)
        });
        self.last_tasks.push(guest.task());
    }
}
