//! What the commands that run a live guest share: signals, `reprise exec`, and reporting the end.

use std::io;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use reprise_recorder::{Streams, Undelivered};
use reprise_schema::Ending;

use crate::cli::print;
use crate::record::{Recorded, ending};
use crate::status::Status;

/// How long a stalled standard error may hold up the end.
const STDERR_TIMEOUT: Duration = Duration::from_secs(1);

/// Lets signals end the recording at `path`, and `reprise exec` reach it.
pub fn listen(streams: &mut Streams, path: &Path) -> Result<()> {
    streams
        .watch_signals()
        .context("cannot watch for signals")?;
    if let Err(cause) = streams.accept_execs(path) {
        let why = match cause.kind() {
            io::ErrorKind::AddrInUse => "another running recording has the same path".into(),
            _ => cause.to_string(),
        };
        print::note(&format!(
            "`reprise exec` will not reach this recording: {why}"
        ));
    }
    Ok(())
}

/// Writes to standard error, and stops waiting if nobody reads it.
pub fn write_with_timeout(write: impl FnOnce() + Send + 'static) {
    let (sender, done) = mpsc::channel();
    thread::spawn(move || {
        write();
        sender.send(())
    });
    let _ = done.recv_timeout(STDERR_TIMEOUT);
}

/// Says how a recording ended and what became of its output, and returns the exit status.
pub fn report_end(Recorded { path, outcome }: &Recorded) -> Status {
    let (status, message) = ending::describe(outcome);
    let path = path.display();
    let mut notes = Vec::from_iter(message.map(|message| match outcome.ending {
        Ending::Failed | Ending::Exited(_) => message,
        _ => format!("{message}; {path} replays up to that point"),
    }));
    let Some(loss) = &outcome.undelivered else {
        notes.iter().for_each(|note| print::note(note));
        return status;
    };
    notes.push(format!("{loss}; `reprise replay {path}` prints it again"));
    write_with_timeout(move || notes.iter().for_each(|note| print::note(note)));
    match loss {
        Undelivered::Failed(..) => Status::RECORD_ERROR,
        Undelivered::Unread(Ending::TimedOut) => Status::TIMED_OUT,
        Undelivered::Unread(_) => Status::INTERRUPTED,
    }
}
