//! Ordinary Linux services: their flags on the way out, and the explanations of their leaks and
//! crashes.
//!
//! Each flag gets [labels] where it is first seen, and those follow it through every encoding,
//! process and file. The packets that leave at the card or cross the loopback are put in order, and
//! searched for both labels and the flags' own text. The kernel's socket layer says which
//! [call](send) queued each byte. The [judge] then tells a hop inside the guest from a [leak], and
//! a checker from a thief.

mod calls;
mod compressed;
mod details;
mod exposure;
mod flag_file;
mod flag_files;
mod flag_text;
mod flags;
mod incidents;
mod journey;
mod judge;
mod kernel;
mod labels;
mod leak;
mod outgoing;
mod pattern;
mod percent;
mod route;
mod routes;
mod scanner;
mod secret;
mod send;
mod sending;
mod sighting;
mod sockets;
mod stream;
mod values;

/// For the fuzzer.
pub mod flag_search {
    pub use super::compressed::CompressedStreams;
    pub use super::flag_text::{Parts as FlagParts, prefix as flag_prefix};
    pub use super::pattern::{Matcher, Pattern};
    pub use super::scanner::{Scanner, Search};
}

use compressed::CompressedStreams;
use flag_files::FlagFiles;
use flags::Flags;
use incidents::Incidents;
pub use journey::Hop;
use journey::{JourneyId, Journeys};
use judge::{Context, Judge};
use kernel::{Function, Functions};
use labels::Labels;
pub use leak::{Theft, timestamp};
use outgoing::{LabelledFrame, Outgoing};
use pattern::Matcher;
use reprise_flow::pieces;
use reprise_pass::files::FileHooks;
use reprise_pass::network::{Link, PlainText, Requests, Tracker};
use reprise_pass::structures::{SkBuff, Structure};
use reprise_pass::{
    Event, Fault, Finding, Findings, Guest, Linux, Memory, Past, Rings, SeekError, Subscriptions,
    VirtAddr,
};
pub use route::shape as request_shape;
use rustc_hash::FxHashMap;
use scanner::Search;
pub use secret::Secret;
use send::Sends;
use sockets::Sockets;
use stream::{Departure, Scan};
use values::FlagValues;

use crate::crashes::Crash;

/// All that the pass keeps when it is given a flag, or asked to explain crashes.
pub struct Services {
    search: Search,
    files: FlagFiles,
    labels: Labels,
    journeys: Journeys,
    functions: Functions,
    file_hooks: FileHooks,
    sockets: Sockets,
    sends: Sends,
    tracker: Tracker,
    pub requests: Requests,
    outgoing: Outgoing,
    judge: Judge,
    incidents: Incidents,
    /// When each process began, by its ID.
    births: FxHashMap<u32, u64>,
    /// The processes that have read a flag, each with the journey of the last.
    readers: FxHashMap<u32, JourneyId>,
    compressed: CompressedStreams,
}

impl Services {
    pub fn new(secret: Secret, linux: &Linux) -> Self {
        Self {
            search: Search {
                values: FlagValues::default(),
                pattern: secret.pattern.map(Matcher::new),
                flags: Flags::default(),
            },
            functions: Functions::new(linux),
            file_hooks: match secret.paths.is_empty() {
                true => FileHooks::default(),
                false => FileHooks::new(linux),
            },
            files: FlagFiles::new(secret.paths),
            labels: Labels::default(),
            journeys: Journeys::default(),
            sockets: Sockets::default(),
            sends: Sends::default(),
            tracker: Tracker::new(Some(linux)),
            requests: Requests::default(),
            outgoing: Outgoing::default(),
            judge: Judge::new(secret.checkers, secret.benign_routes),
            incidents: Incidents::default(),
            births: FxHashMap::default(),
            readers: FxHashMap::default(),
            compressed: CompressedStreams::default(),
        }
    }

    /// Adds what [`Services::observe`] must be shown.
    pub fn subscribe(&self, wanted: &mut Subscriptions) {
        wanted.addresses.extend(self.functions.addresses());
        wanted.addresses.extend(self.file_hooks.addresses());
        wanted
            .addresses
            .extend(self.tracker.subscriptions().addresses);
        wanted
            .addresses
            .extend(self.requests.subscriptions().addresses);
        wanted.packets = true;
        wanted.accesses.transfers = true;
        if self.labels.is_live() {
            wanted.trail = Rings::BOTH;
            wanted.trail_filter = self.labels.trail_filter();
            wanted.disk = true;
        }
    }

    pub fn start(&mut self, guest: &Guest, memory: &Memory, findings: &mut Findings) {
        self.functions.check(guest.at, findings);
        let loss = "some uses of the flag's file are missed";
        self.file_hooks.check(loss, guest.at, findings);
        self.judge.is_reachable |= memory.linux().is_reachable() == Some(true);
        self.files.start(guest, memory, &mut self.search.values);
        self.requests.start(guest);
        self.labels.start(guest, &mut self.search);
    }

    pub fn observe(
        &mut self,
        event: &Event,
        guest: &Guest,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let was_live = self.labels.is_live();
        self.labels.observe(event, guest, &mut self.search);
        let outcome = match (event, guest.memory()) {
            (Event::Trail(_), _) | (_, None) => Ok(()),
            (_, Some(memory)) => self.note(event, guest, &memory, findings),
        };
        if self.labels.is_live() != was_live {
            findings.resubscribe();
        }
        outcome
    }

    fn note(
        &mut self,
        event: &Event,
        guest: &Guest,
        memory: &Memory,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let observed = self.requests.observe(event, guest, &self.tracker);
        if observed.must_resubscribe {
            findings.resubscribe();
        }
        let decrypted = observed.decrypted.map(|it| it.buffer);
        for PlainText { range, .. } in decrypted.into_iter().chain(observed.to_encrypt) {
            let range = range.start.0..range.end.0;
            let buffer = pieces::in_buffers(guest, &[range], u64::MAX);
            self.labels
                .label_matches(guest, &buffer, &mut self.search, true);
        }
        match *event {
            Event::SystemCallEntry(call) => {
                self.sends.enter(call);
                self.note_made(call, guest, memory)
            }
            Event::SystemCall(call) => {
                self.sends.leave(call);
                self.note_returned(call, guest, memory)
            }
            Event::Address(address) if let Some(function) = self.functions.at(address) => {
                match function {
                    Function::Send => self.begin_send(guest, memory, findings),
                    Function::Close => {
                        self.sockets.close(VirtAddr(guest.argument(0)));
                        Ok(())
                    }
                }
            }
            Event::Address(address)
                if let Some(used) = self.file_hooks.observe(address, guest, memory)? =>
            {
                self.note_file_use(used, guest, memory)
            }
            _ => self.note_frame(event, guest, memory, findings),
        }
    }

    fn note_frame(
        &mut self,
        event: &Event,
        guest: &Guest,
        memory: &Memory,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let Some(frame) = self.tracker.frame(event, guest) else {
            return Ok(());
        };
        let buffer = match event {
            _ if frame.link == Link::Incoming || !self.labels.is_live() => Vec::new(),
            Event::Packet(packet) => pieces::in_ram(&packet.buffers),
            _ => pieces::in_ram(&SkBuff::at(memory, VirtAddr(guest.argument(0))).buffers()?),
        };
        let frame = LabelledFrame {
            labelled: self.labels.labelled(&buffer),
            frame,
        };
        let mut scan = Scan {
            search: &mut self.search,
            sends: &self.sends,
            guest,
            departures: Vec::new(),
        };
        self.outgoing
            .carry(&frame, &mut self.tracker, &mut self.requests, &mut scan);
        let departures = scan.departures;
        self.judge_all(departures, guest, findings);
        Ok(())
    }

    fn judge_all(&mut self, departures: Vec<Departure>, guest: &Guest, findings: &mut Findings) {
        // A trace of an earlier release does not say whether it had a published port.
        self.judge.is_reachable |= self.outgoing.has_outside_client;
        let mut context = Context {
            search: &mut self.search,
            journeys: &self.journeys,
            requests: &self.requests,
            guest,
            findings,
        };
        for departure in departures {
            if let Some(theft) = self.judge.judge(departure, &mut context) {
                self.incidents.add_theft(theft);
            }
        }
    }

    pub fn born(&mut self, pid: u32, at: u64) {
        self.births.insert(pid, at);
    }

    fn born_at(&self, pid: u32) -> u64 {
        self.births.get(&pid).copied().unwrap_or(0)
    }

    pub fn crash(&mut self, pid: u32, crash: Crash) {
        self.incidents.add_crash(crash, self.born_at(pid));
    }

    /// The last thread of a process has exited.
    pub fn exit(&mut self, pid: u32) {
        self.births.remove(&pid);
        self.readers.remove(&pid);
        self.compressed.exit(pid);
    }

    pub fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        let mut scan = Scan {
            search: &mut self.search,
            sends: &self.sends,
            guest,
            departures: Vec::new(),
        };
        self.outgoing.finish(&mut scan);
        let departures = scan.departures;
        self.judge_all(departures, guest, findings);
        self.judge.finish(&mut Context {
            search: &mut self.search,
            journeys: &self.journeys,
            requests: &self.requests,
            guest,
            findings,
        });
        findings.report_tracker_fault(&mut self.tracker);
        self.tracker.end_all();
        self.tracker.take_ended().for_each(drop);
        self.sockets = Sockets::default();
        self.labels = Labels::default();
        if let Some(memory) = guest.memory() {
            self.files.finish(&memory);
        }
    }

    pub fn conclude(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        let outcome = self.incidents.explain(past, findings);
        if past.is_last() {
            for finding in self.files.unchecked(past) {
                findings.report(finding);
            }
            let pattern = self.search.pattern.as_ref();
            if pattern.is_some_and(|pattern| !pattern.has_matched) {
                let message = "--flag-pattern matched nothing in the guest, so leaks may be \
                               missed; check the pattern, or leave it out if there are no flags";
                let end = *past.span().end();
                findings.report(Finding::unchecked("flag-unseen", end, message.into()));
            }
        }
        outcome
    }
}
