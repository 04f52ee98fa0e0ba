//! Letting others end a guest's run, and saying how it ended if that was not with its command.

use std::io;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reprise_pass::Signal;
use reprise_recorder::{Outcome, RecordError, Streams, Undelivered};
use reprise_schema::Ending;

use crate::Status;
use crate::text::{self, Lines};

/// How many of the console's last lines explain a crash.
const LAST_LINES: usize = 30;
/// How long a stalled standard error may hold up the end.
const PATIENCE: Duration = Duration::from_secs(1);

/// Has signals end the recording at `path`, and `reprise exec` reach it.
pub fn attend(streams: &mut Streams, path: &Path) -> Result<()> {
    streams
        .watch_signals()
        .context("cannot watch for signals")?;
    if let Err(cause) = streams.accept_execs(path) {
        let is_taken = cause.kind() == io::ErrorKind::AddrInUse;
        let why = if is_taken {
            "another one has its path".into()
        } else {
            cause.to_string()
        };
        text::note(&format!(
            "`reprise exec` will not reach this recording: {why}"
        ));
    }
    Ok(())
}

/// For writing to standard error, which may be the very stream that nobody reads.
pub fn briefly(write: impl FnOnce() + Send + 'static) {
    let (sender, done) = mpsc::channel();
    thread::spawn(move || {
        write();
        sender.send(())
    });
    let _ = done.recv_timeout(PATIENCE);
}

/// Says how a recording ended, and what became of its output.
pub fn tell(outcome: &Outcome, path: &Path) -> Status {
    let (status, message) = judge(outcome);
    let path = path.display();
    let ending = message.map(|message| match outcome.ending {
        Ending::Failed | Ending::Exited(_) => message,
        _ => format!("{message}; {path} replays up to that point"),
    });
    let loss = outcome
        .undelivered
        .as_ref()
        .map(|loss| format!("{loss}; `reprise replay {path}` prints it again"));
    let notes = Vec::from_iter(ending.into_iter().chain(loss));
    let say = move || notes.iter().for_each(|note| text::note(note));
    match &outcome.undelivered {
        None => say(),
        Some(_) => briefly(say),
    }
    match outcome.undelivered {
        None => status,
        Some(Undelivered::Failed(..)) => Status::RECORD_ERROR,
        Some(Undelivered::Unread(Ending::TimedOut)) => Status::TIMED_OUT,
        Some(Undelivered::Unread(_)) => Status::INTERRUPTED,
    }
}

/// The exit status, and what to tell the user unless the command simply exited.
pub fn judge(
    Outcome {
        ending,
        signal,
        last_words,
        ..
    }: &Outcome,
) -> (Status, Option<String>) {
    let (status, message) = match ending {
        Ending::Exited(status) => {
            // As in a shell, a reader who has had enough is no news.
            let signal = signal
                .map(i32::from)
                .filter(|&signal| signal != libc::SIGPIPE);
            return (
                Status(*status),
                signal.map(|signal| format!("the command was killed by {}", Signal(signal))),
            );
        }
        Ending::TimedOut => (Status::TIMED_OUT, ending.to_string()),
        Ending::Interrupted => (Status::INTERRUPTED, ending.to_string()),
        Ending::Failed | Ending::Misuse => (
            Status::RECORD_ERROR,
            format!("{ending}: {}", text::lines(last_words)),
        ),
        _ => {
            let cause = panic_message(last_words)
                .unwrap_or_else(|| format!("{ending} before the command ended"));
            (
                Status::RECORD_ERROR,
                format!("{cause} (--console shows all that the kernel said)"),
            )
        }
    };
    (status, Some(message))
}

fn panic_message(console: &[u8]) -> Option<String> {
    let console = text::lines(console);
    let reason = console
        .rsplit_once("Kernel panic - not syncing: ")?
        .1
        .lines()
        .next()?;
    let advice = if console.contains("Out of memory") {
        ", perhaps for want of --memory"
    } else {
        ""
    };
    Some(format!("the guest's kernel panicked ({reason}){advice}"))
}

/// A failed boot leaves no trace, so its console is shown now or never.
pub fn with_last_words(error: anyhow::Error) -> anyhow::Error {
    let Some(RecordError::Boot { last_words, .. }) = error.downcast_ref() else {
        return error;
    };
    let console = text::lines(last_words);
    let lines: Vec<_> = console.lines().map(|line| format!("  {line}")).collect();
    let tail = lines[lines.len().saturating_sub(LAST_LINES)..].join("\n");
    match panic_message(last_words) {
        Some(panic) => Lines(format!("{error}; {panic}. Its last words:\n{tail}")).into(),
        None if tail.is_empty() => anyhow!("{error}. It said nothing on its console"),
        None => Lines(format!("{error}. Its last words:\n{tail}")).into(),
    }
}
