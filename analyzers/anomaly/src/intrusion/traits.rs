//! What is noted of a connection: words that it has or lacks, and amounts.

use std::collections::BTreeMap;

use reprise_pass::limit;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

limit!(
    static WORDS = "session-words",
    1 << 14,
    "distinct values of one trait in one session",
    "`intrusion` does not score further values",
);
/// Words are the same if they begin with the same bytes, up to this many.
const STEM_LENGTH: usize = 64;
const PATH_STEM_LENGTH: usize = 256;

/// Which traits a score is made from.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Evidence {
    Packets,
    Calls,
    Both,
}

/// The five of the 1998 evaluation. Where several fit, the first is the gravest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Class {
    UserToRoot,
    Probe,
    DenialOfService,
    RemoteToLocal,
    Anomaly,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
/// Something that is noted of a connection: a set of words, or an amount.
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Trait {
    /// How it ended, and which sides spoke.
    Course,
    /// A verb of the client's, or the name of an HTTP header.
    Command,
    /// A command, with the login that opened the connection.
    Habit,
    /// A subcommand of Redis, or a verb, a table or a function of SQL.
    Term,
    /// The shape of a line's first word, where that may be data and no command.
    Shape,
    /// Bytes and pairs of them from the client that are no letters or digits.
    Symbol,
    /// A status code from the server.
    Reply,
    /// The code of an error from Redis or PostgreSQL.
    Failure,
    Sent,
    Received,
    Lines,
    LongestWord,
    /// Status codes from 400 on.
    Refusals,
    /// These two are noted only of a client that says nothing: how often it has lately done so, and
    /// on how many ports.
    Crowd,
    Sweep,

    /// From here on they come from system calls. This is one's name, and its error.
    Call,
    Program,
    /// The folder of a file that is opened, and whether for writing.
    Folder,
    /// The same, with the file's name.
    File,
    /// The port that is connected to or bound.
    Port,
    /// A folder or a program, with the user who uses it.
    Use,
    /// A change of user, and one that is to root.
    Identity,
    Privilege,
    /// A signal that ends a process.
    Crash,
    Calls,
    Errors,
    Files,
    Processes,
    /// Instructions between calls.
    Work,
}

impl Trait {
    pub fn is_in(self, evidence: Evidence) -> bool {
        evidence
            != if self < Self::Call {
                Evidence::Calls
            } else {
                Evidence::Packets
            }
    }

    /// Whether baselines of version 1 counted it.
    pub fn is_in_version_1(self) -> bool {
        use Trait::*;
        !matches!(self, Term | Shape | Failure | File | Port)
    }

    /// What it suggests, when it is unusual.
    pub fn class(self) -> Class {
        use Trait::*;
        match self {
            Privilege => Class::UserToRoot,
            Crowd | Crash | Work => Class::DenialOfService,
            Sweep => Class::Probe,
            Command | Term | Symbol | LongestWord | Refusals | Program | Folder | File | Port
            | Processes => Class::RemoteToLocal,
            Course | Habit | Shape | Reply | Failure | Sent | Received | Lines | Call | Use
            | Identity | Calls | Errors | Files => Class::Anomaly,
        }
    }
}

/// The position of the request that something was noted for, if it was for one.
pub type Origin = Option<u64>;

#[derive(Default)]
pub struct Traits {
    /// The different words that each trait has had, and where each came first.
    pub words: BTreeMap<Trait, BTreeMap<String, Origin>>,
    pub amounts: BTreeMap<Trait, Amount>,
    /// That of whatever is noted next.
    pub origin: Origin,
}

/// A sum, and the request that has added most to it.
#[derive(Default)]
pub struct Amount {
    pub total: u64,
    latest: Share,
    largest: Share,
}

#[derive(Clone, Copy, Default)]
struct Share {
    origin: Origin,
    size: u64,
}

impl Amount {
    pub fn origin(&self) -> Origin {
        self.largest.origin
    }

    fn add(&mut self, more: u64, origin: Origin) {
        self.total = self.total.saturating_add(more);
        if self.latest.origin != origin {
            self.latest = Share { origin, size: 0 };
        }
        self.latest.size = self.latest.size.saturating_add(more);
        if origin.is_some() && self.latest.size > self.largest.size {
            self.largest = self.latest;
        }
    }
}

impl Traits {
    pub fn note(&mut self, of: Trait, word: &str) {
        self.note_for(of, word, self.origin);
    }

    fn note_for(&mut self, of: Trait, word: &str, origin: Origin) {
        let words = self.words.entry(of).or_default();
        let length = if of == Trait::File {
            PATH_STEM_LENGTH
        } else {
            STEM_LENGTH
        };
        let word = &word[..word.floor_char_boundary(length)];
        if !words.contains_key(word) && WORDS.allows(words.len() + 1) {
            words.insert(word.into(), origin);
        }
    }

    pub fn count(&mut self, of: Trait, more: u64) {
        self.amounts.entry(of).or_default().add(more, self.origin);
    }

    /// For an amount that is the greatest of its parts, and not their sum.
    pub fn raise(&mut self, of: Trait, size: u64) {
        let amount = self.amounts.entry(of).or_default();
        if size > amount.total {
            *amount = Amount::default();
            amount.add(size, self.origin);
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (of, words) in other.words {
            for (word, origin) in words {
                self.note_for(of, &word, origin);
            }
        }
        for (of, more) in other.amounts {
            let amount = self.amounts.entry(of).or_default();
            amount.add(more.total, more.origin());
        }
    }
}
