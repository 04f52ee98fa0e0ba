//! Playing a poll's actions. The steps and their texts are cb-replay's.

mod failure;
mod inbox;

use std::collections::HashMap;

use failure::Failure;
use inbox::Inbox;
use regex_automata::Anchored;

use crate::poll::action::{
    Action, Echo, Expected, Extract, Piece, Read, TYPE1_VARIABLES, TYPE2_VARIABLES, Until,
};
use crate::poll::pattern::{Match, Pattern};
use crate::poll::{Claim, Connection, Entry, Negotiator, Poll, Stop, Transcript};

/// The connection's deadline does not cover the work that a poll does by itself, so that work has
/// these bounds.
const MAX_BYTES: usize = 256 << 20;
const MAX_PATTERN_STEPS: usize = 1 << 30;
const MAX_ECHO: usize = 4 << 10;

/// Runs the actions in order. A failure ends a poll, but a `cfepov` goes on unless it is fatal.
pub fn play(
    poll: &Poll,
    connection: &mut dyn Connection,
    mut referee: Option<&mut dyn Negotiator>,
) -> Transcript {
    let lenient = poll.claim.is_some();
    let mut player = Player {
        lenient,
        ..Player::default()
    };
    for &(line, ref action) in &poll.actions {
        if let Err(Failure { text, notes, fatal }) = player.act(action, connection, &mut referee) {
            player.entries.push(Entry::Failed { text, line, notes });
            if fatal || !lenient {
                break;
            }
        }
    }
    Transcript(player.entries)
}

/// The state of a poll while it is played.
#[derive(Default)]
struct Player {
    /// Whether to act as the final's compiled PoVs did: a mismatch stops nothing, and `assign`
    /// searches the whole read.
    lenient: bool,
    variables: HashMap<String, Vec<u8>>,
    inbox: Inbox,
    entries: Vec<Entry>,
    /// How many bytes have been sent, or put into variables.
    bytes: usize,
    pattern_steps: usize,
}

impl Player {
    fn record_pass(&mut self, text: impl Into<String>) {
        self.entries.push(Entry::Passed(text.into()));
    }

    fn act(
        &mut self,
        action: &Action,
        connection: &mut dyn Connection,
        referee: &mut Option<&mut dyn Negotiator>,
    ) -> Result<(), Failure> {
        match (action, referee) {
            (Action::Read(read), _) => self.read(read, connection)?,
            (Action::Write(pieces, echo), _) => {
                let bytes = self.join(pieces)?;
                self.echo(*echo, "sending:", &bytes);
                connection
                    .send(&bytes)
                    .map_err(|stop| Failure::stop(stop, "write"))?;
                self.record_pass(format!("write: sent {} bytes", bytes.len()));
            }
            (Action::Declare(name, pieces), _) => {
                let value = self.join(pieces)?;
                self.variables.insert(name.clone(), value);
                self.record_pass(format!("set values: '{name}'"));
            }
            (Action::Delay(time), _) => {
                // Sleeping takes no challenge, so only the deadline can fail it.
                if connection.pause(*time) == Err(Stop::TimedOut) {
                    return Err(Failure::stop(Stop::TimedOut, "delay"));
                }
                self.record_pass(format!("slept {:.6}", time.as_secs_f64()));
            }
            (Action::Negotiate(claim), Some(referee)) => self.negotiate(*claim, *referee)?,
            (Action::Submit(name), Some(referee)) => {
                let unset = || Failure::new(format!("submit failed: {name} is not set"));
                referee.submit(self.variables.get(name).ok_or_else(unset)?);
                self.record_pass(format!("submitted {name}"));
            }
            (_, None) => return Err(Failure::fatal("negotiation failed: a poll has no referee")),
        }
        Ok(())
    }

    fn negotiate(&mut self, claim: Claim, referee: &mut dyn Negotiator) -> Result<(), Failure> {
        let (number, names, answer): (_, &[_], _) = match claim {
            Claim::Type1 {
                ip_mask,
                register_mask,
                register,
            } => (
                1,
                &TYPE1_VARIABLES,
                referee
                    .type1(ip_mask, register_mask, register)
                    .map(Vec::from),
            ),
            Claim::Type2 => (2, &TYPE2_VARIABLES, referee.type2().map(Vec::from)),
        };
        let answer = answer.ok_or(Failure::fatal("negotiation failed: the referee refused"))?;
        let values = answer.iter().map(|value| value.to_le_bytes().to_vec());
        self.variables
            .extend(names.iter().map(ToString::to_string).zip(values));
        self.record_pass(format!("negotiated type {number}"));
        Ok(())
    }

    fn read(&mut self, read: &Read, connection: &mut dyn Connection) -> Result<(), Failure> {
        let bytes = match &read.until {
            Until::Delimiter(delimiter) => self.inbox.read_through(delimiter, connection)?,
            Until::Length(length) => self.inbox.read_exact(*length, connection)?,
            Until::LengthIn(name) => {
                let length = self
                    .variable(name)
                    .first_chunk()
                    .map(|&length| u32::from_le_bytes(length));
                let length = length.ok_or(Failure::new(format!(
                    "recv failed: {name} has under 4 bytes"
                )))?;
                self.inbox.read_exact(length as usize, connection)?
            }
        };
        if !matches!(read.until, Until::Delimiter(_)) {
            self.record_pass("read length");
        }
        self.echo(read.echo, "received", &bytes);
        let matched = read.expected.iter().try_fold(&bytes[..], |rest, expected| {
            let length = self.expect(expected, read.invert, rest)?;
            Ok(rest.get(length..).unwrap_or_default())
        });
        if (matched.is_ok() || self.lenient)
            && let Some((name, extract)) = &read.assign
        {
            self.assign(name, extract, &bytes)?;
        }
        matched.map(drop)
    }

    /// Checks one expectation at the start of `rest`. Returns how many bytes it covers.
    fn expect(&mut self, expected: &Expected, invert: bool, rest: &[u8]) -> Result<usize, Failure> {
        let not = if invert { "not " } else { "" };
        let (text, length) = match expected {
            Expected::Piece(piece) => {
                let mut text = format!("match: {not}string");
                let value = self.value(piece);
                if let Piece::Variable(name, _) = piece {
                    text += &format!(" (expanded from '{name}')");
                }
                if rest.starts_with(value) == invert {
                    return Err(Failure::new(text).with_comparison(value, rest));
                }
                (text, value.len())
            }
            Expected::Pattern(pattern) => {
                let text = format!("match: {not}pcre");
                let found = self.find(pattern, rest, Anchored::Yes)?;
                if found.is_some() == invert {
                    return Err(mismatch(&text, pattern, rest));
                }
                (text, found.map_or(0, |found| found.end))
            }
        };
        self.record_pass(text);
        Ok(length)
    }

    fn assign(&mut self, name: &str, extract: &Extract, bytes: &[u8]) -> Result<(), Failure> {
        let value = match extract {
            Extract::Slice(slice) => slice.of(bytes),
            Extract::Group(pattern) => {
                let found = self.find(
                    pattern,
                    bytes,
                    if self.lenient {
                        Anchored::No
                    } else {
                        Anchored::Yes
                    },
                )?;
                let found = found.ok_or_else(|| mismatch("match failed", pattern, bytes))?;
                &bytes[found
                    .group
                    .ok_or_else(|| mismatch("match group unavailable", pattern, bytes))?]
            }
        };
        self.count_bytes(value.len())?;
        self.variables.insert(name.into(), value.into());
        self.record_pass(format!("set {name}"));
        Ok(())
    }

    fn find(
        &mut self,
        pattern: &Pattern,
        bytes: &[u8],
        anchored: Anchored,
    ) -> Result<Option<Match>, Failure> {
        self.pattern_steps += pattern.cost(bytes);
        if self.pattern_steps > MAX_PATTERN_STEPS {
            return Err(Failure::fatal(format!(
                "the poll's patterns could take over {MAX_PATTERN_STEPS} steps"
            )));
        }
        Ok(pattern.find(bytes, anchored))
    }

    fn variable(&self, name: &str) -> &[u8] {
        self.variables.get(name).map_or(&[], Vec::as_slice)
    }

    fn value<'a>(&'a self, piece: &'a Piece) -> &'a [u8] {
        match piece {
            Piece::Data(bytes) => bytes,
            Piece::Variable(name, slice) => slice.of(self.variable(name)),
        }
    }

    fn join(&mut self, pieces: &[Piece]) -> Result<Vec<u8>, Failure> {
        self.count_bytes(pieces.iter().map(|piece| self.value(piece).len()).sum())?;
        Ok(pieces
            .iter()
            .map(|piece| self.value(piece))
            .collect::<Vec<_>>()
            .concat())
    }

    fn count_bytes(&mut self, bytes: usize) -> Result<(), Failure> {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES {
            return Err(Failure::fatal(format!(
                "the poll sends and stores over {} MiB",
                MAX_BYTES >> 20
            )));
        }
        Ok(())
    }

    fn echo(&mut self, echo: Echo, verb: &str, bytes: &[u8]) {
        let shown = &bytes[..bytes.len().min(MAX_ECHO)];
        let more = if shown.len() < bytes.len() { "..." } else { "" };
        self.entries.push(Entry::Echo(match echo {
            Echo::No => return,
            Echo::Hex => format!("{verb} {}{more}", hex::encode(shown)),
            Echo::Ascii => format!("{verb} '{}'{more}", shown.escape_ascii()),
        }));
    }
}

fn mismatch(text: &str, pattern: &Pattern, bytes: &[u8]) -> Failure {
    Failure::new(text)
        .with_bytes("pattern", pattern.text.as_bytes())
        .with_bytes("data", bytes)
}
