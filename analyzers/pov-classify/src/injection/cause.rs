//! Which of the things that a request had a say in bear on the flag's journey.

use super::Stream;
use super::commands::Command;
use super::opening::{Escape, Opening};
use super::statements::{Database, Statement};
use super::syntax::{shell, sql};
use super::text::{Text, shown};
use super::watcher::{Source, Watcher};
use crate::explain::{Diagnosis, Flaw};
use crate::service::Hop;
use crate::site::Site;

pub enum Cause<'a> {
    /// With the hop of a process that descends from it.
    Command(&'a Command, &'a Hop),
    Statement {
        statement: &'a Statement,
        /// Whether the flag was seen to come from that database.
        is_certain: bool,
    },
    Path(&'a Opening),
}

impl Watcher<'_> {
    /// Goes by the hops up to this position.
    ///
    /// One injection may lead to another, or to a path, as when a statement runs a program. So the
    /// cause is the earliest injection.
    pub fn cause(&self, until: u64) -> Option<Cause<'_>> {
        let hops = Vec::from_iter(self.hops.iter().filter(|(hop, _)| hop.site.at <= until));
        let commands = hops.iter().filter_map(|(hop, source)| {
            let command = self.commands.ancestry(hop.site.pid()?)?.command.as_ref()?;
            // More words are harmless to most commands, unless one of them names the flag's file.
            let bears =
                command.syntax != Some(shell::Syntax::WordBreak) || source.opening().is_some();
            let at = command.call.at;
            (bears && at <= hop.site.at).then_some((at, Cause::Command(command, hop)))
        });
        let statements = self.statements.all.iter().filter_map(|statement| {
            let cause = Cause::Statement {
                statement,
                is_certain: bearing(statement, &hops)?,
            };
            Some((statement.call.at, cause))
        });
        let injection = commands.chain(statements).min_by_key(|&(at, _)| at);
        let path = || {
            let openings = hops.iter().filter_map(|(_, source)| source.opening());
            openings
                .min_by_key(|it| it.escape.is_none())
                .map(Cause::Path)
        };
        injection.map(|(_, cause)| cause).or_else(path)
    }

    pub fn diagnose(&self, cause: &Cause, stream: &Stream) -> Diagnosis {
        let diagnosis = |site: &Site, flaw, text: &Text, address, facts: String| {
            let inputs = stream.inputs(text);
            let facts = format!("{} {facts}; the input is {inputs}", site.program());
            Diagnosis {
                key: Some(format!("{}: {}", site.program(), text.prefix())),
                address,
                is_cut: self.labels.is_cut,
                ..Diagnosis::new(site.clone(), flaw, facts, inputs)
            }
        };
        match *cause {
            Cause::Command(command, hop) => {
                let text = shown(&command.text.bytes);
                let taker = &hop.program;
                let deed = match command.syntax {
                    Some(syntax) => format!(
                        "runs the shell command `{text}`, in which client input is parsed as {}",
                        syntax.description()
                    ),
                    None => format!("runs the program `{text}`, which client input chose"),
                };
                let (flaw, why) = match command.author {
                    Some(_) => (Flaw::CommandInjection, ""),
                    None => (
                        Flaw::Unknown,
                        "; that shell was already running commands before this request",
                    ),
                };
                let site = Site {
                    task: command.author.clone().or(command.call.task.clone()),
                    ..command.call.clone()
                };
                let facts = format!("{deed}, and so {taker} gets the flag{why}");
                diagnosis(&site, flaw, &command.text, command.address, facts)
            }
            Cause::Statement {
                statement,
                is_certain,
            } => {
                let Statement {
                    call,
                    text,
                    address,
                    ..
                } = statement;
                Diagnosis {
                    is_certain,
                    ..diagnosis(call, Flaw::SqlInjection, text, *address, deed(statement))
                }
            }
            Cause::Path(opening) => {
                let (flaw, how) = match opening.escape {
                    _ if opening.is_in_code => {
                        (Flaw::Unknown, "is part of what looks like code there")
                    }
                    Some(Escape::Parent) => {
                        (Flaw::Path, "escapes its directory with `..` in the request")
                    }
                    Some(Escape::Absolute) => (Flaw::Path, "is an absolute path"),
                    // That is a file server's job. The fault may lie in how the flag came there.
                    None => (Flaw::Unknown, "stays within its directory"),
                };
                let ancestry = opening.call.pid().and_then(|it| self.commands.ancestry(it));
                let starter = ancestry.and_then(|it| it.starter.as_ref());
                let starter =
                    starter.map(|task| format!("; the program was started by {}", task.comm));
                let facts = format!(
                    "opens the flag's file as `{}`, a name that comes from client input and \
                     {how}{}",
                    shown(&opening.name.bytes),
                    starter.unwrap_or_default()
                );
                let Opening {
                    call,
                    name,
                    address,
                    ..
                } = opening;
                diagnosis(call, flaw, name, *address, facts)
            }
        }
    }

    /// An injection that was seen, and that the flag's journey does not tie to the leak.
    pub fn aside(&self) -> Option<String> {
        let statement = self.statements.all.first()?;
        Some(format!(
            "{} {}, but the flag was not seen to come from that database",
            statement.call.program(),
            deed(statement)
        ))
    }
}

fn deed(statement: &Statement) -> String {
    format!(
        "issues the SQL statement `{}`, in which client input is parsed as {}",
        shown(&statement.text.bytes),
        statement.syntax.description()
    )
}

/// If the flag may have come from the statement's database after it, whether that is certain.
fn bearing(statement: &Statement, hops: &[&(&Hop, Source)]) -> Option<bool> {
    let pid = statement.call.pid();
    let own = hops.iter().filter(|(hop, _)| hop.site.pid() == pid);
    let mut later = own
        .clone()
        .filter(|(hop, _)| hop.site.at > statement.call.at);
    match statement.database {
        Database::Server(socket) => later
            .any(|(_, source)| matches!(*source, Source::Socket(other) if other == socket))
            .then_some(true),
        Database::Library => {
            later.next()?;
            let mut reads = own.filter(|(hop, _)| !hop.is_write).peekable();
            // SQLite reads nothing if the page is in its cache.
            let may_be_cached = reads.peek().is_none() && statement.syntax != sql::Syntax::Word;
            let is_read = reads.any(
                |(_, source)| matches!(source, Source::File { is_database, .. } if *is_database),
            );
            (is_read || may_be_cached).then_some(is_read)
        }
        Database::Unsent { .. } => None,
    }
}
