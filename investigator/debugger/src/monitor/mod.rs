//! The monitor commands: all that a session can do, for a client that knows nothing of going
//! backwards.

mod syntax;

use clap::Parser;
use iced_x86::Register;
use reprise_evidence::{Bookmark, BookmarkError};
use reprise_introspect::WaitStatus;
use reprise_pc::VirtAddr;
use reprise_pc::cpu::paging::Walk;
use reprise_replayer::Place;
use syntax::{Command, Operand, Trap, Value};
use tracing::debug;

use crate::Direction::Backward;
use crate::{
    DebugError, Interrupt, Process, Result, Session, Stop, Stops, Subject, Watchpoint, refusal,
};

pub(crate) struct Monitor<'m, 'a> {
    pub session: &'m mut Session<'a>,
    /// The client's own.
    pub stops: &'m Stops,
    pub stays: &'m mut bool,
    pub interrupt: Interrupt<'m>,
}

fn list_bookmark(
    Bookmark {
        name,
        at,
        pid,
        alert,
        note,
    }: &Bookmark,
) -> String {
    let pid = pid.map_or("-".into(), |pid| pid.to_string());
    let alert = if *alert { "ALERT: " } else { "" };
    format!("{name:<16} {at:>12} {pid:>5}  {alert}{note}")
        .trim_end()
        .into()
}

fn list_process(
    Process {
        pid,
        name,
        first,
        word,
        is_decree,
        status,
        ..
    }: &Process,
) -> String {
    let kind = if *is_decree {
        "DECREE".into()
    } else {
        format!("{}-bit", 8 * word)
    };
    let ending = status.map_or(String::new(), |status| format!(", {}", WaitStatus(status)));
    format!("{pid:>5} {name:<15} {kind}, from {first}{ending}")
}

impl Monitor<'_, '_> {
    /// Returns the lines to print, which may hold the guest's text. After an error, the session is
    /// where it was.
    pub fn run(mut self, line: &str) -> Vec<String> {
        debug!(?line, "running a monitor command");
        let words = line
            .split_whitespace()
            .chain(line.trim().is_empty().then_some("help"));
        let command = match Command::try_parse_from(words) {
            Ok(command) => command,
            Err(error) => {
                return error
                    .to_string()
                    .lines()
                    .filter(|line| !line.is_empty())
                    .map(String::from)
                    .collect();
            }
        };
        let at = self.session.at;
        let thread = self.session.thread;
        self.obey(command).unwrap_or_else(|error| {
            self.session.at = at;
            self.session.thread = thread;
            vec![format!("error: {error}")]
        })
    }

    fn obey(&mut self, command: Command) -> Result<Vec<String>> {
        let view = self.session.view;
        let mut lines = Vec::new();
        let Self {
            session, interrupt, ..
        } = self;
        let mut stop = Stop::Stepped;
        match command {
            Command::Where => {}
            Command::Reverse { stops: more } => {
                let mut stops = Stops {
                    thread: None,
                    ..self.stops.clone()
                };
                for trap in more {
                    match trap {
                        Trap::Break(address) => drop(stops.breakpoints.insert(address)),
                        Trap::Watch(watchpoint) => stops.watchpoints.push(watchpoint),
                    }
                }
                if stops.watchpoints.len() > Watchpoint::SLOTS {
                    return Err(refusal(format!(
                        "give at most {} watchpoints",
                        Watchpoint::SLOTS
                    )));
                }
                stop = session.resume(Backward, None, &stops, interrupt)?;
            }
            Command::Back => {
                stop =
                    session.resume(Backward, Some(session.thread), &Stops::default(), interrupt)?
            }
            Command::BackOver => stop = session.back_over(interrupt)?,
            Command::BackTo { address } => {
                let stops = Stops {
                    breakpoints: [VirtAddr(address)].into(),
                    ..Stops::default()
                };
                stop = self.back_to(&stops, "that address was not run before now")?;
            }
            Command::Caller => session.back_to_caller(interrupt)?,
            Command::LastWrite(Value {
                place: Operand::Register(register),
                ..
            }) if register.is_ip() => {
                return self.obey(Command::Back);
            }
            Command::LastWrite(Value {
                place: Operand::Register(register),
                ..
            }) => session.back_to_write_of(register, interrupt)?,
            Command::LastWrite(Value {
                place: Operand::Memory(base, distance),
                length,
            }) => {
                let (address, length) = self.span(base, distance, length)?;
                let stops = Stops {
                    watchpoints: vec![Watchpoint::on_writes(address, length)],
                    ..Stops::default()
                };
                stop = self.back_to(&stops, &format!("nothing wrote to {address} before now"))?;
            }
            Command::Origin(value) => return self.origin(value),
            Command::User => session.run_to_user(interrupt)?,
            Command::Start => session.go_to(*session.span.start())?,
            Command::End => session.go_to(*session.span.end())?,
            Command::Fault => lines.push(self.fault()?),
            Command::Goto { place } => lines.extend(self.go_to(&place)?),
            Command::Bookmark { name, note } => {
                let at = session.at;
                let pid = session.subject.process().map(|process| process.pid);
                let bookmark = Bookmark {
                    name,
                    at,
                    pid,
                    alert: false,
                    note: note.join(" "),
                };
                return Ok(session
                    .bookmarks
                    .add(bookmark.clone())
                    .map(|()| vec![list_bookmark(&bookmark)])?);
            }
            Command::Bookmarks => {
                return Ok(session.bookmarks()?.iter().map(list_bookmark).collect());
            }
            Command::Forget { name } => return session.forget(&name).map(|()| lines),
            Command::Processes => {
                return Ok(session.survey.processes.iter().map(list_process).collect());
            }
            Command::Process { process } => {
                // To name the one that is followed is to ask for its next program.
                let next = session
                    .survey
                    .successor(&session.subject)
                    .filter(|next| process == next.pid.to_string());
                let process =
                    next.map_or_else(|| session.find_process(&process, session.at), Ok)?;
                session.follow(Subject::Process(process.clone()), session.at)?;
            }
            Command::Machine => session.follow(Subject::Machine, session.at)?,
            Command::Stay => {
                *self.stays = true;
                return Ok(lines);
            }
        }
        match stop {
            Stop::End(direction) => lines.push(self.session.describe_end(direction)),
            Stop::Interrupted => return Err(DebugError::Interrupted(self.session.at)),
            _ => {}
        }
        lines.push(self.session.describe()?);
        lines.extend(
            (self.session.view != view)
                .then(|| "the registers and symbols come with the next connection".into()),
        );
        Ok(lines)
    }

    fn back_to(&mut self, stops: &Stops, otherwise: &str) -> Result<Stop> {
        match self.session.resume(Backward, None, stops, self.interrupt)? {
            Stop::End(_) => Err(refusal(otherwise)),
            stop => Ok(stop),
        }
    }

    fn span(
        &mut self,
        base: Option<Register>,
        distance: u64,
        length: Option<u64>,
    ) -> Result<(VirtAddr, u64)> {
        let cpu = self.session.registers(self.session.thread)?.cpu;
        let word = self.session.subject.word();
        let address = base
            .map_or(0, |base| cpu.gpr[base.full_register().number()])
            .wrapping_add(distance);
        Ok((
            VirtAddr(address & u64::MAX >> (64 - 8 * word)),
            length.unwrap_or(word.into()),
        ))
    }

    fn fault(&mut self) -> Result<String> {
        let session = &mut *self.session;
        let signal = session
            .subject
            .process()
            .and_then(|process| WaitStatus(process.status?).signal());
        if let Some(alert) = session.first_alert()? {
            session
                .go_to_bookmark(&alert)
                .map(|()| list_bookmark(&alert))
        } else if let Some(signal) = signal {
            session
                .go_to(*session.span.end())
                .map(|()| format!("{} is killed by {signal}", session.subject))
        } else {
            Err(refusal(format!(
                "there is no alert, and no signal kills {}",
                session.subject
            )))
        }
    }

    fn go_to(&mut self, place: &str) -> Result<Option<String>> {
        let session = &mut *self.session;
        let Ok(at) = place.parse() else {
            let bookmark = session
                .bookmarks()?
                .into_iter()
                .find(|bookmark| bookmark.name == place);
            let bookmark = bookmark.ok_or_else(|| BookmarkError::Unknown(place.into()))?;
            return session
                .go_to_bookmark(&bookmark)
                .map(|()| Some(list_bookmark(&bookmark)));
        };
        let at = session.count_of(at)?;
        session.stretch_at(at)?;
        session.go_to(at)?;
        Ok((session.at != at)
            .then(|| format!("{} does not run at instruction {at}", session.subject)))
    }

    fn origin(&mut self, Value { place, length }: Value) -> Result<Vec<String>> {
        let word = self.session.subject.word();
        let places: Vec<_> = match place {
            Operand::Register(_) if !self.session.registers(self.session.thread)?.is_running => {
                return Err(refusal(
                    "this thread is in the kernel; step it to where it runs",
                ));
            }
            Operand::Register(register) if register.is_ip() => Place::pc(word),
            Operand::Register(register) if register.is_xmm() => (0..16)
                .map(|byte| Place::Vector(register.number() as u8, byte))
                .collect(),
            Operand::Register(high) if (Register::AH..=Register::BH).contains(&high) => {
                vec![Place::General(high.full_register().number() as u8, 1)]
            }
            Operand::Register(register) => Place::general(
                register.full_register().number(),
                word.min(register.size() as u8),
            ),
            Operand::Memory(base, distance) => {
                let (start, length) = self.span(base, distance, length)?;
                self.session.look(|view, _| {
                    let place = |address: VirtAddr| {
                        let target = Walk::new(view.ram, view.cpu.cr3, address)
                            .target()
                            .filter(|_| address.is_canonical());
                        target
                            .map(Place::Memory)
                            .ok_or_else(|| refusal(format!("{address} is not in memory here")))
                    };
                    (0..length)
                        .map(|offset| place(start + offset))
                        .collect::<Result<_>>()
                })??
            }
        };
        let (bookmarks, more) = self.session.trace_origin(&places, self.interrupt)?;
        let more = (more > 0).then(|| format!("and {more} earlier steps, which get no bookmarks"));
        Ok(bookmarks.iter().map(list_bookmark).chain(more).collect())
    }
}
