//! How likely each resource is to be compromised, and why.
//!
//! A model becomes a network with three groups of nodes, in this order:
//!
//! 1. For each cause, which is an attack or a resource: whether it has happened or is compromised.
//! 2. For each component: whether it deviates. Its parents are the resources that it uses.
//! 3. For each cause again: whether its file differs from the good copy.
//!
//! A trace gives the states of some nodes in the last two groups, and inference gives the chances
//! of those in the first.

use reprise_anomaly::behavior::Model;
use reprise_anomaly::behavior::model::Kind;
use serde::Serialize;

use crate::Evidence;
use crate::network::{Network, Node, WIDEST_TABLE};
use crate::trust::Chances;

/// The chance that a component deviates with nothing compromised, or that an uncompromised file
/// differs from its good copy.
const FALSE_ALARM: f64 = 0.0001;
/// The chance that a compromised file differs from its good copy.
const DETECTION: f64 = 0.999;

/// A model and its Bayesian network, before any evidence.
pub struct Diagnoser<'a> {
    pub(crate) model: &'a Model,
    network: Network,
}

/// What one trace's evidence says of a model's causes.
pub struct Diagnosis<'a> {
    pub(crate) diagnoser: Diagnoser<'a>,
    /// The nodes whose states the trace shows.
    facts: Vec<(usize, bool)>,
    /// For each of the model's causes, the chance that it has happened or is compromised.
    pub(crate) chances: Vec<f64>,
    /// Whether the model has anything by which to tell its resources apart in this trace. If not,
    /// nothing is suspected.
    pub is_weighed: bool,
}

/// One resource or attack, and how likely it is to be at fault.
#[derive(Serialize, schemars::JsonSchema)]
pub struct Suspect {
    pub name: String,
    /// The kind of resource. An attack has none.
    pub kind: Option<Kind>,
    pub probability: f64,
    /// Sentences that lead from its likeliest cause to what was seen.
    pub evidence: Vec<String>,
}

impl<'a> Diagnoser<'a> {
    /// Builds the model's network. Fails if that is too large for exact inference.
    pub fn new(model: &'a Model) -> Result<Self, String> {
        let mut nodes = Vec::from_iter(model.causes.iter().map(|cause| Node {
            leak: cause.prior,
            parents: Vec::new(),
        }));
        for (index, cause) in model.causes.iter().enumerate() {
            cause
                .compromises
                .iter()
                .for_each(|&(other, chance)| nodes[other].parents.push((index, chance)));
        }
        nodes.extend(model.components.iter().map(|component| Node {
            leak: FALSE_ALARM,
            parents: component.uses.clone(),
        }));
        nodes.extend((0..model.causes.len()).map(|cause| Node {
            leak: FALSE_ALARM,
            parents: vec![(cause, DETECTION)],
        }));
        let too_large = |node: usize| {
            let causes = model.causes.iter().map(|it| (it.line, &it.name));
            let mut all = causes
                .clone()
                .chain(model.components.iter().map(|it| (it.line, &it.name)))
                .chain(causes);
            let (line, name) = all.nth(node).expect("each node has its part");
            format!(
                "line {line}: the model is too large for exact inference: `{name}` depends on \
                 more than {} others at once",
                WIDEST_TABLE - 1
            )
        };
        Ok(Self {
            model,
            network: Network::new(nodes).map_err(too_large)?,
        })
    }

    /// Weighs the evidence. Each resource starts from its chance in `trust`, or from the model's
    /// own if that is greater.
    pub fn diagnose(
        mut self,
        evidence: &Evidence,
        trust: &Chances,
    ) -> Result<Diagnosis<'a>, String> {
        let Model {
            causes, components, ..
        } = self.model;
        let each = || (0..causes.len()).map(|cause| vec![(cause, true)]);
        let priors = self.network.infer(each(), &[]).unwrap_or_default();
        for (index, prior) in priors.into_iter().enumerate() {
            if let Some(known) = trust
                .get(&causes[index].name)
                .filter(|&&known| known > prior)
            {
                let leak = &mut self.network.nodes[index].leak;
                *leak = 1.0 - (1.0 - *leak) * (1.0 - known) / (1.0 - prior);
            }
        }
        // Later deviations may follow from the first, so they count neither for nor against.
        let first = evidence.deviations.first();
        let deviant = components
            .iter()
            .position(|it| first.is_some_and(|first| first.component == it.name));
        let ran = components.iter().enumerate().filter_map(|(index, it)| {
            let has_failed = deviant == Some(index);
            (has_failed || evidence.ran_well(&it.name))
                .then_some((causes.len() + index, has_failed))
        });
        let compared = causes.iter().enumerate().filter_map(|(index, it)| {
            let node = causes.len() + components.len() + index;
            Some((node, evidence.differs(&it.name)?))
        });
        // With one component and no file to compare, any deviation at all would give the same
        // numbers, which are the model's and not the trace's.
        let users = components.iter().filter(|it| !it.uses.is_empty()).count();
        let tells_apart = users > 1 || compared.clone().next().is_some();
        let bears_on_deviation = first.is_none()
            || deviant.is_some_and(|it| !components[it].uses.is_empty())
            || compared.clone().any(|(_, differs)| differs);
        let facts = Vec::from_iter(ran.chain(compared));
        let chances = self.network.infer(each(), &facts);
        let chances = chances.ok_or(
            "the trace contradicts a probability of 0 or 1 in the model or the trust file",
        )?;
        Ok(Diagnosis {
            diagnoser: self,
            facts,
            chances,
            is_weighed: tells_apart && bears_on_deviation,
        })
    }
}

impl Diagnosis<'_> {
    /// The chance that none of these causes is compromised.
    pub(crate) fn chance_uncompromised(&self, causes: impl Iterator<Item = usize>) -> f64 {
        let query = causes.map(|cause| (cause, false)).collect();
        self.diagnoser
            .network
            .infer([query].into_iter(), &self.facts)
            .map_or(0.0, |all| all[0])
    }

    /// Lists the resources, the likeliest first, and then the attacks.
    pub fn suspects(&self) -> Vec<Suspect> {
        if !self.is_weighed {
            return Vec::new();
        }
        let suspect = |(index, cause): (usize, &reprise_anomaly::behavior::model::Cause)| Suspect {
            name: cause.name.clone(),
            kind: cause.kind,
            probability: self.chances[index],
            evidence: self.explain(index),
        };
        let mut all = Vec::from_iter(self.diagnoser.model.causes.iter().enumerate().map(suspect));
        all.sort_by(|a, b| {
            a.kind
                .is_none()
                .cmp(&b.kind.is_none())
                .then(b.probability.total_cmp(&a.probability))
        });
        all
    }

    /// Explains a cause's chance: first the chain of its likeliest parents, then what was seen of
    /// it.
    fn explain(&self, cause: usize) -> Vec<String> {
        let Model {
            causes, components, ..
        } = self.diagnoser.model;
        let nodes = &self.diagnoser.network.nodes;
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
        let mut seen = Vec::from_iter(seen);
        // What went wrong comes first.
        seen.sort_by_key(|&&(_, is_bad)| !is_bad);
        let describe = |&(node, is_bad): &(usize, bool)| match components.get(node - causes.len()) {
            Some(component) if is_bad => {
                format!("`{}` uses it, and deviated from the model", component.name)
            }
            Some(component) => format!("`{}` uses it, and followed the model", component.name),
            None if is_bad => "it differs from its good copy".into(),
            None => "it is the same as its good copy".into(),
        };
        links.chain(seen.into_iter().map(describe)).collect()
    }
}
