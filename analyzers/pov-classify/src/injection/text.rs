//! Which bytes of a text that a program made are the request's.
//!
//! Labels alone cannot say. A decoder that works by branches loses them, as when it makes a quote
//! of `%27`, and they linger on whatever is loaded through a pointer that input once chose. So a
//! byte needs a second witness, which is one of these:
//!
//! - Its label names a place in the request that decodes to the same byte.
//! - It is an escape in the request, and comes just before such bytes in both.
//! - It is in a run whose labels advance through the request in step with it. That is what any
//!   other decoder leaves, such as base64 or a stream cipher.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::decoded::Decoded;

/// A label of up to so many offsets in a row may stand for one byte, as in `%27` or base64.
const NARROW: usize = 4;
/// Vector code may blur the labels of this many bytes together.
const BLURRED: usize = 64;
/// So many bytes in a row are not taken to match by chance, if their labels are blurred.
const SHORTEST_MATCH: usize = 4;
/// The labels of a run must advance at least this often.
const FEWEST_STEPS: usize = 2;
/// So many escapes in a row may lack labels.
const LONGEST_GAP: usize = 32;
/// How much of a text is quoted in a finding.
const TEXT_SHOWN: usize = 300;

/// What data flow says of one byte.
#[derive(Clone, Default)]
pub struct Origin {
    /// The offsets in the request that it was made from, in order.
    pub runs: Vec<Range<usize>>,
    /// Whether it was copied or computed from those, and not just looked up by them.
    pub is_direct: bool,
}

/// A text that has some of the request in it.
pub struct Text {
    pub bytes: Vec<u8>,
    /// For each byte, its place in the request if it has one.
    pub sources: Vec<Option<Range<usize>>>,
}

impl Text {
    /// There is none unless some byte is the request's.
    pub fn new(bytes: &[u8], origins: &[Origin], request: &[Decoded]) -> Option<Self> {
        let mut text = Self {
            bytes: bytes.into(),
            sources: vec![None; bytes.len()],
        };
        for decoded in request {
            text.add_matches(origins, decoded);
        }
        text.add_advancing_runs(origins);
        text.sources.iter().any(Option::is_some).then_some(text)
    }

    pub fn is_input(&self) -> Vec<bool> {
        self.sources.iter().map(Option::is_some).collect()
    }

    /// Whether all of the name after its last `/` is the request's.
    pub fn is_named_by_input(&self) -> bool {
        let name = &self.sources[self.name_start()..];
        !name.is_empty() && name.iter().all(Option::is_some)
    }

    /// Where the part after the last `/` begins.
    pub fn name_start(&self) -> usize {
        memchr::memrchr(b'/', &self.bytes).map_or(0, |slash| slash + 1)
    }

    /// What the program put before the input, which is the same for every use of one bug.
    pub fn prefix(&self) -> String {
        let length = self.sources.iter().take_while(|it| it.is_none()).count();
        shown(&self.bytes[..length])
    }

    fn add_matches(&mut self, origins: &[Origin], decoded: &Decoded) {
        // For each shift between the two texts, how far the last match with it went.
        let mut ends = FxHashMap::default();
        for (at, origin) in origins.iter().enumerate() {
            let runs = origin.credible_runs();
            for index in runs.flat_map(|run| decoded.made_from(run)).take(BLURRED) {
                let shift = index.wrapping_sub(at);
                if decoded.bytes[index] == self.bytes[at] && ends.get(&shift) <= Some(&at) {
                    ends.insert(shift, self.add_match(at, index, origins, decoded));
                }
            }
        }
    }

    /// Follows a match between the byte `at` and the one at `index` of the request. Returns its end.
    fn add_match(&mut self, at: usize, index: usize, origins: &[Origin], from: &Decoded) -> usize {
        let source = |place: usize| {
            let index = (index + place).checked_sub(at)?;
            let is_same = from.bytes.get(index)? == self.bytes.get(place)?;
            is_same.then(|| &from.sources[index])
        };
        let is_escape = |&place: &usize| source(place).is_some_and(|it| it.is_escape);
        let label = |place: usize| origins.get(place)?.run_over(&source(place)?.offsets);
        let next = |&last: &usize| {
            let gap = (last + 1..).take(LONGEST_GAP);
            let mut matching = gap.take_while(|place| is_escape(place) || label(*place).is_some());
            matching.find(|&place| label(place).is_some())
        };
        // Escapes at the end are left out. The program may have dropped those, and added the like.
        let labelled = Vec::from_iter(std::iter::successors(Some(at), next));
        let end = labelled.last().unwrap_or(&at) + 1;
        let before = (0..at).rev().take(LONGEST_GAP);
        let start = before.take_while(is_escape).last().unwrap_or(at);

        // A label that lingers is on the program's own bytes to either side as well.
        let neighbours = [start.checked_sub(1), Some(end)];
        let is_exact = |&place: &usize| {
            let mut around = neighbours.iter().filter_map(|&it| origins.get(it?));
            label(place).is_some_and(|run| {
                run.len() <= NARROW && around.all(|other| other.run_over(run).is_none())
            })
        };
        if labelled.len() >= SHORTEST_MATCH || labelled.iter().any(is_exact) {
            let found = (start..end).map(|place| source(place).map(|it| it.offsets.clone()));
            let found = Vec::from_iter(found);
            self.sources.splice(start..end, found);
        }
        end
    }

    fn add_advancing_runs(&mut self, origins: &[Origin]) {
        // A nonce that came earlier in the request may be in every label.
        let own = |origin: &Origin| origin.runs.last().filter(|it| it.len() <= NARROW).cloned();
        let step = |one: &Origin, next: &Origin| own(next)?.start.checked_sub(own(one)?.start);
        let mut start = 0;
        for run in origins.chunk_by(|one, next| step(one, next).is_some_and(|it| it <= NARROW)) {
            let pairs = run.array_windows();
            let steps = pairs
                .filter(|[one, next]| step(one, next) > Some(0))
                .count();
            if steps >= FEWEST_STEPS && run.len() <= NARROW * (steps + 1) {
                for (source, origin) in self.sources[start..].iter_mut().zip(run) {
                    *source = source.take().or(own(origin));
                }
            }
            start += run.len();
        }
    }
}

impl Origin {
    fn credible_runs(&self) -> impl Iterator<Item = &Range<usize>> {
        let widest = if self.is_direct { BLURRED } else { NARROW };
        self.runs.iter().filter(move |run| run.len() <= widest)
    }

    fn run_over(&self, offsets: &Range<usize>) -> Option<&Range<usize>> {
        let mut runs = self.credible_runs();
        runs.find(|run| run.start < offsets.end && offsets.start < run.end)
    }
}

/// A text of the guest's, as a finding quotes it.
pub fn shown(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(TEXT_SHOWN)]);
    let more = if bytes.len() > TEXT_SHOWN { "..." } else { "" };
    format!("{text}{more}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shows the bytes that are the request's, and `_` for each other one.
    fn input(text: &str, request: &str, label: impl Fn(usize) -> Option<Range<usize>>) -> String {
        let origin = |at| Origin {
            runs: Vec::from_iter(label(at)),
            is_direct: true,
        };
        let origins = Vec::from_iter((0..text.len()).map(origin));
        let found = Text::new(text.as_bytes(), &origins, &Decoded::all(request.as_bytes()));
        let is_input = found.map_or(vec![false; text.len()], |it| it.is_input());
        let letters = text.chars().zip(is_input);
        letters.map(|(it, is)| if is { it } else { '_' }).collect()
    }

    /// Labels each small letter with its own place in the request.
    fn with_letters(text: &str, request: &str) -> String {
        input(text, request, |at| {
            let letter = text.chars().nth(at).filter(char::is_ascii_lowercase)?;
            request.find(letter).map(|offset| offset..offset + 1)
        })
    }

    #[test]
    fn escapes_that_lost_their_labels_are_found_by_their_neighbours() {
        assert_eq!(with_letters("A='' or x'", "Q=%27+or%20x"), "___' or x_");
        assert_eq!(with_letters("A ../x", "Q=%252E%252E%252Fx"), "__../x");
        assert_eq!(with_letters("A a\nb", r#"{"Q":"a\nb"}"#), "__a\nb");
    }

    #[test]
    fn the_programs_own_bytes_are_not_input_though_the_request_has_the_like() {
        assert_eq!(with_letters("A \"ab\"", r#"{"Q":"ab"}"#), "___ab_");
        assert_eq!(with_letters("A a b", "GET a b"), "__a_b");
        assert_eq!(with_letters("F('ab')", "Q=ab%27%29"), "___ab__");
        assert_eq!(input("/flag", "GET /flag", |_| None), "_____");
    }

    #[test]
    fn a_label_that_lingers_is_no_evidence() {
        assert_eq!(input("/flag", "GET /a", |_| Some(5..6)), "_____");
        assert_eq!(input("/flag", "GET /gala", |_| Some(0..9)), "_____");
    }

    #[test]
    fn an_unknown_encoding_is_known_by_labels_that_advance() {
        let label = |at: usize| at.checked_sub(3).map(|it| it / 3 * 4..it / 3 * 4 + 4);
        assert_eq!(input("/a/../flag", "Li4vZmxhZw==", label), "___../flag");
    }
}
