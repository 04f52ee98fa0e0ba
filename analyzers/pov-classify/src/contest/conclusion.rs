//! The findings about a session, once it is over.

use reprise_decree::{Negotiation, Transcript};
use reprise_pass::{Finding, Findings, Past, SeekError};

use super::verdict::{self, Class, Judgement};
use super::{Exchange, Session, WINDOW, flag_page};
use crate::explain::{Explainer, Explaining, Scope};
use crate::layout::FLAG_PAGE;
use crate::traffic::Traffic;

impl Session {
    /// Reports the verdict and its explanation. A poll gets no finding unless it crashes or wastes
    /// time.
    pub fn conclude(
        &self,
        past: &mut Past,
        traffic: &Traffic,
        findings: &mut Findings,
    ) -> Result<(), SeekError> {
        let Some(began) = self.began else {
            return Ok(());
        };
        // A trace that is cut short has no notes, and has been reported.
        let notes = past.trace_file().notes().unwrap_or_default();
        let transcript = Transcript::read(&notes);
        // A PoV in XML is played by the host, so only the trace's notes have its words.
        let words =
            |Exchange {
                 asked,
                 answered,
                 asking,
             }: &Exchange| { ([&asked[..], asking].concat(), answered.clone()) };
        let exchange = self.exchange.as_ref().map(words).or(transcript.negotiation);
        let negotiation = exchange.map(|(asked, answered)| Negotiation::parse(&asked, &answered));
        if negotiation.is_none() && transcript.verdict.is_none() && self.crashes.is_empty() {
            self.exhaustion
                .iter()
                .for_each(|exhaustion| findings.report(exhaustion.clone()));
            return Ok(());
        }

        let agreed = negotiation.and_then(Result::ok);
        let end = *past.span().end();
        let judgement = self.judge(negotiation, transcript.blocked.as_deref());
        let mut seen: Vec<_> = agreed
            .map(|agreed| verdict::describe(agreed, began))
            .into_iter()
            .collect();
        seen.extend(
            self.flag_page
                .findings()
                .chain(self.exhaustion.iter().cloned()),
        );
        if let Class::Type2(offset) = judgement.class {
            seen.extend(self.flag_page.unproven_read(offset, end));
        }
        seen.sort_by_key(|finding| finding.at);
        seen.into_iter()
            .for_each(|finding| findings.report(finding));
        let challenge = notes
            .iter()
            .find(|(name, _)| name == "challenge")
            .map(|(_, value)| value.as_str());
        let explanation = self.explain(&judgement, agreed, began, past, traffic, findings);
        explanation.iter().flatten().for_each(|finding| {
            findings.report(
                finding
                    .clone()
                    .with_details(Explaining::challenge(challenge)),
            )
        });
        // A replay that was given up has not seen all that the live referee did.
        let live = transcript
            .verdict
            .as_ref()
            .filter(|_| past.ending().is_some());
        judgement
            .findings(end, live)
            .for_each(|finding| findings.report(finding));
        explanation.map(drop)
    }

    fn explain(
        &self,
        judgement: &Judgement,
        agreed: Option<Negotiation>,
        began: u64,
        past: &mut Past,
        traffic: &Traffic,
        findings: &mut Findings,
    ) -> Result<Vec<Finding>, SeekError> {
        let scope = |end: u64| Scope {
            pids: self.set.clone(),
            window: began.max(end.saturating_sub(WINDOW))..end,
            decree: true,
        };
        match (judgement.class, judgement.crash) {
            (Class::Type2(offset), _) => match self.flag_page.exposure_of(offset) {
                Some(leak) => {
                    Explainer::new(past, traffic, scope(leak.call.at + 1), findings)?.leak(leak)
                }
                None => {
                    // What the set did after its last word gave nothing away.
                    let last = traffic
                        .since(began)
                        .iter()
                        .rfind(|transfer| !transfer.inward);
                    let end = last.map_or(*past.span().end(), |transfer| transfer.span.start + 1);
                    let proof = FLAG_PAGE.start + offset as u64;
                    let reader = self.flag_page.narrowest_reader(offset);
                    Explainer::new(past, traffic, scope(end), findings)?
                        .encoded_leak(proof..proof + flag_page::PROOF as u64, reader)
                }
            },
            (_, Some(crash)) => {
                let register = if let Some(Negotiation::Type1 { register, .. }) = agreed {
                    Some(register)
                } else {
                    None
                };
                Explainer::new(past, traffic, scope(crash.site.at), findings)?
                    .crash(crash, register)
            }
            _ => Ok(Vec::new()),
        }
    }
}
