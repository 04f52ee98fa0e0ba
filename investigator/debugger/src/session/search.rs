//! Finding the nearest hit in either direction.
//!
//! A replay runs only forwards. So a search cuts its span into windows, beginning at the end that
//! it starts from, and replays each under a [`HitFinder`] until one has a hit. The first window is
//! short, since most searches are single steps. Later ones grow eightfold for as long as they
//! replay quickly, and shrink again if they do not.
//!
//! Going backwards, the last hit of a window is wanted, and a breakpoint in a hot loop may have
//! millions before it. If the finder gives up, its latest hit becomes the fallback, and the search
//! bisects what lies after that hit.

use std::ops::Range;
use std::time::{Duration, Instant};

use reprise_replayer::{At, Goal, Timeline};

use crate::finder::{Hit, HitFinder, Query};
use crate::{DebugError, Direction, Interrupt, Result, Session};

/// In instructions. A step back costs a seek, however short its window is.
const FIRST_BACKWARD_WINDOW: u64 = 256;
const GROWTH: u64 = 8;
const LONGEST_WINDOW: u64 = 1 << 26;
/// An interrupt must wait for the window's end, so a window that takes longer than this does not
/// grow.
const QUICK_WINDOW: Duration = Duration::from_millis(40);

/// Replays one window under the finder. Returns how long that took, without the seek.
fn replay_window(
    timeline: &mut Timeline,
    window: Range<u64>,
    finder: &mut HitFinder,
) -> Result<Duration> {
    let stretch = timeline.seek(window.start)?;
    let began = Instant::now();
    stretch.show(finder, |finder, view| finder.start(view))?;
    stretch.run(Goal::At(At::Count(window.end)), &mut |_, _| Ok(()), finder)?;
    Ok(began.elapsed())
}

impl Session<'_> {
    /// Returns the first hit, in `direction`, among the steps that begin in `span`. The session
    /// does not move.
    pub(crate) fn search(
        &mut self,
        span: Range<u64>,
        direction: Direction,
        query: Query,
        interrupt: Interrupt,
    ) -> Result<Option<Hit>> {
        let mut finder = HitFinder::new(&self.subject, self.linux, query, direction);
        let Range { mut start, mut end } = span;
        let mut length = if direction == Direction::Forward {
            1
        } else {
            FIRST_BACKWARD_WINDOW
        };
        // Going backwards: the latest hit that is known, from a window that had too many.
        let mut fallback = None;
        while start < end {
            let window = match (direction, &fallback) {
                (Direction::Forward, _) => start..end.min(start + length),
                (Direction::Backward, None) => start.max(end.saturating_sub(length))..end,
                (Direction::Backward, Some(_)) => u64::midpoint(start, end)..end,
            };
            let took = replay_window(&mut self.timeline, window.clone(), &mut finder)?;
            match (finder.best.take(), direction) {
                (Some(hit), Direction::Backward) if finder.has_too_many_hits() => {
                    start = window.start.max(hit.before) + 1;
                    fallback = Some(hit);
                }
                (Some(hit), _) => return Ok(Some(hit)),
                (None, Direction::Forward) => start = window.end,
                (None, Direction::Backward) => end = window.start,
            }
            length = match took {
                _ if took < QUICK_WINDOW => LONGEST_WINDOW.min(length * GROWTH),
                _ if took > QUICK_WINDOW * GROWTH as u32 => length.div_ceil(GROWTH),
                _ => length,
            };
            if start < end && interrupt() {
                let reached = match direction {
                    Direction::Forward => start,
                    Direction::Backward => end,
                };
                return Err(DebugError::Interrupted(reached));
            }
        }
        Ok(fallback)
    }
}
