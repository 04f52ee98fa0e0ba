//! The root cause of a crash in a Linux guest.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::FlowControl;
use reprise_pass::heap::GlibcHeap;
use reprise_pass::{Finding, Findings, Past, SeekError, Task};

use super::blame::{JOURNAL_BEFORE, diagnose};
use super::bounds::Bounds;
use super::history::{Access, History};
use super::space::Space;
use super::{calls, first_flaw, suspects};
use crate::crashes::Crash;
use crate::explain::cause::Cause;
use crate::explain::journal::{Entry, Journal};
use crate::explain::operation::Operation;
use crate::explain::{Diagnosis, Explainer, Flaw, Inputs, Scope};
use crate::traffic::Traffic;

/// One request may corrupt what a later one trips over. So the thread's last steps are sought this
/// far back, whatever else has run since.
const CRASH_WINDOW: u64 = 100_000_000;
const NO_EVIDENCE: &str = "and no out-of-bounds access was found";

/// The findings that explain a crash in a Linux guest. The last is its `root-cause`.
pub fn service_crash(
    past: &mut Past,
    traffic: &Traffic,
    crash: &Crash,
    window: Range<u64>,
    findings: &mut Findings,
) -> Result<Vec<Finding>, SeekError> {
    let at = crash.site.at;
    let task = crash.site.task.as_ref();
    let scope = Scope {
        pids: task.iter().map(|task| task.pid).collect(),
        window: window.start.max(at.saturating_sub(JOURNAL_BEFORE))..at,
        decree: false,
    };
    let mut explainer = Explainer::new(past, traffic, scope, findings)?;
    let journal = explainer.journal.clone();
    let thread = task.and_then(|task| journal.threads.get(&task.tid));
    let fault = thread.and_then(|thread| thread.fault.as_ref());
    let mut explanation = Vec::new();
    let mut inputs = Inputs::default();
    if let Some(fault) = fault {
        let traced = explainer.trace_fault(crash, fault, &mut explanation)?;
        inputs = traced.provenance.inputs;
    }
    let mut flaw = None;
    if let Some(task) = task {
        let window = at.saturating_sub(CRASH_WINDOW)..at;
        let mut history = History::new(past, findings, traffic, task.tid, window);
        flaw = memory_flaw(&mut history, task, fault)?;
    }
    let diagnosis = flaw.unwrap_or_else(|| unknown(crash, &journal, inputs));
    explanation.push(diagnosis.finding("crash"));
    Ok(explanation)
}

fn memory_flaw(
    history: &mut History,
    task: &Task,
    fault: Option<&Entry>,
) -> Result<Option<Diagnosis>, SeekError> {
    if history.reach(0)?.is_none() {
        return Ok(None);
    }
    let Some(space) = history.look(0, |_, guest| Space::of(guest))? else {
        return Ok(None);
    };
    let mut bounds = Bounds::new(&space);
    // A program aborts when it finds that its stack or its heap has been overwritten.
    let mut words = BTreeSet::from_iter(bounds.unwind(history, 0)?);
    words.extend(calls::open_calls(history, 0)?.iter().map(|call| call.slot));
    if bounds.has_headers() {
        words.extend(history.look(0, |_, guest| GlibcHeap::main(guest)?.first_damage())?);
    }
    let faulted = fault.and_then(|fault| faulting_access(history, fault));
    let mut accesses = Vec::from_iter(faulted);
    accesses.extend(calls::hijacks(history, &space, words, usize::MAX)?);
    let suspects = suspects(history, &space, Vec::new(), accesses)?;
    if let Some(flaw) = first_flaw(history, &space, &mut bounds, task.pid, &suspects)? {
        return Ok(Some(flaw));
    }
    let mut suspects = suspects.iter();
    let breach = match suspects.find(|suspect| Some(suspect.access) == faulted) {
        Some(suspect) => suspect.breach_of_mapping(history, &space)?,
        None => None,
    };
    breach.map_or(Ok(None), |breach| diagnose(history, task.pid, breach))
}

/// The load or store by pointer that the newest step could not make.
fn faulting_access(history: &History, fault: &Entry) -> Option<Access> {
    let record = history.record(0);
    let is_page_fault = !fault.span.is_empty();
    let access = match is_page_fault {
        true => Access {
            index: 0,
            write: fault.write,
            address: fault.span.start,
        },
        false => Access {
            index: 0,
            write: !fault.op.addressing[1].is_empty()
                && record.instruction().flow_control() == FlowControl::Next,
            address: record.operand_address()?,
        },
    };
    let is_fetch = access.address == record.step.pc().0;
    (!record.is_complete() && !is_fetch && record.is_by_pointer(access.address)).then_some(access)
}

/// The facts of a crash that has no evidence of a flaw. `inputs` made the faulting address.
fn unknown(crash: &Crash, journal: &Journal, inputs: Inputs) -> Diagnosis {
    let task = crash.site.task.as_ref();
    let thread = task.and_then(|task| journal.threads.get(&task.tid));
    let fault = thread.and_then(|thread| thread.fault.as_ref());
    let jump = thread.and_then(|thread| thread.last_jump.as_ref());
    let last_call = || {
        let mut entries = journal.entries.iter();
        entries.rfind(|entry| entry.asked.is_some() && Some(&*entry.frame.task) == task)
    };
    let (entry, action) = match (fault, jump) {
        (Some(fault), Some(jump)) if fault.span.start == fault.op.code.address.0 => (
            Some(jump),
            format!("jumps to {:#x}, where there is no code", fault.span.start),
        ),
        (Some(fault), _) if !fault.span.is_empty() => {
            let verb = if fault.write { "write" } else { "read" };
            let action = format!("cannot {verb} {:#x}", fault.span.start);
            (Some(fault), action)
        }
        _ => (fault.or_else(last_call), format!("takes {}", crash.signal)),
    };
    let action = format!("{action}, {NO_EVIDENCE}");
    let Some(entry) = entry else {
        let facts = format!("{} {action}", crash.site.code);
        return Diagnosis::new(crash.site.clone(), Flaw::Unknown, facts, inputs);
    };
    let cause = Cause {
        flaw: Flaw::Unknown,
        entry: entry.clone(),
        address: entry.span.start,
        inputs,
    };
    cause.diagnosis(&Operation::of(entry, cause.address, journal), &action)
}
