//! Saying how a run or a boot ended, in words and as an exit status.

use reprise_pass::Signal;
use reprise_recorder::{Outcome, RecordError};
use reprise_schema::Ending;

use crate::error::Error;
use crate::status::Status;
use crate::text;

/// How many of the console's last lines explain a failed boot.
const LAST_LINES: usize = 30;

/// The exit status, and what to tell the user unless the command simply exited.
pub fn describe(outcome: &Outcome) -> (Status, Option<String>) {
    let ending = outcome.ending;
    let (status, message) = match ending {
        Ending::Exited(status) => {
            // As in a shell, SIGPIPE is not worth a message.
            let signal = outcome.signal.map(i32::from);
            let message = signal
                .filter(|&signal| signal != libc::SIGPIPE)
                .map(|signal| format!("the command was killed by {}", Signal(signal)));
            return (Status(status), message);
        }
        Ending::TimedOut => (Status::TIMED_OUT, ending.to_string()),
        Ending::Interrupted => (Status::INTERRUPTED, ending.to_string()),
        Ending::Failed | Ending::Misuse => (
            Status::RECORD_ERROR,
            format!("{ending}: {}", text::lines(&outcome.last_words)),
        ),
        _ => {
            let cause = panic_message(&outcome.last_words)
                .unwrap_or_else(|| format!("{ending} before the command ended"));
            (
                Status::RECORD_ERROR,
                format!("{cause} (--console shows the kernel's full log)"),
            )
        }
    };
    (status, Some(message))
}

fn panic_message(console: &[u8]) -> Option<String> {
    let console = text::lines(console);
    let (_, rest) = console.rsplit_once("Kernel panic - not syncing: ")?;
    let reason = rest.lines().next()?;
    let advice = if console.contains("Out of memory") {
        ", perhaps because --memory is too small"
    } else {
        ""
    };
    Some(format!("the guest's kernel panicked ({reason}){advice}"))
}

/// A failed boot leaves no trace, so its error carries the end of its console.
impl From<RecordError> for Error {
    fn from(error: RecordError) -> Self {
        let RecordError::Boot { last_words, .. } = &error else {
            return Self::Record(error);
        };
        let console = text::lines(last_words);
        let lines = Vec::from_iter(console.lines().map(|line| format!("  {line}")));
        let tail = lines[lines.len().saturating_sub(LAST_LINES)..].join("\n");
        Self::Boot(match panic_message(last_words) {
            Some(panic) => format!("{error}; {panic}. The console's last lines:\n{tail}"),
            None if tail.is_empty() => format!("{error}. The guest printed nothing on its console"),
            None => format!("{error}. The console's last lines:\n{tail}"),
        })
    }
}
