//! What two alerts must have in common, for one to share the other's root cause.
//!
//! A route is not enough. The same programs may give a flag away for `id=7` and for
//! `id=0 UNION SELECT ...`, by two different bugs. So the requests must also be the same, but for
//! their IDs.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use reprise_pass::readable;

use super::inquest::suspects;
use crate::crashes::Crash;
use crate::service::{Theft, percent};

/// Its keys are secret, so that no client can make one request pass for another.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// Each field is a hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    pub route: u64,
    /// Of the requests: all but their letters and digits, and their words that have no digit.
    pub punctuation: u64,
    pub words: u64,
}

impl Form {
    pub fn of_theft(theft: &Theft) -> Self {
        let mut texts = Vec::new();
        let mut unreadable = Vec::new();
        for (request, _) in suspects(theft) {
            match readable(request) {
                Some(text) => texts.push(text),
                // Nothing shows that it is like any other.
                None => unreadable.push(request.at),
            }
        }
        let (punctuation, words) = shape(&texts.join(&0));
        let channels = theft
            .hops
            .iter()
            .map(|hop| (hop.is_write, hop.file.is_some()));
        Self {
            route: hash(&theft.route),
            punctuation,
            words: hash((words, unreadable, Vec::from_iter(channels))),
        }
    }

    pub fn of_crash(crash: &Crash) -> Self {
        // An address with no name differs from one run of a program to the next.
        let place = (crash.site.program(), crash.site.code.symbol());
        Self {
            route: hash(place),
            punctuation: hash(crash.signal.0),
            words: hash(&crash.callers),
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    HASHER.hash_one(value)
}

fn shape(request: &[u8]) -> (u64, u64) {
    let decoded = percent::decode(request);
    let text = decoded.as_ref().map_or(request, |decoded| &decoded.bytes);
    let is_punctuation = |byte: &u8| !byte.is_ascii_alphanumeric();
    let is_id = |word: &[u8]| word.iter().any(u8::is_ascii_digit);
    let punctuation = Vec::from_iter(text.iter().copied().filter(is_punctuation));
    let words = text.split(is_punctuation);
    let words = Vec::from_iter(words.map(|word| (!is_id(word)).then_some(word)));
    (hash(punctuation), hash(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_of_one_shape_differ_only_in_their_ids() {
        let usual = shape(b"GET /note?id=7");
        assert_eq!(usual, shape(b"GET /note?id=9f%33c"));
        assert_ne!(usual, shape(b"GET /note?id=admin"));
        assert_ne!(usual, shape(b"GET /note?id=0%20OR%201"));
    }
}
