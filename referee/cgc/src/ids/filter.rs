//! The appliance's inspection of one session.
//!
//! Each side has a buffer of the bytes that no rule has consumed. A new chunk is added to it, and
//! the rules are tried in order from a cursor. The first that matches takes effect and moves the
//! cursor, and then all are tried again, until none matches or one blocks or admits.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::ids::rule::Kind;
use crate::ids::{Rules, Side};

/// The appliance reads at most this much at a time. What a rule sees depends on where chunks end.
pub const MAX_CHUNK: usize = 4096;
const MAX_BUFFER: usize = 102_400;
/// Rules come from contestants, and can be made to take hours. The contest gave a whole session 15
/// seconds.
const MAX_TIME: Duration = Duration::from_secs(60);
/// Stands for a rule's name when a session is blocked because the rules took too long.
const OUT_OF_TIME: &str = "(the rules took over a minute)";

/// What to do with a chunk. It gives the names of the rules that matched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Deliver the chunk, as it now is.
    Forward { alerts: Vec<String> },
    /// Deliver none of it, and close both directions.
    Block { rule: String },
}

/// Applies rules to one session, and keeps the state that they share.
pub struct Filter {
    rules: Rules,
    /// What each side has sent and no rule has consumed.
    buffers: [Vec<u8>; 2],
    /// The names that `state:set` has set.
    flags: HashSet<String>,
    time_left: Duration,
}

impl Filter {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            buffers: Default::default(),
            flags: HashSet::new(),
            time_left: MAX_TIME,
        }
    }

    /// Inspects a chunk of up to [`MAX_CHUNK`] bytes from `side`, and makes the rules' replacements
    /// in it.
    pub fn inspect(&mut self, side: Side, chunk: &mut [u8]) -> Verdict {
        let buffer = &mut self.buffers[side as usize];
        if buffer.len() + chunk.len() > MAX_BUFFER {
            buffer.drain(..chunk.len().min(buffer.len()));
        }
        buffer.extend(&*chunk);
        let mut cursor = 0;
        let mut alerts = Vec::new();
        let mut flushed = Vec::new();
        let deadline = Instant::now() + self.time_left;
        loop {
            let mut rules = self.rules.0.iter();
            let first = rules.find_map(|rule| {
                Some((
                    rule,
                    rule.try_match(side, &buffer[cursor..], &self.flags, deadline)?,
                ))
            });
            self.time_left = deadline.saturating_duration_since(Instant::now());
            if self.time_left.is_zero() {
                return Verdict::Block {
                    rule: OUT_OF_TIME.into(),
                };
            }
            let Some((rule, effect)) = first else { break };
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
            let consumed = if rule.flush.is_some() {
                buffer.len() - cursor
            } else {
                effect.consumed
            };
            cursor += consumed;
            flushed.extend(rule.flush);
            match rule.kind {
                Kind::Block => {
                    return Verdict::Block {
                        rule: rule.name.clone(),
                    };
                }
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
        flushed
            .into_iter()
            .for_each(|side| self.buffers[side as usize].clear());
        Verdict::Forward { alerts }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_that_run_out_of_time_block_and_let_nothing_slip() {
        let rules = Rules::parse(br#"block (name:"a"; regex:"a";)"#).unwrap();
        let mut filter = Filter {
            time_left: Duration::ZERO,
            ..Filter::new(rules)
        };
        assert_eq!(
            filter.inspect(Side::Client, &mut [b'a']),
            Verdict::Block {
                rule: OUT_OF_TIME.into()
            }
        );
    }
}
