//! Matching `--flag-pattern` against a stream that comes in pieces.
//!
//! One lazy DFA serves all streams, and each keeps only its state in that, so a match may be of any
//! length. The DFA says where a match ends, one byte late. A second one runs backwards from there,
//! to find its start.

use std::error::Error;
use std::ops::Range;

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, Input, MatchKind};
use reprise_pass::limit;

limit!(
    static STATES = "pattern-states", 64 << 20,
    "bytes of states for --flag-pattern", "matches in progress are missed",
);

/// A greedy match is taken to be over once this many bytes have not lengthened it. They are then
/// searched again, so without a bound the time would be quadratic.
const LOOKAHEAD: u64 = 64;
const NFA_SIZE: usize = 10 << 20;
const NEVER_FULL: &str = "the cache has no bound of its own, and no byte makes the DFA quit";

#[derive(Clone, Debug)]
pub struct Pattern {
    forward: DFA,
    backward: DFA,
    /// Skips to where a match may begin.
    prefilter: Option<Prefilter>,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, Box<dyn Error + Send + Sync>> {
        // Games publish their flags' format with both anchors, for checking a submitted flag.
        let inner = text.strip_prefix('^').and_then(|it| it.strip_suffix('$'));
        let text = inner.filter(|it| !it.ends_with('\\')).unwrap_or(text);
        let hir = syntax::parse_with(text, &syntax::Config::new().unicode(false).utf8(false))?;
        let build = |config, reverse| -> Result<DFA, Box<dyn Error + Send + Sync>> {
            let nfa = thompson::Config::new()
                .utf8(false)
                .reverse(reverse)
                .which_captures(thompson::WhichCaptures::None)
                .nfa_size_limit(Some(NFA_SIZE));
            let nfa = thompson::Compiler::new()
                .configure(nfa)
                .build_from_hir(&hir)?;
            // The search would never get past an empty match. The syntax's `minimum_len` cannot
            // tell, since it has none for a pattern with a class that nothing matches.
            if nfa.has_empty() {
                return Err("it matches an empty string, and so every reply".into());
            }
            Ok(DFA::builder().configure(config).build_from_nfa(nfa)?)
        };
        Ok(Self {
            // To clear the cache would void the state of every stream, so only `Matcher` does that.
            forward: build(
                DFA::config()
                    .specialize_start_states(true)
                    .cache_capacity(usize::MAX),
                false,
            )?,
            backward: build(
                DFA::config()
                    .match_kind(MatchKind::All)
                    .skip_cache_capacity_check(true),
                true,
            )?,
            prefilter: Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &hir)
                .filter(Prefilter::is_fast),
        })
    }
}

/// The latest bytes of a stream.
#[derive(Default)]
pub struct Window {
    pub bytes: Vec<u8>,
    /// The stream's offset of the first.
    pub start: u64,
}

impl Window {
    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// Where an offset of the stream is among the bytes. Any that has passed is at the start.
    pub fn index(&self, offset: u64) -> usize {
        offset.saturating_sub(self.start) as usize
    }
}

/// How far the search of one stream has come. Its numbers are offsets in the stream.
#[derive(Default)]
pub struct Progress {
    /// With the generation of the cache that it is in.
    state: Option<(u64, LazyStateID)>,
    /// Where the present message began. Nothing comes before that, as far as `^` and `\b` know.
    message: u64,
    /// Where the last match ended.
    floor: u64,
    /// The end so far of a match that may yet grow, and whether that match has been reported.
    end: Option<u64>,
    is_reported: bool,
}

/// A pattern, and the states of its DFAs that all streams share.
pub struct Matcher {
    pattern: Pattern,
    forward: Cache,
    backward: Cache,
    generation: u64,
    /// In any stream.
    pub has_matched: bool,
}

impl Matcher {
    pub fn new(pattern: Pattern) -> Self {
        let forward = primed_cache(&pattern.forward);
        let backward = pattern.backward.create_cache();
        Self {
            pattern,
            forward,
            backward,
            generation: 0,
            has_matched: false,
        }
    }

    /// Goes on to the window's end from this index, and adds the matches that are complete to
    /// `found`.
    pub fn scan(
        &mut self,
        progress: &mut Progress,
        window: &Window,
        mut at: usize,
        found: &mut Vec<Range<u64>>,
    ) {
        let bytes = &window.bytes[..];
        let mut state = self.resume(progress, window, at);
        let mut may_skip = true;
        while at < bytes.len() {
            if state.is_start()
                && may_skip
                && let Some(prefilter) = &self.pattern.prefilter
            {
                let candidate = prefilter
                    .find(bytes, (at..bytes.len()).into())
                    .map(|span| span.start);
                may_skip = candidate.is_some();
                // The last few bytes may be the start of what the prefilter looks for.
                let next =
                    candidate.unwrap_or(bytes.len().saturating_sub(prefilter.max_needle_len()));
                if next > at {
                    at = next;
                    state = self.start(progress, window, at);
                }
            }
            state = self.next(state, bytes[at]);
            let offset = window.start + at as u64;
            match progress.end {
                _ if state.is_match() => progress.end = Some(offset),
                Some(end)
                    if state.is_dead() || progress.is_reported || offset - end >= LOOKAHEAD =>
                {
                    at = self.close(progress, window, end, found);
                    state = self.start(progress, window, at);
                    continue;
                }
                None if state.is_dead() => break,
                _ => {}
            }
            at += 1;
        }
        progress.state = Some((self.generation, state));
        if !STATES.allows(self.forward.memory_usage()) {
            self.forward = primed_cache(&self.pattern.forward);
            self.generation += 1;
        }
    }

    /// No more comes for now. Reports each match that no further byte can undo. One that the next
    /// byte decides, as it does after `\b`, is left.
    pub fn pause(&mut self, progress: &mut Progress, window: &Window, found: &mut Vec<Range<u64>>) {
        loop {
            let state = self.resume(progress, window, window.bytes.len());
            let matches_at_end = self.matches_at_end(state);
            if matches_at_end && (0..=u8::MAX).all(|byte| self.next(state, byte).is_match()) {
                progress.end = Some(window.end());
                self.report(progress, window, window.end(), found);
                return;
            }
            let Some(end) = progress.end else {
                return;
            };
            let at = self.close(progress, window, end, found);
            self.scan(progress, window, at, found);
        }
    }

    /// After a pause, a message is over. Its end counts as that of a text, yet a match that is
    /// under way goes on.
    pub fn end_message(
        &mut self,
        progress: &mut Progress,
        window: &Window,
        found: &mut Vec<Range<u64>>,
    ) {
        let state = self.resume(progress, window, window.bytes.len());
        if self.matches_at_end(state) {
            self.close(progress, window, window.end(), found);
        } else if !state.is_start() && !state.is_dead() {
            return;
        }
        *progress = Progress {
            message: window.end(),
            floor: window.end(),
            ..Progress::default()
        };
    }

    /// Ends a match, and returns the index at which the search starts again.
    fn close(
        &mut self,
        progress: &mut Progress,
        window: &Window,
        end: u64,
        found: &mut Vec<Range<u64>>,
    ) -> usize {
        self.report(progress, window, end, found);
        *progress = Progress {
            message: progress.message,
            floor: end,
            ..Progress::default()
        };
        window.index(end)
    }

    /// A match that began before the window is given as starting just before it.
    fn report(
        &mut self,
        progress: &mut Progress,
        window: &Window,
        end: u64,
        found: &mut Vec<Range<u64>>,
    ) {
        if std::mem::replace(&mut progress.is_reported, true) {
            return;
        }
        self.has_matched = true;
        let message = window.index(progress.message);
        let span = window.index(progress.floor) - message..window.index(end) - message;
        let input = Input::new(&window.bytes[message..])
            .range(span)
            .anchored(Anchored::Yes);
        let start = self
            .pattern
            .backward
            .try_search_rev(&mut self.backward, &input)
            .ok()
            .flatten();
        let start = start.map(|start| window.start + (message + start.offset()) as u64);
        found.push(start.unwrap_or(window.start.saturating_sub(1).max(progress.floor))..end);
    }

    fn resume(&mut self, progress: &Progress, window: &Window, at: usize) -> LazyStateID {
        match progress.state {
            Some((generation, state)) if generation == self.generation => state,
            _ => self.start(progress, window, at),
        }
    }

    fn start(&mut self, progress: &Progress, window: &Window, at: usize) -> LazyStateID {
        let before = window.bytes[window.index(progress.message)..at]
            .last()
            .copied();
        start_state(&self.pattern.forward, &mut self.forward, before)
    }

    #[inline]
    fn next(&mut self, state: LazyStateID, byte: u8) -> LazyStateID {
        self.pattern
            .forward
            .next_state(&mut self.forward, state, byte)
            .expect(NEVER_FULL)
    }

    fn matches_at_end(&mut self, state: LazyStateID) -> bool {
        self.pattern
            .forward
            .next_eoi_state(&mut self.forward, state)
            .expect(NEVER_FULL)
            .is_match()
    }
}

/// A state is marked as a start only if it is first made as one.
fn primed_cache(dfa: &DFA) -> Cache {
    let mut cache = dfa.create_cache();
    for before in (0..=u8::MAX).map(Some).chain([None]) {
        start_state(dfa, &mut cache, before);
    }
    cache
}

fn start_state(dfa: &DFA, cache: &mut Cache, before: Option<u8>) -> LazyStateID {
    dfa.start_state(cache, &start::Config::new().look_behind(before))
        .expect(NEVER_FULL)
}

#[test]
fn a_pattern_that_can_match_an_empty_string_is_refused() {
    for text in ["a*", r"\b", "^a?$", r"\b[a&&b]*", "[a&&b]?", "[a&&b]|"] {
        assert!(Pattern::parse(text).is_err(), "{text}");
    }
    for text in ["a+", r"\ba", "[a&&b]*c"] {
        assert!(Pattern::parse(text).is_ok(), "{text}");
    }
}
