//! Crashes and leaks that wait to be explained, and the choice of those that are.
//!
//! An explanation replays a part of the run, and one attack may be made thousands of times. So the
//! first alert of each [form] is [examined](inquest), and the others share its root cause.

mod form;
mod inquest;

use form::Form;
use inquest::Incident;
use reprise_pass::{Finding, Findings, Past, SeekError, Severity, finding_kinds, limit};
use rustc_hash::{FxHashMap, FxHashSet};
use schemars::JsonSchema;
use serde::Serialize;

use super::Theft;
use crate::crashes::Crash;
use crate::explain::Explaining;
use crate::site::Located;
use crate::traffic::Traffic;

limit!(
    static ROUTES = "explained-routes", 1000,
    "routes of crashes and leaks", "crashes and leaks on further routes get no root cause",
);
limit!(
    static REPEATS = "repeated-incidents", 1 << 18,
    "repeated crashes and leaks", "later repeats are reported and not explained",
);

/// So many forms of one route are examined.
const FORM_BUDGET: usize = 16;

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
    /// How many alerts of this route were not examined, and are like none that was.
    count: usize,
    /// Their positions.
    positions: Vec<u64>,
}

/// The alerts of one form.
struct Group {
    form: Form,
    first: Incident,
    /// The positions of the others.
    repeats: Vec<u64>,
}

#[derive(Default)]
pub struct Incidents {
    groups: Vec<Group>,
    /// The index of each form's group.
    indexes: FxHashMap<Form, usize>,
    /// Those of all the alerts.
    positions: FxHashSet<u64>,
    pub traffic: Traffic,
}

impl Incidents {
    pub fn add_theft(&mut self, theft: Theft) {
        self.add(Form::of_theft(&theft), Incident::Theft(theft));
    }

    /// `born` is when its process began.
    pub fn add_crash(&mut self, crash: Crash, born: u64) {
        self.add(Form::of_crash(&crash), Incident::Crash { crash, born });
    }

    fn add(&mut self, form: Form, incident: Incident) {
        let at = incident.site().at;
        // A call that sends several flags is explained once, by the first.
        if self.positions.contains(&at) || !REPEATS.allows(self.positions.len()) {
            return;
        }
        self.positions.insert(at);
        if let Some(&index) = self.indexes.get(&form) {
            return self.groups[index].repeats.push(at);
        }
        for window in incident.windows() {
            self.traffic.keep(window);
        }
        self.indexes.insert(form, self.groups.len());
        self.groups.push(Group {
            form,
            first: incident,
            repeats: Vec::new(),
        });
    }

    /// Explains the incidents of the stretch that has just ended.
    pub fn explain(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        let groups = std::mem::take(&mut self.groups);
        self.indexes.clear();
        self.positions.clear();
        let chosen = choose(&Vec::from_iter(groups.iter().map(|group| group.form)));
        let mut unexamined = FxHashMap::<_, Vec<_>>::default();
        let mut failure = Ok(());
        // They are in the order of the run, so the replay seldom has far to go back.
        for (index, group) in groups.iter().enumerate() {
            let incident = &group.first;
            let explanation = if chosen.contains(&index) {
                let examined = incident.examine(&self.traffic, past, findings);
                // The other explanations must still get out.
                examined.unwrap_or_else(|error| {
                    failure = Err(error);
                    vec![incident.unknown("the replay needed to examine it failed", true)]
                })
            } else {
                unexamined.entry(group.form.route).or_default().push(group);
                vec![incident.unknown(
                    "it was not examined, because the limit on alerts to examine was reached",
                    true,
                )]
            };
            group.report(explanation, chosen.contains(&index), findings);
        }
        let mut unexamined = Vec::from_iter(unexamined.into_values());
        unexamined.sort_by_key(|groups| groups[0].first.site().at);
        for groups in unexamined {
            findings.report(unexplained(&groups));
        }
        failure
    }
}

impl Group {
    /// The last finding of `explanation` is the root cause.
    fn report(&self, explanation: Vec<Finding>, is_examined: bool, findings: &mut Findings) {
        let site = self.first.site();
        let kind = self.first.kind();
        let Some(cause) = explanation.last().cloned() else {
            return;
        };
        let heading = format!("explanation of the {kind} at {}:", site.at);
        let heading = Finding::new("inquest", Severity::Info, site.at, heading)
            .of(site.task.as_ref())
            .with_details(Heading {
                cut: cause.details.get("cut") == Some(&true.into()),
            });
        for finding in is_examined
            .then_some(heading)
            .into_iter()
            .chain(explanation)
        {
            findings.report(finding.with_details(Explaining::alert(site.at)));
        }
        for &at in &self.repeats {
            let mut shared = cause
                .clone()
                .with("certain", false)
                .with("inputs", &[0; 0][..]);
            shared.message = format!(
                "the {kind} at {at} resembles the one at {}, and was not examined separately; {}",
                site.at, cause.message
            );
            findings.report(shared.with_details(Explaining {
                shares: Some(site.at),
                ..Explaining::alert(at)
            }));
        }
    }
}

/// For the groups of one route that were not examined.
fn unexplained(groups: &[&Group]) -> Finding {
    let mut positions = Vec::new();
    for group in groups {
        positions.push(group.first.site().at);
        positions.extend(&group.repeats);
    }
    positions.sort_unstable();
    let first = &groups[0].first;
    let of = first.kind();
    let count = positions.len();
    let message = format!("{count} more {of} alerts on this route were not examined");
    let finding = first.site().finding("unexplained", Severity::Info, message);
    finding.with_details(Unexplained {
        of,
        count,
        positions,
    })
}

/// The indexes of the forms to examine.
fn choose(forms: &[Form]) -> FxHashSet<usize> {
    let mut alike = FxHashMap::<_, usize>::default();
    let mut routes = FxHashMap::<_, Vec<_>>::default();
    for (index, form) in forms.iter().enumerate() {
        *alike.entry((form.route, form.punctuation)).or_default() += 1;
        if routes.contains_key(&form.route) || ROUTES.allows(routes.len() + 1) {
            routes.entry(form.route).or_default().push(index);
        }
    }
    let mut chosen = FxHashSet::default();
    for mut indexes in routes.into_values() {
        // Decoys may each have words of their own, so rare punctuation comes first.
        indexes.sort_by_key(|&index| alike[&(forms[index].route, forms[index].punctuation)]);
        chosen.extend(indexes.into_iter().take(FORM_BUDGET));
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_route_and_rare_punctuation_are_chosen_among_decoys_that_all_differ() {
        let decoy = |words| Form {
            route: 0,
            punctuation: 0,
            words,
        };
        let mut forms = Vec::from_iter((0..1000).map(decoy));
        forms[800].route = 1;
        forms[900].punctuation = 1;
        let chosen = choose(&forms);
        assert_eq!(chosen.len(), FORM_BUDGET + 1);
        assert!([0, 800, 900].iter().all(|index| chosen.contains(index)));
    }
}
