//! The root cause: the first write that corrupts, or the read that leaks.

use std::collections::BTreeSet;

use reprise_pass::{Finding, How, Place, SeekError, disassemble};

use super::Explainer;
use super::details::Flaw;
use super::diagnosis::Diagnosis;
use super::journal::{Entry, Frame, Journal};
use super::operation::Operation;
use super::provenance::{Inputs, Provenance, SHALLOW};
use crate::site::Site;

/// A corrupt pointer may have been written through another. Such a chain is followed this far.
const POINTER_BUDGET: usize = 4;
/// So many are tried of the stores that a value passed through, and of the open calls by pointer.
const CANDIDATE_BUDGET: usize = 4;

pub struct Cause {
    pub flaw: Flaw,
    pub entry: Entry,
    /// The byte that matters.
    pub address: u64,
    /// What set the length of an overflow or an over-read, and otherwise the address.
    pub inputs: Inputs,
}

impl Explainer<'_, '_, '_> {
    /// What took control of a thread: a store onto a return address, or onto a pointer that was
    /// then called.
    pub(super) fn hijack(&mut self, frame: &Frame) -> Result<Option<Cause>, SeekError> {
        let journal = self.journal.clone();
        for (store, slot) in &journal.overwritten_returns {
            if let Some(cause) = self.stray_store(store, *slot, POINTER_BUDGET)? {
                return Ok(Some(cause));
            }
        }
        let by_pointer = frame
            .calls()
            .filter(|call| call.op.instruction.is_call_near_indirect())
            .map(|call| call.at);
        let last = journal
            .threads
            .get(&frame.task.tid)
            .and_then(|thread| Some(thread.last_jump.as_ref()?.at));
        let tried = by_pointer
            .enumerate()
            .take_while(|&(index, _)| self.within_budget(index, CANDIDATE_BUDGET));
        for at in tried.map(|(_, at)| at).chain(last).collect::<BTreeSet<_>>() {
            let target = self.follow(at + 1, &Place::pc(4), SHALLOW)?;
            if let Some(cause) = self.corruption(&target)? {
                return Ok(Some(cause));
            }
        }
        Ok(None)
    }

    /// The first store that put this input where a pointer was.
    pub(super) fn corruption(
        &mut self,
        provenance: &Provenance,
    ) -> Result<Option<Cause>, SeekError> {
        self.corruption_within(provenance, POINTER_BUDGET)
    }

    fn corruption_within(
        &mut self,
        provenance: &Provenance,
        links: usize,
    ) -> Result<Option<Cause>, SeekError> {
        let journal = self.journal.clone();
        let stores = self.stores(provenance, &journal).into_iter().rev();
        let candidates =
            stores.filter(|&(store, address)| journal.replaces_pointer(store, address));
        for (index, (store, address)) in candidates.enumerate() {
            if !self.within_budget(index, if links == 0 { 0 } else { CANDIDATE_BUDGET }) {
                break;
            }
            if let Some(cause) = self.stray_store(store, address, links - 1)? {
                return Ok(Some(cause));
            }
        }
        Ok(None)
    }

    /// The stores that a value from input passed through, each with the address of its first byte.
    /// Newest first.
    pub(super) fn stores<'j>(
        &self,
        provenance: &Provenance,
        journal: &'j Journal,
    ) -> Vec<(&'j Entry, u64)> {
        let hops = provenance
            .flow
            .hops()
            .into_iter()
            .filter(|hop| !provenance.inputs.is_empty() && hop.how != How::Constant);
        let mut stores = Vec::new();
        for hop in hops {
            let Some(address) = hop.byte.address.map(|address| address.0) else {
                continue;
            };
            let Some(at) = self.journal_position(&hop.step, true, address) else {
                continue;
            };
            stores.extend(
                journal
                    .find(at, true, address)
                    .filter(|store| !store.local)
                    .map(|store| (store, address)),
            );
        }
        stores.sort_by_key(|&(store, address)| std::cmp::Reverse((store.at, address)));
        stores
    }

    /// Why a store reached this address, unless it was meant to.
    pub(super) fn stray_store(
        &mut self,
        store: &Entry,
        address: u64,
        links: usize,
    ) -> Result<Option<Cause>, SeekError> {
        let journal = self.journal.clone();
        let operation = Operation::of(store, address, &journal);
        let cause = |flaw, inputs| Cause {
            flaw,
            entry: store.clone(),
            address,
            inputs,
        };
        if operation.start < address {
            return Ok(Some(cause(
                Flaw::Overflow,
                self.trace_length(store, operation.length)?,
            )));
        }
        let origin = self.trace_address(store)?;
        let earlier = self.corruption_within(&origin, links)?;
        Ok(earlier.or((!origin.inputs.is_empty()).then(|| cause(Flaw::WildWrite, origin.inputs))))
    }
}

impl Cause {
    /// It is not `certain` if the answer may lie outside what was examined.
    pub fn finding(&self, outcome: &str, journal: &Journal, certain: bool, cut: bool) -> Finding {
        let address = self.address;
        let operation = Operation::of(&self.entry, address, journal);
        let start = operation.start;
        let reach = address.saturating_sub(start);
        let action = match self.flaw {
            Flaw::Overflow => {
                format!("overflows the buffer at {start:#x} into a pointer at offset {reach}")
            }
            Flaw::Runaway => format!(
                "overruns the buffer at {start:#x} until mapped memory ends, at offset {reach}"
            ),
            Flaw::WildWrite => format!("writes to {address:#x}"),
            Flaw::OverRead => {
                format!("reads past the buffer at {start:#x} into the secret at offset {reach}")
            }
            Flaw::WildRead => format!("reads from {address:#x}"),
            Flaw::WildJump => "jumps to an address that cannot be executed".into(),
            Flaw::Disclosure => "reads the secret, which is then sent".into(),
            Flaw::Path => "opens the flag's file".into(),
            _ => "faults".into(),
        };
        let diagnosis = Diagnosis {
            is_certain: certain,
            is_cut: cut,
            ..self.diagnosis(&operation, &action)
        };
        diagnosis.finding(outcome)
    }

    /// `action` says what the operation does wrong.
    pub fn diagnosis(&self, operation: &Operation, action: &str) -> Diagnosis {
        let Self { entry, inputs, .. } = self;
        let Operation { op, frame, .. } = operation;
        let made = match self.flaw {
            Flaw::Overflow | Flaw::Runaway | Flaw::OverRead => "length",
            Flaw::Path => "path",
            _ => "address",
        };
        let mut facts = format!("{} {action}", op.code);
        if !inputs.is_empty() {
            facts += &format!("; the {made} comes from {inputs}");
        }
        let mut path: Vec<_> = frame.calls().map(|call| call.op.code.to_string()).collect();
        path.reverse();
        let site = Site {
            code: op.code.clone(),
            ..entry.site()
        };
        Diagnosis {
            instruction: disassemble(&op.instruction),
            access: Some((entry.op.code.clone(), disassemble(&entry.op.instruction))),
            address: self.address,
            path,
            ..Diagnosis::new(site, self.flaw, facts, inputs.clone())
        }
    }
}
