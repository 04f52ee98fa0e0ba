//! The SQL statements whose syntax the request had a say in.

use std::ops::Range;

use reprise_pass::bits::gpr::RSP;
use reprise_pass::structures::TaskStruct;
use reprise_pass::{Fault, Guest, VirtAddr};
use rustc_hash::FxHashMap;

use super::labels::{Labels, TEXT_BUDGET, read};
use super::syntax::sql::{self, Dialect, Syntax};
use super::syntax::wire;
use super::text::Text;
use crate::site::{Code, Site};

/// Where a statement can be seen in a library. The text is the second argument of each.
const FUNCTIONS: [(&str, Function); 6] = [
    ("sqlite3_exec", Function::Execute),
    ("sqlite3_prepare", Function::Prepare),
    ("sqlite3_prepare_v2", Function::Prepare),
    ("sqlite3_prepare_v3", Function::Prepare),
    ("SSL_write", Function::Encrypt),
    ("SSL_write_ex", Function::Encrypt),
];

#[derive(Clone, Copy)]
enum Function {
    Execute,
    Prepare,
    Encrypt,
}

pub struct Statement {
    /// The call that handed it over. Its task is the first thread of the process.
    pub call: Site,
    pub text: Text,
    pub address: u64,
    pub syntax: Syntax,
    pub database: Database,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Database {
    /// SQLite, in the same process.
    Library,
    /// A server, by the inode number of the client's socket.
    Server(u64),
    /// A server, which this thread will write to once it has encrypted the statement.
    Unsent { tid: u32 },
}

#[derive(Default)]
pub struct Statements {
    /// In the order in which they were made.
    pub all: Vec<Statement>,
    /// By process and address.
    functions: FxHashMap<(u32, VirtAddr), Function>,
}

impl Statements {
    pub fn addresses(&self) -> impl Iterator<Item = VirtAddr> {
        self.functions.keys().map(|&(_, address)| address)
    }

    /// Finds the functions in what a process has mapped.
    pub fn scan(&mut self, task: TaskStruct, guest: &Guest) -> Result<(), Fault> {
        let pid = task.describe()?.pid;
        self.functions.retain(|&(other, _), _| other != pid);
        let (Some(memory), Some(mm)) = (guest.memory(), task.mm()?) else {
            return Ok(());
        };
        for mapping in mm.mappings()? {
            if !mapping.permissions()?.execute || mapping.file()?.is_none() {
                continue;
            }
            let Ok(program) = memory.program(mapping) else {
                continue;
            };
            let mapped = mapping.start()?..mapping.end()?;
            let file_start = mapped.start + mapping.offset()?.wrapping_neg();
            let found = program.symbols().filter_map(|(name, linked)| {
                let &(_, function) = FUNCTIONS.iter().find(|it| it.0.as_bytes() == name)?;
                let address = file_start + program.offset_of(linked.start)?;
                mapped
                    .contains(&address)
                    .then_some(((pid, address), function))
            });
            self.functions.extend(found.take(FUNCTIONS.len()));
        }
        Ok(())
    }

    /// The running process is about to run the instruction at one of the addresses.
    pub fn reach(
        &mut self,
        address: VirtAddr,
        task: TaskStruct,
        guest: &Guest,
        labels: &mut Labels,
    ) -> Result<(), Fault> {
        let thread = task.describe()?;
        let function = self.functions.get(&(thread.pid, address));
        let Some(&function) = function.filter(|_| guest.cpu.bitness() == 64) else {
            return Ok(());
        };
        let leader = task.leader()?.describe()?;
        let caller = || Site {
            at: guest.at,
            task: Some(leader.clone()),
            code: Code::at(
                VirtAddr(guest.user_word(VirtAddr(guest.cpu.gpr[RSP]), 8)),
                guest,
            ),
        };
        let start = guest.argument(1);
        // A negative length means that the text ends at its first zero.
        let length = guest.argument(2) as u32;
        let longest = match function {
            Function::Execute => TEXT_BUDGET,
            Function::Prepare => length as usize,
            Function::Encrypt => {
                let buffer = start..start.saturating_add(length.into());
                let database = Database::Unsent { tid: thread.tid };
                self.add_messages(&[buffer], database, caller, guest, labels);
                return Ok(());
            }
        };
        if let Some(text) = labels.string(guest, start, longest)
            && let Some(syntax) = sql::judge(&text.bytes, &text.is_input(), Dialect::Sqlite)
        {
            self.all.push(Statement {
                call: caller(),
                text,
                address: start,
                syntax,
                database: Database::Library,
            });
        }
        Ok(())
    }

    /// A thread writes to the socket that has this inode number.
    pub fn send(&mut self, tid: u32, socket: u64) {
        for statement in &mut self.all {
            if statement.database == (Database::Unsent { tid }) {
                statement.database = Database::Server(socket);
            }
        }
    }

    /// These buffers of the running process may hold messages to a server.
    pub fn add_messages(
        &mut self,
        buffers: &[Range<u64>],
        database: Database,
        call: impl Fn() -> Site,
        guest: &Guest,
        labels: &mut Labels,
    ) {
        let sent = read(guest, buffers, TEXT_BUDGET);
        let Some((dialect, spans)) = wire::statements(&sent) else {
            return;
        };
        let text = labels.text(guest, buffers, &sent);
        // If the framing is the request's too, this process only relays what a client says.
        let Some(whole) = text.filter(|text| text.sources[0].is_none()) else {
            return;
        };
        let injected = spans.into_iter().find_map(|span| {
            let text = Text {
                bytes: whole.bytes[span.clone()].into(),
                sources: whole.sources[span].into(),
            };
            Some(Statement {
                syntax: sql::judge(&text.bytes, &text.is_input(), dialect)?,
                call: call(),
                text,
                address: buffers[0].start,
                database,
            })
        });
        self.all.extend(injected);
    }
}
