//! A rule, and trying it on a buffer.

use std::collections::HashSet;
use std::time::Instant;

use memchr::memmem;
use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input};

use crate::ids::Side;

/// What a rule does to the session when it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Alert,
    Admit,
    Block,
}

/// One line of a file of rules.
#[derive(Debug)]
pub struct Rule {
    pub kind: Kind,
    pub name: String,
    pub options: Vec<Test>,
    /// The side whose buffer is emptied when the rule matches.
    pub flush: Option<Side>,
}

/// One of a rule's options.
#[derive(Debug)]
pub enum Test {
    Match {
        bytes: Vec<u8>,
        depth: usize,
        replacement: Option<Vec<u8>>,
    },
    Regex(Regex),
    Skip(usize),
    Side(Side),
    /// `state:set` and `state:unset`
    Set(String, bool),
    /// `state:is` and `state:not`
    Is(String, bool),
}

/// What a rule does if all its options succeed. No option looks behind the cursor, so replacements
/// can wait.
#[derive(Default)]
pub struct Effect<'a> {
    pub consumed: usize,
    pub replacements: Vec<(usize, &'a [u8])>,
    pub flags: Vec<(&'a str, bool)>,
}

impl Rule {
    /// Tries the options in order, from the start of `buffer`. After `deadline`, no regex matches.
    pub fn try_match(
        &self,
        side: Side,
        buffer: &[u8],
        flags: &HashSet<String>,
        deadline: Instant,
    ) -> Option<Effect<'_>> {
        let mut effect = Effect::default();
        for option in &self.options {
            let rest = &buffer[effect.consumed..];
            effect.consumed += match option {
                Test::Match {
                    bytes,
                    depth,
                    replacement,
                } => {
                    let found = memmem::find(&rest[..rest.len().min(*depth)], bytes)?;
                    effect.replacements.extend(
                        replacement
                            .as_deref()
                            .map(|new| (effect.consumed + found, new)),
                    );
                    found + bytes.len()
                }
                Test::Regex(_) if Instant::now() >= deadline => return None,
                Test::Regex(regex) => regex
                    .search_half(&Input::new(rest).anchored(Anchored::Yes))?
                    .offset(),
                Test::Skip(count) => (*count <= rest.len()).then_some(*count)?,
                Test::Side(wanted) => (*wanted == side).then_some(0)?,
                Test::Set(flag, value) => {
                    effect.flags.push((flag, *value));
                    0
                }
                Test::Is(flag, wanted) => {
                    let pending = effect.flags.iter().rfind(|(name, _)| name == flag);
                    (pending.map_or(flags.contains(flag), |&(_, value)| value) == *wanted)
                        .then_some(0)?
                }
            };
        }
        Some(effect)
    }
}
