//! A pass that keeps what clients outside the guest sent, and notes the input that cannot be fed
//! again.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use reprise_pass::network::{
    Contents, Delivery, Frame, Job, Link, Protocol, Requests, Segment, Tracker,
};
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::{
    Event, Finding, Findings, Guest, Life, Pass, PassInfo, Severity, Subscriptions, limit,
};

use crate::{Session, Turn};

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
    "some requests cannot be resent",
);

/// What each session, request and job counts as.
const OVERHEAD: usize = 256;

#[derive(Default)]
struct Clients {
    tracker: Tracker,
    requests: Requests,
    kept: Kept,
}

#[derive(Default)]
struct Kept {
    sessions: HashMap<u64, Session>,
    /// By their session, a finding at the last datagram so far.
    datagrams: HashMap<u64, Finding>,
    /// With the name of the first program that each ran.
    jobs: BTreeMap<Job, Option<String>>,
    bytes: usize,
}

impl Kept {
    fn deliver(&mut self, delivery: &Delivery, requests: &Requests, frame: &Frame, is_syn: bool) {
        let connection = delivery.connection;
        let number = connection.session;
        // What the guest says to itself, it will say again.
        let Some(request) = requests.of_session(number).filter(|it| !it.is_local) else {
            return;
        };
        let is_from_client = connection.ends[delivery.side] != request.server;
        let port = request.server.port();
        if connection.protocol == Protocol::Udp {
            if is_from_client {
                let client = request.client;
                let message = format!("UDP session {number}, from {client} to port {port}");
                let finding = Finding::new("datagrams", Severity::Info, frame.at, message);
                let earlier = self
                    .datagrams
                    .insert(number, finding.with("session", number));
                self.bytes += OVERHEAD * usize::from(earlier.is_none());
            }
            return;
        }

        let session = self.sessions.entry(number).or_insert_with(|| {
            self.bytes += OVERHEAD;
            Session {
                number,
                port,
                peer: connection.ends[usize::from(connection.ends[0] == request.server)],
                turns: vec![Turn::new(connection.at[0], connection.time[0], 0)],
                data: Vec::new(),
                client_end: None,
                server_end: None,
                has_start: is_syn,
                has_gap: false,
                is_encrypted: false,
            }
        });
        if delivery.data.is_empty() {
            return;
        }
        let offset = session.data.len();
        let is_new = offset == 0 || session.turns.last().is_some_and(|it| it.at < request.at);
        if is_from_client && is_new {
            self.bytes += OVERHEAD;
            session.turns.push(Turn::new(frame.at, frame.time, offset));
        }
        let turn = session.turns.last_mut().expect("it begins with one");
        turn.last = frame.at;
        turn.waited = Duration::from_nanos(frame.time.saturating_sub(turn.time));
        if is_from_client {
            self.bytes += delivery.data.len();
            session.has_gap |= delivery.offset != offset as u64;
            session.is_encrypted |= request.is_encrypted();
            session.data.extend(delivery.data);
            turn.bytes.end = session.data.len();
        } else {
            turn.reply.extend(delivery.data);
        }
    }

    /// One side hangs up, or a reset ends both.
    fn end(&mut self, number: u64, frame: &Frame, is_reset: bool) {
        let Some(session) = self.sessions.get_mut(&number) else {
            return;
        };
        let is_first = session.client_end.is_none() && session.server_end.is_none();
        if let Some(turn) = session
            .turns
            .last_mut()
            .filter(|it| is_first && !it.is_answered())
        {
            turn.waited = Duration::from_nanos(frame.time.saturating_sub(turn.time));
        }
        if is_reset || frame.link == Link::Incoming {
            session.client_end.get_or_insert(frame.at);
        }
        if is_reset || frame.link == Link::Outgoing {
            session.server_end.get_or_insert(frame.at);
        }
    }
}

impl Clients {
    fn carry(&mut self, frame: &Frame, segment: &Segment) {
        let is_syn = segment.tcp.is_some_and(|tcp| tcp.syn);
        let place = self.tracker.carry(frame, segment, |delivery| {
            self.requests.deliver(&delivery);
            if !delivery.is_late {
                self.kept.deliver(&delivery, &self.requests, frame, is_syn);
            }
        });
        if let Some(tcp) = segment.tcp {
            // The guest ignores some resets.
            let is_reset = tcp.reset && place.has_ended;
            if tcp.fin || is_reset {
                self.kept.end(place.session, frame, is_reset);
            }
        }
    }

    fn note_job(&mut self, life: &Life, guest: &Guest) -> Option<()> {
        let memory = guest.memory()?;
        let task = match *life {
            Life::Fork { child } => TaskStruct::at(&memory, child),
            Life::Exec => memory.current().ok()?,
            _ => return None,
        };
        let task = task.describe().ok()?;
        let job = self.requests.job_of(task.tid)?;
        let program = self.kept.jobs.entry(job).or_insert_with(|| {
            self.kept.bytes += OVERHEAD;
            None
        });
        if let Life::Exec = life {
            program.get_or_insert(task.comm);
        }
        Some(())
    }

    fn report_ended(&mut self, findings: &mut Findings) {
        for connection in self.tracker.take_ended() {
            let session = self.kept.sessions.remove(&connection.session);
            let datagrams = self.kept.datagrams.remove(&connection.session);
            if let Some(finding) = session.map(Session::into_finding).or(datagrams) {
                findings.report(finding);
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
        if !REQUEST_BYTES.allows(self.kept.bytes) {
            return;
        }
        if let Event::Packet(_) = event
            && let Some(frame) = self.tracker.frame(event, guest)
        {
            if let Contents::Segment(segment) = Contents::of(&frame.bytes) {
                self.carry(&frame, &segment);
            }
        } else {
            self.tracker
                .observe(event, guest, |it| self.requests.deliver(&it));
        }
        let observed = self.requests.observe(event, guest, &self.tracker);
        if observed.must_resubscribe {
            findings.resubscribe();
        }
        if let Event::Life(Ok(life)) = event {
            self.note_job(life, guest);
        }
        self.report_ended(findings);
    }

    fn finish(&mut self, _: &Guest, findings: &mut Findings) {
        self.tracker.end_all();
        self.report_ended(findings);
        for (Job { at }, program) in std::mem::take(&mut self.kept.jobs) {
            let what = program.map_or("no program".into(), |name| format!("`{name}`"));
            let message = format!("the `reprise exec` at {at}, which ran {what}");
            findings.report(Finding::new("job", Severity::Info, at, message));
        }
    }
}
