//! Memory flaws in Linux programs, which are claimed only against a real bound.
//!
//! A rule that knows only copies and pointers takes an interpreter's allocator or a collector for
//! corruption. So here an access is a flaw only if its [pointer] was made from one object, and the
//! access leaves that object's [bounds]. The accesses that are judged are those on the flag's
//! [trail], those that its pointers passed through, and those that may have redirected [calls].
//!
//! All of that is read from a short [history] of one thread, so it is cheap to find nothing. Only a
//! [breach] is given a journal, which says whom to [blame] and which input did the work.

mod blame;
mod bounds;
mod breach;
mod calls;
mod crash;
mod history;
mod pointer;
mod record;
mod space;
mod sum;
mod trail;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use blame::diagnose;
use bounds::Bounds;
use breach::Suspect;
pub use crash::service_crash;
use history::{Access, History};
use reprise_pass::{Finding, Findings, Past, SeekError};
use space::Space;

use super::{Diagnosis, Leak};
use crate::traffic::Traffic;

/// Before a leak, so many of the thread's steps are searched for a hijack.
const HIJACK_BUDGET: usize = 30_000;
/// So many are judged of the accesses that pointers passed through, and so many breaches are given
/// a journal.
const POINTER_BUDGET: usize = 24;
const BREACH_BUDGET: usize = 3;

/// The `root-cause` finding of a memory flaw by which one process of a Linux guest came to write a
/// flag on, if there is evidence of one. `window` ends just after the call, and `traffic` has been
/// told to keep it.
pub fn memory_flaw(
    past: &mut Past,
    traffic: &Traffic,
    hop: &Leak,
    window: Range<u64>,
    findings: &mut Findings,
) -> Result<Option<Finding>, SeekError> {
    let call = &hop.call;
    let is_within = past.span().contains(&call.at);
    let Some(task) = call.task.as_ref().filter(|_| is_within) else {
        return Ok(None);
    };
    let window = window.start..call.at + 1;
    let mut history = History::new(past, findings, traffic, task.tid, window);
    // A thread of the kernel's, as for io_uring, has no step there.
    if history.reach(0)?.is_none_or(|last| last.at != call.at) {
        return Ok(None);
    }
    let Some(space) = history.look(0, |_, guest| Space::of(guest))? else {
        return Ok(None);
    };
    let trail = trail::follow(&mut history, &space, hop.address)?;
    let hijacks = calls::hijacks(&mut history, &space, BTreeSet::new(), HIJACK_BUDGET)?;
    let suspects = suspects(&mut history, &space, trail, hijacks)?;
    let mut bounds = Bounds::new(&space);
    let flaw = first_flaw(&mut history, &space, &mut bounds, task.pid, &suspects)?;
    Ok(flaw.map(|diagnosis| diagnosis.finding("leak")))
}

/// These accesses, and those that their own pointers passed through. The oldest is first.
fn suspects(
    history: &mut History,
    space: &Space,
    with_flag: Vec<Access>,
    mut others: Vec<Access>,
) -> Result<Vec<Suspect>, SeekError> {
    let mut suspects = Vec::new();
    let mut seen = BTreeSet::new();
    let mut add = |access: Access, has_flag| {
        if !seen.insert((access.index, access.write)) {
            return Ok::<_, SeekError>(Vec::new());
        }
        let origin = pointer::origin(history, space, access)?;
        let through = origin.through.clone();
        suspects.push(Suspect {
            access,
            origin,
            has_flag,
        });
        Ok(through)
    };
    // The oldest accesses are the nearest to where the flag lay.
    for access in with_flag.into_iter().rev() {
        others.extend(add(access, true)?);
    }
    for next in 0..POINTER_BUDGET {
        let Some(&access) = others.get(next) else {
            break;
        };
        others.extend(add(access, false)?);
    }
    suspects.sort_by_key(|suspect| (Reverse(suspect.access.index), suspect.access.write));
    Ok(suspects)
}

fn first_flaw(
    history: &mut History,
    space: &Space,
    bounds: &mut Bounds,
    pid: u32,
    suspects: &[Suspect],
) -> Result<Option<Diagnosis>, SeekError> {
    let mut tried = 0;
    for suspect in suspects {
        if tried < BREACH_BUDGET
            && let Some(breach) = suspect.breach(history, space, bounds)?
        {
            tried += 1;
            if let Some(diagnosis) = diagnose(history, pid, breach)? {
                return Ok(Some(diagnosis));
            }
        }
    }
    Ok(None)
}
