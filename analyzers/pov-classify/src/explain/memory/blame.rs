//! The instruction to blame for a breach, and the input that brought it about.

use std::rc::Rc;

use reprise_pass::SeekError;

use super::breach::Breach;
use super::history::{Access, History};
use crate::explain::cause::Cause;
use crate::explain::journal::{Entry, Journal};
use crate::explain::operation::Operation;
use crate::explain::{Diagnosis, Explainer, Flaw, Scope};

/// The journal of a breach has this many instructions before it, and this many after.
pub const JOURNAL_BEFORE: u64 = 500_000;
const JOURNAL_AFTER: u64 = 20_000;

/// There is none if the breach lacks the input that would make it evidence.
pub fn diagnose(
    history: &mut History,
    pid: u32,
    breach: Breach,
) -> Result<Option<Diagnosis>, SeekError> {
    let Access {
        index,
        write,
        address,
    } = breach.access;
    let record = history.record(index);
    let at = record.at;
    let is_fault = !record.is_complete();
    let scope = Scope {
        pids: vec![pid],
        window: at.saturating_sub(JOURNAL_BEFORE)..history.end.min(at + JOURNAL_AFTER),
        decree: false,
    };
    let mut explainer = Explainer::new(history.past, history.traffic, scope, history.findings)?;
    let journal = explainer.journal.clone();
    let entry = match is_fault {
        true => faults(&journal).find(|fault| fault.at == at),
        false => journal.find(at, write, address),
    };
    // A fault at an address that is not canonical does not tell its direction.
    let Some(entry) = entry.map(|entry| Entry {
        write,
        ..entry.clone()
    }) else {
        return Ok(None);
    };
    let mut operation = Operation::of(&entry, address, &journal);
    let inputs = match breach.flaw {
        Flaw::WildRead | Flaw::WildWrite => explainer.trace_address(&entry)?.inputs,
        _ => {
            // A register may hold a length by chance, as when `strcpy` is called. Only a system
            // call and a copy that faults stop short of the length that they were given.
            let may_stop_short = entry.asked.is_some()
                || faults(&journal).any(|fault| Rc::ptr_eq(&fault.frame, &entry.frame));
            let length = operation.length.filter(|&(call, index)| {
                let end = operation.start.wrapping_add(call.arguments[index]);
                may_stop_short || end == breach.extent.end
            });
            explainer.trace_length(&entry, length)?
        }
    };
    if breach.needs_input && inputs.is_empty() {
        return Ok(None);
    }
    if let Some(aimed_at) = breach.aimed_at {
        operation.leave_calls_since(aimed_at);
    }
    let cause = Cause {
        flaw: breach.flaw,
        entry: entry.clone(),
        address,
        inputs,
    };
    let diagnosis = cause.diagnosis(&operation, &describe(&breach));
    Ok(Some(Diagnosis {
        bound: Some(breach.bound),
        ..diagnosis
    }))
}

fn faults(journal: &Journal) -> impl Iterator<Item = &Entry> {
    journal.threads.values().flat_map(|thread| &thread.fault)
}

fn describe(breach: &Breach) -> String {
    let bound = &breach.bound;
    let start = breach.extent.start;
    let address = breach.access.address;
    let reach = address.saturating_sub(start);
    let verb = match breach.flaw {
        Flaw::WildWrite => return format!("writes to {address:#x}, outside {bound}"),
        Flaw::WildRead => return format!("reads from {address:#x}, outside {bound}"),
        Flaw::Overflow => "overflows the buffer at",
        Flaw::OverRead => "over-reads the buffer at",
        _ => "overruns the buffer at",
    };
    format!("{verb} {start:#x} past the end of {bound}, at least as far as offset {reach}")
}
