//! The `strings` pass: where and when given bytes passed through memory.
//!
//! It looks at every load and store in its scope, and at what devices store. It judges nothing.

mod matcher;
mod needles;

use std::collections::BTreeMap;
use std::sync::Arc;

use clap::Args;
use matcher::{Match, Matcher};
use needles::{Needle, Options};
use reprise_pass::{
    Event, Executed, Finding, Findings, Focus, Guest, Pass, PassInfo, PhysAddr, Rings, Severity,
    Subscriptions, VirtAddr, Watchlist, finding_kinds,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::access::{AccessKind, Actor};

pub const PASS: PassInfo = PassInfo {
    name: "strings",
    about: "Finds where and when given bytes passed through memory",
    vets: false,
    options: Options::augment_args,
    new: |_, options| Box::new(Strings::new(options.get())),
};

finding_kinds!("strings":
    "string" => StringAccess,
    "total" => StringTotal,
);

#[derive(Serialize, JsonSchema)]
struct StringAccess<'a> {
    /// The text that was sought, or `hex:` and its bytes.
    string: &'a str,
    /// Whether it was read or written.
    access: AccessKind,
    /// Of its first byte. For a device, it is physical.
    address: u64,
    /// Whether its bytes were stored one after another at that one address.
    bytewise: bool,
    /// What touched it.
    mode: Actor,
    /// The instruction's name, unless it belongs to no file.
    symbol: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct StringTotal<'a> {
    /// The text that was sought, or `hex:` and its bytes.
    string: &'a str,
    /// How many finds have a finding.
    listed: u64,
    /// How many `--repeats` left out.
    unlisted: u64,
}

/// With this many keys, their counts begin again, so more repeats are listed.
const KEYS_CACHED: usize = 1 << 16;

/// What `--repeats` counts by: a needle, whether it was written, the process, and the instruction.
/// A device has neither of the last two.
type RepeatKey = (usize, bool, Option<u32>, Option<VirtAddr>);

struct Strings {
    needles: Vec<Needle>,
    matcher: Matcher,
    focus: Focus,
    /// All of RAM, unless processes were chosen: what a device stores belongs to none.
    devices: Option<Arc<Watchlist>>,
    repeats: u64,
    listed: BTreeMap<RepeatKey, u64>,
    /// For each needle, how many finds were listed and how many were not.
    totals: Vec<[u64; 2]>,
}

impl Pass for Strings {
    fn depends_on(&self) -> Option<&'static str> {
        (!self.needles.is_empty()).then_some("which strings were already partly read or written")
    }

    fn subscriptions(&self) -> Subscriptions {
        let mut wanted = if self.needles.is_empty() {
            Subscriptions::default()
        } else {
            self.focus.subscriptions()
        };
        wanted.accesses.writes.extend(
            self.devices
                .clone()
                .filter(|_| wanted.instructions == Rings::BOTH),
        );
        wanted
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        self.focus.start(guest, findings);
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        let step = self.focus.observe(event, guest, findings);
        let mut found = Vec::new();
        if let Some(step) = step {
            for access in &step.accesses {
                self.matcher.in_place(
                    access,
                    self.focus.task().map_or(0, |task| task.tid),
                    guest,
                    &mut found,
                );
                self.matcher.bytewise(access, step.pc(), &mut found);
            }
        } else if let Event::Access(None, store) = event {
            self.matcher.in_place(store, 0, guest, &mut found);
        }
        // A store that crosses pages comes as two.
        found.dedup();
        found
            .into_iter()
            .for_each(|find| self.report(find, step, guest, findings));
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        if !self.needles.is_empty() {
            self.focus.finish(guest, findings);
        }
        for (Needle { name, .. }, total) in self.needles.iter().zip(&mut self.totals) {
            let [listed, more] = std::mem::take(total);
            let rest = if more > 0 {
                format!(", and {more} more that --repeats leaves out")
            } else {
                String::new()
            };
            let finding = Finding::new(
                "total",
                Severity::Info,
                guest.at,
                format!("{name:?}: {listed} found{rest}"),
            );
            findings.report(finding.with_details(StringTotal {
                string: name,
                listed,
                unlisted: more,
            }));
        }
    }
}

impl Strings {
    fn new(options: Options) -> Self {
        let needles = options.needles();
        let all = PhysAddr(0)..PhysAddr(u64::MAX);
        Self {
            matcher: Matcher::new(&needles),
            totals: vec![[0; 2]; needles.len()],
            needles,
            devices: options
                .scope
                .processes
                .admits(None)
                .then(|| Arc::new(Watchlist::from_iter([all]))),
            focus: Focus::new(options.scope),
            repeats: options.repeats,
            listed: BTreeMap::new(),
        }
    }

    fn report(
        &mut self,
        find: Match,
        step: Option<&Executed>,
        guest: &Guest,
        findings: &mut Findings,
    ) {
        let task = step.and(self.focus.task());
        let key = (
            find.needle,
            find.write,
            task.map(|task| task.pid),
            step.map(Executed::pc),
        );
        if self.listed.len() > KEYS_CACHED {
            self.listed.clear();
        }
        let lists = self.listed.get(&key).copied().unwrap_or(0) < self.repeats;
        self.totals[find.needle][usize::from(!lists)] += 1;
        if lists {
            *self.listed.entry(key).or_default() += 1;
            findings.report(describe(&self.needles[find.needle].name, find, step, guest).of(task));
        }
    }
}

fn describe(name: &str, find: Match, step: Option<&Executed>, guest: &Guest) -> Finding {
    let Match {
        write,
        address,
        bytewise,
        ..
    } = find;
    let symbol = step
        .and_then(|step| guest.symbolize(step.pc()))
        .map(|location| location.to_string());
    let (mode, by) = match step {
        Some(step) => (
            Actor::of(step),
            symbol.clone().unwrap_or_else(|| step.pc().to_string()),
        ),
        None => (Actor::Device, "a device".into()),
    };
    let verb = match (write, bytewise) {
        (false, _) => "read",
        (true, false) => "written",
        (true, true) => "written a byte at a time",
    };
    let at = guest.at - step.map_or(0, |step| step.count);
    let mut finding = Finding::new(
        "string",
        Severity::Info,
        at,
        format!("{name:?} {verb} at {address:#x} by {by}"),
    );
    finding.pc = step.map(|step| step.pc().0);
    finding.with_details(StringAccess {
        string: name,
        access: AccessKind::of(write),
        address,
        bytewise,
        mode,
        symbol,
    })
}
