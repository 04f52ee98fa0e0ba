//! The fields of the findings that explain a crash or a leak.

use reprise_pass::finding_kinds;
use schemars::JsonSchema;
use serde::Serialize;

use crate::site::Located;

finding_kinds!("pov-classify":
    "fault" => Located<Explaining<FaultDetails>>,
    "track" => Located<Explaining<TrackedValue>>,
    "root-cause" => Located<Explaining<RootCause>>,
);

/// The fields of `T`, and those that say what the finding explains.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Explaining{T}")]
pub struct Explaining<'a, T> {
    /// In a Linux service, the position of the alert.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explains: Option<u64>,
    /// In a contest, the challenge's name, if the trace has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub challenge: Option<Option<&'a str>>,
    #[serde(flatten)]
    pub details: T,
}

impl<'a> Explaining<'a, ()> {
    pub fn alert(at: u64) -> Self {
        Self {
            explains: Some(at),
            challenge: None,
            details: (),
        }
    }

    pub fn challenge(name: Option<&'a str>) -> Self {
        Self {
            explains: None,
            challenge: Some(name),
            details: (),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct FaultDetails<'a> {
    /// Such as `SIGSEGV`.
    pub signal: String,
    /// The one that faulted, unless there is no code there.
    pub instruction: Option<String>,
    /// For a page fault, the address.
    pub address: Option<u64>,
    /// The general registers, in encoding order.
    pub registers: &'a [u64],
}

#[derive(Serialize, JsonSchema)]
pub struct TrackedValue<'a> {
    /// What was traced: `address`, `leak`, or a register's name.
    pub of: &'a str,
    /// For a leak, the offset in the flag page of the byte that it came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    /// The input that the value came from.
    pub inputs: Vec<InputBytes<'a>>,
    /// Whether it is a plain copy, with no arithmetic on the way.
    pub copied: bool,
    /// The instructions that it passed through, newest first.
    pub flow: Vec<FlowStep<'a>>,
    /// Whether some of those were not followed, or are not listed.
    pub cut: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct InputBytes<'a> {
    /// The connection's name.
    pub connection: &'a str,
    /// The first and the last offset of each run, in what it delivered.
    pub offsets: Vec<[u64; 2]>,
}

#[derive(Serialize, JsonSchema)]
pub struct FlowStep<'a> {
    /// The position.
    pub at: u64,
    /// The instruction's address.
    pub pc: u64,
    /// Its text.
    pub instruction: &'a str,
}

#[derive(Serialize, JsonSchema)]
pub struct RootCause<'a> {
    /// The place of the instruction to blame. It is the same for every run of one build.
    pub key: String,
    /// What that instruction does wrong.
    pub flaw: Flaw,
    /// The name of the program that misbehaved.
    pub program: &'a str,
    /// `crash` or `leak`.
    pub outcome: &'a str,
    /// Its text.
    pub instruction: String,
    /// The load or store itself, which may be in a routine that the instruction calls.
    pub access: HarmfulAccess,
    /// The input that set its length, address or path.
    pub inputs: Vec<InputBytes<'a>>,
    /// The calls that led to it, outermost first.
    pub path: Vec<String>,
    /// It is false if the answer may lie outside what was examined.
    pub certain: bool,
    /// Whether a search spent its budget, so that an earlier cause may have been missed.
    pub cut: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct HarmfulAccess {
    /// The instruction's address.
    pub pc: u64,
    /// Its name, unless it belongs to no file.
    pub symbol: Option<String>,
    /// Its text.
    pub instruction: String,
    /// The byte that it should not have touched.
    pub address: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Flaw {
    /// It writes past its buffer into a pointer.
    Overflow,
    /// It reads or writes on until memory ends.
    Runaway,
    /// It writes where input says.
    WildWrite,
    /// It reads past its buffer into the secret.
    OverRead,
    /// It reads where input says.
    WildRead,
    /// It jumps where there is no code, by a pointer that nothing overwrote.
    WildJump,
    /// The program means to use the secret, and lets it show.
    Disclosure,
    /// It opens a file that the client names.
    Path,
    /// Nothing before the instruction that faults was wrong.
    Fault,
    /// Input became the syntax of a command, and not its data.
    CommandInjection,
    /// Input became the syntax of an SQL statement, and not its data.
    SqlInjection,
    /// There is no evidence of any other. The message has the facts.
    Unknown,
}
