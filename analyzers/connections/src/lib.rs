//! A guest's connections, and the `connections` pass that lists them.
//!
//! Each has a number, its *session*, that depends only on the packets before it. So a capture, a list of system
//! calls and a detector agree on it without having met.
#![forbid(unsafe_code)]

mod listfile;
mod segment;
mod tracker;

use std::time::Duration;

pub use listfile::listed;
use reprise_pass::{Event, Finding, Findings, Guest, Pass, PassInfo, Severity, Subscriptions};
pub use segment::{Protocol, Segment};
pub use tracker::{Connection, Ending, Passage, Tracker};

pub const PASS: PassInfo = PassInfo {
    name: "connections",
    about: "Lists each TCP, UDP and ICMP connection, with the number that other passes know it by",
    vets: false,
    options: |none| none,
    new: |linux, _| Box::new(Connections(Tracker::new(linux))),
};

struct Connections(Tracker);

impl Pass for Connections {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        self.0.subscriptions()
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        self.0.observe(event, guest, |_| {});
        self.0
            .take_ended()
            .for_each(|connection| findings.report(connection.finding("session", Severity::Info, "")));
    }

    fn finish(&mut self, _: &Guest, findings: &mut Findings) {
        self.0.report_fault(findings);
        self.0.end_all();
        self.0
            .take_ended()
            .for_each(|connection| findings.report(connection.finding("session", Severity::Info, "")));
    }
}

impl Connection {
    /// It is at the first packet, and its message ends with `more`.
    pub fn finding(&self, kind: &'static str, severity: Severity, more: &str) -> Finding {
        let &Self { session, protocol, ends: [source, destination], bytes: [sent, received], .. } = self;
        let ending = self.ending().name();
        let message = format!(
            "session {session}: {} {source} to {destination}, {sent} and {received} bytes, {ending}{more}",
            protocol.name()
        );
        let seconds = |nanoseconds| Duration::from_nanos(nanoseconds).as_secs_f64();
        Finding::new(kind, severity, self.at[0], message)
            .with("session", session)
            .with("protocol", protocol.name())
            .with("source", source.to_string())
            .with("destination", destination.to_string())
            .with("seconds", self.time.map(seconds).as_slice())
            .with("last", self.at[1])
            .with("bytes", self.bytes.as_slice())
            .with("ending", ending)
    }
}
