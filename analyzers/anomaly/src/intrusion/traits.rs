//! What is noted of a connection: words that it has or lacks, and amounts.

use std::collections::{BTreeMap, BTreeSet};

use reprise_pass::limit;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

limit!(
    static WORDS = "session-words",
    1 << 14,
    "different words of one trait in one session",
    "`intrusion` does not weigh the rest",
);
/// Words are the same if they begin with the same bytes, up to this many. Baselines hold them so.
const STEM_LENGTH: usize = 64;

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
    /// The first word of a line from the client.
    Command,
    /// A command, with the line that opened the connection.
    Habit,
    /// Bytes and pairs of them from the client that are no letters or digits.
    Symbol,
    /// A status code from the server.
    Reply,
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

    /// What it suggests, when it is unusual.
    pub fn class(self) -> Class {
        use Trait::*;
        match self {
            Privilege => Class::UserToRoot,
            Crowd | Crash | Work => Class::DenialOfService,
            Sweep => Class::Probe,
            Command | Symbol | LongestWord | Refusals | Program | Folder | Processes => {
                Class::RemoteToLocal
            }
            Course | Habit | Reply | Sent | Received | Lines | Call | Use | Identity | Calls
            | Errors | Files => Class::Anomaly,
        }
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Traits {
    /// The different words that each trait has had.
    pub words: BTreeMap<Trait, BTreeSet<String>>,
    /// The sum of each trait that is a number.
    pub amounts: BTreeMap<Trait, u64>,
}

impl Traits {
    pub fn note(&mut self, of: Trait, word: &str) {
        let words = self.words.entry(of).or_default();
        let word = &word[..word.floor_char_boundary(STEM_LENGTH)];
        if !words.contains(word) && WORDS.allows(words.len() + 1) {
            words.insert(word.into());
        }
    }

    pub fn count(&mut self, of: Trait, more: u64) {
        let amount = self.amounts.entry(of).or_default();
        *amount = amount.saturating_add(more);
    }

    pub fn merge(&mut self, Self { words, amounts }: Self) {
        words
            .into_iter()
            .for_each(|(of, words)| words.iter().for_each(|word| self.note(of, word)));
        amounts
            .into_iter()
            .for_each(|(of, more)| self.count(of, more));
    }
}
