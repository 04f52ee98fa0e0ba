//! Turning traits into findings.

use std::sync::Arc;

use reprise_pass::network::Connection;
use reprise_pass::{Causes, Finding, Findings, SessionDetails, Severity};

use crate::intrusion::baseline::{Baseline, service};
use crate::intrusion::details::{
    Sample, SampleDetails, ScoreDetails, StrayDetails, StraySampleDetails, UnknownServiceDetails,
};
use crate::intrusion::results::Results;
use crate::intrusion::stints::Stray;
use crate::intrusion::traits::{Evidence, Traits};

pub struct Judge {
    /// Without one it reports the traits, for [`Baseline::learn`].
    pub baseline: Option<Arc<Baseline>>,
    pub evidence: Evidence,
    pub threshold: f64,
    pub results: Option<Results>,
    pub causes: Causes,
}

impl Judge {
    pub fn is_version_1(&self) -> bool {
        self.baseline.as_ref().is_some_and(|it| it.is_version_1())
    }

    pub fn session(&mut self, connection: &Connection, traits: &Traits, findings: &mut Findings) {
        let session = SessionDetails::of(connection);
        let Some(baseline) = &self.baseline else {
            let finding = Finding::of_connection(connection, "traits", Severity::Info, "");
            return findings.report(finding.with_details(SampleDetails {
                session,
                service: service(connection),
                traits: Sample::of(traits),
            }));
        };
        let verdict = baseline.judge(connection, traits, self.evidence);
        let is_alert = verdict.score >= self.threshold;
        let attack = verdict.class.filter(|_| is_alert).map(|it| it.to_string());
        let mut more = format!("; it scores {:.1}", verdict.score);
        let mut severity = Severity::Info;
        if is_alert {
            severity = Severity::Alert;
            more += &format!(", {}", attack.as_deref().unwrap_or_default());
            if let Some(request) = verdict.request {
                more += &format!(", mainly because of the request at {request}");
            }
            if !verdict.reasons.is_empty() {
                more += &format!(": {}", verdict.reasons.join("; "));
            }
        }
        if let Some(results) = &mut self.results {
            results.add(connection.session, verdict.score, attack.as_deref());
        }
        let finding = Finding::of_connection(connection, "session-score", severity, &more);
        findings.report(finding.with_details(ScoreDetails {
            session,
            score: verdict.score,
            attack,
            reasons: verdict.reasons,
            request: verdict.request,
        }));
        if let Some(service) = verdict.unknown_service.filter(|_| !is_alert) {
            let message = format!(
                "the service `{service}` is not in the baseline, so its sessions are not scored; \
                 learn the baseline from traces that use it"
            );
            let finding = Finding::unchecked("unknown-service", connection.at[0], message);
            let details = UnknownServiceDetails { service };
            self.causes.report(finding.with_details(details), findings);
        }
    }

    pub fn stray(&mut self, stray: Stray, findings: &mut Findings) {
        let Some(baseline) = &self.baseline else {
            let finding = Finding::new(
                "stray-traits",
                Severity::Info,
                stray.at,
                "activity outside any session".into(),
            );
            let traits = Sample::of(&stray.traits);
            return findings.report(finding.with_details(StraySampleDetails { traits }));
        };
        let verdict = baseline.judge_stray(&stray.traits);
        let Some(class) = verdict.class.filter(|_| verdict.score >= self.threshold) else {
            return;
        };
        let request = stray.request.as_ref();
        let origin = verdict.request;
        let whom = match request {
            Some(it) => format!(
                "{} after the last packet of session {}",
                it.client, it.session
            ),
            None => "an unknown request".into(),
        };
        let message = format!(
            "activity for {whom} scores {:.1}, {class}: {}",
            verdict.score,
            verdict.reasons.join("; ")
        );
        let finding = Finding::new("stray-work", Severity::Alert, stray.at, message);
        let finding = finding.of(Some(&stray.task)).with_details(StrayDetails {
            session: request.map(|it| it.session),
            request: origin,
            client: request.map(|it| it.client.to_string()),
            unknown: request.is_none(),
            weight: verdict.score,
            attack: Some(class.to_string()),
            reasons: verdict.reasons,
        });
        self.causes.report(finding, findings);
    }
}
