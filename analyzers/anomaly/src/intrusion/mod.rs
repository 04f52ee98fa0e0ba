//! The `intrusion` pass: a score and an attack's name for each connection.
//!
//! It knows no signature. It notes each connection's [traits](traits), from its [packets] and from
//! the [calls] that serve it, and asks how rare those were in the benign traces of a [`Baseline`].
//! Only what has happened by a connection's last packet counts, so the score is the same however
//! the run goes on.

mod baseline;
mod calls;
mod details;
mod last_used;
mod packets;
mod results;
mod traits;

use std::sync::Arc;

pub use baseline::Baseline;
use calls::Calls;
use clap::Args;
use details::{ScoreDetails, UnknownServiceDetails};
use packets::{Exchange, RecentConnections};
use reprise_pass::network::{Connection, Contents, Tracker};
use reprise_pass::{
    Causes, Event, Finding, Findings, Folder, Guest, Linux, Pass, PassInfo, SessionDetails,
    Severity, Subscriptions,
};
use results::Results;
use rustc_hash::FxHashMap;
use traits::{Evidence, Traits};

pub const PASS: PassInfo = PassInfo {
    name: "intrusion",
    about: "Scores each connection by how unlike benign ones it is, and names the kind of attack",
    vets: false,
    options: Options::augment_args,
    new: |linux, options| Box::new(Intrusion::new(linux, options.get())),
};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("normal").args(["baseline"]).required(true)))]
struct Options {
    /// What is normal, as `reprise model baseline` has learned it
    #[arg(long, value_name = "FILE", value_parser = Baseline::read)]
    baseline: Option<Arc<Baseline>>,
    /// What to judge by
    #[arg(long, value_enum, default_value = "both")]
    evidence: Evidence,
    /// The score from which a connection is an alert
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
    /// Those of the calls since its last packet. They count once another comes.
    pending: Traits,
}

struct Intrusion {
    options: Options,
    tracker: Tracker,
    sessions: FxHashMap<u64, OpenSession>,
    recent: RecentConnections,
    calls: Calls,
    results: Option<Results>,
    causes: Causes,
}

impl Intrusion {
    /// Without a baseline it reports the traits, for one to learn.
    fn new(linux: Option<&Linux>, options: Options) -> Self {
        Self {
            tracker: Tracker::new(linux),
            sessions: FxHashMap::default(),
            recent: RecentConnections::default(),
            calls: Calls::default(),
            results: options.folder.output.is_some().then(Results::new),
            causes: Causes::default(),
            options,
        }
    }

    fn judge_ended(&mut self, findings: &mut Findings) {
        for connection in self.tracker.take_ended() {
            let OpenSession {
                exchange,
                mut traits,
                ..
            } = self
                .sessions
                .remove(&connection.session)
                .unwrap_or_default();
            exchange.describe(&connection, &mut traits);
            self.judge(&connection, &traits, findings);
        }
    }

    fn judge(&mut self, connection: &Connection, traits: &Traits, findings: &mut Findings) {
        let Some(baseline) = &self.options.baseline else {
            return findings.report(Baseline::sample(connection, traits));
        };
        let verdict = baseline.judge(connection, traits, self.options.evidence);
        let is_alert = verdict.score >= self.options.threshold;
        let attack = verdict
            .class
            .filter(|_| is_alert)
            .map(|class| class.to_string());
        let reasons = if is_alert {
            format!(
                ", {}: {}",
                attack.as_deref().unwrap_or_default(),
                verdict.reasons.join("; ")
            )
        } else {
            String::new()
        };
        let severity = if is_alert {
            Severity::Alert
        } else {
            Severity::Info
        };
        self.results
            .iter_mut()
            .for_each(|results| results.add(connection.session, verdict.score, attack.as_deref()));
        let finding = Finding::of_connection(
            connection,
            "session-score",
            severity,
            &format!("; it scores {:.1}{reasons}", verdict.score),
        );
        findings.report(finding.with_details(ScoreDetails {
            session: SessionDetails::of(connection),
            score: verdict.score,
            attack,
            reasons: verdict.reasons,
        }));
        if let Some(service) = verdict.unknown_service.filter(|_| !is_alert) {
            let message = format!(
                "the baseline lacks the service `{service}`, so what its sessions did is not \
                 judged; learn from traces that use it"
            );
            let finding = Finding::unchecked("unknown-service", connection.at[0], message);
            self.causes.report(
                finding.with_details(UnknownServiceDetails { service }),
                findings,
            );
        }
    }
}

impl Pass for Intrusion {
    fn depends_on(&self) -> Option<&'static str> {
        self.options
            .baseline
            .as_ref()
            .map(|_| "how the sessions that were already open began")
    }

    fn subscriptions(&self) -> Subscriptions {
        let calls = self.options.evidence != Evidence::Packets;
        Subscriptions {
            system_calls: calls,
            lives: calls,
            ..self.tracker.subscriptions()
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        let Self {
            tracker,
            sessions,
            recent,
            calls,
            causes,
            ..
        } = self;
        if let Event::Packet(packet) = event
            && packet.incoming
            && let Contents::Fragment { is_ipv6, .. } = Contents::of(&packet.bytes)
        {
            let what = if is_ipv6 {
                "IPv6 fragments"
            } else {
                "IPv4 fragments"
            };
            let message =
                format!("{what} came to the guest; they belong to no session, and are passed over");
            causes.report(
                Finding::unchecked("unsupported-packet", guest.at, message),
                findings,
            );
        }
        tracker.observe(event, guest, |delivery| {
            let open = sessions.entry(delivery.connection.session).or_default();
            open.exchange.add(&delivery, recent);
            open.traits.merge(std::mem::take(&mut open.pending));
        });
        if let Some(open) = calls
            .serve(event, guest, tracker)
            .and_then(|session| sessions.get_mut(&session))
            && let Err(fault) = calls.describe(event, guest, &mut open.pending)
        {
            causes.unreadable(
                "some calls of a session are not weighed",
                fault,
                guest,
                findings,
            );
        }
        self.judge_ended(findings);
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        findings.report_tracker_fault(&mut self.tracker);
        self.tracker.end_all();
        self.judge_ended(findings);
        self.calls = Calls::default();
        self.causes.finish(guest.at, findings);
    }

    fn conclude(
        &mut self,
        past: &mut reprise_pass::Past,
        findings: &mut Findings,
    ) -> Result<(), reprise_pass::SeekError> {
        let results = self.results.take_if(|_| past.is_last());
        results
            .into_iter()
            .flat_map(|results| results.files(*past.span().end()))
            .for_each(|file| findings.report(file));
        Ok(())
    }
}
