//! The findings that say what a pass cannot know when a trace holds only some of its run.

use reprise_schema::{Ending, Header};

use crate::Finding;

const KIND: &str = "missing-part";

/// Why the run's start is not in a trace that begins at this position, if it is not.
///
/// A branch begins a run of its own, as a prepared guest does.
fn missing_start(header: &Header, at: u64) -> Option<String> {
    let is_branch = header.previous.is_some();
    match header.part {
        2 => Some("part 1 of the recording is not among those given".into()),
        3.. => Some(format!(
            "the recording starts at part {}, and the part before it was not given",
            header.part
        )),
        _ if header.is_window() || header.pack.is_some() && !is_branch && at > 0 => {
            Some("the pack starts partway through the run".into())
        }
        _ => None,
    }
}

/// `unknown` is what the pass [depends on](crate::Pass::depends_on).
pub(crate) fn at_start(header: &Header, at: u64, pass: &str, unknown: &str) -> Option<Finding> {
    let message = format!(
        "{}, so {pass} cannot know {unknown}",
        missing_start(header, at)?
    );
    Some(Finding::unchecked(KIND, at, message))
}

pub(crate) fn at_end(ending: Ending, at: u64, pass: &str) -> Option<Finding> {
    let why = match ending {
        Ending::Rotated => "the recording continues in a part that was not given",
        Ending::Cut => "the pack ends before the run does",
        _ => return None,
    };
    Some(Finding::unchecked(
        KIND,
        at,
        format!("{why}, so {pass} has not vetted the rest"),
    ))
}
