//! Findings about connections, in the same words whichever pass makes them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use crate::network::{Connection, Tracker};
use crate::{Finding, Findings, Severity};

/// The fields of a finding about one connection.
#[derive(Serialize, JsonSchema)]
pub struct SessionDetails {
    /// The number that every pass and export knows the connection by.
    pub session: u64,
    /// `TCP`, `UDP` or `ICMP`.
    pub protocol: &'static str,
    /// The address and port of the side that began it.
    pub source: String,
    /// The true address and port of that side. The guest sees the gateway in place of a client on
    /// the host's loopback or on IPv6.
    pub client: String,
    /// The address and port of the other side.
    pub destination: String,
    /// The times of its first and last packets, in seconds since the run began.
    pub seconds: [f64; 2],
    /// The position of its last packet.
    pub last: u64,
    /// How many bytes the source sent, and how many the destination did.
    pub bytes: [u64; 2],
    /// `unanswered`, `refused`, `open`, `reset` or `closed`.
    pub ending: &'static str,
}

impl SessionDetails {
    pub fn of(connection: &Connection) -> Self {
        Self {
            session: connection.session,
            protocol: connection.protocol.name(),
            source: connection.ends[0].to_string(),
            client: connection.client.to_string(),
            destination: connection.ends[1].to_string(),
            seconds: connection
                .time
                .map(|time| Duration::from_nanos(time).as_secs_f64()),
            last: connection.at[1],
            bytes: connection.bytes,
            ending: connection.ending().name(),
        }
    }
}

impl Finding {
    /// A finding at a connection's first packet, whose message describes the connection and ends
    /// with `more`. Its details should include a [`SessionDetails`].
    pub fn of_connection(
        connection: &Connection,
        kind: &'static str,
        severity: Severity,
        more: &str,
    ) -> Finding {
        let session = connection.session;
        let protocol = connection.protocol.name();
        let [source, destination] = connection.ends;
        let [sent, received] = connection.bytes;
        let ending = connection.ending().name();
        let client = match connection.client {
            client if client == source => String::new(),
            client => format!(", from {client}"),
        };
        let message = format!(
            "session {session}: {protocol} {source} to {destination}, {sent} bytes sent and {received} answered, \
             {ending}{client}{more}"
        );
        Finding::new(kind, severity, connection.at[0], message)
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
