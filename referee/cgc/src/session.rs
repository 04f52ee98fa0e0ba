//! The client's connection to a running challenge set, through the IDS.

use std::mem;
use std::time::Duration;

use reprise_decree::Transcript;
use reprise_guest::protocol::Line;
use reprise_schema::Note;
use tracing::debug;

use crate::ids::{Filter, MAX_CHUNK, Rules, Side, Verdict};
use crate::poll::{Connection, Stop};
use crate::supervisor::Supervisor;
use crate::{CgcError, Outcome};

/// A running session, and the client's [`Connection`] to it. The guest runs only inside its
/// methods. It must be [finished](Self::finish), or its trace is incomplete.
pub struct Session<'a> {
    pub(crate) supervisor: Supervisor<'a>,
    filter: Option<Filter>,
    /// What has passed the filter on its way to the client.
    pub(crate) inbox: Vec<u8>,
    outcome: Outcome,
    notes: Vec<Note>,
    /// A failure of the guest. The client sees a closed connection, and the error is returned when
    /// the session is settled.
    error: Option<CgcError>,
}

impl<'a> Session<'a> {
    pub(crate) fn new(supervisor: Supervisor<'a>, rules: Option<Rules>) -> Self {
        Self {
            supervisor,
            filter: rules.map(Filter::new),
            inbox: Vec::new(),
            outcome: Outcome::default(),
            notes: Vec::new(),
            error: None,
        }
    }

    /// Adds to what the trace says of the session.
    pub fn note(&mut self, name: &str, value: &str) {
        self.notes.push((name.into(), value.into()));
    }

    /// Hangs up, gives the set up to `wait` to end by itself, and then stops every program.
    pub fn settle(&mut self, wait: Duration) -> Result<&Outcome, CgcError> {
        self.supervisor.hang_up(Line::Set);
        let until = self.supervisor.now().saturating_add(wait);
        while !self.supervisor.have_ended(self.supervisor.set.clone())
            && self.supervisor.now() < until
            && self.step(until)
        {}
        self.error
            .take()
            .map_or_else(|| self.supervisor.stop(), Err)?;
        self.outcome.ends = self.supervisor.ends.iter().flatten().copied().collect();
        self.outcome.pov = self.outcome.ends.drain(self.supervisor.set.end..).next();
        Ok(&self.outcome)
    }

    /// [Settles](Self::settle) the session if need be, and completes its trace.
    pub fn finish(mut self, wait: Duration) -> Result<Outcome, CgcError> {
        let blocked = self.settle(wait)?.blocked.clone();
        let transcript = Transcript {
            blocked,
            ..Transcript::default()
        };
        self.supervisor
            .close(&[transcript.notes(), self.notes].concat())?;
        Ok(self.outcome)
    }

    /// Runs the guest until something happens, or until its clock reads `until`. Returns whether it
    /// can go on.
    pub(crate) fn step(&mut self, until: Duration) -> bool {
        self.error = self
            .error
            .take()
            .or_else(|| self.supervisor.step(until).err());
        let transmitted = self.supervisor.take(Line::Set);
        self.forward(Side::Server, &transmitted);
        self.error.is_none()
    }

    /// Passes bytes from one side through the IDS to the other.
    fn forward(&mut self, side: Side, bytes: &[u8]) {
        let chunk_size = match self.filter {
            Some(_) => MAX_CHUNK,
            None => usize::MAX,
        };
        for chunk in bytes.chunks(chunk_size) {
            let mut chunk = chunk.to_vec();
            match self
                .filter
                .as_mut()
                .map(|filter| filter.inspect(side, &mut chunk))
            {
                Some(Verdict::Block { rule }) => {
                    debug!(?rule, ?side, "the IDS has blocked the connection");
                    self.outcome.blocked = Some(rule);
                    return self.supervisor.hang_up(Line::Set);
                }
                Some(Verdict::Forward { alerts }) => self.outcome.alerts.extend(alerts),
                None => {}
            }
            match side {
                Side::Client => self.supervisor.send(Line::Set, &chunk),
                Side::Server => self.inbox.extend(chunk),
            }
        }
    }

    /// Fails if the connection can carry nothing more.
    pub(crate) fn state(&self) -> Result<(), Stop> {
        match self.error.is_none() && self.supervisor.is_open(Line::Set) {
            _ if self.supervisor.expired => Err(Stop::TimedOut),
            true => Ok(()),
            false => self
                .supervisor
                .within_limit(Line::Set)
                .and(Err(Stop::Closed)),
        }
    }
}

impl Connection for Session<'_> {
    /// The set gets to run after each piece, before it receives the next.
    fn send(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        self.state()?;
        self.forward(Side::Client, bytes);
        self.supervisor.within_limit(Line::Set)
    }

    fn receive(&mut self) -> Result<Vec<u8>, Stop> {
        while self.inbox.is_empty() {
            self.state()?;
            self.step(Duration::MAX);
        }
        Ok(mem::take(&mut self.inbox))
    }

    fn pause(&mut self, time: Duration) -> Result<(), Stop> {
        let until = self.supervisor.now().saturating_add(time);
        while self.supervisor.now() < until && !self.supervisor.expired && self.step(until) {}
        if self.supervisor.expired {
            Err(Stop::TimedOut)
        } else {
            Ok(())
        }
    }
}
