//! Finding the nearest hit, either way, by replaying ever longer windows.

use std::ops::Range;
use std::time::{Duration, Instant};

use reprise_replayer::{At, Goal, Timeline};

use crate::lookout::{Hit, Lookout, Quest};
use crate::{DebugError, Result, Session};

/// A step back costs a seek however short its window is.
const FIRST_REACH_BACK: u64 = 256;
const GROWTH: u64 = 8;
const LONGEST_REACH: u64 = 1 << 26;
/// An interrupt waits for the end of the window, so one that takes longer than this is not
/// lengthened.
const BRIEF: Duration = Duration::from_millis(40);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

/// Asked between windows whether the user has had enough.
pub type Interrupt<'a> = &'a mut dyn FnMut() -> bool;

/// Says how long it took, once it was there.
fn show(timeline: &mut Timeline, window: Range<u64>, lookout: &mut Lookout) -> Result<Duration> {
    let stretch = timeline.seek(window.start)?;
    let began = Instant::now();
    stretch.show(lookout, |lookout, view| lookout.start(view))?;
    stretch.run(Goal::At(At::Count(window.end)), &mut |_, _| Ok(()), lookout)?;
    Ok(began.elapsed())
}

impl Session<'_> {
    /// Looks at the steps that begin in `span`. The session does not move.
    pub(crate) fn search(
        &mut self,
        span: Range<u64>,
        direction: Direction,
        quest: Quest,
        interrupt: Interrupt,
    ) -> Result<Option<Hit>> {
        let mut lookout = Lookout::new(&self.subject, self.linux, quest, direction);
        let Range { mut start, mut end } = span;
        let mut reach = if direction == Direction::Forward {
            1
        } else {
            FIRST_REACH_BACK
        };
        // Going back: the last hit that was heard out, where there were too many.
        let mut fallback = None;
        while start < end {
            let window = match (direction, &fallback) {
                (Direction::Forward, _) => start..end.min(start + reach),
                (Direction::Backward, None) => start.max(end.saturating_sub(reach))..end,
                (Direction::Backward, Some(_)) => u64::midpoint(start, end)..end,
            };
            let took = show(&mut self.timeline, window.clone(), &mut lookout)?;
            match (lookout.best.take(), direction) {
                (Some(hit), Direction::Backward) if lookout.is_swamped() => {
                    start = window.start.max(hit.before) + 1;
                    fallback = Some(hit);
                }
                (Some(hit), _) => return Ok(Some(hit)),
                (None, Direction::Forward) => start = window.end,
                (None, Direction::Backward) => end = window.start,
            }
            reach = match took {
                _ if took < BRIEF => LONGEST_REACH.min(reach * GROWTH),
                _ if took > BRIEF * GROWTH as u32 => reach.div_ceil(GROWTH),
                _ => reach,
            };
            if start < end && interrupt() {
                return Err(DebugError::Interrupted(
                    if direction == Direction::Forward {
                        start
                    } else {
                        end
                    },
                ));
            }
        }
        Ok(fallback)
    }
}
