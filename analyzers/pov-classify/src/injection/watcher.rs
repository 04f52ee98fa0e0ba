//! The pass that watches one request being served, up to the last hop of a flag that it moved.

use std::ops::Range;
use std::rc::Rc;

use reprise_pass::network::Arrival;
use reprise_pass::structures::{File, Opened, Structure, TaskStruct};
use reprise_pass::syscalls::Io;
use reprise_pass::syscalls::PATH_MAX;
use reprise_pass::{
    At, Event, Fault, Findings, Guest, Life, Pass, Rings, Subscriptions, SystemCall, VirtAddr,
    Watches,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::commands::Commands;
use super::labels::Labels;
use super::opening::Opening;
use super::statements::{Database, Statements};
use crate::service::Hop;
use crate::site::Site;

const PROT_EXEC: u64 = 4;
/// How the file of an SQLite database begins, and its write-ahead log.
const SQLITE_MAGICS: [&[u8]; 2] = [b"SQLite format 3\0", b"\x37\x7f\x06"];

/// What the call of a hop read from.
#[derive(Clone, Default)]
pub enum Source {
    #[default]
    Other,
    /// By its inode number.
    Socket(u64),
    File {
        is_database: bool,
        /// If the request chose its name.
        opening: Option<Rc<Opening>>,
    },
}

impl Source {
    pub fn opening(&self) -> Option<&Opening> {
        match self {
            Self::File { opening, .. } => opening.as_deref(),
            _ => None,
        }
    }
}

pub struct Watcher<'a> {
    /// The journey's hops within the window, each with its source once that has been seen.
    pub hops: Vec<(&'a Hop, Source)>,
    /// Those that are still to come.
    arrivals: &'a [Arrival],
    pub labels: Labels,
    pub commands: Commands,
    pub statements: Statements,
    /// By the address of each one's `struct file`.
    openings: FxHashMap<VirtAddr, Rc<Opening>>,
    /// The processes of the hops whose libraries have yet to be searched.
    unscanned: FxHashSet<u32>,
    /// Whether some of the kernel's memory could not be read.
    pub has_faulted: bool,
}

impl Pass for Watcher<'_> {
    fn subscriptions(&self) -> Subscriptions {
        let is_live = self.labels.are_live();
        let addresses = self.statements.addresses().filter(|_| is_live);
        Subscriptions {
            system_calls: true,
            lives: true,
            returns_to_user: !self.unscanned.is_empty(),
            addresses: addresses.collect(),
            wake: self.arrivals.first().map(|arrival| At::Count(arrival.at)),
            trail: if is_live {
                Rings::BOTH
            } else {
                Rings::default()
            },
            trail_filter: self.labels.trail_filter(),
            accesses: Watches {
                transfers: is_live,
                ..Watches::default()
            },
            ..Subscriptions::default()
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        if matches!(event, Event::Trail(_) | Event::Access(..)) {
            return self.labels.observe(event);
        }
        let was_live = self.labels.are_live();
        let unscanned = self.unscanned.len();
        self.has_faulted |= self.note(event, guest).is_err();
        if self.labels.are_live() != was_live || self.unscanned.len() != unscanned {
            findings.resubscribe();
        }
    }
}

impl<'a> Watcher<'a> {
    pub fn new(arrivals: &'a [Arrival], journey: &'a [Rc<Hop>], window: &Range<u64>) -> Self {
        let within = journey.iter().filter(|hop| window.contains(&hop.site.at));
        let hops = Vec::from_iter(within.map(|hop| (&**hop, Source::default())));
        let tasks = hops.iter().filter_map(|(hop, _)| hop.site.task.as_ref());
        Self {
            unscanned: tasks.map(|task| task.pid).collect(),
            hops,
            arrivals,
            labels: Labels::default(),
            commands: Commands::default(),
            statements: Statements::default(),
            openings: FxHashMap::default(),
            has_faulted: false,
        }
    }

    fn note(&mut self, event: &Event, guest: &Guest) -> Result<(), Fault> {
        let Some(memory) = guest.memory() else {
            return Ok(());
        };
        let task = memory.current()?;
        // The thread that is given the request may reach a library with no system call between.
        if matches!(event, Event::Wake | Event::ReturnToUser)
            && self.unscanned.remove(&task.describe()?.pid)
        {
            self.has_faulted |= self.statements.scan(task, guest).is_err();
        }
        match *event {
            Event::Wake => {
                let count = self.arrivals.partition_point(|it| it.at <= guest.at);
                for arrival in self.arrivals.split_off(..count).unwrap_or_default() {
                    self.labels.add(arrival, guest);
                }
            }
            Event::SystemCallEntry(call) => self.enter(call, task, guest)?,
            Event::SystemCall(call) => self.leave(call, task, guest)?,
            Event::Address(address) => {
                self.statements
                    .reach(address, task, guest, &mut self.labels)?;
            }
            Event::Life(life) => match life? {
                &Life::Fork { child } => {
                    let child = TaskStruct::at(&memory, child).describe()?;
                    self.commands.fork(task, &child)?;
                }
                Life::Exec => {
                    let pid = task.describe()?.pid;
                    self.commands.exec(pid);
                    self.rescan(pid);
                }
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    fn enter(&mut self, call: &SystemCall, task: TaskStruct, guest: &Guest) -> Result<(), Fault> {
        self.commands.enter(call, guest, task, &mut self.labels)?;
        let thread = task.describe()?;
        let io = Io::of(call, guest);
        if let Some(Io::Move(moved)) = &io
            && !moved.inward
            && self.labels.are_live()
            && self.is_on_journey(thread.pid)
            && let Some(file) = task.file(moved.fd)?
            && let Source::Socket(socket) = self.source(file, task)?
        {
            let leader = task.leader()?.describe()?;
            let site = || Site {
                task: Some(leader.clone()),
                ..Site::new(call.at, call.pc, guest)
            };
            let database = Database::Server(socket);
            self.statements.send(thread.tid, socket);
            self.statements
                .add_messages(&moved.buffers, database, site, guest, &mut self.labels);
        }

        let is_its = |hop: &Hop| {
            let tid = hop.site.task.as_ref().map(|task| task.tid);
            hop.site.at == call.at && tid == Some(thread.tid) && !hop.is_write
        };
        if !self.hops.iter().any(|(hop, _)| is_its(hop)) {
            return Ok(());
        }
        let file = match io {
            Some(Io::Move(moved)) => task.file(moved.fd)?,
            Some(Io::Map { fd } | Io::Relay { from: fd, .. }) => task.file(fd)?,
            _ => None,
        };
        let source = file.map(|file| self.source(file, task)).transpose()?;
        for (_, known) in self.hops.iter_mut().filter(|(hop, _)| is_its(hop)) {
            *known = source.clone().unwrap_or_default();
        }
        // The trail is the costly part, and nothing after this can be the cause.
        if self.cause(call.at).is_some() {
            self.labels.stop();
        }
        Ok(())
    }

    fn leave(&mut self, call: &SystemCall, task: TaskStruct, guest: &Guest) -> Result<(), Fault> {
        let Some(result @ 0..) = call.result else {
            return Ok(());
        };
        match Io::of(call, guest) {
            Some(Io::Open { path }) => {
                let Some(file) = task.file(result as u32)? else {
                    return Ok(());
                };
                self.openings.remove(&file.address);
                if let Some(name) = self.labels.string(guest, path, PATH_MAX) {
                    let site = Site {
                        task: Some(task.leader()?.describe()?),
                        ..Site::new(call.at, call.pc, guest)
                    };
                    let opening = Opening::new(site, name, path, self.labels.decoded());
                    self.openings
                        .extend(opening.map(|it| (file.address, Rc::new(it))));
                }
            }
            Some(Io::Map { .. }) if call.args[2] & PROT_EXEC != 0 => {
                self.rescan(task.describe()?.pid);
            }
            _ => {}
        }
        Ok(())
    }

    fn rescan(&mut self, pid: u32) {
        if self.is_on_journey(pid) {
            self.unscanned.insert(pid);
        }
    }

    fn is_on_journey(&self, pid: u32) -> bool {
        self.hops.iter().any(|(hop, _)| hop.site.pid() == Some(pid))
    }

    fn source(&self, file: File, task: TaskStruct) -> Result<Source, Fault> {
        let inode = file.inode()?;
        if inode.is_regular()? {
            let mut start = [0; 16];
            let is_read = inode.read(0, &mut start).is_ok();
            return Ok(Source::File {
                is_database: is_read && SQLITE_MAGICS.iter().any(|it| start.starts_with(it)),
                opening: self.openings.get(&file.address).cloned(),
            });
        }
        Ok(match task.opened(file)? {
            Opened::Socket(number, _) => Source::Socket(number),
            _ => Source::Other,
        })
    }
}
