//! The units in which requests are fed again, and the order of their steps.

use std::collections::BTreeSet;
use std::ops::Range;

use reprise_net::Sinkhole;

use crate::{Session, Turn};

/// Turns that must be fed on one connection, from the first on.
///
/// A request of HTTP/1 stands alone, so each is a dialogue. In any other protocol a request may
/// depend on those before it, such as a login, and so the whole connection is one.
pub struct Dialogue<'a> {
    pub session: &'a Session,
    pub(crate) turns: Range<usize>,
    /// How many requests of HTTP/1 it has. There are several if the client did not wait for replies.
    pub(crate) http_requests: usize,
    /// The turns that are left out.
    pub(crate) dropped: BTreeSet<usize>,
}

/// One thing that a client does.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Connect,
    Send(&'a Turn),
    AwaitReply(&'a Turn),
    /// It says that it will send no more, before it has its last reply.
    HalfClose,
    Close,
}

/// Where each request of HTTP/1 ends, if the bytes are nothing but those.
fn http_ends(bytes: &[u8]) -> Option<Vec<usize>> {
    let mut ends = Vec::new();
    let mut end = 0;
    while end < bytes.len() {
        end += Sinkhole::request_length(&bytes[end..])?;
        ends.push(end);
    }
    Some(ends)
}

impl<'a> Dialogue<'a> {
    /// Divides a connection. Each turn is in one of the dialogues.
    pub(crate) fn all_of(session: &'a Session) -> Vec<Self> {
        let dialogue = |turns, http_requests| Self {
            session,
            turns,
            http_requests,
            dropped: BTreeSet::new(),
        };
        let Some(ends) = http_ends(&session.data).filter(|it| !it.is_empty()) else {
            return vec![dialogue(0..session.turns.len(), 0)];
        };
        let mut dialogues = Vec::new();
        let mut first_turn = 0;
        let mut first_request = 0;
        for (index, turn) in session.turns.iter().enumerate() {
            if let Ok(request) = ends.binary_search(&turn.bytes.end) {
                dialogues.push(dialogue(first_turn..index + 1, request + 1 - first_request));
                first_turn = index + 1;
                first_request = request + 1;
            }
        }
        dialogues
    }

    fn last_turn(&self) -> &'a Turn {
        &self.session.turns[self.turns.end - 1]
    }

    pub(crate) fn start(&self) -> u64 {
        self.session.turns[self.turns.start].at
    }

    /// The position by which the server has done what was asked. The packets that close a
    /// connection come later, and often after the next client's first.
    pub(crate) fn end(&self) -> u64 {
        let last = self.last_turn();
        match last.is_answered() || last.is_connecting() {
            true => last.last,
            false => self.session.server_end.unwrap_or(u64::MAX).max(last.last),
        }
    }

    /// Whether the server must hang up to show that it has dealt with the last request.
    pub fn awaits_hang_up(&self) -> bool {
        !self.last_turn().is_answered() && self.session.server_end.is_some()
    }

    fn kept_turns(&self) -> impl Iterator<Item = &'a Turn> {
        let kept = self.turns.clone().filter(|it| !self.dropped.contains(it));
        kept.map(|index| &self.session.turns[index])
    }

    /// How many requests it feeds.
    pub fn requests(&self) -> usize {
        let turns = self.kept_turns().filter(|it| !it.is_connecting()).count();
        match self.http_requests {
            count if count > 0 && turns > 0 => count,
            _ => turns,
        }
    }

    /// Why it cannot be fed again, if it cannot.
    pub(crate) fn obstacle(&self) -> Option<&'static str> {
        if self.session.is_encrypted {
            Some("it is encrypted")
        } else if self.session.has_gap {
            Some("the trace lacks some of its bytes")
        } else if !self.session.has_start && self.http_requests == 0 {
            Some("it began before the trace did")
        } else {
            None
        }
    }

    /// Its steps in order, each with the position at which its client took it.
    pub(crate) fn steps(&self) -> Vec<(u64, Step<'a>)> {
        let mut steps = vec![(self.start(), Step::Connect)];
        // Without the start, what came before the first request is no greeting but an old reply.
        let turns = self.kept_turns();
        for turn in turns.filter(|it| self.session.has_start || !it.is_connecting()) {
            steps.push((turn.at, Step::Send(turn)));
            steps.push((turn.last, Step::AwaitReply(turn)));
        }
        let last = self.last_turn();
        // Some servers answer only once the client has ended, and others then give up.
        if let Some(end) = self.session.client_end.filter(|&end| end < last.last) {
            let place = steps
                .iter()
                .rposition(|(_, it)| matches!(it, Step::Send(_)));
            let place = place.unwrap_or(0);
            steps.insert(place + 1, (end.max(steps[place].0), Step::HalfClose));
        }
        let is_last = self.turns.end == self.session.turns.len();
        let close = self.session.server_end.filter(|_| is_last);
        steps.push((close.unwrap_or(0).max(last.last), Step::Close));
        steps
    }
}
