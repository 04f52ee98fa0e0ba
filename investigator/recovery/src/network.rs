//! Exact inference in a network of noisy ORs, by eliminating one variable after another.

use std::collections::BTreeSet;

/// The most variables in one table. A model that needs more is refused.
pub const WIDEST_TABLE: usize = 16;

/// It is true by itself with the chance `leak`, and each parent that is true makes it so with its
/// own chance.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub leak: f64,
    pub parents: Vec<(usize, f64)>,
}

impl Node {
    fn chance(&self, is_true: impl Fn(usize) -> bool) -> f64 {
        let causes = self.parents.iter().filter(|&&(parent, _)| is_true(parent));
        1.0 - causes.fold(1.0 - self.leak, |spared, (_, chance)| {
            spared * (1.0 - chance)
        })
    }
}

/// A value for each state of some variables, whose places are the bits of its index.
struct Factor {
    variables: Vec<usize>,
    values: Vec<f64>,
}

impl Factor {
    fn new(variables: Vec<usize>, value: impl Fn(&dyn Fn(usize) -> bool) -> f64) -> Self {
        let state = |bits: usize, variable| {
            variables
                .binary_search(&variable)
                .is_ok_and(|place| bits >> place & 1 == 1)
        };
        let values = (0..1 << variables.len())
            .map(|bits| value(&|variable| state(bits, variable)))
            .collect();
        Self { variables, values }
    }

    fn at(&self, is_true: impl Fn(usize) -> bool) -> f64 {
        self.values[self.variables.iter().rev().fold(0, |bits, &variable| {
            bits << 1 | usize::from(is_true(variable))
        })]
    }
}

#[derive(Clone)]
pub struct Network {
    /// Their chances may be changed, but not who their parents are.
    pub nodes: Vec<Node>,
    order: Vec<usize>,
}

impl Network {
    /// It must have no cycle. Fails with a node whose table would be too large.
    pub fn new(nodes: Vec<Node>) -> Result<Self, usize> {
        let mut neighbours: Vec<BTreeSet<usize>> = vec![BTreeSet::new(); nodes.len()];
        for (place, node) in nodes.iter().enumerate() {
            let family = Vec::from_iter(node.parents.iter().map(|parent| parent.0).chain([place]));
            family
                .iter()
                .for_each(|&member| neighbours[member].extend(&family));
        }
        let mut left = BTreeSet::from_iter(0..nodes.len());
        let mut order = Vec::new();
        while let Some(&next) = left
            .iter()
            .min_by_key(|&&node| (neighbours[node].len(), std::cmp::Reverse(node)))
        {
            let joined = std::mem::take(&mut neighbours[next]);
            if joined.len() > WIDEST_TABLE {
                return Err(next);
            }
            for &other in joined.iter().filter(|&&other| other != next) {
                neighbours[other].extend(&joined);
                neighbours[other].remove(&next);
            }
            left.remove(&next);
            order.push(next);
        }
        Ok(Self { nodes, order })
    }

    /// The natural logarithm of the chance that all these hold.
    fn weight(&self, facts: &[(usize, bool)]) -> f64 {
        let table = |(place, node): (usize, &Node)| {
            let family =
                BTreeSet::from_iter(node.parents.iter().map(|parent| parent.0).chain([place]));
            Factor::new(family.into_iter().collect(), |is_true| {
                match (is_true(place), node.chance(is_true)) {
                    (state, _) if facts.contains(&(place, !state)) => 0.0,
                    (true, chance) => chance,
                    (false, chance) => 1.0 - chance,
                }
            })
        };
        let mut factors = Vec::from_iter(self.nodes.iter().enumerate().map(table));
        let mut weight = 0.0;
        for &gone in &self.order {
            let joined =
                Vec::from_iter(factors.extract_if(.., |factor| factor.variables.contains(&gone)));
            let rest = BTreeSet::from_iter(
                joined
                    .iter()
                    .flat_map(|it| &it.variables)
                    .copied()
                    .filter(|&it| it != gone),
            );
            let mut sum = Factor::new(rest.into_iter().collect(), |is_true| {
                let given = |state| {
                    joined
                        .iter()
                        .map(|factor| factor.at(|it| if it == gone { state } else { is_true(it) }))
                        .product::<f64>()
                };
                given(false) + given(true)
            });
            // Many small chances would multiply to nothing.
            let scale = sum.values.iter().copied().fold(0.0, f64::max);
            sum.values
                .iter_mut()
                .filter(|_| scale > 0.0)
                .for_each(|value| *value /= scale);
            weight += scale.ln();
            factors.push(sum);
        }
        weight
    }

    /// The chance of each query's facts, given the evidence. There is none if that is impossible.
    pub fn infer(
        &self,
        queries: impl Iterator<Item = Vec<(usize, bool)>>,
        evidence: &[(usize, bool)],
    ) -> Option<Vec<f64>> {
        let given = Some(self.weight(evidence)).filter(|weight| weight.is_finite())?;
        Some(
            queries
                .map(|query| {
                    (self.weight(&[&query, evidence].concat()) - given)
                        .exp()
                        .min(1.0)
                })
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn posteriors_agree_with_enumerating_every_state() {
        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..300 {
            let count = random.usize(1..10);
            let mut chance = || {
                [
                    0.0,
                    1.0,
                    random.f64(),
                    random.f64(),
                    random.f64(),
                    random.f64(),
                ][random.usize(..6)]
            };
            let mut node = |place| Node {
                leak: chance(),
                parents: (0..place)
                    .filter_map(|it| Some((it, chance())).filter(|_| chance() > 0.5))
                    .collect(),
            };
            let nodes = Vec::from_iter((0..count).map(&mut node));
            let evidence = Vec::from_iter(
                (0..random.usize(..4)).map(|_| (random.usize(..count), random.bool())),
            );
            let total = |facts: &[(usize, bool)]| {
                let states = (0..1usize << count).filter(|bits| {
                    facts
                        .iter()
                        .all(|&(it, state)| (bits >> it & 1 == 1) == state)
                });
                let joint = |bits: usize| {
                    let spared = |node: &Node| {
                        node.parents.iter().fold(1.0 - node.leak, |all, &(it, p)| {
                            all * (1.0 - p * (bits >> it & 1) as f64)
                        })
                    };
                    nodes
                        .iter()
                        .enumerate()
                        .map(|(it, node)| {
                            if bits >> it & 1 == 1 {
                                1.0 - spared(node)
                            } else {
                                spared(node)
                            }
                        })
                        .product::<f64>()
                };
                states.map(joint).sum::<f64>()
            };
            let inferred = Network::new(nodes.clone())
                .unwrap()
                .infer((0..count).map(|it| vec![(it, true)]), &evidence);
            assert_eq!(inferred.is_some(), total(&evidence) > 0.0);
            for (place, posterior) in inferred.into_iter().flatten().enumerate() {
                assert!(
                    (posterior
                        - total(&[&evidence[..], &[(place, true)]].concat()) / total(&evidence))
                    .abs()
                        < 1e-9
                );
            }
        }
    }
}
