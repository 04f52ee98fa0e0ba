//! The `intrusion` pass: a score and an attack's name for each connection.
//!
//! It knows no signature. It notes each connection's [traits](traits), from its [packets] and from
//! the [calls] that [`Requests`] ties to it, and asks how rare those were in the benign traces of a
//! [`Baseline`]. Only what has happened by a connection's last packet counts, so the score is the
//! same however the run goes on. Later work, and work whose request is not known, is [`Stray`], and
//! is judged by itself.

mod baseline;
mod calls;
mod details;
mod judge;
mod packets;
mod protocols;
mod results;
mod spelling;
mod stints;
mod traits;
mod verdict;

use std::sync::Arc;

pub use baseline::Baseline;
use clap::Args;
use judge::Judge;
use packets::{Exchange, RecentConnections};
pub use protocols::count_words;
use reprise_pass::network::{Contents, Requests, Tracker, Work};
use reprise_pass::{
    Causes, Event, Finding, Findings, Folder, Guest, Life, Linux, Pass, PassInfo, Severity,
    Subscriptions, Task,
};
use results::Results;
use rustc_hash::{FxHashMap, FxHashSet};
use stints::{Stints, Stray};
use traits::{Evidence, Trait, Traits};

pub const PASS: PassInfo = PassInfo {
    name: "intrusion",
    about: "Scores each connection by how much it differs from a benign baseline, and names the \
         kind of attack",
    vets: false,
    options: Options::augment_args,
    new: |linux, options| Box::new(Intrusion::new(linux, options.get())),
};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("normal").args(["baseline"]).required(true)))]
struct Options {
    /// The baseline of normal traffic, from `reprise model baseline`
    #[arg(long, value_name = "FILE", value_parser = Baseline::read)]
    baseline: Option<Arc<Baseline>>,
    /// Whether to score packets, system calls or both
    #[arg(long, value_enum, default_value = "both")]
    evidence: Evidence,
    /// Raise an alert for each connection that scores at least this
    #[arg(long, value_name = "SCORE", default_value_t = 10.0)]
    threshold: f64,
    #[command(flatten)]
    folder: Folder,
}

/// What is known of a connection that has not ended.
#[derive(Default)]
struct OpenSession {
    exchange: Exchange,
    traits: Traits,
    /// The calls since its last packet. They count once another comes.
    pending: Option<Stray>,
}

struct Intrusion {
    judge: Judge,
    tracker: Tracker,
    requests: Requests,
    sessions: FxHashMap<u64, OpenSession>,
    recent: RecentConnections,
    stints: Stints,
    /// While it learns: the living processes that have worked for a request.
    servers: FxHashSet<u32>,
}

impl Intrusion {
    fn new(linux: Option<&Linux>, options: Options) -> Self {
        Self {
            judge: Judge {
                baseline: options.baseline,
                evidence: options.evidence,
                threshold: options.threshold,
                results: options.folder.output.is_some().then(Results::new),
                causes: Causes::default(),
            },
            tracker: Tracker::new(linux),
            requests: Requests::default(),
            sessions: FxHashMap::default(),
            recent: RecentConnections::default(),
            stints: Stints::default(),
            servers: FxHashSet::default(),
        }
    }

    fn watches_calls(&self) -> bool {
        self.judge.evidence != Evidence::Packets
    }

    fn observe_packet(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        if let Event::Packet(packet) = event
            && packet.incoming
            && let Contents::Fragment { is_ipv6, .. } = Contents::of(&packet.bytes)
        {
            let version = if is_ipv6 { 6 } else { 4 };
            let message = format!(
                "the guest received IPv{version} fragments, which belong to no session and are \
                 ignored"
            );
            let finding = Finding::unchecked("unsupported-packet", guest.at, message);
            self.judge.causes.report(finding, findings);
        }
        self.tracker.observe(event, guest, |delivery| {
            self.requests.deliver(&delivery);
            let session = delivery.connection.session;
            let request = self.requests.of_session(session).map(|it| &**it);
            let open = self.sessions.entry(session).or_default();
            open.exchange.compare(delivery.connection, &mut self.recent);
            open.exchange.add(
                &delivery,
                request,
                self.judge.is_version_1(),
                &mut open.traits,
            );
            if let Some(pending) = open.pending.take() {
                open.traits.merge(pending.traits);
            }
        });
    }

    /// Notes an event of the running thread, for whatever that works for.
    fn observe_work(&mut self, event: &Event, task: &Task, guest: &Guest, findings: &mut Findings) {
        let mut work = self.requests.work(task.tid);
        if self.judge.baseline.is_none() {
            // Under more load, what a server does for nobody may be for a request that is not known.
            match work {
                Work::Request(_) => _ = self.servers.insert(task.pid),
                Work::None if self.servers.contains(&task.pid) => work = &Work::Unknown,
                _ => {}
            }
        }
        let request = work.request();
        let Some(stint) = self.stints.of(task.tid, work) else {
            return;
        };
        // What an old baseline never counted must not seem new.
        if self.judge.is_version_1()
            && !request.is_some_and(|it| stint.is_direct(event, task.tid, it))
        {
            return;
        }
        let computed = match event {
            Event::SystemCall(_) => stint.end_call(),
            _ => 0,
        };
        let begin = || Stray::new(guest.at, task, request);
        let Stray { traits, .. } = match request.and_then(|it| self.sessions.get_mut(&it.session)) {
            Some(open) => open.pending.get_or_insert_with(begin),
            None => stint.stray(begin),
        };
        traits.origin = request.filter(|it| it.length() > 0).map(|it| it.at);
        traits.count(Trait::Work, computed);
        if let Err(fault) = calls::describe(event, guest, traits) {
            let loss = "some system calls of a session are not scored";
            self.judge.causes.unreadable(loss, fault, guest, findings);
        }
    }

    fn observe_thread(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        self.stints.keep_time(event, guest.at);
        // A read counts for the request that it has read, and an exit for the one that it ends.
        if let Event::Life(life) = *event
            && let Some(task) = guest.task()
        {
            self.observe_work(event, &task, guest, findings);
            if let Ok(&Life::Exit { last, .. }) = life {
                self.stints.end(task.tid);
                if last {
                    self.servers.remove(&task.pid);
                }
            }
        }
        if self
            .requests
            .observe(event, guest, &self.tracker)
            .must_resubscribe
        {
            findings.resubscribe();
        }
        match *event {
            Event::SystemCall(call) => {
                // The task of a call that never returns may not be the one that runs.
                let is_running = |task: &&Task| {
                    call.result.is_some() || guest.task().is_some_and(|it| it.tid == task.tid)
                };
                if let Some(task) = call.task.as_ref().filter(is_running) {
                    self.observe_work(event, task, guest, findings);
                }
            }
            Event::Life(Ok(&Life::Fork { child })) => {
                if let Some(parent) = guest.task() {
                    self.stints.fork(parent.tid, child, guest, &self.requests);
                }
            }
            _ => {}
        }
    }

    fn judge_ended(&mut self, findings: &mut Findings) {
        for connection in self.tracker.take_ended() {
            let mut open = self
                .sessions
                .remove(&connection.session)
                .unwrap_or_default();
            open.exchange.describe(&connection, &mut open.traits);
            self.judge.session(&connection, &open.traits, findings);
            if let Some(stray) = open.pending {
                self.judge.stray(stray, findings);
            }
        }
        for stray in self.stints.take_ended() {
            self.judge.stray(stray, findings);
        }
    }
}

impl Pass for Intrusion {
    fn depends_on(&self) -> Option<&'static str> {
        self.judge
            .baseline
            .as_ref()
            .map(|_| "how the sessions that were already open began")
    }

    fn subscriptions(&self) -> Subscriptions {
        match self.watches_calls() {
            true => Subscriptions {
                switches: true,
                ..self.requests.subscriptions_with(&self.tracker)
            },
            false => self.tracker.subscriptions(),
        }
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        self.requests.start(guest);
        if self.judge.is_version_1() {
            let message = "this baseline is from an earlier release, so it contains text from the \
                 traffic, and work that a server delegates is not scored; learn it again";
            findings.report(Finding::new(
                "old-baseline",
                Severity::Info,
                guest.at,
                message.into(),
            ));
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        self.observe_packet(event, guest, findings);
        if self.watches_calls() {
            self.observe_thread(event, guest, findings);
        }
        self.judge_ended(findings);
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        findings.report_tracker_fault(&mut self.tracker);
        self.tracker.end_all();
        self.stints.end_all();
        self.judge_ended(findings);
        self.judge.causes.finish(guest.at, findings);
    }

    fn conclude(
        &mut self,
        past: &mut reprise_pass::Past,
        findings: &mut Findings,
    ) -> Result<(), reprise_pass::SeekError> {
        let results = self.judge.results.take_if(|_| past.is_last());
        results
            .into_iter()
            .flat_map(|results| results.files(*past.span().end()))
            .for_each(|file| findings.report(file));
        Ok(())
    }
}
