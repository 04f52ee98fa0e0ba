//! The state from which a new recording goes on, with any changes that are wanted.

use std::str::FromStr;

use reprise_decree::Transcript;
use reprise_evidence::EvidenceError;
use reprise_pc::cpu::Cpu;
use reprise_pc::cpu::bits::{gpr, rflags};
use reprise_pc::cpu::paging::Walk;
use reprise_pc::{Checkpoint, VirtAddr};
use reprise_recorder::Branch;
use reprise_replayer::{At, Goal, Machine, ReplayError, Replayer};
use reprise_schema::Trace;

/// Why a recording cannot branch from a trace.
#[derive(Debug, thiserror::Error)]
pub enum BranchError {
    #[error(transparent)]
    Evidence(#[from] EvidenceError),
    #[error("a pack lacks the memory that its run did not use; give the original trace")]
    Pack,
    #[error(
        "a CGC run cannot be branched, because it needs its referee; throw again, with other \
         binaries or another PoV"
    )]
    Contest,
    #[error(
        "nothing is mapped at {0} at instruction {1}; choose a position at which the process is \
         running and has already used that page"
    )]
    Unmapped(VirtAddr, u64),
}

impl From<ReplayError> for BranchError {
    fn from(error: ReplayError) -> Self {
        Self::Evidence(error.into())
    }
}

/// A change to a register or to memory. It is written `rax=5`, or `0x404000=c0ffee`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// The number of a general register, and its new value.
    General(usize, u64),
    Pc(u64),
    /// Only the arithmetic flags change.
    Flags(u64),
    /// Bytes to store at an address of the running process.
    Memory(VirtAddr, Vec<u8>),
}

impl FromStr for Edit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let (place, value) = text
            .split_once('=')
            .ok_or("give REGISTER=NUMBER, or 0xADDRESS=HEXBYTES")?;
        let number = |text: &str| {
            match text.strip_prefix("0x") {
                Some(digits) => u64::from_str_radix(digits, 16).ok(),
                None => text
                    .parse()
                    .ok()
                    .or(text.parse().ok().map(i64::cast_unsigned)),
            }
            .ok_or(format!("`{text}` is not a 64-bit number"))
        };
        match (place, gpr::NAMES.iter().position(|&name| name == place)) {
            (_, Some(register)) => Ok(Self::General(register, number(value)?)),
            ("rip", _) => number(value).map(Self::Pc),
            ("rflags", _) => number(value).map(Self::Flags),
            _ if place.starts_with("0x") => {
                let bytes = hex::decode(value).ok().filter(|bytes| !bytes.is_empty());
                Ok(Self::Memory(
                    VirtAddr(number(place)?),
                    bytes.ok_or(
                        "give memory as pairs of hexadecimal digits, in the order of its bytes",
                    )?,
                ))
            }
            _ => Err(format!(
                "`{place}` is neither an address nor one of rip, rflags, {}",
                gpr::NAMES.join(", ")
            )),
        }
    }
}

impl std::fmt::Display for Edit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::General(register, value) => write!(f, "{}={value:#x}", gpr::NAMES[*register]),
            Self::Pc(value) => write!(f, "rip={value:#x}"),
            Self::Flags(value) => write!(f, "rflags={value:#x}"),
            Self::Memory(start, bytes) => write!(f, "{:#x}={}", start.0, hex::encode(bytes)),
        }
    }
}

fn apply_edits(machine: &mut Machine, edits: &[Edit], at: u64) -> Result<(), BranchError> {
    let cpu = machine.cpu.state().map_err(EvidenceError::from)?;
    let mut registers = cpu.registers();
    for edit in edits {
        match *edit {
            Edit::General(register, value) => registers.gpr[register] = value,
            Edit::Pc(value) => registers.rip = value,
            Edit::Flags(value) => {
                registers.rflags =
                    registers.rflags & !rflags::ARITHMETIC | value & rflags::ARITHMETIC
            }
            Edit::Memory(start, ref bytes) => {
                for (address, &byte) in (0..).map(|offset| start + offset).zip(bytes) {
                    let place = Walk::new(&machine.ram, cpu.cr3, address)
                        .target()
                        .filter(|_| address.is_canonical());
                    place
                        .and_then(|place| machine.ram.put(place, byte).ok())
                        .ok_or(BranchError::Unmapped(address, at))?;
                }
            }
        }
    }
    Ok(machine
        .cpu
        .set_registers(&registers)
        .map_err(EvidenceError::from)?)
}

/// Replays to `at`, or to the first point after it at which the CPU's state can be saved, and
/// applies `edits`. Returns the state for a recorder to go on from. The new trace calls its parent
/// `name`.
pub fn branch<'a>(
    replayer: &mut Replayer,
    trace: &'a Trace,
    name: &str,
    at: At,
    edits: &[Edit],
) -> Result<Branch<'a>, BranchError> {
    if trace.header.pack.is_some() {
        return Err(BranchError::Pack);
    } else if Transcript::read(&trace.header.metadata).seed.is_some() {
        return Err(BranchError::Contest);
    }
    let mut found = None;
    let report = replayer.drive(trace, |stretch| {
        if stretch.has_passed(at) {
            return Err(BranchError::Evidence(EvidenceError::Skipped(at)));
        }
        let mut goal = at;
        loop {
            if let Some(verdict) = stretch.run(Goal::At(goal), &mut |_, _| Ok(()), &mut ())? {
                return Ok(Some(verdict));
            } else if stretch.machine.cpu.settled().map_err(EvidenceError::from)? {
                break;
            }
            goal = At::Count(stretch.position() + 1);
        }
        let position = stretch.position();
        let time = stretch.tally().nanoseconds;
        apply_edits(&mut stretch.machine, edits, position)?;
        found = Some((
            Checkpoint::of(&mut stretch.machine).map_err(EvidenceError::from)?,
            position,
            time,
        ));
        Ok(None)
    })?;
    let (state, position, time) = found.ok_or_else(|| EvidenceError::beyond(at, &report))?;
    let mut notes = vec![
        ("parent".into(), name.into()),
        ("parent-at".into(), position.to_string()),
    ];
    if !edits.is_empty() {
        let changes = Vec::from_iter(edits.iter().map(Edit::to_string));
        notes.push(("parent-changes".into(), changes.join(" ")));
    }
    let hash = trace.hash().map_err(EvidenceError::from)?;
    Ok(Branch {
        parent: (&trace.header, hash),
        state,
        time,
        notes,
        timeout: None,
    })
}
