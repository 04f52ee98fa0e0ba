//! How to go on after deviations.
//!
//! A plan begins with a [`Remedy`] for the distrusted resources. The request of each deviation that
//! this does not explain is an offender. The plan goes back to before the first offender, and before
//! any use of a file that it restores, and lists the other requests to send again from there.

use std::collections::{BTreeSet, HashMap};
use std::net::{SocketAddr, SocketAddrV4};

use reprise_schema::Trace;

use crate::deviation::{self, Deviation};
use crate::losses::losses;
use crate::{Diagnosis, Dialogue, Evidence, Remedy, RequestId, Step};

/// A request that is not sent again.
pub struct Offender<'a> {
    pub request: RequestId,
    /// What the client sent. That of UDP is not kept.
    pub bytes: &'a [u8],
}

/// The steps of a recovery.
pub struct Plan<'a> {
    /// The position to go back to.
    pub at: u64,
    pub remedy: Remedy<'a>,
    pub offenders: Vec<Offender<'a>>,
    /// What to send again, in the order in which it began.
    pub dialogues: Vec<Dialogue<'a>>,
    /// The connections that are open at that position, by the guest's port and the peer.
    pub stale: Vec<(u16, SocketAddrV4)>,
    /// A description of each other input after that position, which cannot be fed again.
    pub losses: Vec<String>,
    /// Why the plan must not be carried out, if it must not.
    pub obstacles: Vec<String>,
}

impl<'a> Plan<'a> {
    /// Fails if there is no deviation, or if the model lacks a `restart` command that is needed.
    pub fn new(
        diagnosis: &Diagnosis<'a>,
        evidence: &'a Evidence,
        trace: &Trace,
    ) -> Result<Self, String> {
        let first = evidence.deviations.first();
        let first =
            first.ok_or("the service follows its model, so there is nothing to recover from")?;
        let sessions = evidence.sessions.values();
        let mut plan = Self {
            at: first.at.saturating_sub(1),
            remedy: Remedy::new(diagnosis, evidence)?,
            offenders: Vec::new(),
            dialogues: sessions.clone().flat_map(Dialogue::all_of).collect(),
            stale: Vec::new(),
            losses: Vec::new(),
            obstacles: Vec::new(),
        };
        plan.drop_offenders(evidence);
        plan.go_back(evidence);

        let is_open = sessions.filter(|it| it.is_open_at(plan.at));
        plan.stale = Vec::from_iter(is_open.filter_map(|it| match it.peer {
            SocketAddr::V4(peer) => Some((it.port, peer)),
            SocketAddr::V6(_) => None,
        }));
        // A service that starts again has lost all that it was told.
        let from = plan.remedy.restart.map_or(plan.at, |_| 0);
        plan.dialogues
            .retain(|it| it.start() >= from && it.requests() > 0);
        plan.losses = losses(evidence, trace, from).map_err(|error| error.to_string())?;
        plan.obstacles
            .extend(plan.dialogues.iter().filter_map(|it| {
                let why = it.obstacle()?;
                Some(format!(
                    "session {} cannot be resent, because {why}",
                    it.session.number
                ))
            }));
        // What comes later is checked again, as the new recording is vetted.
        let unchecked = evidence.gaps.iter().filter(|(at, _)| *at < plan.at);
        plan.obstacles.extend(unchecked.map(|(_, why)| {
            format!("the part of the run that would be kept is not vetted: {why}")
        }));
        Ok(plan)
    }

    /// Takes each offender out of its dialogue. The dialogues are still in the order of sessions.
    fn drop_offenders(&mut self, evidence: &'a Evidence) {
        let mut untold: Vec<&Deviation> = Vec::new();
        let mut is_explained = HashMap::new();
        let mut offenders = BTreeSet::new();
        for deviation in &evidence.deviations {
            let explains = self.remedy.explains(deviation);
            let Some(request) = &deviation.request else {
                untold.extend((!explains).then_some(deviation));
                continue;
            };
            // A request's later deviations follow from its first.
            if !*is_explained
                .entry((request.session, request.at))
                .or_insert(explains)
            {
                offenders.insert(request);
            }
        }
        self.obstacles.extend(
            deviation::group(untold.into_iter())
                .iter()
                .map(|group| format!("the request to drop cannot be identified: {group}")),
        );
        for request in offenders {
            self.drop_offender(request, evidence);
        }
    }

    fn drop_offender(&mut self, request: &RequestId, evidence: &'a Evidence) {
        let Some(session) = evidence.sessions.get(&request.session) else {
            if evidence.datagrams.contains_key(&request.session) {
                self.offenders.push(Offender {
                    request: request.clone(),
                    bytes: &[],
                });
            } else {
                let why = "came from inside the guest, where it cannot be dropped";
                self.obstacles.push(format!("{request} {why}"));
            }
            return;
        };
        let index = session.turn_at(request.at);
        let before = |turn| {
            let is_before =
                |it: &Dialogue| (it.session.number, it.turns.end) <= (session.number, turn);
            self.dialogues.partition_point(is_before)
        };
        // If the connecting itself offended, nothing can be sent on that connection.
        let last = if index == 0 {
            session.turns.len() - 1
        } else {
            index
        };
        let affected = before(index)..=before(last);
        for dialogue in &mut self.dialogues[affected] {
            if let Some(why) =
                hidden_requests(dialogue).filter(|_| index > 0 || session.is_encrypted)
            {
                self.obstacles
                    .push(format!("{request} cannot be dropped alone, because {why}"));
                continue;
            }
            let turns = match index == 0 || dialogue.http_requests > 0 {
                true => dialogue.turns.clone(),
                false => index..index + 1,
            };
            for index in turns.filter(|&it| dialogue.dropped.insert(it)) {
                let turn = &session.turns[index];
                if !turn.is_connecting() || turn.at == request.at {
                    self.offenders.push(Offender {
                        request: RequestId {
                            at: turn.at,
                            ..request.clone()
                        },
                        bytes: session.bytes_of(turn),
                    });
                }
            }
        }
    }

    /// Finds the last position that comes before all that went wrong, and cuts no dialogue.
    fn go_back(&mut self, evidence: &Evidence) {
        let deviations = evidence.deviations.iter().map(|it| (it.at, &it.request));
        let bad_uses = self.remedy.bad_uses.iter().map(|it| (it.at, &it.request));
        let mut at = self.at;
        for (position, request) in deviations.chain(bad_uses) {
            // A restart does away with what was loaded for no request.
            match request {
                Some(request) => at = at.min(request.at),
                None if self.remedy.restart.is_none() => at = at.min(position),
                None => {}
            }
        }
        self.dialogues.sort_by_key(Dialogue::start);
        for dialogue in self.dialogues.iter().rev() {
            let is_empty = dialogue.session.data.is_empty();
            let is_needed = dialogue.end() > at || self.remedy.restart.is_some();
            if is_needed && !is_empty {
                at = at.min(dialogue.start());
            }
        }
        self.at = at;
    }

    /// The steps of all dialogues, each with the index of its own. They are in their first order, so
    /// that a request still follows every reply that it followed, and waits for no other.
    pub fn steps(&self) -> Vec<(usize, Step<'a>)> {
        let mut steps = Vec::new();
        for (index, dialogue) in self.dialogues.iter().enumerate() {
            steps.extend(
                dialogue
                    .steps()
                    .into_iter()
                    .map(|(at, step)| (at, index, step)),
            );
        }
        // Of the packets at one position, the guest's had left before the others came.
        let is_reply = |step| matches!(step, Step::AwaitReply(turn) if turn.is_answered());
        steps.sort_by_key(|&(at, _, step)| (at, !is_reply(step)));
        Vec::from_iter(steps.into_iter().map(|(_, index, step)| (index, step)))
    }
}

/// Why benign requests may lie in the same bytes as an offender of this dialogue.
fn hidden_requests(dialogue: &Dialogue) -> Option<String> {
    match dialogue.http_requests {
        _ if dialogue.session.is_encrypted => Some("its connection is encrypted".into()),
        count @ 2.. => Some(format!("its client sent {count} HTTP requests at once")),
        _ => None,
    }
}
