//! Ordinary Linux services: their flags on the way out, and the explanations of their leaks and
//! crashes.

mod calls;
mod connections;
mod files;
mod flag_file;
mod incidents;
mod pattern;
mod secret;
mod send;
mod sockets;
mod stream;
mod unfinished;
mod values;

use calls::Returned;
use connections::{Connection, Connections};
use files::Files;
use flag_file::FlagFile;
use incidents::{Evidence, Incidents, fingerprint};
use pattern::Matcher;
use reprise_pass::structures::{Opened, TaskStruct};
use reprise_pass::{
    Fault, Finding, Findings, Guest, Linux, Memory, Past, SeekError, SystemCall, Task, VirtAddr,
};
use rustc_hash::FxHashSet;
pub use secret::Secret;
use send::Detector;
use sockets::SocketLayer;
use stream::Search;
use values::Values;

use crate::crashes::Crash;

pub struct Services {
    search: Search,
    files: Files,
    sockets: SocketLayer,
    connections: Connections,
    incidents: Incidents,
    /// The ways of sending that have been reported as unchecked.
    unsearched: FxHashSet<&'static str>,
}

impl Services {
    pub fn new(secret: Secret, linux: &Linux) -> Self {
        Self {
            search: Search {
                values: Values::default(),
                pattern: secret.pattern.map(Matcher::new),
            },
            files: Files::new(secret.path.map(FlagFile::new)),
            sockets: SocketLayer::new(linux),
            connections: Connections::default(),
            incidents: Incidents::default(),
            unsearched: FxHashSet::default(),
        }
    }

    /// Those that [`Services::reach`] must be shown.
    pub fn addresses(&self) -> impl Iterator<Item = VirtAddr> {
        self.sockets.sends.iter().copied().chain(self.sockets.close)
    }

    pub fn start(&mut self, guest: &Guest, memory: &Memory, findings: &mut Findings) {
        self.sockets
            .blindness(guest.at)
            .into_iter()
            .for_each(|finding| findings.report(finding));
        if let Some(flag) = &mut self.files.flag {
            flag.start(guest, memory, &mut self.search.values);
        }
    }

    pub fn reach(&mut self, address: VirtAddr, guest: &Guest, findings: &mut Findings) {
        if Some(address) != self.sockets.close {
            self.sockets.note_send(guest);
        } else if let Some(mut connection) = self.connections.remove(VirtAddr(guest.argument(0))) {
            self.detector(findings).end_message(&mut connection);
        }
    }

    pub fn born(&mut self, pid: u32, at: u64) {
        self.files.born(pid, at);
    }

    pub fn crash(&mut self, pid: u32, crash: Crash) {
        let traits = vec![fingerprint(crash.signal.0), fingerprint(&crash.callers)];
        let born = self.files.process(pid).born;
        self.incidents.add(
            "crash",
            &crash.site.clone(),
            born,
            Evidence::Crash(crash),
            traits,
        );
    }

    pub fn exit(&mut self, task: &Task, is_last: bool, findings: &mut Findings) {
        let unread = self.sockets.exit(task);
        self.report_unread(unread, findings);
        if is_last {
            self.files.exit(task.pid);
        }
    }

    pub fn leave(
        &mut self,
        call: &SystemCall,
        guest: &Guest,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let (Some(task), Some(memory)) = (&call.task, guest.memory()) else {
            return Ok(());
        };
        let is_read = match call.result {
            Some(result) => {
                let returned = Returned {
                    call,
                    pid: task.pid,
                    task: memory.current()?,
                    guest,
                    memory: &memory,
                };
                self.returned(returned, result, findings)
            }
            None if self.sockets.is_sending(task) => self.unfinished(call, task, guest, findings),
            None => Ok(false),
        };
        // A fault has a finding of its own.
        let unread = self.sockets.leave(call, is_read != Ok(false));
        self.report_unread(unread, findings);
        is_read.map(drop)
    }

    /// Takes out the connection of an Internet socket. It must be put back under the address.
    fn connection(
        &mut self,
        fd: u32,
        task: TaskStruct,
    ) -> Result<Option<(VirtAddr, Box<Connection>)>, Fault> {
        let Some(file) = task.file(fd)? else {
            return Ok(None);
        };
        let Opened::Socket(inode, socket) = task.opened(file)? else {
            return Ok(None);
        };
        let address = file.inode()?.address;
        Ok(self
            .connections
            .take(address, inode, &socket)
            .map(|connection| (address, connection)))
    }

    fn detector<'a, 'f>(&'a mut self, findings: &'a mut Findings<'f>) -> Detector<'a, 'f> {
        Detector {
            search: &mut self.search,
            incidents: &mut self.incidents,
            findings,
        }
    }

    fn report_unread(&mut self, send: Option<(u64, Task)>, findings: &mut Findings) {
        if let Some((at, task)) = send {
            self.report_unsearched(
                "through io_uring, or in another way that is not decoded",
                at,
                Some(&task),
                findings,
            );
        }
    }

    /// Once for each way.
    fn report_unsearched(
        &mut self,
        how: &'static str,
        at: u64,
        task: Option<&Task>,
        findings: &mut Findings,
    ) {
        if self.unsearched.insert(how) {
            let message = format!(
                "bytes that are sent on an Internet socket {how} are not searched for flags; \
                 look for them in the trace's packets"
            );
            findings.report(Finding::unchecked("send-unseen", at, message).of(task));
        }
    }

    pub fn finish(&mut self, memory: &Memory, findings: &mut Findings) {
        for mut connection in self.connections.drain() {
            self.detector(findings).end_message(&mut connection);
        }
        let unread = self.sockets.finish();
        self.report_unread(unread, findings);
        if let Some(flag) = &mut self.files.flag {
            flag.finish(memory, &mut self.search.values);
        }
    }

    pub fn conclude(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        let outcome = self.incidents.explain(past, findings);
        let flag = self.files.flag.as_ref().filter(|_| past.is_last());
        if let Some(finding) = flag.and_then(|flag| flag.unchecked(*past.span().end())) {
            findings.report(finding);
        }
        outcome
    }
}
