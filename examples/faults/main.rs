//! The `reprise` command with one more pass, `faults`: where do programs take their page faults?

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::process::ExitCode;

use clap::Args;
use reprise::pass::{
    Action, Event, Finding, Findings, Guest, Pass, PassInfo, Rings, Severity, Subscriptions,
};

const FAULTS: PassInfo = PassInfo {
    name: "faults",
    about: "Counts page faults by the function that took them",
    vets: false,
    options: Options::augment_args,
    new: |_, options| {
        Box::new(Faults {
            options: options.get(),
            counts: BTreeMap::new(),
        })
    },
};

#[derive(Args)]
struct Options {
    /// How many functions to list
    #[arg(long, default_value_t = 10)]
    top: usize,
}

struct Faults {
    options: Options,
    counts: BTreeMap<String, u64>,
}

impl Pass for Faults {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            exceptions: Rings::USER,
            ..Subscriptions::default()
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, _: &mut Findings) {
        if let Event::Exception(step) = event
            && let Action::Exception { vector: 14, .. } = step.action
            && let Some(place) = guest.symbolize(step.pc())
        {
            *self
                .counts
                .entry(place.symbol.unwrap_or(place.file))
                .or_default() += 1;
        }
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        let mut counts = Vec::from_iter(std::mem::take(&mut self.counts));
        counts.sort_by_key(|&(_, count)| Reverse(count));
        for (name, count) in counts.into_iter().take(self.options.top) {
            let finding = Finding::new(
                "faults",
                Severity::Info,
                guest.at,
                format!("{count:6} in {name}"),
            );
            findings.report(finding.with("function", name).with("count", count));
        }
    }
}

fn main() -> ExitCode {
    reprise::main_with(&[FAULTS])
}
