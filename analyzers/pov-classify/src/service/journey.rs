//! The way by which a flag came to where it is.
//!
//! A journey is a chain of calls that wrote the flag and read it. A label holds the number of the
//! chain's last link. Each read gives the bytes that it brings a new number, so two copies of one
//! flag each know their own way.

use std::rc::Rc;

use reprise_flow::FlagLabel;
use reprise_pass::limit;
use reprise_pass::network::Request;
use reprise_pass::structures::FileId;
use rustc_hash::FxHashMap;

use super::flags::FlagId;
use crate::site::Site;

limit!(
    static LINKS = "flag-hops",
    1 << 22,
    "reads and writes of flags",
    "later leaks do not list the programs that they passed through, and may have no root cause",
);

/// In a longer journey, each new hop takes the place of the last.
const HOPS_SHOWN: u8 = 64;

/// The number of a journey's last link, or 0 for a flag that has not moved.
pub type JourneyId = u32;

/// A call that moved a flag into a process or out of it.
#[derive(Clone)]
pub struct Hop {
    pub site: Site,
    /// The name of its process, which its thread's may differ from.
    pub program: String,
    pub is_write: bool,
    /// The file's path, or the pipe or the socket.
    pub channel: String,
    /// The channel's identity, if it is a regular file.
    pub file: Option<FileId>,
    /// Whether it read the flag from a regular file.
    pub is_flag_file: bool,
    /// That of the flag's first byte in the call's buffer.
    pub address: Option<u64>,
    /// When its process began.
    pub born: u64,
    /// Whom its thread worked for.
    pub request: Option<Rc<Request>>,
}

struct Link {
    previous: JourneyId,
    depth: u8,
    /// All the flags of a call share it, so each has its address here.
    hop: Rc<Hop>,
    address: Option<u64>,
}

#[derive(Default)]
pub struct Journeys {
    /// The first has the number 1.
    links: Vec<Link>,
    /// A write changes no label. This has the journey with which the reader goes on, by the flag,
    /// the journey in its labels, and the file if it went to one.
    written: FxHashMap<(FlagId, JourneyId, Option<FileId>), JourneyId>,
}

impl Journeys {
    fn link(&self, journey: JourneyId) -> Option<&Link> {
        self.links.get(journey.checked_sub(1)? as usize)
    }

    /// From the last link to the first.
    fn chain(&self, journey: JourneyId) -> impl Iterator<Item = &Link> {
        std::iter::successors(self.link(journey), |link| self.link(link.previous))
    }

    /// Adds a hop to a journey, or begins one.
    pub fn extend(&mut self, journey: JourneyId, hop: &Rc<Hop>, address: Option<u64>) -> JourneyId {
        let next = self.links.len() as JourneyId + 1;
        if !LINKS.allows(next as usize) || next > FlagLabel::LAST_JOURNEY {
            return journey;
        }
        let (previous, depth) = match self.link(journey) {
            Some(last) if last.depth == HOPS_SHOWN => (last.previous, last.depth),
            last => (journey, last.map_or(1, |last| last.depth + 1)),
        };
        self.links.push(Link {
            previous,
            depth,
            hop: Rc::clone(hop),
            address,
        });
        next
    }

    /// Takes a call that is about to write a flag.
    pub fn write(&mut self, flag: FlagId, journey: JourneyId, hop: &Rc<Hop>, address: Option<u64>) {
        // A database writes a page back where it read it. That leads the flag nowhere new.
        let is_same_file = |link: &&Link| !link.hop.is_write && link.hop.file == hop.file;
        let read = hop
            .file
            .and_then(|_| self.chain(journey).find(is_same_file));
        let next = match read {
            Some(read) => read.previous,
            None => self.extend(journey, hop, address),
        };
        self.leave_for_reader(flag, journey, hop, next);
    }

    /// Takes a call that is about to move a flag from one descriptor to another.
    pub fn relay(&mut self, flag: FlagId, journey: JourneyId, read: &Rc<Hop>, write: &Rc<Hop>) {
        let taken = self.read(flag, journey, read, None);
        let next = self.extend(taken, write, None);
        self.leave_for_reader(flag, journey, write, next);
    }

    fn leave_for_reader(&mut self, flag: FlagId, journey: JourneyId, hop: &Hop, next: JourneyId) {
        if LINKS.allows(self.written.len() + 1) {
            self.written.insert((flag, journey, hop.file), next);
        }
    }

    /// Takes a call that has read a flag, and returns the journey of the bytes that it brought.
    pub fn read(
        &mut self,
        flag: FlagId,
        journey: JourneyId,
        hop: &Rc<Hop>,
        address: Option<u64>,
    ) -> JourneyId {
        // The flag's file was labelled for this very call.
        if self
            .link(journey)
            .is_some_and(|last| last.hop.site.at == hop.site.at)
        {
            return journey;
        }
        self.extend(self.through(flag, journey, hop.file), hop, address)
    }

    /// A journey with the write that put it into this file, or else into a pipe or a socket.
    pub fn through(&self, flag: FlagId, journey: JourneyId, file: Option<FileId>) -> JourneyId {
        *self.written.get(&(flag, journey, file)).unwrap_or(&journey)
    }

    /// From the first to the last.
    pub fn hops(&self, journey: JourneyId) -> Vec<Hop> {
        let hop = |link: &Link| Hop {
            address: link.address,
            ..Hop::clone(&link.hop)
        };
        let mut hops = Vec::from_iter(self.chain(journey).map(hop));
        hops.reverse();
        hops
    }
}
