//! What a poll does, parsed and checked.

use std::sync::Arc;
use std::time::Duration;

use crate::poll::Claim;
use crate::poll::pattern::Pattern;

/// The variables that a negotiation sets, in the order of the referee's answer.
pub const TYPE1_VARIABLES: [&str; 2] = ["TYPE1_IP", "TYPE1_REG"];
pub const TYPE2_VARIABLES: [&str; 3] = ["TYPE2_ADDR", "TYPE2_SIZE", "TYPE2_LENGTH"];
/// The variable that is submitted, unless the PoV names another.
pub const TYPE2_VALUE: &str = "TYPE2_VALUE";

/// One child of `<replay>`.
#[derive(Debug)]
pub enum Action {
    Write(Vec<Piece>, Echo),
    Read(Read),
    /// Sets the variable of this name.
    Declare(String, Vec<Piece>),
    Delay(Duration),
    Negotiate(Claim),
    /// Gives the referee the variable of this name, as the secret of a type 2 proof.
    Submit(String),
}

/// How a debug log shows the bytes of a read or write.
#[derive(Clone, Copy, Debug)]
pub enum Echo {
    No,
    Hex,
    Ascii,
}

/// Some bytes: a literal, or part of a variable.
#[derive(Debug)]
pub enum Piece {
    Data(Vec<u8>),
    Variable(String, Slice),
}

/// A `<read>`: how much to receive, what that must match, and what to keep of it.
#[derive(Debug)]
pub struct Read {
    pub until: Until,
    pub expected: Vec<Expected>,
    /// Whether each of `expected` must fail to match.
    pub invert: bool,
    /// A variable to set, and the part of the bytes that it gets.
    pub assign: Option<(String, Extract)>,
    pub echo: Echo,
}

/// Where a read ends.
#[derive(Debug)]
pub enum Until {
    Length(usize),
    /// As many bytes as a variable says, in 32 little-endian bits.
    LengthIn(String),
    Delimiter(Vec<u8>),
}

/// One child of `<match>`.
#[derive(Debug)]
pub enum Expected {
    Piece(Piece),
    Pattern(Arc<Pattern>),
}

/// The part of a read that an `<assign>` takes.
#[derive(Debug)]
pub enum Extract {
    Slice(Slice),
    Group(Arc<Pattern>),
}

/// A half-open range as Python has it: a negative bound counts from the end, and none is out of
/// range.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    pub begin: isize,
    pub end: isize,
}

impl Slice {
    pub const ALL: Self = Self {
        begin: 0,
        end: isize::MAX,
    };

    pub fn of(self, bytes: &[u8]) -> &[u8] {
        let place = |bound: isize| match bound {
            ..0 => bytes.len().saturating_add_signed(bound),
            _ => bound.unsigned_abs().min(bytes.len()),
        };
        bytes
            .get(place(self.begin)..place(self.end))
            .unwrap_or_default()
    }
}
