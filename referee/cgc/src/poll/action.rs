//! What a poll does, parsed and checked.

use std::sync::Arc;
use std::time::Duration;

use crate::poll::Claim;
use crate::poll::pattern::Pattern;

/// The variables that a negotiation sets, in the order of the referee's answer.
pub const TYPE1_VARIABLES: [&str; 2] = ["TYPE1_IP", "TYPE1_REG"];
pub const TYPE2_VARIABLES: [&str; 3] = ["TYPE2_ADDR", "TYPE2_SIZE", "TYPE2_LENGTH"];
/// What is submitted, unless the PoV names another variable.
pub const TYPE2_VALUE: &str = "TYPE2_VALUE";

#[derive(Debug)]
pub enum Action {
    Write(Vec<Piece>, Echo),
    Read(Read),
    Declare(String, Vec<Piece>),
    Delay(Duration),
    Negotiate(Claim),
    Submit(String),
}

/// How a debug log shows the bytes of a read or write.
#[derive(Clone, Copy, Debug)]
pub enum Echo {
    No,
    Hex,
    Ascii,
}

#[derive(Debug)]
pub enum Piece {
    Data(Vec<u8>),
    Variable(String, Slice),
}

#[derive(Debug)]
pub struct Read {
    pub until: Until,
    pub expected: Vec<Expected>,
    /// Each of `expected` must fail to match.
    pub invert: bool,
    pub assign: Option<(String, Extract)>,
    pub echo: Echo,
}

#[derive(Debug)]
pub enum Until {
    Length(usize),
    /// As many bytes as a variable says, in 32 little-endian bits.
    LengthIn(String),
    Delimiter(Vec<u8>),
}

#[derive(Debug)]
pub enum Expected {
    Piece(Piece),
    Pattern(Arc<Pattern>),
}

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
