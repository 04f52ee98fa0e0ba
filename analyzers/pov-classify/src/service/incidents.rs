//! Crashes and leaks that wait to be explained, and the choice of those that are.
//!
//! An explanation can take seconds, and both decoys and a checker's routine leaks are many. So each
//! route is explained once, and its repeats are counted. A route is one way to crash or leak: an
//! instruction of a program, and the file that it gave away. Only a few repeats that are plainly
//! unlike the rest of their route are explained as well.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use reprise_pass::{Finding, Findings, Past, SeekError, Severity, finding_kinds, limit};
use rustc_hash::{FxBuildHasher, FxHashMap};
use schemars::JsonSchema;
use serde::Serialize;

use crate::crashes::Crash;
use crate::explain::{Explainer, Explaining, Leak, Opening, Scope};
use crate::site::{Located, Site};
use crate::traffic::Traffic;

limit!(
    static INSTRUCTIONS = "explained-routes", 1000,
    "instructions that crash or leak", "those of any other are reported and not explained",
);
limit!(
    static REPEATS = "repeated-incidents", 1 << 18,
    "repeated crashes and leaks", "later repeats are reported and not explained",
);

/// Beyond the first route of each instruction, so many other routes are explained, and so many
/// outliers. An `unexplained` finding lists the rest.
const ROUTES_SHOWN: usize = 50;
const OUTLIERS_SHOWN: usize = 50;
const OUTLIERS_SHOWN_PER_ROUTE: usize = 4;
/// How many instructions before each are examined.
const WINDOW: u64 = 10_000_000;

finding_kinds!("pov-classify":
    "inquest" => Explaining<Heading>,
    "unexplained" => Located<Unexplained>,
);

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ExplanationHeading")]
struct Heading {
    /// Whether a search spent its budget.
    cut: bool,
}

#[derive(Serialize, JsonSchema)]
struct Unexplained {
    /// `crash` or `leak`.
    of: &'static str,
    /// How many alerts at this instruction have no explanation.
    count: usize,
    /// Their positions.
    positions: Vec<u64>,
}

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
    profile: Profile,
}

/// What the choice of incidents goes by.
struct Profile {
    route: Route,
    /// Fingerprints of what else may set it apart, such as its request.
    traits: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    /// Its number in [`Incidents::instructions`].
    instruction: usize,
    /// Fingerprints of the path by which the flag's file was opened: its punctuation, and its words
    /// that have no digit. So files whose names differ only by an ID count as one.
    punctuation: u64,
    words: u64,
}

impl Route {
    fn new(instruction: usize, path: &[u8]) -> Self {
        let is_punctuation = |byte: &u8| !byte.is_ascii_alphanumeric();
        let is_id = |word: &[u8]| word.iter().any(u8::is_ascii_digit);
        let words = path.split(is_punctuation).filter(|word| !is_id(word));
        Self {
            instruction,
            punctuation: fingerprint(Vec::from_iter(path.iter().copied().filter(is_punctuation))),
            words: fingerprint(Vec::from_iter(words)),
        }
    }
}

#[derive(Default)]
pub struct Incidents {
    /// A number for each kind, program and instruction.
    instructions: FxHashMap<(&'static str, String, String), usize>,
    all: Vec<Incident>,
    pub traffic: Traffic,
}

pub fn fingerprint(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

impl Incidents {
    pub fn add_theft(&mut self, theft: super::Theft) {
        let Some((hop, address)) = theft.hops.last().and_then(|hop| Some((hop, hop.address?)))
        else {
            return;
        };
        let call = theft.site.clone();
        let evidence = Evidence::Leak(Leak { call, address }, None);
        self.add(
            "leak",
            &theft.site,
            hop.born,
            evidence,
            vec![fingerprint(&theft.route)],
        );
    }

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
        let name = site.code.symbol().unwrap_or_default();
        let key = (kind, site.program().into(), name);
        let count = self.instructions.len();
        let instruction = match self.instructions.get(&key) {
            Some(&known) if REPEATS.allows(self.all.len() - count + 1) => known,
            None if INSTRUCTIONS.allows(count + 1) => {
                *self.instructions.entry(key).or_insert(count)
            }
            _ => return,
        };
        let window = born.max(site.at.saturating_sub(WINDOW))..site.at + 1;
        self.traffic.keep(window.clone());
        let path = match &evidence {
            Evidence::Leak(_, Some(opening)) | Evidence::Relay(Some(opening)) => &opening.name[..],
            _ => &[],
        };
        let route = Route::new(instruction, path);
        self.all.push(Incident {
            site: site.clone(),
            window,
            evidence,
            profile: Profile { route, traits },
        });
    }

    /// Explains the incidents of the stretch that has just ended.
    pub fn explain(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        let all = std::mem::take(&mut self.all);
        self.instructions.clear();
        let chosen = choose(&Vec::from_iter(
            all.iter().map(|incident| &incident.profile),
        ));
        let mut unexplained = BTreeMap::<_, Vec<_>>::new();
        let mut failure = Ok(());
        for (index, incident) in all.iter().enumerate() {
            if !chosen.contains(&index) {
                unexplained
                    .entry(incident.profile.route.instruction)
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
                "{count} more times, a {} at {} is like those that are explained, and has no \
                 explanation of its own",
                first.kind(),
                first.site.code
            );
            let positions = Vec::from_iter(repeats.iter().map(|repeat| repeat.site.at));
            let finding = first.site.finding("unexplained", Severity::Info, message);
            findings.report(finding.with_details(Unexplained {
                of: first.kind(),
                count,
                positions,
            }));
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
        let mut explainer = Explainer::new(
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
            Evidence::Crash(crash) => explainer.crash(crash, None),
            Evidence::Leak(leak, opening) => explainer.leak(leak, opening.as_ref()),
            Evidence::Relay(opening) => explainer.relay(opening.as_ref()),
        }?;
        let heading = format!("the {} at {at} came about like this:", self.kind());
        let heading = Finding::new("inquest", Severity::Info, *at, heading).of(task.as_ref());
        for finding in [heading.with_details(Heading {
            cut: explainer.is_cut(),
        })]
        .into_iter()
        .chain(explanation)
        {
            findings.report(finding.with_details(Explaining::alert(*at)));
        }
        Ok(())
    }
}

/// The indexes of the incidents to explain.
fn choose(incidents: &[&Profile]) -> BTreeSet<usize> {
    let all = 0..incidents.len();
    let route = |index: usize| incidents[index].route;
    let instructions = group_by(all.clone(), |index| route(index).instruction);
    let mut chosen = BTreeSet::from_iter(instructions.values().map(|group| group[0]));

    // Decoys may each have a file of their own, so paths of a rare form come first.
    let form = |index| (route(index).instruction, route(index).punctuation);
    let forms = group_by(all.clone(), form);
    let routes = group_by(all, route);
    let mut firsts = Vec::from_iter(routes.values().map(|group| group[0]));
    firsts.retain(|index| !chosen.contains(index));
    firsts.sort_by_key(|&index| (forms[&form(index)].len(), index));
    chosen.extend(firsts.into_iter().take(ROUTES_SHOWN));

    let mut outliers = Vec::from_iter(routes.values().flat_map(|it| outliers(it, incidents)));
    outliers.retain(|(_, index)| !chosen.contains(index));
    outliers.sort_unstable();
    let rarest = outliers.into_iter().take(OUTLIERS_SHOWN);
    chosen.extend(rarest.map(|(_, index)| index));
    chosen
}

/// The rarest of a route's incidents that differ in a trait which two thirds of them share. Each
/// comes with the number that are like it.
fn outliers(route: &[usize], incidents: &[&Profile]) -> Vec<(usize, usize)> {
    let mut unusual = Vec::new();
    for number in 0..incidents[route[0]].traits.len() {
        let alike = group_by(route.iter().copied(), |index| {
            incidents[index].traits[number]
        });
        let is_usual = |group: &Vec<usize>| 3 * group.len() >= 2 * route.len();
        if alike.values().any(is_usual) {
            unusual.extend(alike.into_values().filter(|group| !is_usual(group)));
        }
    }
    unusual.sort_by_key(|group| (group.len(), group[0]));
    let mut outliers = Vec::new();
    // One explanation does for every group that its incident is in.
    let mut explained = vec![route[0]];
    for group in unusual {
        let is_new = explained
            .iter()
            .all(|index| group.binary_search(index).is_err());
        if is_new && outliers.len() < OUTLIERS_SHOWN_PER_ROUTE {
            explained.push(group[0]);
            outliers.push((group.len(), group[0]));
        }
    }
    outliers
}

fn group_by<K: Ord>(
    indexes: impl Iterator<Item = usize>,
    key: impl Fn(usize) -> K,
) -> BTreeMap<K, Vec<usize>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for index in indexes {
        groups.entry(key(index)).or_default().push(index);
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A checker's leaks, from numbered files, to many peers, with a request of one form.
    fn routine(count: u64) -> Vec<Profile> {
        Vec::from_iter((0..count).map(|number| Profile {
            route: Route::new(0, format!("/notes/{number}").as_bytes()),
            traits: vec![number, number % 40, 0],
        }))
    }

    fn chosen(incidents: &[Profile]) -> Vec<usize> {
        Vec::from_iter(choose(&Vec::from_iter(incidents)))
    }

    #[test]
    fn a_route_is_explained_once() {
        assert_eq!(chosen(&routine(1000)), [0]);
    }

    #[test]
    fn another_instruction_another_file_and_an_odd_request_are_each_explained() {
        let mut incidents = routine(10_000);
        incidents[777].route = Route::new(0, b"/notes/admin");
        incidents[4321].traits[2] = 1;
        incidents[4322].traits[2] = 1;
        incidents[6001].route.instruction = 1;
        assert_eq!(chosen(&incidents), [0, 777, 4321, 6001]);
    }

    #[test]
    fn a_rare_form_of_path_is_chosen_among_decoys_that_all_differ() {
        let mut incidents = routine(1000);
        for (number, incident) in incidents.iter_mut().enumerate() {
            incident.route = Route::new(0, format!("/notes/{}", "x".repeat(number)).as_bytes());
        }
        incidents[900].route = Route::new(0, b"/notes/../flag");
        let chosen = chosen(&incidents);
        assert_eq!(chosen.len(), 1 + ROUTES_SHOWN);
        assert!(chosen.contains(&900));
    }
}
