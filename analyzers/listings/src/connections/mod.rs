//! The `connections` pass, which lists each connection of the guest.

mod listfile;

pub use listfile::listed;
use reprise_pass::network::Tracker;
use reprise_pass::{
    Event, Finding, Findings, Guest, Pass, PassInfo, SessionDetails, Severity, Subscriptions,
    finding_kinds,
};

pub const PASS: PassInfo = PassInfo {
    name: "connections",
    about: "Lists each TCP, UDP and ICMP connection with its session number",
    vets: false,
    options: |none| none,
    new: |linux, _| Box::new(Connections(Tracker::new(linux))),
};

finding_kinds!("connections": "session" => SessionDetails);

struct Connections(Tracker);

impl Connections {
    fn report_ended(&mut self, findings: &mut Findings) {
        for connection in self.0.take_ended() {
            let finding = Finding::of_connection(&connection, "session", Severity::Info, "");
            findings.report(finding.with_details(SessionDetails::of(&connection)));
        }
    }
}

impl Pass for Connections {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        self.0.subscriptions()
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        self.0.observe(event, guest, |_| {});
        self.report_ended(findings);
    }

    fn finish(&mut self, _: &Guest, findings: &mut Findings) {
        findings.report_tracker_fault(&mut self.0);
        self.0.end_all();
        self.report_ended(findings);
    }
}
