//! A pass that keeps what each client sent, and notes which thread served it.

use std::collections::HashMap;

use reprise_pass::network::{Connection, Ending, Protocol, Servers, Tracker};
use reprise_pass::{
    Event, Finding, Findings, Guest, Pass, PassInfo, SessionDetails, Severity, Subscriptions, limit,
};
use serde::Serialize;

pub const REQUESTS: PassInfo = PassInfo {
    name: "requests",
    about: "",
    vets: false,
    options: |none| none,
    // What the guest says to itself, it will say again.
    new: |_, _| Box::new(Requests::default()),
};

limit!(
    static REQUEST_BYTES = "recovered-requests",
    1 << 30,
    "bytes of clients' requests that `recover` keeps",
    "not all of them can be fed again",
);

/// What each finding counts as.
const OVERHEAD: usize = 256;

// Only `recover` reads these findings, so they have no published schema.
#[derive(Serialize)]
struct RequestDetails {
    #[serde(flatten)]
    session: SessionDetails,
    /// The guest's port.
    port: u16,
}

#[derive(Serialize)]
struct ServesDetails {
    /// The thread that has begun to serve the session.
    thread: u32,
    /// The number of that session.
    session: u64,
}

#[derive(Default)]
struct Requests {
    tracker: Tracker,
    servers: Servers,
    data: HashMap<u64, Vec<u8>>,
    bytes: usize,
}

fn is_request(connection: &Connection) -> bool {
    connection.protocol == Protocol::Tcp
        && !connection.is_outward
        && connection.ending() != Ending::Refused
}

impl Requests {
    fn report_ended(&mut self, findings: &mut Findings) {
        for connection in self.tracker.take_ended() {
            let data = self.data.remove(&connection.session).unwrap_or_default();
            if is_request(&connection) && !data.is_empty() {
                self.bytes += OVERHEAD;
                let finding = Finding::of_connection(&connection, "request", Severity::Info, "")
                    .with_details(RequestDetails {
                        session: SessionDetails::of(&connection),
                        port: connection.ends[1].port(),
                    });
                findings.report(finding.attach(String::new(), data));
            }
        }
    }
}

impl Pass for Requests {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            system_calls: true,
            lives: true,
            ..self.tracker.subscriptions()
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        if !REQUEST_BYTES.allows(self.bytes) {
            return;
        }
        self.tracker.observe(event, guest, |it| {
            if it.side == 0 && is_request(it.connection) {
                self.bytes += it.data.len();
                self.data
                    .entry(it.connection.session)
                    .or_default()
                    .extend(it.data);
            }
        });
        if let Some(serving) = self
            .servers
            .observe(event, guest, &self.tracker)
            .filter(|it| it.is_new)
        {
            self.bytes += OVERHEAD;
            let finding = Finding::new("serves", Severity::Info, guest.at, String::new());
            findings.report(finding.with_details(ServesDetails {
                thread: serving.tid,
                session: serving.session,
            }));
        }
        self.report_ended(findings);
    }

    fn finish(&mut self, _: &Guest, findings: &mut Findings) {
        self.tracker.end_all();
        self.report_ended(findings);
    }
}
