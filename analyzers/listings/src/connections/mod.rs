//! The `connections` pass, which lists each connection of the guest.

mod listfile;

pub use listfile::listed;
use reprise_pass::network::Tracker;
use reprise_pass::{Event, Finding, Findings, Guest, Pass, PassInfo, Severity, Subscriptions};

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
        self.0.take_ended().for_each(|connection| {
            findings.report(Finding::of_connection(
                &connection,
                "session",
                Severity::Info,
                "",
            ))
        });
    }

    fn finish(&mut self, _: &Guest, findings: &mut Findings) {
        findings.report_tracker_fault(&mut self.0);
        self.0.end_all();
        self.0.take_ended().for_each(|connection| {
            findings.report(Finding::of_connection(
                &connection,
                "session",
                Severity::Info,
                "",
            ))
        });
    }
}
