//! Telling a client's commands from its data.
//!
//! A baseline must be able to say whether it has met a word, so whoever has it can test guesses at
//! its words. The only way to keep a password from them is that it never becomes a word. So each
//! reader here notes only what stands where its protocol has a name, and never a value.

mod http;
mod lines;
mod postgres;
mod redis;

use crate::intrusion::traits::{Trait, Traits};

/// Longer words are taken for data.
const NAME_LENGTH: usize = 40;

#[derive(Clone, Copy)]
enum Protocol {
    Http,
    Redis,
    Postgres,
    Lines,
}

/// What one connection speaks, as its first request tells.
#[derive(Default)]
pub struct Dialogue {
    protocol: Option<Protocol>,
    /// The verb and the name with which a client of lines has logged in.
    login: Option<String>,
}

impl Dialogue {
    /// `is_cut` says that these bytes are only the request's opening.
    pub fn read_request(&mut self, bytes: &[u8], is_cut: bool, traits: &mut Traits) {
        if bytes.is_empty() {
            return;
        }
        let text = String::from_utf8_lossy(bytes);
        let is_first = self.protocol.is_none();
        let protocol = *self.protocol.get_or_insert_with(|| match () {
            () if http::begins(&text) => Protocol::Http,
            () if redis::begins(bytes) => Protocol::Redis,
            () if postgres::begins(bytes) => Protocol::Postgres,
            () => Protocol::Lines,
        });
        // Half a name would seem new.
        let whole = match is_cut {
            true => text.rsplit_once('\n').map_or("", |(whole, _)| whole),
            false => &text,
        };
        match protocol {
            Protocol::Http => http::read_request(whole, traits),
            Protocol::Redis => redis::read_request(bytes, traits),
            // Its lengths are binary, and would pass for punctuation.
            Protocol::Postgres => return postgres::read_request(bytes, traits),
            Protocol::Lines => {
                if is_first {
                    self.login = lines::login(whole);
                }
                lines::read_request(whole, self.login.as_deref(), traits);
            }
        }
        note_text(&text, traits);
    }

    pub fn read_reply(&self, bytes: &[u8], traits: &mut Traits) {
        let text = || String::from_utf8_lossy(bytes);
        match self.protocol.unwrap_or(Protocol::Lines) {
            Protocol::Http => http::read_reply(&text(), traits),
            Protocol::Redis => redis::read_reply(&text(), traits),
            Protocol::Postgres => postgres::read_reply(bytes, traits),
            Protocol::Lines => text().lines().for_each(|line| note_status(line, traits)),
        }
    }
}

/// Whether a word could be the name of a command, a header or the like.
fn is_name(word: &str) -> bool {
    word.len() <= NAME_LENGTH
        && word.starts_with(|first: char| first.is_ascii_alphabetic())
        && word
            .bytes()
            .all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(&byte))
}

fn is_capitals(word: &str) -> bool {
    is_name(word) && !word.bytes().any(|byte| byte.is_ascii_lowercase())
}

/// Notes a code of three digits, if one is among the first two words of a line.
fn note_status(line: &str, traits: &mut Traits) {
    let is_status = |word: &&str| word.len() == 3 && word.bytes().all(|byte| byte.is_ascii_digit());
    if let Some(status) = line.split(' ').take(2).find(is_status) {
        traits.note(Trait::Reply, status);
        traits.count(Trait::Refusals, (status >= "400").into());
    }
}

/// Notes the punctuation of a text, and the length of its longest word.
fn note_text(text: &str, traits: &mut Traits) {
    let is_symbol = |letter: char| {
        let is_plain = letter.is_ascii_alphanumeric() || letter.is_ascii_whitespace();
        letter.is_ascii() && !is_plain || letter == char::REPLACEMENT_CHARACTER
    };
    for run in text.split(|letter| !is_symbol(letter)) {
        let mut previous = None;
        for (start, symbol) in run.char_indices() {
            let end = start + symbol.len_utf8();
            traits.note(Trait::Symbol, &run[start..end]);
            if let Some(previous) = previous.replace(start) {
                traits.note(Trait::Symbol, &run[previous..end]);
            }
        }
    }
    let longest = text.split_whitespace().map(str::len).max();
    traits.raise(Trait::LongestWord, longest.unwrap_or(0) as u64);
}

/// For the fuzzer: reads the bytes as two requests and their replies, and counts the words noted.
pub fn count_words(bytes: &[u8]) -> usize {
    let mut dialogue = Dialogue::default();
    let mut traits = Traits::default();
    for is_cut in [false, true] {
        dialogue.read_request(bytes, is_cut, &mut traits);
        dialogue.read_reply(bytes, &mut traits);
    }
    traits.words.values().map(|words| words.len()).sum()
}

#[cfg(test)]
mod tests;
