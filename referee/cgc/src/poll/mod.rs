//! The XML language of the Cyber Grand Challenge's polls and proofs of vulnerability.
//!
//! A [`Poll`] is parsed from bytes and played against a [`Connection`], as the contest's
//! `cb-replay` would play it. `xml` makes a tree of elements, `parse` turns those into actions, and
//! `play` runs the actions and returns a [`Transcript`]. This module knows nothing of guests, reads
//! no clock and opens no file, so no external entity can be loaded.

mod action;
mod literal;
mod parse;
mod pattern;
mod peer;
mod play;
mod transcript;
mod xml;

use action::Action;
pub use peer::{Claim, Connection, Negotiator, Stop};
pub use transcript::{Entry, Transcript};

/// Why a file is not a valid poll. Whoever opened the file adds its name.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Error {
    pub line: usize,
    pub cause: String,
}

/// A poll, or a PoV in the XML of the qualifier or of the final.
#[derive(Debug)]
pub struct Poll {
    /// The challenge that the file says it is for.
    pub cbid: String,
    /// The challenge's seed, which overrides any other.
    pub seed: Option<[u8; 48]>,
    /// What a `cfepov` sets out to prove. Polls and the qualifier's PoVs negotiate nothing.
    pub claim: Option<Claim>,
    /// The actions, each with its line in the file.
    actions: Vec<(usize, Action)>,
}

impl Poll {
    /// The most bytes that a file may have.
    pub const MAX_SIZE: usize = 64 << 20;

    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        parse::poll(&xml::parse(file)?)
    }

    /// Plays up to the first failure.
    pub fn play(&self, connection: &mut dyn Connection) -> Transcript {
        play::play(self, connection, None)
    }

    /// Plays as [`play`](Self::play) does, with a referee to negotiate with. A `cfepov` goes on
    /// after a failed step, as the program that the contest compiled from it did.
    pub fn throw(
        &self,
        connection: &mut dyn Connection,
        referee: &mut dyn Negotiator,
    ) -> Transcript {
        play::play(self, connection, Some(referee))
    }
}
