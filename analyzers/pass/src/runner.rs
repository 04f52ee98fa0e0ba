//! One replay, shown to many passes.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use reprise_introspect::{CallTracker, Life, LifeTracker, Linux, Stage, Task};
use reprise_pc::cpu::{Hook, Hooks};
use reprise_pc::{Absent, Observer, View};

use crate::{Event, Finding, Findings, Guest, Options, Pass, PassInfo, Severity, Subscriptions};

/// The analyzer that findings about the replay itself come from.
pub(crate) const REPLAY: &str = "replay";

/// Takes each finding, with the name of its analyzer.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(&'static str, Finding);

struct Running {
    name: &'static str,
    pass: Box<dyn Pass>,
    wants: Subscriptions,
}

impl Running {
    fn wants(&self, event: &Event) -> bool {
        match event {
            Event::SystemCallEntry(_) | Event::SystemCall(_) => self.wants.system_calls,
            Event::Life(_) => self.wants.lives,
            Event::ReturnToUser => self.wants.returns_to_user,
            Event::Address(address) => self.wants.addresses.contains(address),
        }
    }
}

/// Runs a pass's own code. A panic there becomes an alert, and the pass must not be called again.
fn guarded<T>(name: &'static str, at: u64, sink: Sink, work: impl FnOnce(Sink) -> T) -> Option<T> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(sink)));
    let report = |panic: Box<dyn std::any::Any + Send>| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        let cause = cause.unwrap_or("it gave no reason");
        let message = format!("the pass `{name}` failed here, and has not vetted the rest: {cause}");
        sink(name, Finding::new("pass-failed", Severity::Alert, at, message));
    };
    outcome.map_err(report).ok()
}

pub(crate) struct Runner<'a, 's> {
    passes: Vec<Running>,
    linux: Option<&'a Linux>,
    calls: CallTracker<'a>,
    lives: LifeTracker,
    hooks: Arc<Hooks>,
    sink: Sink<'s>,
    /// What was running at the end of each stretch.
    pub last_tasks: Vec<Option<Task>>,
    lacks_pages: bool,
}

impl<'a, 's> Runner<'a, 's> {
    pub fn new(passes: &[PassInfo], options: &Options, linux: Option<&'a Linux>, sink: Sink<'s>) -> Self {
        let start = |info: &PassInfo| {
            guarded(info.name, 0, sink, |_| {
                let pass = (info.new)(linux, options);
                Running { name: info.name, wants: pass.subscriptions(), pass }
            })
        };
        let mut runner = Self {
            passes: passes.iter().filter_map(start).collect(),
            linux,
            calls: CallTracker::new(linux),
            lives: linux.map(LifeTracker::new).unwrap_or_default(),
            hooks: Arc::default(),
            sink,
            last_tasks: Vec::new(),
            lacks_pages: false,
        };
        runner.subscribe(0);
        runner
    }

    fn subscribe(&mut self, at: u64) {
        let mut hooks = Hooks::default();
        for Running { wants, .. } in &self.passes {
            hooks.returns_to_user |= wants.returns_to_user;
            hooks.addresses.extend(&wants.addresses);
            if wants.system_calls {
                self.calls.subscribe(&mut hooks);
            }
            // A task that is killed inside a call never comes out of it.
            if wants.system_calls || wants.lives {
                hooks.addresses.extend(self.lives.addresses());
            }
            if wants.lives {
                for name in self.lives.missing.drain(..) {
                    let message = format!("some events of processes are missed: the kernel has no `{name}`");
                    (self.sink)(REPLAY, Finding::new("unknown-kernel", Severity::Warning, at, message));
                }
            }
        }
        self.hooks = Arc::new(hooks);
    }

    fn show(&mut self, event: &Event, guest: &Guest) {
        self.each(guest, |running, findings| {
            if running.wants(event) {
                running.pass.observe(event, guest, findings);
            }
        });
    }

    fn each(&mut self, guest: &Guest, mut turn: impl FnMut(&mut Running, &mut Findings)) {
        let mut changed = false;
        self.passes.retain_mut(|running| {
            let resubscribed = guarded(running.name, guest.at, self.sink, |sink| {
                let mut findings = Findings { analyzer: running.name, sink, resubscribe: false };
                turn(running, &mut findings);
                if findings.resubscribe {
                    running.wants = running.pass.subscriptions();
                }
                findings.resubscribe
            });
            changed |= resubscribed != Some(false);
            resubscribed.is_some()
        });
        if changed {
            self.subscribe(guest.at);
        }
    }
}

impl Observer for Runner<'_, '_> {
    fn hooks(&self) -> Option<Arc<Hooks>> {
        Some(Arc::clone(&self.hooks))
    }

    fn start(&mut self, view: &View) {
        let guest = Guest::new(view, self.linux);
        self.each(&guest, |running, findings| running.pass.start(&guest, findings));
    }

    fn observe(&mut self, hook: Hook, view: &View) {
        let guest = Guest::new(view, self.linux);
        match hook {
            Hook::Address(address) => {
                self.show(&Event::Address(address), &guest);
                if let Some(life) =
                    guest.memory().and_then(|memory| self.lives.observe(address, guest.cpu, &memory))
                {
                    if let Ok(Life::Exit { .. }) = life
                        && let Some(call) = guest.task().and_then(|task| self.calls.abandon(&task))
                    {
                        self.show(&Event::SystemCall(&call), &guest);
                    }
                    self.show(&Event::Life(life.as_ref().map_err(|&fault| fault)), &guest);
                }
            }
            Hook::ReturnToUser => self.show(&Event::ReturnToUser, &guest),
            Hook::SystemCall { .. } => {}
        }
        for (stage, call) in self.calls.observe(hook, view) {
            match stage {
                Stage::Made => self.show(&Event::SystemCallEntry(&call), &guest),
                Stage::Over => self.show(&Event::SystemCall(&call), &guest),
            }
        }
    }

    fn absent(&mut self, page: Absent, at: u64) {
        if !std::mem::replace(&mut self.lacks_pages, true) {
            let message = format!(
                "{page}, which a pass asked for, so some findings may be missing; a pack holds what passes \
                 read with their default options, so use those, or the original trace"
            );
            (self.sink)(REPLAY, Finding::new("absent-page", Severity::Alert, at, message));
        }
    }

    fn finish(&mut self, view: &View) {
        let guest = Guest::new(view, self.linux);
        for call in self.calls.finish() {
            self.show(&Event::SystemCall(&call), &guest);
        }
        self.each(&guest, |running, findings| running.pass.finish(&guest, findings));
        self.last_tasks.push(guest.task());
    }
}
