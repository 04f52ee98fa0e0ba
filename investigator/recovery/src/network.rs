//! Exact inference in a Bayesian network of noisy ORs, by variable elimination.
//!
//! Each node is a variable that is true or false. It becomes true by itself with a small chance,
//! and each parent that is true has its own, independent chance of making it true.
//!
//! The chance of some facts is the sum, over all states of all nodes that agree with the facts, of
//! the product of the nodes' tables. That sum is taken one variable at a time: multiply the tables
//! that mention the variable, add up its two states, and put the smaller table back. The order is
//! chosen once, by always taking the node with the fewest neighbours, which keeps the tables small.
//! A conditional chance is the quotient of two such sums.

use std::collections::BTreeSet;

/// The most variables in one table. A model that needs more is refused.
pub const WIDEST_TABLE: usize = 16;

/// One variable of the network.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// The chance that it is true when no parent is.
    pub leak: f64,
    /// Each parent's index, and the chance that the parent, if true, makes this node true.
    pub parents: Vec<(usize, f64)>,
}

impl Node {
    /// The chance that it is true, given the states of its parents.
    fn chance(&self, is_true: impl Fn(usize) -> bool) -> f64 {
        let causes = self.parents.iter().filter(|&&(parent, _)| is_true(parent));
        1.0 - causes.fold(1.0 - self.leak, |stays_false, (_, chance)| {
            stays_false * (1.0 - chance)
        })
    }
}

/// A table with a value for each state of some variables. Bit `n` of an index into `values` is the
/// state of `variables[n]`, and those are sorted.
struct Factor {
    variables: Vec<usize>,
    values: Vec<f64>,
}

impl Factor {
    fn new(variables: Vec<usize>, value: impl Fn(&dyn Fn(usize) -> bool) -> f64) -> Self {
        let state = |bits: usize, variable| {
            variables
                .binary_search(&variable)
                .is_ok_and(|index| bits >> index & 1 == 1)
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

/// A network, ready for inference.
#[derive(Clone)]
pub struct Network {
    /// Their chances may be changed, but not who their parents are.
    pub nodes: Vec<Node>,
    /// The order in which the nodes are eliminated.
    order: Vec<usize>,
}

impl Network {
    /// Chooses the order of elimination. The nodes must have no cycle. Fails with the index of a
    /// node whose table would have more than [`WIDEST_TABLE`] variables.
    pub fn new(nodes: Vec<Node>) -> Result<Self, usize> {
        let mut neighbours: Vec<BTreeSet<usize>> = vec![BTreeSet::new(); nodes.len()];
        for (index, node) in nodes.iter().enumerate() {
            let family = Vec::from_iter(node.parents.iter().map(|parent| parent.0).chain([index]));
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

    /// The natural logarithm of the chance that all the facts hold. A fact is a node's index and
    /// its state.
    fn log_chance(&self, facts: &[(usize, bool)]) -> f64 {
        let table = |(index, node): (usize, &Node)| {
            let family =
                BTreeSet::from_iter(node.parents.iter().map(|parent| parent.0).chain([index]));
            Factor::new(family.into_iter().collect(), |is_true| {
                match (is_true(index), node.chance(is_true)) {
                    (state, _) if facts.contains(&(index, !state)) => 0.0,
                    (true, chance) => chance,
                    (false, chance) => 1.0 - chance,
                }
            })
        };
        let mut factors = Vec::from_iter(self.nodes.iter().enumerate().map(table));
        let mut log_chance = 0.0;
        for &eliminated in &self.order {
            let joined = Vec::from_iter(
                factors.extract_if(.., |factor| factor.variables.contains(&eliminated)),
            );
            let rest = BTreeSet::from_iter(
                joined
                    .iter()
                    .flat_map(|it| &it.variables)
                    .copied()
                    .filter(|&it| it != eliminated),
            );
            let mut sum = Factor::new(rest.into_iter().collect(), |is_true| {
                let given = |state| {
                    joined
                        .iter()
                        .map(|factor| {
                            factor.at(|it| if it == eliminated { state } else { is_true(it) })
                        })
                        .product::<f64>()
                };
                given(false) + given(true)
            });
            // Rescale, since a product of many small chances would underflow.
            let scale = sum.values.iter().copied().fold(0.0, f64::max);
            sum.values
                .iter_mut()
                .filter(|_| scale > 0.0)
                .for_each(|value| *value /= scale);
            log_chance += scale.ln();
            factors.push(sum);
        }
        log_chance
    }

    /// For each query, the chance that all its facts hold, given the evidence. Returns `None` if
    /// the evidence is impossible.
    pub fn infer(
        &self,
        queries: impl Iterator<Item = Vec<(usize, bool)>>,
        evidence: &[(usize, bool)],
    ) -> Option<Vec<f64>> {
        let given = Some(self.log_chance(evidence)).filter(|log_chance| log_chance.is_finite())?;
        Some(
            queries
                .map(|query| {
                    (self.log_chance(&[&query, evidence].concat()) - given)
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
            let mut node = |index| Node {
                leak: chance(),
                parents: (0..index)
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
                    let stays_false = |node: &Node| {
                        node.parents.iter().fold(1.0 - node.leak, |all, &(it, p)| {
                            all * (1.0 - p * (bits >> it & 1) as f64)
                        })
                    };
                    nodes
                        .iter()
                        .enumerate()
                        .map(|(it, node)| {
                            if bits >> it & 1 == 1 {
                                1.0 - stays_false(node)
                            } else {
                                stays_false(node)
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
            for (index, posterior) in inferred.into_iter().flatten().enumerate() {
                assert!(
                    (posterior
                        - total(&[&evidence[..], &[(index, true)]].concat()) / total(&evidence))
                    .abs()
                        < 1e-9
                );
            }
        }
    }
}
