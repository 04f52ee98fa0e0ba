//! The referee's hold on the guest: the lines to its programs, their lives, and the time limit.

use std::mem;
use std::ops::Range;
use std::time::Duration;

use reprise_guest::protocol::{Line, News, Order};
use reprise_pc::abi::Stream;
use reprise_recorder::{Dialogue, Heard};
use reprise_schema::{Ending, Note};
use tracing::debug;

use crate::poll::Stop;
use crate::{CgcError, Crash, End};

/// The most in one order: what a pipe holds.
const CHUNK: usize = 64 << 10;
/// What a line carries each way before it breaks, and what programs may transmit after we have hung
/// up.
const MAX_TRAFFIC: usize = 64 << 20;
const MAX_UNHEARD: usize = 64 << 10;
/// How long a program has to die of a signal.
const GRACE: Duration = Duration::from_secs(1);

/// The loader's, when it cannot load.
const SIGABRT: u8 = 6;
/// Ours, as they were the contest's.
const SIGUSR1: u8 = 10;
const SIGALRM: u8 = 14;
const SIGKILL: u8 = 9;

#[derive(Default)]
struct Traffic {
    unread: Vec<u8>,
    /// How much more the programs may transmit. `None` once they can or will not.
    allowance: Option<usize>,
    /// One side or the other has sent more than the limit.
    spent: bool,
    sent: usize,
    hung_up: bool,
}

pub(crate) struct Link<'a> {
    dialogue: Dialogue<'a>,
    limit: Duration,
    pub expired: bool,
    /// Programs that have been signalled, and when they get SIGKILL if they have blocked that.
    doomed: Option<(Range<usize>, Duration)>,
    lines: [Traffic; 3],
    /// Of the challenge binaries, and then perhaps of the PoV.
    names: Vec<String>,
    pub ends: Vec<Option<End>>,
    pub set: Range<usize>,
}

impl<'a> Link<'a> {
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
            doomed: None,
            lines,
            ends: vec![None; names.len()],
            names,
            set: 0..challenges,
        }
    }

    pub fn now(&self) -> Duration {
        self.dialogue.now()
    }

    pub fn send(&mut self, line: Line, bytes: &[u8]) {
        let traffic = &mut self.lines[line as usize];
        traffic.sent += bytes.len();
        if traffic.sent > MAX_TRAFFIC {
            traffic.spent = true;
            self.hang_up(line);
        } else if !traffic.hung_up {
            bytes
                .chunks(CHUNK)
                .for_each(|chunk| self.order(&Order::Send(line, chunk)));
        }
    }

    /// What has come since the last time.
    pub fn take(&mut self, line: Line) -> Vec<u8> {
        mem::take(&mut self.lines[line as usize].unread)
    }

    pub fn within_limit(&self, line: Line) -> Result<(), Stop> {
        if self.lines[line as usize].spent {
            Err(Stop::Spent(MAX_TRAFFIC))
        } else {
            Ok(())
        }
    }

    /// Whether more may come.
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

    /// The programs still get all that was sent. As over TCP, their next few transmissions succeed.
    pub fn hang_up(&mut self, line: Line) {
        let traffic = &mut self.lines[line as usize];
        if !mem::replace(&mut traffic.hung_up, true) {
            traffic.allowance = traffic
                .allowance
                .map(|allowance| allowance.min(MAX_UNHEARD));
            self.order(&Order::End(line));
        }
    }

    pub fn have_ended(&self, programs: Range<usize>) -> bool {
        self.ends[programs].iter().all(Option::is_some)
    }

    /// Runs the guest until something happens, or it is `until`.
    pub fn step(&mut self, until: Duration) -> Result<(), CgcError> {
        if !self.expired && self.now() >= self.limit {
            debug!(limit = ?self.limit, "the session has reached its time limit");
            self.expired = true;
            self.kill(0..self.ends.len(), SIGALRM);
        }
        let now = self.now();
        if let Some((programs, _)) = self.doomed.take_if(|&mut (_, deadline)| now >= deadline) {
            self.signal(programs, SIGKILL);
        }
        let until = self
            .doomed
            .as_ref()
            .map_or(until, |&(_, deadline)| until.min(deadline));
        match self.dialogue.listen(if self.expired {
            until
        } else {
            until.min(self.limit)
        })? {
            Heard::Nothing => Ok(()),
            Heard::Output(Stream::Stdout, bytes) => self.hear(News::Transmitted(Line::Set, &bytes)),
            Heard::Output(_, news) => {
                self.hear(postcard::from_bytes(&news).map_err(|_| CgcError::Garbled)?)
            }
            Heard::Ended(outcome) => Err(CgcError::Guest(outcome)),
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

    /// Ends the run, and its trace.
    pub fn close(mut self, notes: &[Note]) -> Result<(), CgcError> {
        let ends = self
            .names
            .iter()
            .zip(self.ends.iter().flatten())
            .map(|(name, end)| format!("{name} {end}"));
        self.dialogue.note(
            &[
                &[("outcome".into(), ends.collect::<Vec<_>>().join("; "))],
                notes,
            ]
            .concat(),
        )?;
        debug!(at = ?self.now(), "finishing the session");
        self.order(&Order::Finish);
        loop {
            match self.dialogue.listen(Duration::MAX)? {
                Heard::Ended(outcome) if outcome.ending == Ending::Exited(0) => return Ok(()),
                Heard::Ended(outcome) => return Err(CgcError::Guest(outcome)),
                _ => {}
            }
        }
    }

    fn hear(&mut self, news: News) -> Result<(), CgcError> {
        match news {
            News::Transmitted(line, bytes) => self.receive(line, bytes),
            News::Closed(line) => self.lines[line as usize].allowance = None,
            News::Exited { program, status } => self.bury(program, End::Exited(status))?,
            News::Killed {
                program,
                signal: SIGUSR1,
                ..
            } => self.bury(program, End::Stopped)?,
            News::Killed {
                program,
                signal: SIGALRM,
                ..
            } => self.bury(program, End::TimedOut)?,
            News::Killed {
                program,
                signal,
                registers,
            } => {
                self.bury(program, End::Killed(Crash { signal, registers }))?;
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
        traffic.spent |= traffic.allowance.is_none() && !traffic.hung_up;
        match traffic.allowance {
            None => self.order(&Order::Refuse(line)),
            Some(_) if traffic.hung_up => {}
            Some(_) => traffic.unread.extend(bytes),
        }
    }

    fn bury(&mut self, program: u8, end: End) -> Result<(), CgcError> {
        debug!(program, %end, "a program has ended");
        let place = self
            .ends
            .get_mut(usize::from(program))
            .filter(|known| known.is_none());
        place
            .map(|place| *place = Some(end))
            .ok_or(CgcError::Garbled)
    }

    /// SIGKILL must wait: sent at once, it would overtake the signal whenever a DECREE call's is
    /// pending.
    fn kill(&mut self, programs: Range<usize>, signal: u8) {
        self.doomed = Some((programs.clone(), self.now() + GRACE));
        self.signal(programs, signal);
    }

    fn signal(&mut self, programs: Range<usize>, signal: u8) {
        for program in programs {
            if self.ends[program].is_none() {
                self.order(&Order::Kill {
                    program: program as u8,
                    signal,
                });
            }
        }
    }

    fn order(&mut self, order: &Order) {
        self.dialogue
            .say(postcard::to_allocvec(order).expect("plain data can be encoded"));
    }
}
