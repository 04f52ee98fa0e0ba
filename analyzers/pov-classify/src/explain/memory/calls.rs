//! What a thread's history says of its calls.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{FlowControl, Mnemonic, OpKind, Register};
use rangemap::RangeSet;
use reprise_pass::SeekError;
use reprise_pass::bits::gpr::{RDI, RDX, RSI};

use super::history::{Access, History};
use super::pointer;
use super::record::Record;
use super::space::Space;

/// So many steps either way are searched for the rest of what one run of a function did.
const NEARBY_BUDGET: usize = 100_000;
/// So many are followed of the calls by pointer that are open, and of the stores onto return
/// addresses.
const CALL_BUDGET: usize = 3;
const STORE_BUDGET: usize = 8;
/// The widest load or store, and the most that `memcpy` reads from the end before all else.
const VECTOR: u64 = 64;
const COPY_TAIL: u64 = 4 * VECTOR;

/// The adjacent bytes, around that of an access, which the same run of a function read by its own
/// instructions, or else wrote.
pub fn extent(history: &mut History, access: Access) -> Result<Range<u64>, SeekError> {
    let Access {
        index,
        write,
        address,
    } = access;
    let record = history.record(index);
    let stack = record.stack();
    let is_fault = !record.is_complete();
    let is_vector = record.instruction().memory_size().size() >= 16;
    let own = address..address.saturating_add(1);
    if !record.buffers.is_empty() {
        let mut buffers = record.spans(write);
        return Ok(buffers.find(|span| span.contains(&address)).unwrap_or(own));
    }
    let mut touched = RangeSet::new();
    let mut note = |record: &Record| {
        if record.stack() == stack && record.buffers.is_empty() {
            let spans = record.spans(write);
            touched
                .extend(spans.filter(|span| !span.is_empty() && record.is_by_pointer(span.start)));
        }
        record.stack() <= stack
    };
    let mut later = (0..=index).rev().take(NEARBY_BUDGET);
    later.all(|index| note(history.record(index)));
    for index in (index + 1..).take(NEARBY_BUDGET) {
        match history.reach(index)? {
            Some(record) if note(record) => {}
            Some(call) if is_fault && is_vector && call.is_call() => {
                touched.extend(copy_that_ends_near(call, access));
                break;
            }
            _ => break,
        }
    }
    // An access that faults may have begun on the page before.
    let gap = address.saturating_sub(VECTOR)..address;
    if is_fault && !gap.is_empty() && touched.overlaps(&gap) {
        touched.insert(gap);
    }
    touched.extend(Some(own.clone()).filter(|own| !own.is_empty()));
    Ok(touched.get(&address).cloned().unwrap_or(own))
}

/// A long `memcpy` begins with the end of its buffer, and so may fault with the rest untouched.
fn copy_that_ends_near(call: &Record, access: Access) -> Option<Range<u64>> {
    let start = call.register(if access.write { RDI } else { RSI });
    let end = start.checked_add(call.register(RDX))?;
    let is_near = (1..=COPY_TAIL).contains(&end.wrapping_sub(access.address));
    (is_near && start < access.address).then_some(start..end)
}

/// A call that has not returned.
pub struct OpenCall {
    pub slot: u64,
    /// The address that it called.
    pub target: u64,
}

/// The calls that are open at a step and were made within the history, innermost first.
pub fn open_calls(history: &mut History, mut index: usize) -> Result<Vec<OpenCall>, SeekError> {
    let mut next = history.record(index).step.pc();
    let mut top = history.record(index).stack();
    let mut calls = Vec::new();
    while let Some(record) = history.reach(index + 1)?
        && !switches_stacks(record)
    {
        if record.is_call() && record.stack() > top {
            calls.push(OpenCall {
                slot: record.stack().wrapping_sub(record.width()),
                target: next.0,
            });
        }
        top = top.max(record.stack());
        next = record.step.pc();
        index += 1;
    }
    Ok(calls)
}

fn switches_stacks(record: &Record) -> bool {
    let instruction = record.instruction();
    let is_from_frame = [instruction.op1_register(), instruction.memory_base()]
        .iter()
        .any(|register| matches!(register.full_register(), Register::RBP | Register::RSP));
    let is_adjusted = match instruction.mnemonic() {
        Mnemonic::Add | Mnemonic::Sub | Mnemonic::And | Mnemonic::Cmp | Mnemonic::Push => true,
        Mnemonic::Lea => is_from_frame,
        Mnemonic::Mov => is_from_frame && instruction.op1_kind() == OpKind::Register,
        _ => false,
    };
    instruction.op0_register().full_register() == Register::RSP && !is_adjusted
}

/// The accesses that may have taken control of the thread within its last `steps`: the stores by
/// pointer onto return addresses that were then used, and those that the targets of its open calls
/// and of its last jump passed through. The last store onto each of `words` counts too.
pub fn hijacks(
    history: &mut History,
    space: &Space,
    mut words: BTreeSet<u64>,
    steps: usize,
) -> Result<Vec<Access>, SeekError> {
    let mut stores = Vec::new();
    let mut loads = Vec::new();
    let mut by_register = Vec::new();
    let mut calls = 0;
    let mut top = 0;
    for index in 0..steps {
        let Some(record) = history.reach(index)? else {
            break;
        };
        for span in record.spans(true) {
            let overlapped = span.start.saturating_sub(record.width() - 1)..span.end;
            for word in words.extract_if(overlapped, |_| true) {
                let address = word.max(span.start);
                if record.is_by_pointer(address) && stores.len() < STORE_BUDGET {
                    stores.push(Access {
                        index,
                        write: true,
                        address,
                    });
                }
            }
        }
        // The newest step is the fault, if there is one. The jump to it is that or the one before.
        let is_followed = match record.instruction().flow_control() {
            FlowControl::IndirectCall => index < 2 || record.is_call() && record.stack() > top,
            FlowControl::IndirectBranch => index < 2,
            _ => false,
        };
        if record.is_return() {
            words.insert(record.stack());
        } else if is_followed && calls < CALL_BUDGET {
            calls += 1;
            match record.operand_address() {
                Some(address) => {
                    words.insert(address);
                    loads.extend(record.is_by_pointer(address).then_some(Access {
                        index,
                        write: false,
                        address,
                    }));
                }
                None => by_register.push(index),
            }
        }
        top = top.max(record.stack());
    }
    let mut accesses = [stores, loads].concat();
    for index in by_register {
        accesses.extend(pointer::origin_of_target(history, space, index)?.through);
    }
    Ok(accesses)
}
