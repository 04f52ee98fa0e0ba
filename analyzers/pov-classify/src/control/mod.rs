//! Signs that a program has lost control: returns that match no call, and code on the stack.
//!
//! Language runtimes make such returns all the time, to start a coroutine or to move between
//! interpreted and compiled code. So in a Linux program one is reported only with evidence of
//! harm: it goes where there is no code, or a compiled function's return address was overwritten.

mod inspect;

use std::collections::BTreeMap;

pub use inspect::{callers, has_runnable_stack, is_on_stack, may_open_stack};
use inspect::{
    ends_goroutine, ends_handler, first_instruction, follows_call, is_code, overwritten,
};
use reprise_pass::{
    Executed, Finding, Guest, NoDetails, Severity, StrayReturn, VirtAddr, finding_kinds, limit,
};
use rustc_hash::{FxHashMap, FxHashSet};
use schemars::JsonSchema;
use serde::Serialize;

use crate::site::{Code, Located, Repeats, Site};

limit!(
    static SITES = "control-sites",
    1 << 16,
    "instructions that return to an unexpected address or start running code on a stack",
    "further such instructions are not reported",
);

/// So many of each instruction's findings are listed. The rest are counted.
const WARNINGS_SHOWN: u64 = 32;
const RETURNS_CACHED: usize = 1 << 16;
const INTERRUPTIONS_CACHED: usize = 1 << 16;

finding_kinds!("pov-classify":
    "stray-return" => Located<ReturnTarget>,
    "outside-code" => Located<NoDetails>,
    "repeats" => Located<Repeats>,
);

#[derive(Serialize, JsonSchema)]
struct ReturnTarget {
    /// Where the return went.
    target: u64,
    /// The return address that the call had stored, if that is known.
    expected: Option<u64>,
}

/// Findings with the same key are counted together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct TallyKey {
    kind: &'static str,
    program: String,
    /// Its name, or else its bytes.
    instruction: String,
}

struct Tally {
    first: Site,
    shown: u64,
    repeats: u64,
}

/// Reports those signs, and counts the repeats.
#[derive(Default)]
pub struct HijackDetector {
    tallies: BTreeMap<TallyKey, Tally>,
    /// By program, instruction, target and the address that was expected.
    returns: FxHashMap<(String, VirtAddr, VirtAddr, Option<VirtAddr>), TallyKey>,
    /// Where signals have lately interrupted each process. Go preempts a goroutine by having its
    /// handler make up a call from there.
    interruptions: FxHashSet<(u32, VirtAddr)>,
    /// The processes that have run code on their stacks.
    stacks: FxHashSet<u32>,
}

impl HijackDetector {
    /// Judges a return that matches no call. The ledger is `exact` only for a program that never
    /// forks, since a copied stack has no entries.
    pub fn stray_return(
        &mut self,
        step: &Executed,
        stray: StrayReturn,
        exact: bool,
        guest: &Guest,
    ) -> Option<Finding> {
        let target = VirtAddr(guest.cpu.rip);
        let expected = stray.expected.filter(|_| exact);
        let is_expected = || {
            expected.is_none()
                && (follows_call(target, step.bitness, guest) || ends_handler(target, guest))
        };
        if is_expected() || !exact && ends_goroutine(target, guest) {
            return None;
        }
        let (pid, program) = guest
            .task()
            .map(|task| (task.pid, task.comm))
            .unwrap_or_default();
        if self.interruptions.contains(&(pid, target)) {
            return None;
        }
        let key = (program, step.pc(), target, stray.expected);
        if let Some(tally) = self
            .returns
            .get(&key)
            .and_then(|tally_key| self.tallies.get_mut(tally_key))
        {
            tally.repeats += 1;
            return None;
        }
        let expected = expected.or_else(|| overwritten(step, stray, guest));
        if !exact && expected.is_none() && is_code(target, guest) {
            return None;
        }
        let site = Site::new(guest.at - 1, step.pc(), guest);
        let counted_as = tally_key("stray-return", &site, guest);
        if self.returns.len() == RETURNS_CACHED {
            self.returns.clear();
        }
        self.returns.insert(key, counted_as.clone());
        if !self.is_shown(counted_as, &site) {
            return None;
        }
        let why = match expected {
            Some(expected) => format!("instead of {}", Code::at(expected, guest)),
            None => "although no call set that return address".into(),
        };
        let message = format!(
            "{} returns to {}, {why}",
            site.code,
            Code::at(target, guest)
        );
        let finding = site.finding("stray-return", Severity::Warning, message);
        Some(finding.with_details(ReturnTarget {
            target: target.0,
            expected: expected.map(|address| address.0),
        }))
    }

    /// A signal has interrupted a process at this address.
    pub fn interrupted(&mut self, pid: u32, pc: VirtAddr) {
        if self.interruptions.len() == INTERRUPTIONS_CACHED {
            self.interruptions.clear();
        }
        self.interruptions.insert((pid, pc));
    }

    /// The running process runs code on its stack. That is reported once for each process.
    pub fn runs_stack(&mut self, address: VirtAddr, guest: &Guest) -> Option<Finding> {
        if !self.stacks.insert(guest.task()?.pid) {
            return None;
        }
        let site = Site::new(guest.at, address, guest);
        let message = format!("the process runs code on its stack, at {:#x}", address.0);
        self.is_shown(tally_key("outside-code", &site, guest), &site)
            .then(|| site.finding("outside-code", Severity::Warning, message))
    }

    /// A process has ended, or has become another program.
    pub fn forget(&mut self, pid: u32) {
        self.stacks.remove(&pid);
    }

    /// Counts the findings that have been left out since this was last asked.
    pub fn repeats(&mut self) -> impl Iterator<Item = Finding> {
        self.tallies
            .iter_mut()
            .filter(|(_, tally)| tally.repeats > 0)
            .map(|(&TallyKey { kind, .. }, tally)| {
                let count = std::mem::take(&mut tally.repeats);
                let message = format!(
                    "{count} more findings of kind {kind} at {} are not listed",
                    tally.first.code
                );
                tally
                    .first
                    .finding("repeats", Severity::Info, message)
                    .with_details(Repeats { of: kind, count })
            })
    }

    fn is_shown(&mut self, tally_key: TallyKey, site: &Site) -> bool {
        if !self.tallies.contains_key(&tally_key) && !SITES.allows(self.tallies.len() + 1) {
            return false;
        }
        let tally = self.tallies.entry(tally_key).or_insert_with(|| Tally {
            first: site.clone(),
            shown: 0,
            repeats: 0,
        });
        let is_shown = tally.shown < WARNINGS_SHOWN;
        *if is_shown {
            &mut tally.shown
        } else {
            &mut tally.repeats
        } += 1;
        is_shown
    }
}

fn tally_key(kind: &'static str, site: &Site, guest: &Guest) -> TallyKey {
    // An address with no name differs from one run of a program to the next.
    let name = site.code.location.as_ref().map_or_else(
        || first_instruction(site.code.address, guest),
        ToString::to_string,
    );
    TallyKey {
        kind,
        program: site.program().into(),
        instruction: name,
    }
}
