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

/// How long a set may run on when its end has no bearing on the verdict.
const BRIEF_WAIT: Duration = Duration::from_millis(100);

/// The result of a throw.
pub struct Judgement {
    pub verdict: Verdict,
    /// What was agreed, if the PoV negotiated successfully.
    pub negotiation: Option<Negotiation>,
    pub outcome: Outcome,
    /// The steps that were played, if the PoV is in XML.
    pub steps: crate::poll::Transcript,
}

impl SessionRunner<'_> {
    /// Runs one session in which a PoV attacks the set, and judges it. It is recorded to `trace`,
    /// if that is given.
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
            session.settle(if needs_crash {
                Duration::MAX
            } else {
                BRIEF_WAIT
            })?,
            &setup.seed,
        );

        debug!(?verdict, "judged the throw");
        let transcript = Transcript {
            negotiation: negotiates.then_some((referee.request, referee.response)),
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

/// Relays bytes between a PoV in the guest, the set and the referee, for as long as they can change
/// the verdict.
fn relay(session: &mut Session, referee: &mut Referee) {
    while session.step(Duration::MAX) {
        let attack = session.supervisor.take(Line::Pov);
        let request = session.supervisor.take(Line::Negotiation);
        // The PoV learns of a closed connection from its end of file.
        let _ = session.send(&attack);
        session
            .supervisor
            .send(Line::Pov, &mem::take(&mut session.inbox));
        let is_connected = session.state().is_ok();
        let supervisor = &mut session.supervisor;
        match referee.receive(&request) {
            Ok(answer) => supervisor.send(Line::Negotiation, answer),
            Err(_) => supervisor.hang_up(Line::Negotiation),
        }
        if !is_connected {
            supervisor.hang_up(Line::Pov);
        }
        let is_decided = match referee.negotiation() {
            Ok(Negotiation::Type1 { .. }) => supervisor.have_ended(supervisor.set.clone()),
            other => other.is_ok(),
        };
        let has_closed = !supervisor.is_open(Line::Pov) && !supervisor.is_open(Line::Negotiation);
        if is_decided
            || has_closed && supervisor.have_ended(supervisor.set.end..supervisor.ends.len())
        {
            return;
        }
    }
}
