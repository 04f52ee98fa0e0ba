//! Findings about connections, in the same words whichever pass makes them.

use std::time::Duration;

use crate::network::{Connection, Tracker};
use crate::{Finding, Findings, Severity};

impl Finding {
    /// It is at the first packet, and its message ends with `more`.
    pub fn of_connection(
        connection: &Connection,
        kind: &'static str,
        severity: Severity,
        more: &str,
    ) -> Finding {
        let &Connection {
            session,
            protocol,
            ends: [source, destination],
            bytes: [sent, received],
            ..
        } = connection;
        let ending = connection.ending().name();
        let message = format!(
            "session {session}: {} {source} to {destination}, {sent} and {received} bytes, {ending}{more}",
            protocol.name()
        );
        let seconds = |nanoseconds| Duration::from_nanos(nanoseconds).as_secs_f64();
        Finding::new(kind, severity, connection.at[0], message)
            .with("session", session)
            .with("protocol", protocol.name())
            .with("source", source.to_string())
            .with("destination", destination.to_string())
            .with("seconds", connection.time.map(seconds).as_slice())
            .with("last", connection.at[1])
            .with("bytes", connection.bytes.as_slice())
            .with("ending", ending)
    }
}

impl Findings<'_> {
    /// Says so if the tracker could not read something. Call it as the replay ends.
    pub fn report_tracker_fault(&mut self, tracker: &mut Tracker) {
        if let Some((at, fault)) = tracker.take_fault() {
            self.report(Finding::unreadable(
                at,
                "some sessions, or calls on them, may be missed",
                fault,
            ));
        }
    }
}
