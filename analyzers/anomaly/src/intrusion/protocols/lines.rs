//! Any other protocol, read as lines that each begin with a command.

use super::{is_capitals, is_name, redis};
use crate::intrusion::traits::{Trait, Traits};

/// Of a shape, in characters.
const SHAPE_LENGTH: usize = 3;

/// The first two words, if they say who the client is.
pub fn login(text: &str) -> Option<String> {
    let mut words = text.lines().next()?.split_whitespace();
    let verb = words.next()?;
    let name = words.next()?;
    let is_login = ["USER", "LOGIN"]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(verb));
    is_login.then(|| format!("{verb} {name}"))
}

pub fn read_request(text: &str, login: Option<&str>, traits: &mut Traits) {
    for line in text.lines() {
        let mut words = line.split_whitespace();
        let Some(first) = words.next() else {
            continue;
        };
        let second = words.next();
        // A word that stands alone may answer a prompt for a name or a password.
        if is_capitals(first) || is_name(first) && second.is_some() {
            traits.note(Trait::Command, first);
            redis::note_subcommand(first, second.unwrap_or_default(), traits);
            if let Some(login) = login {
                traits.note(Trait::Habit, &format!("{first} after {login}"));
            }
        } else {
            traits.note(Trait::Shape, &shape(first));
        }
    }
}

/// Its first runs of letters or digits, of punctuation and of other bytes, as `a`, `.` and `?`.
fn shape(word: &str) -> String {
    let mut kinds = Vec::from_iter(word.chars().map(|letter| match letter {
        _ if letter.is_alphanumeric() => 'a',
        _ if letter.is_ascii_punctuation() => '.',
        _ => '?',
    }));
    kinds.dedup();
    kinds.into_iter().take(SHAPE_LENGTH).collect()
}
