//! One replay, shown to many passes.

use std::sync::Arc;

use reprise_introspect::{CallTracker, Linux, Task};
use reprise_pc::cpu::{Hook, Hooks};
use reprise_pc::{Absent, Observer, View};

use crate::{Event, Finding, Findings, Guest, Pass, PassInfo, Severity, Subscriptions};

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
    fn new(info: &PassInfo, linux: Option<&Linux>) -> Self {
        let pass = (info.new)(linux);
        Self { name: info.name, wants: pass.subscriptions(), pass }
    }

    fn wants(&self, event: &Event) -> bool {
        match event {
            Event::SystemCall(_) => self.wants.system_calls,
            Event::ReturnToUser => self.wants.returns_to_user,
            Event::Address(address) => self.wants.addresses.contains(address),
        }
    }
}

pub(crate) struct Runner<'a, 's> {
    passes: Vec<Running>,
    linux: Option<&'a Linux>,
    calls: CallTracker<'a>,
    hooks: Arc<Hooks>,
    sink: Sink<'s>,
    /// What was running at the end of each stretch.
    pub last_tasks: Vec<Option<Task>>,
    lacks_pages: bool,
}

impl<'a, 's> Runner<'a, 's> {
    pub fn new(passes: &[PassInfo], linux: Option<&'a Linux>, sink: Sink<'s>) -> Self {
        let passes = passes.iter().map(|info| Running::new(info, linux)).collect();
        let (calls, hooks) = (CallTracker::new(linux), Arc::default());
        let mut runner =
            Self { passes, linux, calls, hooks, sink, last_tasks: Vec::new(), lacks_pages: false };
        runner.subscribe();
        runner
    }

    fn subscribe(&mut self) {
        let mut hooks = Hooks::default();
        for Running { wants, .. } in &self.passes {
            hooks.returns_to_user |= wants.returns_to_user;
            hooks.addresses.extend(&wants.addresses);
            if wants.system_calls {
                self.calls.subscribe(&mut hooks);
            }
        }
        self.hooks = Arc::new(hooks);
    }

    fn show(&mut self, event: &Event, guest: &Guest) {
        self.each(|running, findings| {
            if running.wants(event) {
                running.pass.observe(event, guest, findings);
            }
        });
    }

    fn each(&mut self, mut turn: impl FnMut(&mut Running, &mut Findings)) {
        let mut changed = false;
        for running in &mut self.passes {
            let mut findings = Findings { analyzer: running.name, sink: self.sink, resubscribe: false };
            turn(running, &mut findings);
            if findings.resubscribe {
                (running.wants, changed) = (running.pass.subscriptions(), true);
            }
        }
        if changed {
            self.subscribe();
        }
    }
}

impl Observer for Runner<'_, '_> {
    fn hooks(&self) -> Option<Arc<Hooks>> {
        Some(Arc::clone(&self.hooks))
    }

    fn start(&mut self, view: &View) {
        let guest = Guest::new(view, self.linux);
        self.each(|running, findings| running.pass.start(&guest, findings));
    }

    fn observe(&mut self, hook: Hook, view: &View) {
        let guest = Guest::new(view, self.linux);
        match hook {
            Hook::Address(address) => self.show(&Event::Address(address), &guest),
            Hook::ReturnToUser => self.show(&Event::ReturnToUser, &guest),
            Hook::SystemCall { .. } => {}
        }
        for call in self.calls.observe(hook, view) {
            self.show(&Event::SystemCall(call), &guest);
        }
    }

    fn absent(&mut self, page: Absent, at: u64) {
        if !std::mem::replace(&mut self.lacks_pages, true) {
            let message = format!(
                "{page}, which a pass asked for, so some findings may be missing; pack the trace again"
            );
            (self.sink)(REPLAY, Finding::new("absent-page", Severity::Alert, at, message));
        }
    }

    fn finish(&mut self, view: &View) {
        let guest = Guest::new(view, self.linux);
        for call in self.calls.finish() {
            self.show(&Event::SystemCall(call), &guest);
        }
        self.each(|running, findings| running.pass.finish(&guest, findings));
        self.last_tasks.push(guest.task());
    }
}
