//! The referee's control of the programs in the guest: their connections, their ends, and the time
//! limit.
//!
//! The guest's agent starts the programs, and holds the other end of each [`Line`]: one to the
//! challenge set, one to a PoV, and one for its negotiation. The supervisor sends the agent an
//! [`RefereeMessage`], and gets [`AgentMessage`] back. The guest runs only inside
//! [`Supervisor::step`], so the session does not depend on the host's timing.

use std::mem;
use std::ops::Range;
use std::time::Duration;

use reprise_guest::protocol::{AgentMessage, Line, RefereeMessage};
use reprise_pc::abi::Stream;
use reprise_recorder::{Dialogue, DialogueEvent};
use reprise_schema::{Ending, Note};
use tracing::debug;

use crate::poll::Stop;
use crate::{CgcError, Crash, End};

/// The most bytes in one order, which is what a pipe holds.
const CHUNK: usize = 64 << 10;
/// The most bytes that a line carries each way.
const MAX_TRAFFIC: usize = 64 << 20;
/// The most bytes that programs may still transmit after we have hung up.
const MAX_AFTER_HANG_UP: usize = 64 << 10;
/// How long a program has to die of a signal.
const GRACE: Duration = Duration::from_secs(1);

/// The loader raises this when it cannot load a program.
const SIGABRT: u8 = 6;
/// As in the contest, this stops a program, and SIGALRM ends one that is out of time.
const SIGUSR1: u8 = 10;
const SIGALRM: u8 = 14;
const SIGKILL: u8 = 9;

/// The state of one line.
#[derive(Default)]
struct Traffic {
    unread: Vec<u8>,
    /// How much more the programs may transmit. `None` once they can or will not.
    allowance: Option<usize>,
    /// Whether either side has sent more than the limit.
    over_limit: bool,
    sent: usize,
    hung_up: bool,
}

/// Runs the guest of one session, and tracks its programs.
pub(crate) struct Supervisor<'a> {
    dialogue: Dialogue<'a>,
    limit: Duration,
    /// Whether the time limit has passed.
    pub expired: bool,
    /// The programs that were last signalled, and when any that survive get SIGKILL.
    pending_kill: Option<(Range<usize>, Duration)>,
    lines: [Traffic; 3],
    /// The programs' names: the challenge binaries, and then the PoV if it is a program.
    names: Vec<String>,
    /// How each program ended, once it has.
    pub ends: Vec<Option<End>>,
    /// The indices of the challenge binaries.
    pub set: Range<usize>,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        dialogue: Dialogue<'a>,
        names: Vec<String>,
        challenges: usize,
        limit: Duration,
    ) -> Self {
        let lines = Line::ALL.map(|_| Traffic {
            allowance: Some(MAX_TRAFFIC),
            ..Traffic::default()
        });
        Self {
            dialogue,
            limit,
            expired: false,
            pending_kill: None,
            lines,
            ends: vec![None; names.len()],
            names,
            set: 0..challenges,
        }
    }

    /// The time on the guest's clock.
    pub fn now(&self) -> Duration {
        self.dialogue.now()
    }

    pub fn send(&mut self, line: Line, bytes: &[u8]) {
        let traffic = &mut self.lines[line as usize];
        traffic.sent += bytes.len();
        if traffic.sent > MAX_TRAFFIC {
            traffic.over_limit = true;
            self.hang_up(line);
        } else if !traffic.hung_up {
            bytes
                .chunks(CHUNK)
                .for_each(|chunk| self.send_order(&RefereeMessage::Send(line, chunk)));
        }
    }

    /// Takes the bytes that have come on a line since the last call.
    pub fn take(&mut self, line: Line) -> Vec<u8> {
        mem::take(&mut self.lines[line as usize].unread)
    }

    pub fn within_limit(&self, line: Line) -> Result<(), Stop> {
        if self.lines[line as usize].over_limit {
            Err(Stop::OverLimit(MAX_TRAFFIC))
        } else {
            Ok(())
        }
    }

    /// Whether more bytes may come on a line.
    pub fn is_open(&self, line: Line) -> bool {
        matches!(
            self.lines[line as usize],
            Traffic {
                allowance: Some(_),
                hung_up: false,
                ..
            }
        )
    }

    /// Closes our end of a line. The programs still get all that was sent, and, as over TCP, their
    /// next few transmissions succeed.
    pub fn hang_up(&mut self, line: Line) {
        let traffic = &mut self.lines[line as usize];
        if !mem::replace(&mut traffic.hung_up, true) {
            traffic.allowance = traffic
                .allowance
                .map(|allowance| allowance.min(MAX_AFTER_HANG_UP));
            self.send_order(&RefereeMessage::End(line));
        }
    }

    pub fn have_ended(&self, programs: Range<usize>) -> bool {
        self.ends[programs].iter().all(Option::is_some)
    }

    /// Runs the guest until something happens, or until its clock reads `until`.
    pub fn step(&mut self, until: Duration) -> Result<(), CgcError> {
        if !self.expired && self.now() >= self.limit {
            debug!(limit = ?self.limit, "the session has reached its time limit");
            self.expired = true;
            self.kill(0..self.ends.len(), SIGALRM);
        }
        let now = self.now();
        if let Some((programs, _)) = self
            .pending_kill
            .take_if(|&mut (_, deadline)| now >= deadline)
        {
            self.signal(programs, SIGKILL);
        }
        let until = self
            .pending_kill
            .as_ref()
            .map_or(until, |&(_, deadline)| until.min(deadline));
        let until = if self.expired {
            until
        } else {
            until.min(self.limit)
        };
        match self.dialogue.listen(until)? {
            DialogueEvent::Nothing => Ok(()),
            DialogueEvent::Output(Stream::Stdout, bytes) => {
                self.handle_news(AgentMessage::Transmitted(Line::Set, &bytes))
            }
            DialogueEvent::Output(_, news) => {
                self.handle_news(postcard::from_bytes(&news).map_err(|_| CgcError::Garbled)?)
            }
            DialogueEvent::Ended(outcome) => Err(CgcError::Guest(outcome)),
        }
    }

    /// Stops the programs that are left.
    pub fn stop(&mut self) -> Result<(), CgcError> {
        let all = 0..self.ends.len();
        self.kill(all.clone(), SIGUSR1);
        while !self.have_ended(all.clone()) {
            self.step(Duration::MAX)?;
        }
        Ok(())
    }

    /// Adds the outcome and `notes` to the trace, and ends the run.
    pub fn close(mut self, notes: &[Note]) -> Result<(), CgcError> {
        let ends = self
            .names
            .iter()
            .zip(self.ends.iter().flatten())
            .map(|(name, end)| format!("{name} {end}"));
        let outcome = ("outcome".into(), Vec::from_iter(ends).join("; "));
        self.dialogue.note(&[&[outcome], notes].concat())?;
        debug!(at = ?self.now(), "finishing the session");
        self.send_order(&RefereeMessage::Finish);
        loop {
            match self.dialogue.listen(Duration::MAX)? {
                DialogueEvent::Ended(outcome) if outcome.ending == Ending::Exited(0) => {
                    return Ok(());
                }
                DialogueEvent::Ended(outcome) => return Err(CgcError::Guest(outcome)),
                _ => {}
            }
        }
    }

    fn handle_news(&mut self, news: AgentMessage) -> Result<(), CgcError> {
        match news {
            AgentMessage::Transmitted(line, bytes) => self.receive(line, bytes),
            AgentMessage::Closed(line) => self.lines[line as usize].allowance = None,
            AgentMessage::Exited { program, status } => {
                self.record_end(program, End::Exited(status))?
            }
            AgentMessage::Killed {
                program,
                signal: SIGUSR1,
                ..
            } => self.record_end(program, End::Stopped)?,
            AgentMessage::Killed {
                program,
                signal: SIGALRM,
                ..
            } => self.record_end(program, End::TimedOut)?,
            AgentMessage::Killed {
                program,
                signal,
                registers,
            } => {
                self.record_end(program, End::Killed(Crash { signal, registers }))?;
                if signal == SIGABRT {
                    return Err(CgcError::Unloadable(
                        self.names[usize::from(program)].clone(),
                    ));
                }
                if self.set.contains(&usize::from(program)) {
                    self.kill(self.set.clone(), SIGUSR1);
                }
            }
        }
        Ok(())
    }

    fn receive(&mut self, line: Line, bytes: &[u8]) {
        let traffic = &mut self.lines[line as usize];
        let Some(allowance) = traffic.allowance else {
            return;
        };
        traffic.allowance = allowance.checked_sub(bytes.len());
        traffic.over_limit |= traffic.allowance.is_none() && !traffic.hung_up;
        match traffic.allowance {
            None => self.send_order(&RefereeMessage::Refuse(line)),
            Some(_) if traffic.hung_up => {}
            Some(_) => traffic.unread.extend(bytes),
        }
    }

    /// Notes how a program ended. An agent that names an unknown program, or one twice, is garbled.
    fn record_end(&mut self, program: u8, end: End) -> Result<(), CgcError> {
        debug!(program, %end, "a program has ended");
        let place = self
            .ends
            .get_mut(usize::from(program))
            .filter(|known| known.is_none());
        place
            .map(|place| *place = Some(end))
            .ok_or(CgcError::Garbled)
    }

    /// Sends a signal now, and SIGKILL after a grace period. Sent at once, SIGKILL would overtake
    /// the first signal whenever that of a DECREE call is pending.
    fn kill(&mut self, programs: Range<usize>, signal: u8) {
        self.pending_kill = Some((programs.clone(), self.now() + GRACE));
        self.signal(programs, signal);
    }

    fn signal(&mut self, programs: Range<usize>, signal: u8) {
        for program in programs {
            if self.ends[program].is_none() {
                self.send_order(&RefereeMessage::Kill {
                    program: program as u8,
                    signal,
                });
            }
        }
    }

    fn send_order(&mut self, send_order: &RefereeMessage) {
        self.dialogue
            .say(postcard::to_allocvec(send_order).expect("plain data can be encoded"));
    }
}
