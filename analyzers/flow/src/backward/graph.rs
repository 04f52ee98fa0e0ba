//! The hops that were found, and which led to which.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Byte, Hop, How};

/// What needs a byte's last writer, and gets an edge to it once it is found.
#[derive(Clone, Copy)]
pub(super) enum Dependent {
    /// For the place with this index.
    Caller(usize),
    Operand(usize),
    /// For the index of that hop's load.
    Index(usize),
}

#[derive(Debug)]
struct Node {
    hop: Hop,
    /// These were all found after it.
    operands: Vec<usize>,
    index: Vec<usize>,
    /// Whether its operands' bytes, but for one that it equals, were all zero.
    merges: bool,
}

/// Where some bytes came from.
#[derive(Debug)]
pub struct Flow {
    nodes: Vec<Node>,
    roots: Vec<usize>,
}

impl Flow {
    /// The hops of the place with this index, newest first. Arithmetic makes a trail branch.
    pub fn trail(&self, index: usize) -> Vec<&Hop> {
        self.behind(self.roots.get(index).copied().into_iter().collect())
    }

    /// Where that trail ends.
    pub fn sources(&self, index: usize) -> Vec<&Hop> {
        self.trail(index)
            .into_iter()
            .filter(|hop| hop.how.is_source())
            .collect()
    }

    /// The hops of all trails, newest first.
    pub fn hops(&self) -> Vec<&Hop> {
        self.behind(self.roots.clone())
    }

    fn behind(&self, mut pending: Vec<usize>) -> Vec<&Hop> {
        let mut found = BTreeSet::new();
        while let Some(next) = pending.pop() {
            if found.insert((Reverse(self.nodes[next].hop.step.at), next)) {
                pending.extend(
                    self.nodes[next]
                        .operands
                        .iter()
                        .chain(&self.nodes[next].index),
                );
            }
        }
        found
            .into_iter()
            .map(|(_, node)| &self.nodes[node].hop)
            .collect()
    }

    pub(super) fn new(roots: usize) -> Self {
        Self {
            nodes: Vec::new(),
            roots: vec![0; roots],
        }
    }

    pub(super) fn size(&self) -> usize {
        self.nodes.len()
    }

    /// Returns the hop's number.
    pub(super) fn add(&mut self, hop: Hop, from: &[Byte], dependents: &[Dependent]) -> usize {
        let number = self.nodes.len();
        for &dependent in dependents {
            match dependent {
                Dependent::Caller(index) => self.roots[index] = number,
                Dependent::Operand(node) => self.nodes[node].operands.push(number),
                Dependent::Index(node) => self.nodes[node].index.push(number),
            }
        }
        let mut set = from
            .iter()
            .map(|byte| byte.value)
            .filter(|&value| value != 0);
        let merges = (set.next().unwrap_or(0), set.next()) == (hop.byte.value, None);
        self.nodes.push(Node {
            hop,
            operands: Vec::new(),
            index: Vec::new(),
            merges,
        });
        number
    }

    /// For each hop, whether it leads to one like this.
    pub(super) fn leads_to(&self, like: impl Fn(How) -> bool) -> Vec<bool> {
        let mut leads = vec![false; self.nodes.len()];
        for (
            number,
            Node {
                hop,
                operands,
                index,
                ..
            },
        ) in self.nodes.iter().enumerate().rev()
        {
            leads[number] = like(hop.how) || operands.iter().chain(index).any(|&next| leads[next]);
        }
        leads
    }

    /// Drops the branches that explain nothing, and renames the hops that this leaves plainer.
    pub(super) fn prune(mut self) -> Self {
        let outside = self.leads_to(|how| matches!(how, How::Device | How::Boundary(_)));
        for node in &mut self.nodes {
            node.index.retain(|&next| outside[next]);
        }
        let variable = self.leads_to(|how| how.is_source() && how != How::Constant);
        for number in (0..self.nodes.len()).filter(|&number| variable[number]) {
            let (node, later) = self.nodes[number..].split_first_mut().expect("it is there");
            if !node.index.is_empty() {
                node.hop.how = How::LookedUp;
            }
            node.operands.retain(|&next| variable[next]);
            if let (How::Adjusted, true, &[only]) = (node.hop.how, node.merges, &node.operands[..])
                && later[only - number - 1].hop.byte.value == node.hop.byte.value
            {
                node.hop.how = How::Copied;
            }
        }
        self
    }
}
