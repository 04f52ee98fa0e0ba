//! The monitor commands. They offer all that a session can do, even to a client that knows nothing
//! of going backwards.

mod syntax;

use clap::Parser;
use iced_x86::Register;
use reprise_evidence::{Bookmark, BookmarkError};
use reprise_introspect::WaitStatus;
use reprise_pass::Place;
use reprise_pc::VirtAddr;
use reprise_pc::cpu::paging::Walk;
use syntax::{Command, Location, Operand, StopArgument};
use tracing::debug;

use crate::Direction::Backward;
use crate::{
    DebugError, Interrupt, Process, Result, Session, Stop, Stops, Subject, Watchpoint,
    request_error,
};

/// Runs one monitor command for a client.
pub(crate) struct Monitor<'m, 'a> {
    pub session: &'m mut Session<'a>,
    /// The breakpoints and watchpoints that the client has set.
    pub stops: &'m Stops,
    /// Set by `stay`, which makes the client's next move end at once.
    pub stay_put: &'m mut bool,
    pub interrupt: Interrupt<'m>,
}

fn format_bookmark(bookmark: &Bookmark) -> String {
    let Bookmark {
        name,
        at,
        pid,
        alert,
        note,
    } = bookmark;
    let pid = pid.map_or("-".into(), |pid| pid.to_string());
    let alert = if *alert { "ALERT: " } else { "" };
    format!("{name:<16} {at:>12} {pid:>5}  {alert}{note}")
        .trim_end()
        .into()
}

fn format_process(process: &Process) -> String {
    let Process {
        pid,
        name,
        first,
        word_size,
        is_decree,
        status,
        ..
    } = process;
    let kind = if *is_decree {
        "DECREE".into()
    } else {
        format!("{}-bit", 8 * word_size)
    };
    let ending = status.map_or(String::new(), |status| format!(", {}", WaitStatus(status)));
    format!("{pid:>5} {name:<15} {kind}, from {first}{ending}")
}

impl Monitor<'_, '_> {
    /// Runs one command line, and returns the lines to print, which may hold the guest's text.
    /// After an error, the session is where it was.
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
        self.execute(command).unwrap_or_else(|error| {
            self.session.at = at;
            self.session.thread = thread;
            vec![format!("error: {error}")]
        })
    }

    fn execute(&mut self, command: Command) -> Result<Vec<String>> {
        let subject_number = self.session.subject_number;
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
                for stop in more {
                    match stop {
                        StopArgument::Break(address) => drop(stops.breakpoints.insert(address)),
                        StopArgument::Watch(watchpoint) => stops.watchpoints.push(watchpoint),
                    }
                }
                if stops.watchpoints.len() > Watchpoint::SLOTS {
                    return Err(request_error(format!(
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
                stop = self.back_to(&stops, "that address was not executed before this point")?;
            }
            Command::Caller => session.back_to_caller(interrupt)?,
            Command::LastWrite(Location {
                place: Operand::Register(register),
                ..
            }) if register.is_ip() => {
                return self.execute(Command::Back);
            }
            Command::LastWrite(Location {
                place: Operand::Register(register),
                ..
            }) => session.back_to_write_of(register, interrupt)?,
            Command::LastWrite(Location {
                place: Operand::Memory(base, distance),
                length,
            }) => {
                let (address, length) = self.memory_range(base, distance, length)?;
                let stops = Stops {
                    watchpoints: vec![Watchpoint::on_writes(address, length)],
                    ..Stops::default()
                };
                stop = self.back_to(
                    &stops,
                    &format!("nothing wrote to {address} before this point"),
                )?;
            }
            Command::Origin(value) => return self.origin(value),
            Command::User => session.run_to_user(interrupt)?,
            Command::Start => session.go_to(*session.span.start())?,
            Command::End => session.go_to(*session.span.end())?,
            Command::Fault => lines.push(self.go_to_fault()?),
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
                    .map(|()| vec![format_bookmark(&bookmark)])?);
            }
            Command::Bookmarks => {
                return Ok(session.bookmarks()?.iter().map(format_bookmark).collect());
            }
            Command::Forget { name } => return session.forget(&name).map(|()| lines),
            Command::Processes => {
                return Ok(session
                    .overview
                    .processes
                    .iter()
                    .map(format_process)
                    .collect());
            }
            Command::Process { process } => {
                // Naming the process that is followed already means the next program that it runs.
                let next = session
                    .overview
                    .successor(&session.subject)
                    .filter(|next| process == next.pid.to_string());
                let process =
                    next.map_or_else(|| session.find_process(&process, session.at), Ok)?;
                session.follow(Subject::Process(process.clone()), session.at)?;
            }
            Command::Machine => session.follow(Subject::Machine, session.at)?,
            Command::Stay => {
                *self.stay_put = true;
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
            (self.session.subject_number != subject_number)
                .then(|| "reconnect the debugger to load the new registers and symbols".into()),
        );
        Ok(lines)
    }

    /// Continues backwards to one of `stops`, or fails with the message `if_not_found`.
    fn back_to(&mut self, stops: &Stops, if_not_found: &str) -> Result<Stop> {
        match self.session.resume(Backward, None, stops, self.interrupt)? {
            Stop::End(_) => Err(request_error(if_not_found)),
            stop => Ok(stop),
        }
    }

    /// Evaluates a memory operand to an address and a length, which is one word by default.
    fn memory_range(
        &mut self,
        base: Option<Register>,
        distance: u64,
        length: Option<u64>,
    ) -> Result<(VirtAddr, u64)> {
        let cpu = self.session.registers(self.session.thread)?.cpu;
        let word_size = self.session.subject.word_size();
        let address = base
            .map_or(0, |base| cpu.gpr[base.full_register().number()])
            .wrapping_add(distance);
        Ok((
            VirtAddr(address & u64::MAX >> (64 - 8 * word_size)),
            length.unwrap_or(word_size.into()),
        ))
    }

    /// Goes to the first alert, or else to the instruction at which a signal kills the process.
    fn go_to_fault(&mut self) -> Result<String> {
        let session = &mut *self.session;
        let signal = session
            .subject
            .process()
            .and_then(|process| WaitStatus(process.status?).signal());
        if let Some(alert) = session.first_alert()? {
            session
                .go_to_bookmark(&alert)
                .map(|()| format_bookmark(&alert))
        } else if let Some(signal) = signal {
            session
                .go_to(*session.span.end())
                .map(|()| format!("{} is killed by {signal}", session.subject))
        } else {
            Err(request_error(format!(
                "there is no alert, and no signal kills {}",
                session.subject
            )))
        }
    }

    /// Goes to a position, a time or a bookmark. Returns a line to print, if there is one.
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
                .map(|()| Some(format_bookmark(&bookmark)));
        };
        let at = session.count_of(at)?;
        session.stretch_at(at)?;
        session.go_to(at)?;
        Ok((session.at != at)
            .then(|| format!("{} does not run at instruction {at}", session.subject)))
    }

    /// Traces a register or memory to its origin, and lists the bookmarks that this leaves.
    fn origin(&mut self, Location { place, length }: Location) -> Result<Vec<String>> {
        let word_size = self.session.subject.word_size();
        let places: Vec<_> = match place {
            Operand::Register(_) if !self.session.registers(self.session.thread)?.is_running => {
                return Err(request_error(
                    "this thread is waiting in the kernel; step until it runs",
                ));
            }
            Operand::Register(register) if register.is_ip() => Place::pc(word_size),
            Operand::Register(register) if register.is_vector_register() => (0..register.size()
                as u8)
                .map(|byte| Place::Vector(register.number() as u8, byte))
                .collect(),
            Operand::Register(high) if (Register::AH..=Register::BH).contains(&high) => {
                vec![Place::General(high.full_register().number() as u8, 1)]
            }
            Operand::Register(register) => Place::general(
                register.full_register().number(),
                word_size.min(register.size() as u8),
            ),
            Operand::Memory(base, distance) => {
                let (start, length) = self.memory_range(base, distance, length)?;
                self.session.look(|view, _| {
                    let place = |address: VirtAddr| {
                        let target = Walk::new(view.ram, view.cpu.cr3, address)
                            .target()
                            .filter(|_| address.is_canonical());
                        target.map(Place::Memory).ok_or_else(|| {
                            request_error(format!("{address} is not in memory at this point"))
                        })
                    };
                    (0..length)
                        .map(|offset| place(start + offset))
                        .collect::<Result<_>>()
                })??
            }
        };
        let (bookmarks, more) = self.session.trace_origin(&places, self.interrupt)?;
        let more = (more > 0).then(|| format!("and {more} earlier steps, which get no bookmarks"));
        Ok(bookmarks.iter().map(format_bookmark).chain(more).collect())
    }
}
