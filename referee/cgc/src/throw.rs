//! Throwing a proof of vulnerability at a challenge set.

use std::fs::File;
use std::mem;
use std::time::Duration;

use reprise_decree::{Negotiation, Transcript, Verdict};
use reprise_guest::protocol::Line;
use tracing::debug;

use crate::poll::Connection;
use crate::referee::{Referee, judge};
use crate::{CgcError, Outcome, Pov, Session, SessionRunner, Setup, Throw};

/// For a set whose fate has no bearing on the verdict.
const COURTESY: Duration = Duration::from_millis(100);

pub struct Judgement {
    pub verdict: Verdict,
    /// If one went through.
    pub negotiation: Option<Negotiation>,
    pub outcome: Outcome,
    /// Of a PoV in XML.
    pub steps: crate::poll::Transcript,
}

impl SessionRunner<'_> {
    pub fn throw(
        &mut self,
        setup: &Setup,
        throw: &Throw,
        trace: Option<File>,
    ) -> Result<Judgement, CgcError> {
        let mut referee = Referee::new(&throw.negotiation_seed);
        let mut session = self.start_with(setup, Some(throw), trace)?;
        let (steps, negotiates) = match &throw.pov {
            Pov::Program => {
                relay(&mut session, &mut referee);
                (Default::default(), true)
            }
            Pov::Script(script) => (
                script.throw(&mut session, &mut referee),
                script.claim.is_some(),
            ),
        };
        let negotiation = negotiates.then(|| referee.negotiation());
        let needs_crash = matches!(negotiation, None | Some(Ok(Negotiation::Type1 { .. })));
        let verdict = judge(
            negotiation,
            session.settle(if needs_crash { Duration::MAX } else { COURTESY })?,
            &setup.seed,
        );

        debug!(?verdict, "judged the throw");
        let transcript = Transcript {
            negotiation: negotiates.then_some((referee.asked, referee.answered)),
            verdict: Some(verdict.clone()),
            ..Transcript::default()
        };
        transcript
            .notes()
            .iter()
            .for_each(|(name, value)| session.note(name, value));
        let outcome = session.finish(Duration::ZERO)?;
        Ok(Judgement {
            verdict,
            negotiation: negotiation.and_then(Result::ok),
            outcome,
            steps,
        })
    }
}

/// Carries what a PoV in the guest says and is told, for as long as that can change the verdict.
fn relay(session: &mut Session, referee: &mut Referee) {
    while session.step(Duration::MAX) {
        let attack = session.link.take(Line::Pov);
        let asked = session.link.take(Line::Negotiation);
        // The PoV learns of a closed connection from its end of file.
        let _ = session.send(&attack);
        session.link.send(Line::Pov, &mem::take(&mut session.inbox));
        let is_connected = session.state().is_ok();
        let link = &mut session.link;
        match referee.hear(&asked) {
            Ok(answer) => link.send(Line::Negotiation, answer),
            Err(_) => link.hang_up(Line::Negotiation),
        }
        if !is_connected {
            link.hang_up(Line::Pov);
        }
        let is_decided = match referee.negotiation() {
            Ok(Negotiation::Type1 { .. }) => link.have_ended(link.set.clone()),
            other => other.is_ok(),
        };
        let is_silent = !link.is_open(Line::Pov) && !link.is_open(Line::Negotiation);
        if is_decided || is_silent && link.have_ended(link.set.end..link.ends.len()) {
            return;
        }
    }
}
