//! The client's connection to a running challenge set, through the IDS.

use std::mem;
use std::time::Duration;

use reprise_decree::Transcript;
use reprise_guest::protocol::Line;
use reprise_schema::Note;
use tracing::debug;

use crate::ids::{Filter, MAX_CHUNK, Rules, Side, Verdict};
use crate::link::Link;
use crate::poll::{Connection, Stop};
use crate::{CgcError, Outcome};

/// The guest runs only inside its methods. It must be [finished](Self::finish), or its trace is
/// incomplete.
pub struct Session<'a> {
    pub(crate) link: Link<'a>,
    filter: Option<Filter>,
    /// What has passed the filter on its way to the client.
    pub(crate) inbox: Vec<u8>,
    outcome: Outcome,
    notes: Vec<Note>,
    /// To the client it looks like a closed connection, until the session is finished.
    error: Option<CgcError>,
}

impl<'a> Session<'a> {
    pub(crate) fn new(link: Link<'a>, rules: Option<Rules>) -> Self {
        let (inbox, outcome, notes) = Default::default();
        Self {
            link,
            filter: rules.map(Filter::new),
            inbox,
            outcome,
            notes,
            error: None,
        }
    }

    /// Adds to what the trace says of the session.
    pub fn note(&mut self, name: &str, value: &str) {
        self.notes.push((name.into(), value.into()));
    }

    /// Hangs up, gives the set `patience` to end by itself, and then stops every program.
    pub fn settle(&mut self, patience: Duration) -> Result<&Outcome, CgcError> {
        self.link.hang_up(Line::Set);
        let until = self.link.now().saturating_add(patience);
        while !self.link.have_ended(self.link.set.clone())
            && self.link.now() < until
            && self.step(until)
        {}
        self.error.take().map_or_else(|| self.link.stop(), Err)?;
        self.outcome.ends = self.link.ends.iter().flatten().copied().collect();
        self.outcome.pov = self.outcome.ends.drain(self.link.set.end..).next();
        Ok(&self.outcome)
    }

    /// [Settles](Self::settle) the session if need be, and completes its trace.
    pub fn finish(mut self, patience: Duration) -> Result<Outcome, CgcError> {
        let blocked = self.settle(patience)?.blocked.clone();
        self.link.close(
            &[
                Transcript {
                    blocked,
                    ..Transcript::default()
                }
                .notes(),
                self.notes,
            ]
            .concat(),
        )?;
        Ok(self.outcome)
    }

    /// Runs the guest until something happens, or it is `until`. Says whether it can go on.
    pub(crate) fn step(&mut self, until: Duration) -> bool {
        self.error = self.error.take().or_else(|| self.link.step(until).err());
        let transmitted = self.link.take(Line::Set);
        self.pass(Side::Server, &transmitted);
        self.error.is_none()
    }

    fn pass(&mut self, side: Side, bytes: &[u8]) {
        for chunk in bytes.chunks(if self.filter.is_some() {
            MAX_CHUNK
        } else {
            usize::MAX
        }) {
            let mut chunk = chunk.to_vec();
            match self
                .filter
                .as_mut()
                .map(|filter| filter.inspect(side, &mut chunk))
            {
                Some(Verdict::Block { rule }) => {
                    debug!(?rule, ?side, "the IDS has blocked the connection");
                    self.outcome.blocked = Some(rule);
                    return self.link.hang_up(Line::Set);
                }
                Some(Verdict::Forward { alerts }) => self.outcome.alerts.extend(alerts),
                None => {}
            }
            match side {
                Side::Client => self.link.send(Line::Set, &chunk),
                Side::Server => self.inbox.extend(chunk),
            }
        }
    }

    pub(crate) fn state(&self) -> Result<(), Stop> {
        match self.error.is_none() && self.link.is_open(Line::Set) {
            _ if self.link.expired => Err(Stop::TimedOut),
            true => Ok(()),
            false => self.link.within_limit(Line::Set).and(Err(Stop::Closed)),
        }
    }
}

impl Connection for Session<'_> {
    /// The set has its turn with each piece before it gets the next.
    fn send(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        self.state()?;
        self.pass(Side::Client, bytes);
        self.link.within_limit(Line::Set)
    }

    fn receive(&mut self) -> Result<Vec<u8>, Stop> {
        while self.inbox.is_empty() {
            self.state()?;
            self.step(Duration::MAX);
        }
        Ok(mem::take(&mut self.inbox))
    }

    fn pause(&mut self, time: Duration) -> Result<(), Stop> {
        let until = self.link.now().saturating_add(time);
        while self.link.now() < until && !self.link.expired && self.step(until) {}
        if self.link.expired {
            Err(Stop::TimedOut)
        } else {
            Ok(())
        }
    }
}
