//! Root causes, compared across traces. They are read from the pass's findings.

use std::collections::BTreeMap;

use reprise_pass::{Finding, Severity, finding_kinds};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How many traces of a group its message names.
const TRACES_SHOWN: usize = 10;

finding_kinds!("pov-classify":
    "intention" => Comparison,
    "group" => CauseGroup,
);

/// How a root cause stands to those that the authors of its challenge intended.
#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Intention {
    Intended,
    OtherPath,
    Unintended,
    Unknown,
}

#[derive(Serialize, JsonSchema)]
struct Comparison<'a> {
    /// The root cause's key.
    key: &'a str,
    /// Whether a reference has that key, and by the same calls.
    intention: Intention,
    /// The trace of the reference that has it.
    reference: Option<&'a str>,
}

#[derive(Serialize, JsonSchema)]
struct CauseGroup<'a> {
    /// The challenge's name, in a contest.
    challenge: Option<&'a str>,
    /// The key that the root causes share.
    key: &'a str,
    /// How many of them there are.
    count: u64,
    /// The traces that have them.
    traces: Vec<&'a str>,
}

/// The fields of a `root-cause` finding that tell it from others.
#[derive(Deserialize)]
struct RootCause {
    challenge: Option<String>,
    key: String,
    outcome: String,
    path: Vec<String>,
}

impl RootCause {
    fn of(finding: &Finding) -> Option<Self> {
        (finding.kind == "root-cause").then(|| Self::deserialize(&finding.details).ok())?
    }

    /// A path is known only as far out as the window that was examined.
    fn shares_path(&self, other: &Self) -> bool {
        self.outcome == other.outcome
            && self
                .path
                .iter()
                .rev()
                .zip(other.path.iter().rev())
                .all(|(ours, theirs)| ours == theirs)
    }
}

/// The vulnerabilities that the authors of challenges intended, each with the name of its trace.
#[derive(Default)]
pub struct References(Vec<(String, RootCause)>);

impl References {
    /// Adds a finding as a reference if it is a root cause, and says whether it was.
    pub fn learn(&mut self, trace: &str, finding: &Finding) -> bool {
        RootCause::of(finding)
            .map(|cause| self.0.push((trace.into(), cause)))
            .is_some()
    }

    /// For a root cause, how it stands to those of its challenge.
    pub fn compare(&self, finding: &Finding) -> Option<Finding> {
        let cause = RootCause::of(finding).filter(|_| !self.0.is_empty())?;
        let candidates = self
            .0
            .iter()
            .filter(|(_, known)| known.challenge == cause.challenge);
        let similarity =
            |known: &RootCause| (known.key == cause.key).then(|| known.shares_path(&cause));
        let nearest = candidates.max_by_key(|(_, known)| similarity(known));
        let (intention, message) = match nearest.map(|(trace, known)| (trace, similarity(known))) {
            Some((trace, Some(true))) => (
                Intention::Intended,
                format!("intended vulnerability: the reference {trace} has the same root cause"),
            ),
            Some((trace, Some(false))) => (
                Intention::OtherPath,
                format!(
                    "intended vulnerability, but reached by different calls than in the reference \
                     {trace}"
                ),
            ),
            Some((_, None)) => (
                Intention::Unintended,
                "unintended vulnerability: no reference has this root cause".into(),
            ),
            None => (
                Intention::Unknown,
                "no reference is for this challenge, so it is not known whether the vulnerability \
                 is intended"
                    .into(),
            ),
        };
        let mut compared = finding.clone();
        compared.kind = "intention".into();
        compared.message = message;
        compared.details.clear();
        let reference = nearest
            .filter(|(_, known)| known.key == cause.key)
            .map(|(trace, _)| trace.as_str());
        Some(compared.with_details(Comparison {
            key: &cause.key,
            intention,
            reference,
        }))
    }
}

/// For each trace, how often a root cause was found, and where first.
type Occurrences = BTreeMap<String, (u64, u64)>;

/// The root causes of many traces, grouped by challenge and key.
#[derive(Default)]
pub struct CauseGroups(BTreeMap<(Option<String>, String), Occurrences>);

impl CauseGroups {
    pub fn add(&mut self, trace: &str, finding: &Finding) {
        if let Some(RootCause { challenge, key, .. }) = RootCause::of(finding) {
            self.0
                .entry((challenge, key))
                .or_default()
                .entry(trace.into())
                .or_insert((0, finding.at))
                .0 += 1;
        }
    }

    /// A finding for each root cause, with the first of its traces.
    pub fn groups(&self) -> Vec<(String, Finding)> {
        let groups = self.0.iter().filter_map(|((challenge, key), traces)| {
            let (first, &(_, at)) = traces.first_key_value()?;
            let count: u64 = traces.values().map(|(count, _)| count).sum();
            let names: Vec<_> = traces.keys().map(String::as_str).collect();
            let (named, rest) = names.split_at(names.len().min(TRACES_SHOWN));
            let rest = if rest.is_empty() {
                String::new()
            } else {
                format!(" and {} more", rest.len())
            };
            // A key may be a program and an empty prefix.
            let name = key.trim_end_matches([':', ' ']);
            let message = format!("root cause {name}: {count} in {}{rest}", named.join(", "));
            let group = Finding::new("group", Severity::Info, at, message);
            Some((
                first.clone(),
                group.with_details(CauseGroup {
                    challenge: challenge.as_deref(),
                    key,
                    count,
                    traces: names,
                }),
            ))
        });
        groups.collect()
    }
}
