//! Gathering the deviations of one request into one alert.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fmt::Write;

use reprise_pass::network::Work;
use reprise_pass::{Finding, Findings, Severity, Task, VirtAddr};

use crate::behavior::details::{DeviationDetails, FurtherDeviation, OneDeviation};
use crate::behavior::observer::is_library;

/// How long an alert waits for further deviations, in nanoseconds of the guest's time.
const PATIENCE: u64 = 2_000_000_000;
/// With this many deviations in waiting, all their alerts are raised at once.
const DEVIATIONS_HELD: usize = 1 << 12;
/// With this many, all are forgotten, and each is reported again if it comes again.
const DEVIATIONS_REMEMBERED: usize = 1 << 16;
/// Of an alert's further deviations, in its message.
const FURTHER_SHOWN: usize = 2;

/// Whose deviations belong together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Culprit {
    Request { session: u64, at: u64 },
    Process { pid: u32, is_unknown: bool },
}

/// A deviation, with where and when it came.
pub struct Sighting {
    pub at: u64,
    pub task: Task,
    /// Where the thread was in its program, if that is known.
    pub pc: Option<VirtAddr>,
    pub sentence: String,
    pub details: OneDeviation,
}

struct Group {
    work: Work,
    first: Sighting,
    further: Vec<Sighting>,
}

#[derive(Default)]
pub struct Alerts {
    groups: BTreeMap<Culprit, Group>,
    /// When each group's alert is due, the earliest first.
    due: VecDeque<(u64, Culprit)>,
    held: usize,
    known: HashSet<(Culprit, String)>,
}

impl Alerts {
    /// Adds a deviation that `describe` tells of, unless one of that `identity` has come for the same
    /// request. Without a request, those of the process `pid` belong together.
    pub fn add(
        &mut self,
        work: &Work,
        pid: u32,
        identity: String,
        time: u64,
        describe: impl FnOnce() -> Sighting,
    ) {
        let culprit = match work.request() {
            Some(request) => Culprit::Request {
                session: request.session,
                at: request.at,
            },
            None => Culprit::Process {
                pid,
                is_unknown: *work == Work::Unknown,
            },
        };
        if self.known.len() == DEVIATIONS_REMEMBERED {
            self.known.clear();
        }
        if !self.known.insert((culprit, identity)) {
            return;
        }
        self.held += 1;
        if let Some(group) = self.groups.get_mut(&culprit) {
            return group.further.push(describe());
        }
        let group = Group {
            work: work.clone(),
            first: describe(),
            further: Vec::new(),
        };
        self.groups.insert(culprit, group);
        self.due.push_back((time.saturating_add(PATIENCE), culprit));
    }

    pub fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    /// Raises the alerts that are due by this time.
    pub fn raise(&mut self, time: u64, findings: &mut Findings) {
        let is_full = self.held >= DEVIATIONS_HELD;
        while let Some((_, culprit)) = self.due.pop_front_if(|(due, _)| is_full || *due <= time) {
            if let Some(group) = self.groups.remove(&culprit) {
                self.held -= 1 + group.further.len();
                findings.report(group.alert());
            }
        }
    }
}

impl Group {
    /// A program reads much as it starts, so what else it does tells more, and then its last reads.
    fn telling_events(&self) -> impl Iterator<Item = &str> {
        let events = self
            .further
            .iter()
            .filter_map(|it| it.details.event.as_deref());
        let is_telling = |event: &&str| !event.strip_prefix("read ").is_some_and(is_library);
        let mut events = Vec::from_iter(events.filter(is_telling).enumerate());
        events.sort_by_key(|&(place, event)| event.starts_with("read ").then_some(Reverse(place)));
        events.truncate(FURTHER_SHOWN);
        events.sort();
        events.into_iter().map(|(_, event)| event)
    }

    fn message(&self) -> String {
        let mut message = self.first.sentence.clone();
        let shown = Vec::from_iter(self.telling_events().map(|event| format!("`{event}`")));
        let listed = shown.join(", ");
        _ = match (shown.len(), self.further.len() - shown.len()) {
            (0, 0) => Ok(()),
            (0, rest) => write!(message, " (then {rest} more)"),
            (_, 0) => write!(message, ", then {listed}"),
            (_, rest) => write!(message, ", then {listed} and {rest} more"),
        };
        _ = match &self.work {
            Work::Request(request) if request.length() == 0 => {
                write!(message, ", as {} connected", request.client)
            }
            Work::Request(request) => {
                let summary = reprise_pass::summary_of(request);
                write!(message, ", for {}: {summary}", request.client)
            }
            Work::Unknown => write!(message, ", for an unknown request"),
            Work::Job(_) | Work::None => Ok(()),
        };
        message
    }

    fn alert(self) -> Finding {
        let first = &self.first;
        let finding = Finding::new("deviation", Severity::Alert, first.at, self.message());
        let finding = match first.pc {
            Some(pc) => finding.by(Some(&first.task), pc),
            None => finding.of(Some(&first.task)),
        };
        let further = self.further.into_iter().map(|it| FurtherDeviation {
            at: it.at,
            pid: it.task.pid,
            message: it.sentence,
            deviation: it.details,
        });
        let request = self.work.request();
        finding.with_details(DeviationDetails {
            deviation: self.first.details,
            session: request.map(|it| it.session),
            request: request.map(|it| it.at),
            client: request.map(|it| it.client.to_string()),
            text: request.and_then(|it| reprise_pass::shown_text(it)),
            unknown: self.work == Work::Unknown,
            more: further.collect(),
        })
    }
}
