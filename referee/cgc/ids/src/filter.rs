//! The appliance's inspection of one session.

use std::collections::HashSet;

use crate::rule::Kind;
use crate::{Rules, Side};

/// The appliance reads at most this much at a time. What a rule sees depends on where chunks end.
pub const MAX_CHUNK: usize = 4096;
const MAX_BUFFER: usize = 102_400;

/// Rules go by their names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Deliver the chunk, as it now is.
    Forward { alerts: Vec<String> },
    /// Deliver none of it, and close both directions.
    Block { rule: String },
}

pub struct Filter {
    rules: Rules,
    /// What each side has sent and no rule has consumed.
    buffers: [Vec<u8>; 2],
    flags: HashSet<String>,
}

impl Filter {
    pub fn new(rules: Rules) -> Self {
        Self { rules, buffers: Default::default(), flags: HashSet::new() }
    }

    /// Inspects a chunk of up to [`MAX_CHUNK`] bytes from `side`, and makes the rules' replacements in it.
    pub fn inspect(&mut self, side: Side, chunk: &mut [u8]) -> Verdict {
        let buffer = &mut self.buffers[side as usize];
        if buffer.len() + chunk.len() > MAX_BUFFER {
            buffer.drain(..chunk.len().min(buffer.len()));
        }
        buffer.extend(&*chunk);
        let (mut cursor, mut alerts, mut flushed) = (0, Vec::new(), Vec::new());
        while let Some((rule, effect)) = self
            .rules
            .0
            .iter()
            .find_map(|rule| Some((rule, rule.try_on(side, &buffer[cursor..], &self.flags)?)))
        {
            for (offset, bytes) in effect.replacements {
                buffer[cursor + offset..][..bytes.len()].copy_from_slice(bytes);
            }
            for (flag, set) in effect.flags {
                if set {
                    self.flags.insert(flag.into())
                } else {
                    self.flags.remove(flag)
                };
            }
            let consumed = if rule.flush.is_some() { buffer.len() - cursor } else { effect.consumed };
            cursor += consumed;
            flushed.extend(rule.flush);
            match rule.kind {
                Kind::Block => return Verdict::Block { rule: rule.name.clone() },
                Kind::Alert => alerts.push(rule.name.clone()),
                // The contest's guide goes on after an `admit`, but its code does not.
                Kind::Admit => break,
            }
            if consumed == 0 {
                break;
            }
        }
        chunk.copy_from_slice(&buffer[buffer.len() - chunk.len()..]);
        buffer.drain(..cursor);
        flushed.into_iter().for_each(|side| self.buffers[side as usize].clear());
        Verdict::Forward { alerts }
    }
}
