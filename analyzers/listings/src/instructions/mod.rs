//! The `instructions` pass: every instruction of a window or a process, with its loads and stores.
//!
//! It keeps nothing from one instruction to the next, and judges nothing.

mod describe;

use clap::{ArgGroup, Args};
use reprise_pass::{Event, Findings, Focus, Guest, Pass, PassInfo, Scope, Subscriptions};

pub const PASS: PassInfo = PassInfo {
    name: "instructions",
    about: "Lists each instruction of a window or a process, with its loads and stores",
    vets: false,
    options: |command| {
        Scope::augment_args(command).group(
            ArgGroup::new("scope")
                .args(["from", "to", "process"])
                .required(true),
        )
    },
    new: |_, options| {
        let scope: Scope = options.get();
        let focus = scope.is_chosen().then(|| Focus::new(scope));
        Box::new(Instructions { focus })
    },
};

struct Instructions {
    focus: Option<Focus>,
}

impl Pass for Instructions {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        self.focus
            .as_ref()
            .map(Focus::subscriptions)
            .unwrap_or_default()
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        self.focus
            .iter_mut()
            .for_each(|focus| focus.start(guest, findings));
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        if let Some(focus) = &mut self.focus
            && let Some(step) = focus.observe(event, guest, findings)
        {
            findings.report(describe::step(step, guest).by(focus.task(), step.pc()));
        }
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        self.focus
            .iter()
            .for_each(|focus| focus.finish(guest, findings));
    }
}
