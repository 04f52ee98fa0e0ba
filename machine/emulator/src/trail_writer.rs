//! Filling the [`Trail`], for both the interpreter and the JIT.
//!
//! A step names its instruction by a number, so that it has a small fixed size. This module gives
//! out those numbers. The JIT asks for one as it translates, and builds it into the code.

use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;

use crate::hooks::trail::{Detail, Encoding, Span, TrailStep};
use crate::hooks::{Access, Executed, Trail};

/// The observer finds a trail of this length still in the host's cache.
pub(crate) const LENGTH: usize = 1 << 12;
/// Beyond this many, the numbering of instructions begins again.
const MAX_CODES: usize = 1 << 20;

/// The trail, and the number of each instruction that it has met.
#[derive(Default)]
pub(crate) struct TrailWriter {
    pub trail: Trail,
    numbers: FxHashMap<Encoding, u32>,
}

impl TrailWriter {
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
        self.trail.steps().len() >= LENGTH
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
    pub fn interpreted(
        &mut self,
        executed: &Executed,
        [start, end]: [u64; 2],
        accesses: &[Access],
    ) {
        let code = self.number(Encoding::new(
            executed.code().unwrap_or_default(),
            executed.bitness,
        ));
        let step = self.trail.steps().len();
        let trail = &mut self.trail;
        trail.details.push(Detail {
            step,
            end,
            spans: trail.spans.len()..trail.spans.len() + accesses.len(),
        });
        let span = |it: &Access| Span {
            start: it.physical,
            length: it.data.len(),
            is_write: it.is_write(),
        };
        trail.spans.extend(accesses.iter().map(span));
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
