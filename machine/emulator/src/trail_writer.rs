//! Filling the [`Trail`], for both the interpreter and the JIT.
//!
//! A step names its instruction by a number, so that it has a small fixed size. This module gives
//! out those numbers. The JIT asks for one as it translates, and builds it into the code.

use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;

use crate::hooks::trail::{Detail, Encoding, Span, TrailStep};
use crate::hooks::{Executed, Trail, TrailFilter};

/// The observer finds a trail of this length still in the host's cache.
const LONGEST: usize = 1 << 12;
/// A trail that has just resumed is short, since most uses of marks are soon over.
const SHORTEST: usize = 1 << 8;
/// Beyond this many, the numbering of instructions begins again.
const MAX_CODES: usize = 1 << 20;

/// The trail, and the number of each instruction that it has met.
#[derive(Default)]
pub(crate) struct TrailWriter {
    pub trail: Trail,
    numbers: FxHashMap<Encoding, u32>,
    /// No steps are written until one uses something that is marked. The trail is empty.
    pub is_paused: bool,
    /// How many times the trail's length is halved.
    halvings: u32,
}

impl TrailWriter {
    /// Pauses the trail, if it has been read and the filter allows that.
    pub fn begin_run(&mut self, filter: Option<&TrailFilter>) {
        if self.trail.steps().is_empty() {
            self.is_paused = filter.is_some_and(TrailFilter::may_pause);
            self.halvings = match self.is_paused {
                true => (LONGEST / SHORTEST).ilog2(),
                false => self.halvings.saturating_sub(1),
            };
        }
    }

    /// How many more steps the trail takes before it should be read.
    #[inline]
    pub fn room(&self) -> usize {
        (LONGEST >> self.halvings).saturating_sub(self.trail.steps().len())
    }

    /// The index of this instruction in [`Trail::codes`], where it is added if it is new.
    pub fn number(&mut self, code: Encoding) -> u32 {
        static EDITIONS: AtomicU64 = AtomicU64::new(1);
        let Trail { codes, edition, .. } = &mut self.trail;
        if codes.is_empty() {
            *edition = EDITIONS.fetch_add(1, Ordering::Relaxed);
        }
        *self.numbers.entry(code).or_insert_with(|| {
            codes.push(code);
            codes.len() as u32 - 1
        })
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.room() == 0
    }

    /// Forgets the numbers if there are too many and the trail uses none. No translation may then
    /// keep one.
    pub fn renumber(&mut self) -> bool {
        let due = self.numbers.len() > MAX_CODES && self.trail.steps().is_empty();
        if due {
            *self = Self::default();
        }
        due
    }

    /// Adds a step that the interpreter ran between these counts of retired instructions.
    pub fn interpreted(&mut self, executed: &Executed, [start, end]: [u64; 2], spans: &[Span]) {
        let code = self.number(executed.encoding());
        let step = self.trail.steps().len();
        let trail = &mut self.trail;
        trail.details.push(Detail {
            step,
            end,
            spans: trail.spans.len()..trail.spans.len() + spans.len(),
        });
        trail.spans.extend(spans);
        let pc = executed.before.rip;
        let detail = trail.details.len() as u32;
        trail.reserve(start, 1)[0] = TrailStep {
            pc,
            code,
            detail,
            ..TrailStep::default()
        };
        trail.commit(1);
    }
}
