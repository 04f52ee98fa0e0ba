//! What one trace has shown of one program.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::behavior::model::REFUSED;
use crate::behavior::observer::Program;

/// Of the findings that carry [`ProgramNotes`].
pub const KIND: &str = "program";

#[derive(Serialize, Deserialize)]
pub struct ProgramNotes {
    /// They count from 0 in each stretch of a trace, and a parent comes before its children.
    pub index: usize,
    /// The program that ran it.
    pub parent: Option<usize>,
    pub program: Program,
    /// What the kernel calls it, which is the name of the link that it was run by.
    pub name: String,
    pub has_accepted: bool,
    /// Those that it has accepted from clients, and not from a server in front.
    pub connections: u64,
    /// The seconds of the run at which it first began, and at which the trace ends.
    pub seconds: [u64; 2],
    /// By the [`event`].
    pub uses: HashMap<String, Use>,
}

/// What tells one use of a name from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Occasion {
    /// The position of the request that it was for.
    Request(u64),
    /// Without a request, the second of the run.
    Second(u64),
}

/// How an event has come about.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Use {
    /// The first, and the number of its trace.
    pub occasion: (usize, Occasion),
    /// Whether it has come on another occasion too.
    pub is_repeated: bool,
    /// Whether it has brought its object into being.
    pub is_made: bool,
    /// Whether that object's name had the ID of its maker in it.
    pub has_id: bool,
    /// Whether it has only come before its process first worked for a request.
    pub is_at_startup: bool,
}

impl Use {
    pub fn merge(&mut self, other: Self) {
        self.is_repeated |= other.is_repeated || other.occasion != self.occasion;
        self.is_made |= other.is_made;
        self.has_id |= other.has_id;
        self.is_at_startup &= other.is_at_startup;
    }
}

/// An event as a rule would name it, but that its object is not escaped.
pub fn event(verb: &str, object: &str, is_refused: bool) -> String {
    let mark = if is_refused { REFUSED } else { "" };
    format!("{mark}{verb} {object}")
}

/// Divides an [`event`] into its verb, with any mark and the space after it, and its object.
pub fn split(event: &str) -> (&str, &str) {
    let bare = event.strip_prefix(REFUSED).unwrap_or(event);
    let object = bare.split_once(' ').map_or("", |(_, object)| object);
    event.split_at(event.len() - object.len())
}
