//! Crashes and leaks that wait to be explained, and the choice of those that are.
//!
//! An inquest takes a good part of a second, and decoys are cheap. So the first of each route is
//! explained, which is a kind of incident at one instruction of one program. Next come the repeats
//! that are unlike the others in some trait, and then repeats from all over the trace.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use reprise_pass::{Finding, Findings, Past, SeekError, Severity, limit};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::control::Crash;
use crate::inquest::{Inquest, Leak, Opening, Scope};
use crate::site::Site;
use crate::traffic::Traffic;

limit!(
    static ROUTES = "explained-routes", 1000,
    "instructions that crash or leak", "those of any other are reported and not explained",
);
limit!(
    static REPEATS = "repeated-incidents", 1 << 18,
    "repeated crashes and leaks", "later repeats are reported and not explained",
);

/// Repeats are explained until there are this many explanations. An `unexplained` finding lists the
/// rest.
const EXPLANATIONS_SHOWN: usize = 100;
/// How many instructions before each are examined.
const REACH: u64 = 10_000_000;

pub enum Evidence {
    Crash(Crash),
    Leak(Leak, Option<Opening>),
    /// The kernel sent the file itself.
    Relay(Option<Opening>),
}

struct Incident {
    site: Site,
    window: Range<u64>,
    evidence: Evidence,
    route: usize,
    traits: Vec<u64>,
}

#[derive(Default)]
pub struct Incidents {
    /// A number for each kind, program and instruction.
    routes: FxHashMap<(&'static str, String, String), usize>,
    all: Vec<Incident>,
    pub traffic: Traffic,
}

pub fn fingerprint(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

impl Incidents {
    /// `born` is when its process began. Incidents of one kind have their `traits` in the same
    /// order.
    pub fn add(
        &mut self,
        kind: &'static str,
        site: &Site,
        born: u64,
        evidence: Evidence,
        traits: Vec<u64>,
    ) {
        // An address with no name differs from one run of a program to the next.
        let place = site
            .code
            .location
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        let key = (kind, site.program().into(), place);
        let count = self.routes.len();
        let route = match self.routes.get(&key) {
            Some(&route) if REPEATS.allows(self.all.len() - count + 1) => route,
            None if ROUTES.allows(count + 1) => *self.routes.entry(key).or_insert(count),
            _ => return,
        };
        let window = born.max(site.at.saturating_sub(REACH))..site.at + 1;
        self.traffic.keep(window.clone());
        self.all.push(Incident {
            site: site.clone(),
            window,
            evidence,
            route,
            traits,
        });
    }

    /// Explains the incidents of the stretch that has just ended.
    pub fn explain(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        let all = std::mem::take(&mut self.all);
        self.routes.clear();
        let chosen = choose(&Vec::from_iter(
            all.iter()
                .map(|incident| (incident.route, &incident.traits[..])),
        ));
        let mut unexplained = BTreeMap::<_, Vec<_>>::new();
        let mut failure = Ok(());
        for (index, incident) in all.iter().enumerate() {
            if !chosen.contains(&index) {
                unexplained
                    .entry(incident.route)
                    .or_default()
                    .push(incident);
            } else if let Err(error) = incident.explain(&self.traffic, past, findings) {
                // The other explanations must still get out.
                failure = Err(error);
            }
        }
        for repeats in unexplained.values() {
            let first = repeats[0];
            let count = repeats.len();
            let message = format!(
                "{count} more times, a {} at {} is like those that are explained, and has no explanation of its own",
                first.kind(),
                first.site.code
            );
            let positions = Vec::from_iter(repeats.iter().map(|repeat| repeat.site.at));
            let finding = first.site.finding("unexplained", Severity::Info, message);
            findings.report(
                finding
                    .with("of", first.kind())
                    .with("count", count)
                    .with("positions", positions),
            );
        }
        failure
    }
}

impl Incident {
    fn kind(&self) -> &'static str {
        if matches!(self.evidence, Evidence::Crash(_)) {
            "crash"
        } else {
            "leak"
        }
    }

    fn explain(
        &self,
        traffic: &Traffic,
        past: &mut Past,
        findings: &mut Findings,
    ) -> Result<(), SeekError> {
        let Site { at, task, .. } = &self.site;
        let pids = task.iter().map(|task| task.pid).collect();
        let mut inquest = Inquest::open(
            past,
            traffic,
            Scope {
                pids,
                window: self.window.clone(),
                decree: false,
            },
            findings,
        )?;
        let explanation = match &self.evidence {
            Evidence::Crash(crash) => inquest.crash(crash, None),
            Evidence::Leak(leak, opening) => inquest.leak(leak, opening.as_ref()),
            Evidence::Relay(opening) => inquest.relay(opening.as_ref()),
        }?;
        let heading = format!("the {} at {at} came about like this:", self.kind());
        let heading = Finding::new("inquest", Severity::Info, *at, heading).of(task.as_ref());
        for finding in [heading.with("cut", inquest.is_cut())]
            .into_iter()
            .chain(explanation)
        {
            findings.report(finding.with("explains", *at));
        }
        Ok(())
    }
}

/// Which to explain, given the route and the traits of each.
fn choose(incidents: &[(usize, &[u64])]) -> BTreeSet<usize> {
    let mut routes = BTreeMap::<_, Vec<_>>::new();
    for (index, &(route, _)) in incidents.iter().enumerate() {
        routes.entry(route).or_default().push(index);
    }
    let mut chosen = BTreeSet::from_iter(routes.values().map(|members| members[0]));
    // However many routes there are, some room is left for the repeats that stand out.
    let room = EXPLANATIONS_SHOWN
        .max(chosen.len() + EXPLANATIONS_SHOWN / 2)
        .min(incidents.len());

    // Each trait divides a route into groups. One with few groups says the most, and a small group
    // stands out.
    let mut groups = Vec::new();
    for members in routes.values() {
        for place in 0..incidents[members[0]].1.len() {
            let mut alike = BTreeMap::<_, Vec<_>>::new();
            for &index in members {
                alike
                    .entry(incidents[index].1[place])
                    .or_default()
                    .push(index);
            }
            let count = alike.len();
            // Where nearly all differ, to differ says nothing.
            if count <= members.len() / 2 {
                groups.extend(
                    alike
                        .into_values()
                        .map(|group| (count * group.len(), group)),
                );
            }
        }
    }
    groups.sort_by_key(|(commonness, group)| (*commonness, group[0]));
    for (_, group) in groups {
        if chosen.len() < room && !group.iter().any(|index| chosen.contains(index)) {
            chosen.insert(group[0]);
        }
    }

    // The routes take turns. Each gives its last, then its middle one, then those at its quarters,
    // and so on.
    let mut repeats = Vec::new();
    for members in routes.values() {
        let mut spread = Vec::from_iter(members.iter().rev().zip(0usize..));
        spread.sort_by_key(|&(_, from_end)| from_end.reverse_bits());
        repeats.extend(
            spread
                .into_iter()
                .enumerate()
                .map(|(turn, (&index, _))| (turn, index)),
        );
    }
    repeats.sort_unstable();
    for (_, index) in repeats {
        if chosen.len() < room {
            chosen.insert(index);
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_stands_out_is_chosen_among_decoys_that_all_differ() {
        let mut traits =
            Vec::from_iter((0..10_000).map(|number| [number, number % 500, number % 3, 0]));
        traits[4321][3] = 1;
        traits[777][1] = 500;
        let mut incidents = Vec::from_iter(traits.iter().map(|traits| (0, &traits[..])));
        incidents[6001].0 = 1;
        let chosen = choose(&incidents);
        assert_eq!(chosen.len(), EXPLANATIONS_SHOWN);
        assert!(
            [0, 777, 4321, 6001]
                .iter()
                .all(|index| chosen.contains(index)),
            "{chosen:?}"
        );
    }

    #[test]
    fn repeats_are_spread_over_the_trace() {
        let chosen = Vec::from_iter(choose(&[(0, &[7][..]); 1000]));
        assert_eq!(
            (chosen.len(), chosen.last()),
            (EXPLANATIONS_SHOWN, Some(&999))
        );
        assert!(
            chosen.windows(2).all(|pair| pair[1] - pair[0] <= 16),
            "{chosen:?}"
        );
    }
}
