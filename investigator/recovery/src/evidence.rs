//! What the passes have found in one trace.

use std::collections::{BTreeMap, BTreeSet};

use reprise_pass::{Finding, limit};

use crate::deviation::{self, Deviation, is_set, text};
use crate::{DeviationGroup, RequestId, Session};

limit!(
    static DEVIATION_BYTES = "diagnosed-deviations",
    1 << 28,
    "bytes of deviations that `diagnose` and `recover` keep",
    "later deviations are not listed, and `recover` makes no plan",
);

/// One use of a file that has a good copy.
pub(crate) struct FileUse {
    pub at: u64,
    pub request: Option<RequestId>,
}

/// The uses of one such file.
struct Uses {
    first: u64,
    first_that_differed: Option<FileUse>,
}

/// What a trace shows of a model: the input to a diagnosis and to a plan.
#[derive(Default)]
pub struct Evidence {
    /// The earliest deviation from the model.
    pub deviation: Option<Finding>,
    /// Why the model was not fully checked, or the requests not all kept, each with its position.
    pub gaps: Vec<(u64, String)>,
    /// Whether one of those is a limit, which the user can raise.
    pub has_reached_limit: bool,
    /// All deviations, in order.
    pub(crate) deviations: Vec<Deviation>,
    deviation_bytes: usize,
    /// The names of the components that have run to their ends as the model says.
    behaved: BTreeSet<String>,
    /// By the name of each resource with a good copy.
    files: BTreeMap<String, Uses>,
    /// The TCP connections of clients outside the guest, by their numbers.
    pub(crate) sessions: BTreeMap<u64, Session>,
    /// For each session of UDP from outside, the position of its last datagram and its description.
    pub(crate) datagrams: BTreeMap<u64, (u64, String)>,
    /// For each command of `reprise exec`, the position of its start and its description.
    pub(crate) jobs: Vec<(u64, String)>,
}

impl Evidence {
    /// Takes each finding of `behavior` and of [`REQUESTS`](crate::REQUESTS).
    pub fn add(&mut self, finding: Finding) {
        match &*finding.kind {
            "deviation" => self.add_deviation(finding),
            kind if finding.is_unchecked() => {
                self.has_reached_limit |= kind == "limit";
                self.gaps.push((finding.at, finding.message));
            }
            "behaved" => {
                let names = finding.details["components"].as_array().into_iter();
                let names = names.flatten().filter_map(|it| it.as_str());
                self.behaved.extend(names.map(String::from));
            }
            "resource" => self.add_use(&finding),
            "session" => {
                let session = Session::of(finding);
                self.sessions.insert(session.number, session);
            }
            "datagrams" => {
                let session = finding.details["session"].as_u64().unwrap_or_default();
                self.datagrams
                    .insert(session, (finding.at, finding.message));
            }
            "job" => self.jobs.push((finding.at, finding.message)),
            _ => {}
        }
    }

    fn add_deviation(&mut self, finding: Finding) {
        if let Err(exceeded) = DEVIATION_BYTES.check(self.deviation_bytes) {
            if !std::mem::replace(&mut self.has_reached_limit, true) {
                self.gaps.push((finding.at, exceeded.to_string()));
            }
            return;
        }
        let deviation = Deviation::of(&finding);
        self.deviation_bytes += deviation.size();
        let place = self.deviations.partition_point(|it| it.at <= finding.at);
        self.deviations.insert(place, deviation);
        if place == 0 {
            self.deviation = Some(finding);
        }
    }

    fn add_use(&mut self, finding: &Finding) {
        let name = text(&finding.details, "resource").unwrap_or_default();
        let uses = self.files.entry(name).or_insert(Uses {
            first: finding.at,
            first_that_differed: None,
        });
        if is_set(&finding.details, "differs") {
            uses.first_that_differed.get_or_insert(FileUse {
                at: finding.at,
                request: RequestId::of(finding),
            });
        }
    }

    pub fn grouped_deviations(&self) -> Vec<DeviationGroup> {
        deviation::group(self.deviations.iter())
    }

    /// Whether a component has run, and never deviated.
    pub(crate) fn ran_well(&self, component: &str) -> bool {
        self.behaved.contains(component)
            && self.deviations.iter().all(|it| it.component != component)
    }

    /// What happens to a file after the first deviation may be its effect, and is not its cause.
    fn precedes_deviation(&self, at: u64) -> bool {
        self.deviations.first().is_none_or(|first| at <= first.at)
    }

    /// The first use of a resource in which it differed from its good copy, up to the deviation.
    pub(crate) fn bad_use(&self, resource: &str) -> Option<&FileUse> {
        let first = self.files.get(resource)?.first_that_differed.as_ref();
        first.filter(|it| self.precedes_deviation(it.at))
    }

    /// Whether there was such a use, if the resource was compared at all by then.
    pub(crate) fn differs(&self, resource: &str) -> Option<bool> {
        self.precedes_deviation(self.files.get(resource)?.first)
            .then(|| self.bad_use(resource).is_some())
    }
}
