//! How likely each resource is to be compromised, and why.

use reprise_anomaly::behavior::Model;
use reprise_anomaly::behavior::model::Kind;
use serde::Serialize;

use crate::Evidence;
use crate::network::{Network, Node, WIDEST_TABLE};
use crate::trust::Chances;

/// The chance that a component misbehaves with nothing compromised, or that a sound file differs
/// from its copy.
const STRAY: f64 = 0.0001;
/// The chance that a compromised file differs from its good copy.
const SHOWS: f64 = 0.999;

/// A model's network: its causes, then its components, and then for each cause whether its file
/// differs.
pub struct Reasoner<'a> {
    pub(crate) model: &'a Model,
    network: Network,
}

pub struct Diagnosis<'a> {
    pub(crate) reasoner: Reasoner<'a>,
    facts: Vec<(usize, bool)>,
    /// By the places of the model's causes.
    pub(crate) chances: Vec<f64>,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Suspect {
    pub name: String,
    /// An attack has none.
    pub kind: Option<Kind>,
    pub probability: f64,
    /// From its likeliest cause to what was seen.
    pub evidence: Vec<String>,
}

impl<'a> Reasoner<'a> {
    pub fn new(model: &'a Model) -> Result<Self, String> {
        let mut nodes = Vec::from_iter(model.causes.iter().map(|cause| Node {
            leak: cause.prior,
            parents: Vec::new(),
        }));
        for (place, cause) in model.causes.iter().enumerate() {
            cause
                .compromises
                .iter()
                .for_each(|&(other, chance)| nodes[other].parents.push((place, chance)));
        }
        nodes.extend(model.components.iter().map(|component| Node {
            leak: STRAY,
            parents: component.uses.clone(),
        }));
        nodes.extend((0..model.causes.len()).map(|cause| Node {
            leak: STRAY,
            parents: vec![(cause, SHOWS)],
        }));
        let too_large = |node: usize| {
            let causes = model.causes.iter().map(|it| (it.line, &it.name));
            let mut all = causes
                .clone()
                .chain(model.components.iter().map(|it| (it.line, &it.name)))
                .chain(causes);
            let (line, name) = all.nth(node).expect("each node has its part");
            format!(
                "line {line}: the model is too large for exact inference: `{name}` depends on more than {} others at once",
                WIDEST_TABLE - 1
            )
        };
        Ok(Self {
            model,
            network: Network::new(nodes).map_err(too_large)?,
        })
    }

    /// Each resource begins as suspect as it was left, or as the model has it if that is more.
    pub fn diagnose(
        mut self,
        evidence: &Evidence,
        trust: &Chances,
    ) -> Result<Diagnosis<'a>, String> {
        let Model {
            causes, components, ..
        } = self.model;
        let each = || (0..causes.len()).map(|cause| vec![(cause, true)]);
        for (place, usual) in self
            .network
            .infer(each(), &[])
            .into_iter()
            .flatten()
            .enumerate()
        {
            if let Some(known) = trust
                .get(&causes[place].name)
                .filter(|&&known| known > usual)
            {
                let leak = &mut self.network.nodes[place].leak;
                *leak = 1.0 - (1.0 - *leak) * (1.0 - known) / (1.0 - usual);
            }
        }
        let culprit = evidence
            .deviation
            .as_ref()
            .map(|deviation| &deviation.details["component"]);
        let ran = components.iter().enumerate().filter_map(|(place, it)| {
            let has_failed = culprit.is_some_and(|name| *name == it.name);
            (has_failed || evidence.behaved.contains(&it.name))
                .then_some((causes.len() + place, has_failed))
        });
        let compared = causes.iter().enumerate().filter_map(|(place, it)| {
            Some((
                causes.len() + components.len() + place,
                evidence.files.get(&it.name)?.is_some(),
            ))
        });
        let facts = Vec::from_iter(ran.chain(compared));
        let chances = self.network.infer(each(), &facts);
        let chances = chances.ok_or("what the trace shows is impossible by the probabilities of 0 and 1 in the model or the trust file")?;
        Ok(Diagnosis {
            reasoner: self,
            facts,
            chances,
        })
    }
}

impl Diagnosis<'_> {
    /// The chance that none of these causes is compromised.
    pub(crate) fn soundness(&self, causes: impl Iterator<Item = usize>) -> f64 {
        let query = causes.map(|cause| (cause, false)).collect();
        self.reasoner
            .network
            .infer([query].into_iter(), &self.facts)
            .map_or(0.0, |all| all[0])
    }

    /// Resources, the likeliest first, and then attacks.
    pub fn suspects(&self) -> Vec<Suspect> {
        let suspect = |(place, cause): (usize, &reprise_anomaly::behavior::model::Cause)| Suspect {
            name: cause.name.clone(),
            kind: cause.kind,
            probability: self.chances[place],
            evidence: self.chain(place),
        };
        let mut all = Vec::from_iter(self.reasoner.model.causes.iter().enumerate().map(suspect));
        all.sort_by(|a, b| {
            a.kind
                .is_none()
                .cmp(&b.kind.is_none())
                .then(b.probability.total_cmp(&a.probability))
        });
        all
    }

    fn chain(&self, cause: usize) -> Vec<String> {
        let Model {
            causes, components, ..
        } = self.reasoner.model;
        let nodes = &self.reasoner.network.nodes;
        let likeliest = |of: &usize| {
            let weight = |&&(parent, chance): &&(usize, f64)| self.chances[parent] * chance;
            nodes[*of]
                .parents
                .iter()
                .max_by(|a, b| weight(a).total_cmp(&weight(b)))
                .map(|parent| parent.0)
        };
        let line = Vec::from_iter(std::iter::successors(Some(cause), likeliest));
        let links = line.windows(2).rev().map(|pair| {
            format!(
                "`{}` ({:.3}) may compromise `{}`",
                causes[pair[1]].name, self.chances[pair[1]], causes[pair[0]].name
            )
        });
        let seen = self
            .facts
            .iter()
            .filter(|&&(node, _)| nodes[node].parents.iter().any(|parent| parent.0 == cause));
        let mut seen =
            Vec::from_iter(seen.map(
                |&(node, is_bad)| match components.get(node - causes.len()) {
                    Some(it) => (
                        !is_bad,
                        format!(
                            "`{}` uses it, and {}",
                            it.name,
                            if is_bad { "deviated" } else { "ran well" }
                        ),
                    ),
                    None => (
                        !is_bad,
                        format!(
                            "it {} its good copy",
                            if is_bad {
                                "differs from"
                            } else {
                                "is the same as"
                            }
                        ),
                    ),
                },
            ));
        seen.sort_by_key(|fact| fact.0);
        links.chain(seen.into_iter().map(|fact| fact.1)).collect()
    }
}
