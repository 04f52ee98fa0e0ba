//! Pairing the threads of one run with those of the other.

use std::collections::{BTreeMap, VecDeque};

use super::reader::RunReader;
use super::{DiffError, ORDINALS, Thread};

/// Which threads of two runs correspond.
pub struct Pairing {
    /// The index of a thread in the first run, and of its counterpart in the second.
    pub pairs: Vec<[usize; 2]>,
    pub unpaired: [Vec<Thread>; 2],
}

/// The IDs and name of a chosen thread.
pub fn thread(run: &RunReader, node: usize) -> Thread {
    let task = run.tree.nodes[node]
        .task
        .clone()
        .expect("only chosen threads are paired");
    Thread {
        pid: task.pid,
        tid: task.tid,
        comm: task.comm,
    }
}

/// Lists each run's threads in the order of its tree, and pairs the first of each name with the
/// first, the second with the second, and so on. Fails if the programs or their builds differ.
pub fn pair(runs: &[RunReader; 2]) -> Result<Pairing, DiffError> {
    let orders = runs.each_ref().map(|run| run.tree.in_order());
    let name = |side: usize, node| thread(&runs[side], node).comm;
    let [one, other] = [0, 1].map(|side| {
        orders[side]
            .first()
            .map(|&first| name(side, first))
            .ok_or(DiffError::Empty(ORDINALS[side]))
    });
    if let (one, other) = (one?, other?)
        && one != other
    {
        return Err(DiffError::Programs(one, other));
    }
    let mut waiting = BTreeMap::<_, VecDeque<_>>::new();
    let mut pairs = Vec::new();
    let mut alone = Vec::new();
    orders[1]
        .iter()
        .for_each(|&node| waiting.entry(name(1, node)).or_default().push_back(node));
    for &node in &orders[0] {
        match waiting
            .get_mut(&name(0, node))
            .and_then(VecDeque::pop_front)
        {
            Some(counterpart) => pairs.push([node, counterpart]),
            None => alone.push(node),
        }
    }
    for pair in &pairs {
        let contents = |side: usize| {
            runs[side].code.files[runs[side].tree.nodes[pair[side]].program?].contents
        };
        if contents(0)
            .zip(contents(1))
            .is_some_and(|(one, other)| one != other)
        {
            return Err(DiffError::Builds(name(0, pair[0])));
        }
    }
    let alone = [alone, waiting.into_values().flatten().collect()];
    let unpaired = [0, 1].map(|side| {
        alone[side]
            .iter()
            .map(|&it| thread(&runs[side], it))
            .collect()
    });
    Ok(Pairing { pairs, unpaired })
}
