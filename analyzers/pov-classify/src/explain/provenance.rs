//! Values, traced backwards to the bytes of connections.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use iced_x86::Register;
use rangemap::RangeSet;
use reprise_pass::bits::gpr::{RCX, RDX, RSI};
use reprise_pass::{
    Budget, Byte, Finding, Flow, Hop, How, Place, SeekError, Severity, Step, Touch, VirtAddr,
    offsets,
};

use super::Explainer;
use super::details::{FlowStep, InputBytes, TrackedValue};
use super::journal::{Call, Entry};
use crate::layout::LOADER;
use crate::site::Site;
use crate::traffic::{Peer, Traffic};

/// Budgets for tracing a value that matters, a pointer that may, and one that is merely suspect.
/// Most pointers owe nothing to input, and are traced until the budget is spent.
pub const DEEP: Budget = Budget {
    depth: 32,
    hops: 50_000,
    steps: 4_000_000,
};
const MEDIUM: Budget = Budget {
    depth: 24,
    hops: 10_000,
    steps: 600_000,
};
pub const SHALLOW: Budget = Budget {
    depth: 2,
    hops: 1000,
    steps: 200_000,
};
/// How many instructions of a flow are listed.
const FLOW_SHOWN: usize = 64;

/// Offsets in what was received, by connection.
#[derive(Clone, Default)]
pub struct Inputs(BTreeMap<Rc<str>, RangeSet<u64>>);

impl Inputs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds these offsets in what a connection delivered.
    pub fn insert(&mut self, connection: Rc<str>, offsets: Range<u64>) {
        if !offsets.is_empty() {
            self.0.entry(connection).or_default().insert(offsets);
        }
    }

    pub fn list(&self) -> Vec<InputBytes<'_>> {
        self.0
            .iter()
            .map(|(name, offsets)| InputBytes {
                connection: name,
                offsets: offsets::runs(offsets),
            })
            .collect()
    }
}

impl fmt::Display for Inputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self
            .0
            .iter()
            .map(|(name, offsets)| format!("{} of {name}", offsets::text(offsets)));
        f.write_str(&each.collect::<Vec<_>>().join(" and "))
    }
}

/// The value that was traced.
pub enum Subject {
    FaultingAddress,
    Register(&'static str),
    /// A byte at this address of a transmit, which came from this offset of the flag page.
    SentByte {
        address: u64,
        offset: u64,
    },
}

/// Where a value came from: its data flow, and the input at the ends of that.
pub struct Provenance {
    pub flow: Flow,
    pub inputs: Inputs,
}

impl Provenance {
    pub fn finding(&self, site: &Site, subject: Subject, decree: bool) -> Finding {
        let (of, what, offset) = match subject {
            Subject::FaultingAddress => ("address", "the faulting address".into(), None),
            Subject::Register(name) => (name, name.into(), None),
            Subject::SentByte { address, offset } => (
                "leak",
                format!("the byte sent from {address:#x}"),
                Some(offset),
            ),
        };
        let source = offset.map(|offset| format!("byte {offset} of the flag page"));
        let mut hops = self.flow.hops();
        let is_cut = hops.iter().any(|hop| hop.how == How::Unfollowed);
        let is_copy = hops
            .iter()
            .all(|hop| hop.how == How::Copied || hop.how.is_source());
        hops.retain(|hop| {
            hop.step.user && !is_loader(&hop.step, decree) && !hop.step.instruction.is_empty()
        });
        hops.dedup_by_key(|hop| hop.step.at);
        let flow = hops
            .iter()
            .take(FLOW_SHOWN)
            .map(|Hop { step, .. }| FlowStep {
                at: step.at,
                pc: step.pc.0,
                instruction: &step.instruction,
            });
        let origin = match source.or((!self.inputs.is_empty()).then(|| self.inputs.to_string())) {
            Some(source) if is_copy => format!("is a copy of {source}"),
            Some(source) => format!("is computed from {source}"),
            None => "does not come from a client".into(),
        };
        let message = format!(
            "{what} {origin}{}",
            if is_cut {
                ", as far back as it was traced"
            } else {
                ""
            }
        );
        site.finding("track", Severity::Info, message)
            .with_details(TrackedValue {
                of,
                offset,
                inputs: self.inputs.list(),
                copied: is_copy,
                flow: flow.collect(),
                cut: is_cut || hops.len() > FLOW_SHOWN,
            })
    }
}

fn is_loader(step: &Step, decree: bool) -> bool {
    decree && step.user && step.pc.0 >= LOADER
}

/// The connection and the offset of a byte that the kernel stores for a call.
fn input(step: &Step, byte: &Byte, traffic: &Traffic) -> Option<(Rc<str>, u64)> {
    let address = byte.address.filter(|_| !step.user)?.0;
    let transfer = traffic.moving(step.at, step.cr3, true, address)?;
    let Peer::Connection(name, offset) = &transfer.peer else {
        return None;
    };
    Some((Rc::clone(name), offset + (address - transfer.buffer.start)))
}

impl Explainer<'_, '_, '_> {
    pub(super) fn follow(
        &mut self,
        at: u64,
        places: &[Place],
        budget: Budget,
    ) -> Result<Provenance, SeekError> {
        self.follow_until(at, places, budget, |_, _, _| false)
    }

    /// Traces these places backwards from a position, as far as input or as `boundary` says.
    pub(super) fn follow_until(
        &mut self,
        at: u64,
        places: &[Place],
        budget: Budget,
        mut boundary: impl FnMut(&Step, Touch, &Byte) -> bool,
    ) -> Result<Provenance, SeekError> {
        let traffic = self.traffic;
        let decree = self.decree;
        let flow = self.past.trace(at, places, budget, |step, touch, byte| {
            // What the loader hands a program, such as a count, comes from the kernel, and not from
            // input.
            let is_result =
                is_loader(step, decree) && byte.address.is_some_and(|address| address.0 < LOADER);
            boundary(step, touch, byte)
                || touch == Touch::Write && (is_result || input(step, byte, traffic).is_some())
        })?;
        let mut inputs = Inputs::default();
        for hop in flow.hops() {
            self.is_cut |= hop.how == How::Unfollowed;
            self.is_doubtful |= !hop.step.user && traffic.has_forgotten(hop.step.at);
        }
        let ends = flow
            .hops()
            .into_iter()
            .filter(|hop| hop.how == How::Boundary(Touch::Write));
        for (hop, (name, offset)) in
            ends.filter_map(|hop| Some((hop, input(&hop.step, &hop.byte, traffic)?)))
        {
            self.is_doubtful |= hop.step.at < self.journal.start;
            inputs.insert(name, offset..offset + 1);
        }
        Ok(Provenance { flow, inputs })
    }

    /// The bytes of the process that runs at `at`, up to the first that is not in memory.
    pub(super) fn memory(
        &mut self,
        at: u64,
        addresses: Range<u64>,
    ) -> Result<Vec<Place>, SeekError> {
        self.past.at(at, |guest| {
            addresses
                .map_while(|address| guest.physical(VirtAddr(address)))
                .map(Place::Memory)
                .collect()
        })
    }

    /// What made the address of an access.
    pub(super) fn trace_address(&mut self, entry: &Entry) -> Result<Provenance, SeekError> {
        let places = match (entry.asked, entry.op.width) {
            (Some(_), 8) => Place::general(RSI, 8),
            (Some(_), _) => Place::general(RCX, 4),
            (None, _) => entry.op.addressing[usize::from(entry.write)]
                .iter()
                .copied()
                .flat_map(places_of)
                .collect(),
        };
        self.follow(entry.at, &places, MEDIUM)
    }

    /// What made the length of an operation, which is an argument of this call or else the system
    /// call's own.
    pub(super) fn trace_length(
        &mut self,
        entry: &Entry,
        length: Option<(&Call, usize)>,
    ) -> Result<Inputs, SeekError> {
        const ARGUMENTS: [Register; 6] = [
            Register::EDI,
            Register::ESI,
            Register::EDX,
            Register::ECX,
            Register::R8D,
            Register::R9D,
        ];
        let (at, places) = match length {
            Some((call, index)) if call.op.width == 8 => (call.at, places_of(ARGUMENTS[index])),
            Some((call, index)) => {
                let address = call.slot + 4 * (index as u64 + 1);
                (call.at, self.memory(call.at, address..address + 4)?)
            }
            None if entry.asked.is_some() => (entry.at, Place::general(RDX, 4)),
            None => return Ok(Inputs::default()),
        };
        Ok(self.follow(at, &places, MEDIUM)?.inputs)
    }
}

pub fn places_of(register: Register) -> Vec<Place> {
    Place::general(register.full_register().number(), register.size() as u8)
}
