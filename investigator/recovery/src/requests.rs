//! A pass that keeps what each client sent, and notes which thread served it.

use std::collections::HashMap;

use reprise_pass::network::{Connection, Ending, Protocol, Requests, Tracker};
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::{
    Event, Finding, Findings, Guest, Life, Pass, PassInfo, SessionDetails, Severity, Subscriptions,
    limit,
};
use serde::Serialize;

pub const REQUESTS: PassInfo = PassInfo {
    name: "requests",
    about: "",
    vets: false,
    options: |none| none,
    new: |linux, _| {
        Box::new(Clients {
            tracker: Tracker::new(linux),
            ..Clients::default()
        })
    },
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
struct Clients {
    tracker: Tracker,
    requests: Requests,
    /// The session that each thread was last reported to serve.
    served: HashMap<u32, u64>,
    data: HashMap<u64, Vec<u8>>,
    bytes: usize,
}

/// What the guest says to itself, it will say again.
fn is_request(connection: &Connection) -> bool {
    connection.protocol == Protocol::Tcp
        && !connection.is_outward
        && !connection.is_local
        && connection.ending() != Ending::Refused
}

impl Clients {
    /// Says so if the event's thread has begun to serve another session.
    fn report_server(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        let task = match *event {
            Event::SystemCall(call) => call.task.clone(),
            Event::Life(Ok(&Life::Fork { child })) => guest
                .memory()
                .and_then(|memory| TaskStruct::at(&memory, child).describe().ok())
                .inspect(|child| _ = self.served.remove(&child.tid)),
            _ => None,
        };
        if let Some(task) = task
            && let Some(request) = self.requests.of_thread(task.tid)
            && self.served.insert(task.tid, request.session) != Some(request.session)
        {
            self.bytes += OVERHEAD;
            let finding = Finding::new("serves", Severity::Info, guest.at, String::new());
            findings.report(finding.with_details(ServesDetails {
                thread: task.tid,
                session: request.session,
            }));
        }
    }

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

impl Pass for Clients {
    fn subscriptions(&self) -> Subscriptions {
        self.requests.subscriptions_with(&self.tracker)
    }

    fn start(&mut self, guest: &Guest, _: &mut Findings) {
        self.requests.start(guest);
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        if !REQUEST_BYTES.allows(self.bytes) {
            return;
        }
        self.tracker.observe(event, guest, |it| {
            self.requests.deliver(&it);
            if it.side == 0 && is_request(it.connection) {
                self.bytes += it.data.len();
                self.data
                    .entry(it.connection.session)
                    .or_default()
                    .extend(it.data);
            }
        });
        if self
            .requests
            .observe(event, guest, &self.tracker)
            .must_resubscribe
        {
            findings.resubscribe();
        }
        self.report_server(event, guest, findings);
        self.report_ended(findings);
    }

    fn finish(&mut self, _: &Guest, findings: &mut Findings) {
        self.tracker.end_all();
        self.report_ended(findings);
    }
}
