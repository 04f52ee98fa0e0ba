//! The input that a recovery cannot feed again.

use reprise_pc::abi::Message;
use reprise_schema::{Kind, Source, Trace, TraceError};

use crate::Evidence;

const STDIN: u8 = Message::Stdin as u8;
const SESSION: u8 = Message::Session as u8;
const OPEN: u8 = Message::Open as u8;

/// Describes each such input from the position `from` on.
pub(crate) fn losses(
    evidence: &Evidence,
    trace: &Trace,
    from: u64,
) -> Result<Vec<String>, TraceError> {
    let inputs = evidence.datagrams.values().chain(&evidence.jobs);
    let later = inputs.filter(|(at, _)| *at >= from);
    let mut losses = Vec::from_iter(later.map(|(_, description)| description.clone()));

    // The log has times and no positions. An earlier time can only name too much.
    let turns = evidence.sessions.values().flat_map(|it| &it.turns);
    let time = turns.filter(|it| it.at <= from).map(|it| it.time).max();
    let bytes = standard_input(trace, time.unwrap_or(0))?;
    if bytes > 0 {
        losses.push(format!("{bytes} bytes of standard input"));
    }
    Ok(losses)
}

/// How many bytes came from this time on, for the run's command or for a job that had begun before.
fn standard_input(trace: &Trace, time: u64) -> Result<usize, TraceError> {
    let mut total = 0;
    // Jobs are numbered in order.
    let mut first_later_job = u32::MAX;
    for event in trace.events() {
        let event = event?;
        let Kind::Input {
            source: Source::Message,
            bytes,
        } = event.kind
        else {
            continue;
        };
        match bytes[..] {
            _ if event.time < time => {}
            [STDIN, ref input @ ..] => total += input.len(),
            [SESSION, a, b, c, d, kind, ref input @ ..] => {
                let job = u32::from_le_bytes([a, b, c, d]);
                if kind == OPEN {
                    first_later_job = first_later_job.min(job);
                } else if kind == STDIN && job < first_later_job {
                    total += input.len();
                }
            }
            _ => {}
        }
    }
    Ok(total)
}
