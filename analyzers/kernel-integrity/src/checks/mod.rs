//! The checks, one to a file.

mod code;
mod constants;
mod credentials;
mod forbidden;
mod page_tables;
mod registers;
mod returns;
mod task_list;

use std::ops::Range;

use reprise_pass::structures::TaskStruct;
use reprise_pass::{
    Access, Event, Fault, Memory, PAGE_SIZE, PhysAddr, Subscriptions, VirtAddr, limit,
};

use crate::context::Context;

limit!(
    static THREADS = "kernel-threads",
    1 << 19,
    "threads that kernel-integrity lists at once",
    "its checks of tasks are not made",
);

type Result<T = (), E = Fault> = std::result::Result<T, E>;

/// One of the pass's checks. Each is shown every event that any of them has subscribed to.
pub trait Check {
    fn subscribe(&self, wants: &mut Subscriptions);

    fn observe(&mut self, event: &Event, context: &mut Context) -> Result;
}

/// How to make a check, as the replay begins or resumes.
pub struct CheckInfo {
    /// What it vets, for messages.
    pub subject: &'static str,
    pub new: fn(&mut Context) -> Result<Box<dyn Check>>,
}

pub const ALL: [CheckInfo; 8] = [
    returns::CHECK,
    code::CHECK,
    page_tables::CHECK,
    credentials::CHECK,
    forbidden::CHECK,
    constants::CHECK,
    registers::CHECK,
    task_list::CHECK,
];

/// Every thread, the idle task's included.
fn all_tasks<'a>(memory: &'a Memory) -> Result<Vec<TaskStruct<'a>>> {
    let mut tasks = vec![memory.idle_task()?];
    for process in memory.processes()? {
        tasks.extend(process.threads()?);
        THREADS.check(tasks.len())?;
    }
    Ok(tasks)
}

/// Where a function of the module loader begins. A kernel that takes no modules has none.
fn module_loader(memory: &Memory, name: &'static str) -> Result<Vec<VirtAddr>> {
    let entries = memory.linux().entries(name);
    let takes_modules = memory.linux().variable("modules").is_ok();
    if takes_modules && entries.is_empty() {
        Err(Fault::Unknown(name))
    } else {
        Ok(entries)
    }
}

/// Where some of the kernel's memory is in RAM, a page at a time.
fn in_ram(memory: &Memory, span: Range<VirtAddr>) -> Result<Vec<(VirtAddr, Range<PhysAddr>)>> {
    let mut pieces = Vec::new();
    let mut start = span.start;
    while start < span.end {
        let length = (span.end.0 - start.0).min((PAGE_SIZE - start.offset()) as u64);
        let physical = memory.physical(start)?;
        pieces.push((start, physical..physical + length));
        start = start + length;
    }
    Ok(pieces)
}

/// The store, if the event is one.
fn store<'a>(event: &Event<'a>) -> Option<&'a Access> {
    match *event {
        Event::Access(_, access) => access.is_write().then_some(access),
        _ => None,
    }
}

/// Whether a store wrote anything but the bytes that were there.
fn changes(store: &Access) -> bool {
    store.replaced.as_ref() != Some(&store.data)
}

/// The slots of the aligned words that a store has touched.
fn slots(store: &Access) -> impl Iterator<Item = PhysAddr> + use<> {
    (store.physical.0 & !7..store.span().end.0)
        .step_by(8)
        .map(PhysAddr)
}

/// The word in one of those slots, before the store and after it.
fn word_change(store: &Access, slot: PhysAddr, context: &Context) -> Result<(u64, u64)> {
    let new: [u8; 8] = context
        .guest
        .ram
        .get(slot)
        .map_err(|_| Fault::Absent(slot))?;
    let replaced = |index: usize| {
        let offset = (slot.0 + index as u64).checked_sub(store.physical.0)?;
        store.replaced.as_ref()?.get(offset as usize).copied()
    };
    let old = std::array::from_fn(|index| replaced(index).unwrap_or(new[index]));
    Ok((u64::from_le_bytes(old), u64::from_le_bytes(new)))
}
