//! Python 2's patterns on bytes, matched in linear time.
//!
//! A poll uses each pattern about once, on a line or so of text. Compiling is therefore the cost,
//! and a PikeVM compiles fastest.

mod translate;

use std::error::Error;
use std::ops::Range;

use regex_automata::nfa::thompson::{self, pikevm::PikeVM};
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};

const MAX_LENGTH: usize = 64 << 10;
const MAX_MEMORY: usize = 4 << 20;

/// A compiled `<pcre>`, which captures at most one of its groups.
#[derive(Debug)]
pub struct Pattern {
    pub text: String,
    machine: PikeVM,
    /// The index of the wanted group among the machine's groups.
    group: Option<usize>,
    /// Groups that hold a last newline which `$` stepped over.
    newlines: Vec<usize>,
}

/// Where a match ends, and what its wanted group holds.
pub struct Match {
    pub end: usize,
    /// None if the group does not exist, or took no part.
    pub group: Option<Range<usize>>,
}

impl Pattern {
    /// Compiles a pattern. `group` is the number of the group to capture, and 0 is the whole match.
    pub fn new(text: &str, group: usize) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("is over {} KiB", MAX_LENGTH >> 10));
        }
        let translated = translate::translate(text, group)?;
        let syntax = syntax::Config::new()
            .unicode(false)
            .utf8(false)
            .dot_matches_new_line(true);
        let machine = PikeVM::builder()
            .syntax(syntax.case_insensitive(translated.ignores_case))
            .thompson(
                thompson::Config::new()
                    .utf8(false)
                    .nfa_size_limit(Some(MAX_MEMORY)),
            )
            .build(&translated.text)
            .map_err(|error| {
                if let Some(limit) = error.size_limit() {
                    return format!("compiles to over {} MiB", limit >> 20);
                }
                // The lines before the last quote the translation, which the user never wrote.
                let said = error.source().unwrap_or(&error).to_string();
                let cause = said
                    .lines()
                    .last()
                    .unwrap_or_default()
                    .trim_start_matches("error: ");
                format!("is not a usable pattern: {cause}")
            })?;
        Ok(Self {
            text: text.into(),
            machine,
            group: translated.group,
            newlines: translated.newlines,
        })
    }

    pub fn memory(&self) -> usize {
        self.machine.get_nfa().memory_usage()
    }

    /// The most steps that a search of `bytes` can take.
    pub fn cost(&self, bytes: &[u8]) -> usize {
        self.machine.get_nfa().states().len() * (1 + self.newlines.len()) * (1 + bytes.len())
    }

    pub fn find(&self, bytes: &[u8], anchored: Anchored) -> Option<Match> {
        let mut cache = self.machine.create_cache();
        let mut groups = self.machine.create_captures();
        self.machine.search(
            &mut cache,
            &Input::new(bytes).anchored(anchored),
            &mut groups,
        );
        let newline = self
            .newlines
            .iter()
            .find_map(|&index| groups.get_group(index));
        let end = newline.map_or(groups.get_match()?.end(), |newline| newline.start);
        let group = self.group.and_then(|index| groups.get_group(index));
        Some(Match {
            end,
            group: group.map(|group| group.start.min(end)..group.end.min(end)),
        })
    }
}
