//! Ordinary Linux services: their flags on the way out, and the explanations of their leaks and
//! crashes.
//!
//! Flags are sought in the packets that leave at the card or cross the loopback, as the
//! [`Tracker`] puts them in order. A sender's buffer or file would not do, since it can change
//! between the call and the moment when the kernel reads it. The kernel's socket layer says which
//! [call](send) queued each byte, so that a [leak] can name its process and be explained.

mod calls;
mod files;
mod flag_file;
mod flag_text;
mod incidents;
mod leak;
mod outgoing;
mod pattern;
mod scanner;
mod secret;
mod send;
mod socket_layer;
mod sockets;
mod values;

use files::Files;
use flag_file::FlagFile;
use incidents::{Evidence, Incidents, fingerprint};
use leak::Reporter;
use outgoing::Outgoing;
use pattern::Matcher;
use reprise_pass::network::Tracker;
use reprise_pass::{
    Event, Fault, Findings, Guest, Linux, Memory, Past, SeekError, SystemCall, VirtAddr,
};
use rustc_hash::FxHashSet;
use scanner::Search;
pub use secret::Secret;
use send::Sends;
use socket_layer::SocketLayer;
use sockets::Sockets;
use values::FlagValues;

use crate::crashes::Crash;

/// All that the pass keeps when it is given a flag.
pub struct Services {
    search: Search,
    files: Files,
    socket_layer: SocketLayer,
    sockets: Sockets,
    sends: Sends,
    tracker: Tracker,
    outgoing: Outgoing,
    incidents: Incidents,
    /// The kinds of unchecked finding that have been reported. Each is reported once.
    warned: FxHashSet<&'static str>,
}

impl Services {
    pub fn new(secret: Secret, linux: &Linux) -> Self {
        Self {
            search: Search {
                values: FlagValues::default(),
                pattern: secret.pattern.map(Matcher::new),
            },
            files: Files::new(secret.path.map(FlagFile::new)),
            socket_layer: SocketLayer::new(linux),
            sockets: Sockets::default(),
            sends: Sends::default(),
            tracker: Tracker::new(Some(linux)),
            outgoing: Outgoing::default(),
            incidents: Incidents::default(),
            warned: FxHashSet::default(),
        }
    }

    /// The addresses that [`Services::observe`] must be shown, besides packets and system calls.
    pub fn addresses(&self) -> impl Iterator<Item = VirtAddr> {
        let loopback = self.tracker.subscriptions().addresses;
        self.socket_layer.addresses().chain(loopback)
    }

    pub fn start(&mut self, guest: &Guest, memory: &Memory, findings: &mut Findings) {
        self.socket_layer.check(guest.at, findings);
        if let Some(flag) = &mut self.files.flag {
            flag.start(guest, memory, &mut self.search.values);
        }
    }

    pub fn observe(
        &mut self,
        event: &Event,
        guest: &Guest,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        match *event {
            Event::SystemCallEntry(call) => self.sends.enter(call),
            Event::SystemCall(call) => return self.leave(call, guest, findings),
            Event::Address(address) if self.socket_layer.is_send(address) => {
                return self.begin_send(guest, findings);
            }
            Event::Address(address) if self.socket_layer.is_close(address) => {
                self.sockets.close(VirtAddr(guest.argument(0)));
            }
            _ => {
                if let Some(frame) = self.tracker.frame(event, guest) {
                    let mut reporter = Reporter {
                        incidents: &mut self.incidents,
                        warned: &mut self.warned,
                        sends: &self.sends,
                        guest,
                        findings,
                    };
                    self.outgoing
                        .carry(&frame, &mut self.tracker, &mut self.search, &mut reporter);
                }
            }
        }
        Ok(())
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

    /// The last thread of a process has exited.
    pub fn exit(&mut self, pid: u32) {
        self.files.exit(pid);
    }

    fn leave(
        &mut self,
        call: &SystemCall,
        guest: &Guest,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let send = self.sends.leave(call);
        // A call that never returned may have sent something too.
        if let Some(send) = send.filter(|send| send.is_of_flag_file)
            && let length @ 1.. = call.result.unwrap_or(1)
            && self.sockets.begin_relay(send.socket.inode)
        {
            let (outgoing, _, mut reporter) = self.split(guest, findings);
            outgoing.expect_flag_file(send, length as u64, &mut reporter);
        }
        self.note_returned(call, guest)
    }

    /// The parts that finding and reporting leaks takes.
    fn split<'a, 'f>(
        &'a mut self,
        guest: &'a Guest,
        findings: &'a mut Findings<'f>,
    ) -> (&'a mut Outgoing, &'a mut Search, Reporter<'a, 'f>) {
        let reporter = Reporter {
            incidents: &mut self.incidents,
            warned: &mut self.warned,
            sends: &self.sends,
            guest,
            findings,
        };
        (&mut self.outgoing, &mut self.search, reporter)
    }

    pub fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        let (outgoing, search, mut reporter) = self.split(guest, findings);
        outgoing.finish(search, &mut reporter);
        findings.report_tracker_fault(&mut self.tracker);
        self.tracker.end_all();
        self.tracker.take_ended().for_each(drop);
        self.sockets = Sockets::default();
        if let (Some(flag), Some(memory)) = (&mut self.files.flag, guest.memory()) {
            flag.finish(&memory, &mut self.search.values);
        }
    }

    pub fn conclude(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        let outcome = self.incidents.explain(past, findings);
        let flag = self.files.flag.as_ref().filter(|_| past.is_last());
        if let Some(finding) = flag.and_then(|flag| flag.unchecked(past)) {
            findings.report(finding);
        }
        outcome
    }
}
