//! The `requests` pass, which lists each request, and the programs run and files opened for it.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use reprise_pass::network::{Contents, Request, Requests, Tracker, Work};
use reprise_pass::structures::File;
use reprise_pass::{
    Event, Finding, Findings, Guest, Life, Pass, PassInfo, Severity, Subscriptions, finding_kinds,
    syscalls,
};
use schemars::JsonSchema;
use serde::Serialize;

pub const PASS: PassInfo = PassInfo {
    name: "requests",
    about: "Lists each client request, with the programs run and the files opened to serve it",
    vets: false,
    options: |none| none,
    new: |linux, _| {
        Box::new(Listing {
            tracker: Tracker::new(linux),
            requests: Requests::default(),
            latest: BTreeMap::new(),
        })
    },
};

/// Of a request's text in a message, in bytes.
const LINE_SHOWN: usize = 100;

finding_kinds!("requests":
    "request" => RequestDetails,
    "work" => WorkDetails,
);

#[derive(Serialize, JsonSchema)]
struct RequestDetails {
    /// The number of its connection.
    session: u64,
    /// The true address and port of its client.
    client: String,
    /// The guest's address and port.
    server: String,
    /// Whether the client is inside the guest.
    local: bool,
    /// The position at which the command of `reprise exec` began that such a client descends from.
    job: Option<u64>,
    /// When its first byte came, in seconds since the run began.
    seconds: f64,
    /// The same as a time of day, by the recording host's clock.
    time: Option<String>,
    /// Where that byte is in the client's stream.
    offset: u64,
    /// How many bytes it has.
    length: u64,
    /// Its first 64 KiB, unless it is encrypted. Bytes that are not UTF-8 are replaced.
    text: Option<String>,
    /// For an encrypted request, what its server sent to another server of the guest for it.
    forwarded: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct WorkDetails {
    /// `open` or `exec`.
    action: &'static str,
    path: String,
    /// The connection of the request that it was done for.
    session: Option<u64>,
    /// That request's position.
    request: Option<u64>,
    /// That request's client.
    client: Option<String>,
    /// The position at which the command of `reprise exec` began that it was done for.
    job: Option<u64>,
    /// Whether it may have been done for a request, but it cannot be told which.
    unknown: bool,
}

struct Listing {
    tracker: Tracker,
    requests: Requests,
    /// The latest request of each open connection, which may yet grow.
    latest: BTreeMap<u64, Rc<Request>>,
}

impl Pass for Listing {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        self.requests.subscriptions_with(&self.tracker)
    }

    fn start(&mut self, guest: &Guest, _: &mut Findings) {
        self.requests.start(guest);
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        if let Some(frame) = self.tracker.frame(event, guest)
            && let Contents::Segment(segment) = Contents::of(&frame.bytes)
        {
            let place = self
                .tracker
                .carry(&frame, &segment, |it| self.requests.deliver(&it));
            if !place.has_ended {
                self.update(place.session, guest, findings);
            }
            self.report_ended(guest, findings);
        }
        let observed = self.requests.observe(event, guest, &self.tracker);
        if observed.must_resubscribe {
            findings.resubscribe();
        }
        if let Some(request) = observed.decrypted.and_then(|it| it.request) {
            self.update(request.session, guest, findings);
        }
        if let Some(finding) = self.work(event, guest) {
            findings.report(finding);
        }
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        findings.report_tracker_fault(&mut self.tracker);
        self.tracker.end_all();
        self.report_ended(guest, findings);
        for request in std::mem::take(&mut self.latest).values() {
            report(request, guest, findings);
        }
    }
}

impl Listing {
    /// Reports a connection's request once the next has begun.
    fn update(&mut self, session: u64, guest: &Guest, findings: &mut Findings) {
        if let Some(request) = self.requests.of_session(session)
            && let Some(earlier) = self.latest.insert(session, request.clone())
            && !Rc::ptr_eq(&earlier, request)
        {
            report(&earlier, guest, findings);
        }
    }

    fn report_ended(&mut self, guest: &Guest, findings: &mut Findings) {
        for connection in self.tracker.take_ended() {
            self.update(connection.session, guest, findings);
            if let Some(request) = self.latest.remove(&connection.session) {
                report(&request, guest, findings);
            }
        }
    }

    /// The finding for a file that has been opened or run, if that was for a request or a job.
    fn work(&self, event: &Event, guest: &Guest) -> Option<Finding> {
        let (action, descriptor) = match *event {
            Event::Life(Ok(Life::Exec)) => ("exec", None),
            Event::SystemCall(call) => match syscalls::name(call)? {
                "open" | "openat" | "openat2" | "creat" => {
                    ("open", Some(u32::try_from(call.result?).ok()?))
                }
                _ => return None,
            },
            _ => return None,
        };
        let memory = guest.memory()?;
        let current = memory.current().ok()?;
        let task = current.describe().ok()?;
        let work = self.requests.work(task.tid);
        let whom = match work {
            Work::None => return None,
            Work::Unknown => "an unknown request".into(),
            Work::Job(job) => format!("the job that began at {}", job.at),
            Work::Request(it) => format!("{} in session {}", it.client, it.session),
        };
        let file: File = match descriptor {
            Some(descriptor) => current.file(descriptor).ok()??,
            None => current.mm().ok()??.program().ok()??,
        };
        let path = current.path_of(file).ok()?;
        let message = format!("{action} {path} for {whom}");
        let request = work.request();
        let finding = Finding::new("work", Severity::Info, guest.at, message).of(Some(&task));
        Some(finding.with_details(WorkDetails {
            action,
            path,
            session: request.map(|it| it.session),
            request: request.map(|it| it.at),
            client: request.map(|it| it.client.to_string()),
            job: work.job().map(|job| job.at),
            unknown: *work == Work::Unknown,
        }))
    }
}

fn report(request: &Request, guest: &Guest, findings: &mut Findings) {
    if request.length() == 0 {
        return;
    }
    let text = (!request.is_encrypted()).then(|| request.text());
    let forwarded = request.forwarded();
    let shown = match (&text, &forwarded) {
        (Some(text), _) => first_line(text),
        (None, Some(text)) => format!("encrypted, and forwarded as {}", first_line(text)),
        (None, None) => "encrypted".into(),
    };
    let message = format!(
        "session {}: {} to port {}, {} bytes: {shown}",
        request.session,
        request.client,
        request.server.port(),
        request.length(),
    );
    let time = guest.linux.and_then(|it| it.time_of_day(request.time));
    let time = time.and_then(|time| Timestamp::try_from(time).ok());
    let lossy = |text: Vec<u8>| String::from_utf8_lossy(&text).into_owned();
    let finding = Finding::new("request", Severity::Info, request.at, message);
    findings.report(finding.with_details(RequestDetails {
        session: request.session,
        client: request.client.to_string(),
        server: request.server.to_string(),
        local: request.is_local,
        job: request.job.map(|job| job.at),
        seconds: Duration::from_nanos(request.time).as_secs_f64(),
        time: time.map(|time| format!("{time:.3}")),
        offset: request.offset,
        length: request.length(),
        text: text.map(lossy),
        forwarded: forwarded.map(lossy),
    }));
}

/// A binary request has no lines, so all of its start is shown.
fn first_line(text: &[u8]) -> String {
    let line = text.split(|byte| b"\r\n".contains(byte)).next();
    let is_text =
        |line: &&[u8]| str::from_utf8(line).is_ok_and(|it| !it.contains(char::is_control));
    let line = line.filter(is_text).unwrap_or(text);
    format!("\"{}\"", line[..line.len().min(LINE_SHOWN)].escape_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_is_cut_at_the_end_of_a_line() {
        assert_eq!(first_line(b"GET / HTTP/1.0\r\nA: b"), r#""GET / HTTP/1.0""#);
        assert_eq!(first_line(b"\x82\n\0#"), r#""\x82\n\x00#""#);
    }
}
