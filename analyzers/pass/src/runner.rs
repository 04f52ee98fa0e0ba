//! One replay, shown to many passes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use reprise_introspect::{CallTracker, Linux, Task};
use reprise_linux::KernelNotes;
use reprise_pc::cpu::{Hook, Hooks};
use reprise_pc::{Observer, View};
use reprise_replayer::{Backend, Cause, ReplayError, Replayer, Report, Verdict};
use reprise_schema::{ImageId, Trace};
use reprise_store::Store;

use crate::{Event, Finding, Findings, Guest, Pass, PassInfo, Severity, Subscriptions};

/// The analyzer that the runner's own findings come from.
const REPLAY: &str = "replay";

/// Takes each finding, with the name of its analyzer.
type Sink<'a> = &'a mut dyn FnMut(&'static str, Finding);
/// A kernel, or why it is not understood.
type Studied = Result<Arc<KernelNotes>, String>;

/// The kernels studied so far. An event's traces share one, and so may threads.
#[derive(Default)]
pub struct Kernels(Mutex<HashMap<ImageId, Studied>>);

impl Kernels {
    fn get(&self, store: &Store, id: ImageId) -> Studied {
        let study = || KernelNotes::from_bytes(&KernelNotes::stored(store, id)?).map(Arc::new);
        let mut known = self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        known.entry(id).or_insert_with(|| study().map_err(|error| error.to_string())).clone()
    }
}

pub struct Analyzer<'a> {
    store: &'a Store,
    kernels: &'a Kernels,
    replayer: Replayer<'a>,
}

impl<'a> Analyzer<'a> {
    pub fn new(store: &'a Store, kernels: &'a Kernels, backend: Backend) -> Self {
        Self { store, kernels, replayer: Replayer::new(store, backend) }
    }

    /// A replay that falls short of the recorded end is a finding too: it must never look clean.
    pub fn analyze(&mut self, trace: &Trace, passes: &[PassInfo], sink: Sink) -> Result<Report, ReplayError> {
        let notes = self.kernels.get(self.store, trace.header.kernel.hash);
        let slide = trace.header.kernel_slide;
        let studied = notes.and_then(|notes| Linux::new(notes, slide).map_err(|error| error.to_string()));
        if let Err(why) = &studied {
            sink(
                REPLAY,
                Finding::new(
                    "unknown-kernel",
                    Severity::Warning,
                    0,
                    format!("processes cannot be named, because {why}"),
                ),
            );
        }
        let linux = studied.as_ref().ok();
        let passes = passes.iter().map(|info| Running::new(info, linux)).collect();
        let mut runner = Runner {
            passes,
            linux,
            calls: CallTracker::new(linux),
            hooks: Arc::default(),
            sink,
            last_task: None,
        };
        runner.subscribe();
        let report = self.replayer.replay(trace, &mut |_, _| Ok(()), &mut runner)?;

        let shortfall = match &report.verdict {
            Verdict::Verified(_) => return Ok(report),
            Verdict::Incomplete => {
                let message = "the trace stops before the run's end, so the rest is unvetted";
                Finding::new("incomplete", Severity::Alert, report.instructions, message.into())
            }
            Verdict::Diverged(divergence) => {
                let kind = if divergence.cause == Cause::Unrecordable { "unrecordable" } else { "diverged" };
                let finding = Finding::new(kind, Severity::Alert, divergence.at, divergence.to_string());
                finding
                    .by(runner.last_task.as_ref(), divergence.rip)
                    .with("last_verified", divergence.last_verified)
            }
        };
        (runner.sink)(REPLAY, shortfall);
        Ok(report)
    }
}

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

struct Runner<'a, 's> {
    passes: Vec<Running>,
    linux: Option<&'a Linux>,
    calls: CallTracker<'a>,
    hooks: Arc<Hooks>,
    sink: Sink<'s>,
    last_task: Option<Task>,
}

impl Runner<'_, '_> {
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

    fn finish(&mut self, view: &View) {
        let guest = Guest::new(view, self.linux);
        for call in self.calls.finish() {
            self.show(&Event::SystemCall(call), &guest);
        }
        self.each(|running, findings| running.pass.finish(&guest, findings));
        self.last_task = guest.task();
    }
}
