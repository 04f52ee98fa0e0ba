//! Writing the [`Journal`], a step at a time.

use std::ops::Range;
use std::rc::Rc;

use iced_x86::{FlowControl, Mnemonic, Register};
use reprise_pass::bits::gpr::{RBP, RSP};
use reprise_pass::stack::{CallStack, OpenCall};
use reprise_pass::{
    Action, Event, Executed, Fault, Findings, Guest, Pass, Rings, Subscriptions, Task, VirtAddr,
};
use rustc_hash::FxHashMap;

use super::journal::{Call, Entry, Frame, Journal, ThreadState};
use super::op::Op;
use super::{FRAME_SIZE, Scope};
use crate::layout::LOADER;
use crate::traffic::{Traffic, Transfer, pieces};

/// The journal is a window of this many entries and bytes. What falls out of it moves
/// [`Journal::start`].
const JOURNAL_ENTRIES: usize = 1 << 20;
const JOURNAL_BYTES: usize = 64 << 20;
/// Budgets, which set [`Journal::is_cut`] when they are spent.
const DEPTH_BUDGET: usize = 1024;
const SWEEP_BUDGET: usize = 1 << 18;
const OVERWRITE_BUDGET: usize = 8;
const OPS_CACHED: usize = 1 << 18;

const PAGE_FAULT: u8 = 14;
const FAULT_ON_WRITE: u16 = 2;

pub struct JournalWriter<'a> {
    scope: &'a Scope,
    /// By the position of their call.
    transfers: FxHashMap<u64, Vec<&'a Transfer>>,
    pub journal: Journal,
    /// The bytes that the entries hold.
    replaced: usize,
    /// By process, address and bytes.
    ops: FxHashMap<(u32, VirtAddr, [u8; 16]), Rc<Op>>,
    /// What each instruction has swept so far, by thread, stack pointer, address and direction.
    sweeps: FxHashMap<(u32, u64, VirtAddr, bool), Range<u64>>,
    /// Who ran the last step, and where that ended. Only the kernel can put another in its place.
    running: (Option<Rc<Task>>, u64),
    /// By thread: its open calls, each with the frame that made it.
    stacks: FxHashMap<u32, CallStack<Rc<Frame>>>,
}

impl Pass for JournalWriter<'_> {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            instructions: Rings::USER,
            ..Subscriptions::default()
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, _: &mut Findings) {
        let Event::Instruction(step) = *event else {
            return;
        };
        if self.scope.decree && step.pc().0 >= LOADER
            || matches!(step.action, Action::Interrupt { .. })
        {
            return;
        }
        if self.running.1 != guest.at - step.count {
            self.running.0 = guest
                .task()
                .filter(|task| self.scope.pids.contains(&task.pid))
                .map(Rc::new);
        }
        self.running.1 = guest.at;
        if let Some(task) = self.running.0.clone() {
            self.step(task, step, guest);
        }
    }

    fn finish(&mut self, guest: &Guest, _: &mut Findings) {
        // Without them, no word is taken for a pointer.
        self.journal.is_cut |= self.list_mappings(guest).is_err();
    }
}

impl<'a> JournalWriter<'a> {
    pub fn new(scope: &'a Scope, traffic: &'a Traffic) -> Self {
        let journal = Journal {
            start: scope.window.start,
            ..Journal::default()
        };
        Self {
            scope,
            transfers: traffic.by_call(&scope.window),
            journal,
            replaced: 0,
            ops: FxHashMap::default(),
            sweeps: FxHashMap::default(),
            running: (None, u64::MAX),
            stacks: FxHashMap::default(),
        }
    }

    fn step(&mut self, task: Rc<Task>, step: &Executed, guest: &Guest) {
        let op = self.op(task.pid, step, guest);
        let at = guest.at - step.count;
        let tid = task.tid;
        let register = |value: u64| value & u64::MAX >> (64 - step.bitness);
        let [stack, base] = [RSP, RBP].map(|number| register(step.before.gpr[number]));
        let outermost = || ThreadState {
            frame: Frame {
                task: Rc::clone(&task),
                call: None,
            }
            .into(),
            last_jump: None,
            fault: None,
        };
        let thread = self.journal.threads.entry(tid).or_insert_with(outermost);
        let calls = self.stacks.entry(tid).or_default();
        while let Some(call) = calls.pop_below(stack) {
            thread.frame = call.data;
        }
        let frame = Rc::clone(&thread.frame);
        let flow = op.instruction.flow_control();
        let entry = |write: bool, span: Range<u64>| {
            let is_framing = |register: &Register| match register.full_register() {
                Register::RBP => base.wrapping_sub(stack) < FRAME_SIZE,
                other => other == Register::RSP,
            };
            let addressing = &op.addressing[usize::from(write)];
            let local = !addressing.is_empty() && addressing.iter().all(is_framing);
            let op = Rc::clone(&op);
            let frame = Rc::clone(&frame);
            let sweep = span.start;
            Entry {
                at,
                op,
                frame,
                write,
                span,
                sweep,
                asked: None,
                local,
                replaced: Box::default(),
            }
        };

        thread.fault = None;
        if let Action::Exception { vector, error } = step.action {
            let write = error.unwrap_or(0) & FAULT_ON_WRITE != 0;
            let address = guest.cpu.cr2;
            let mut fault = if vector == PAGE_FAULT {
                entry(write, address..address.saturating_add(1))
            } else {
                entry(false, 0..0)
            };
            let swept = self
                .sweeps
                .get(&(tid, stack, step.pc(), write))
                .filter(|swept| swept.end.abs_diff(address) < 16);
            fault.sweep = swept.map_or(fault.sweep, |swept| swept.start.min(fault.sweep));
            thread.fault = Some(fault);
        } else if flow == FlowControl::Interrupt
            || matches!(
                op.instruction.mnemonic(),
                Mnemonic::Syscall | Mnemonic::Sysenter
            )
        {
            let moves = self.transfers.remove(&at).unwrap_or_default();
            if moves.is_empty() {
                self.add(
                    Entry {
                        asked: Some(0),
                        local: false,
                        ..entry(false, 0..0)
                    },
                    stack,
                    &[],
                    guest,
                );
            }
            for Transfer {
                inward,
                buffer,
                asked,
                ..
            } in moves
            {
                self.add(
                    Entry {
                        asked: Some(*asked),
                        local: false,
                        ..entry(*inward, buffer.clone())
                    },
                    stack,
                    &[],
                    guest,
                );
            }
        } else {
            if matches!(
                flow,
                FlowControl::IndirectCall | FlowControl::IndirectBranch | FlowControl::Return
            ) {
                thread.last_jump = Some(entry(false, 0..0));
            }
            let is_call = matches!(flow, FlowControl::Call | FlowControl::IndirectCall);
            if is_call && calls.depth() == DEPTH_BUDGET {
                self.journal.is_cut = true;
            } else if is_call {
                let slot = register(guest.cpu.gpr[RSP]);
                let call = Call {
                    caller: Rc::clone(&frame),
                    op: Rc::clone(&op),
                    at,
                    slot,
                    arguments: arguments(op.width, slot, guest),
                };
                thread.frame = Frame {
                    task,
                    call: Some(call),
                }
                .into();
                calls.push(OpenCall {
                    slot,
                    return_address: VirtAddr(op.instruction.next_ip()),
                    data: Rc::clone(&frame),
                });
            }
            for access in &step.accesses {
                let Some(VirtAddr(address)) = access.address else {
                    continue;
                };
                let entry = entry(
                    access.is_write(),
                    address..address.saturating_add(access.data.len() as u64),
                );
                if entry.write || !entry.local {
                    self.add(
                        entry,
                        stack,
                        access.replaced.as_deref().unwrap_or_default(),
                        guest,
                    );
                }
            }
        }
    }

    /// `replaced` is what the step has overwritten already. A system call has yet to.
    fn add(&mut self, mut entry: Entry, stack: u64, replaced: &[u8], guest: &Guest) {
        let Range { start, end } = entry.span.clone();
        let tid = entry.frame.task.tid;
        let width = u64::from(entry.op.width);
        if !entry.local {
            if self.sweeps.len() == SWEEP_BUDGET {
                self.journal.is_cut = true;
                self.sweeps.clear();
            }
            let swept = self
                .sweeps
                .entry((tid, stack, entry.op.code.address, entry.write))
                .or_insert(start..start);
            *swept = if swept.end == start {
                swept.start
            } else {
                start
            }..end;
            entry.sweep = swept.start;
        }
        if entry.write && !entry.local {
            // A store that is larger than the journal falls out of it at once.
            let last = end
                .min(start.saturating_add(JOURNAL_BYTES as u64))
                .saturating_add(width - 1);
            let rest = pieces(&(start + replaced.len() as u64..last), guest)
                .collect::<Vec<_>>()
                .concat();
            entry.replaced = [replaced, &rest].concat().into();
            match self.stacks[&tid].slot_within(&entry.span) {
                Some(_) if self.journal.overwritten_returns.len() == OVERWRITE_BUDGET => {
                    self.journal.is_cut = true
                }
                Some(slot) => self.journal.overwritten_returns.push((entry.clone(), slot)),
                None => {}
            }
        }
        self.replaced += entry.replaced.len();
        self.journal.entries.push_back(entry);
        while (self.journal.entries.len() > JOURNAL_ENTRIES || self.replaced > JOURNAL_BYTES)
            && let Some(oldest) = self.journal.entries.pop_front()
        {
            self.replaced -= oldest.replaced.len();
            self.journal.start = oldest.at + 1;
        }
    }

    fn op(&mut self, pid: u32, step: &Executed, guest: &Guest) -> Rc<Op> {
        let mut bytes = [0; 16];
        match step.code() {
            Some(code) => bytes[..code.len()].copy_from_slice(code),
            None => _ = guest.read_user(step.pc(), &mut bytes),
        }
        if self.ops.len() == OPS_CACHED {
            self.ops.clear();
        }
        Rc::clone(
            self.ops
                .entry((pid, step.pc(), bytes))
                .or_insert_with(|| Op::decode(&bytes, step, guest).into()),
        )
    }

    fn list_mappings(&mut self, guest: &Guest) -> Result<(), Fault> {
        let Some(memory) = guest.memory() else {
            return Ok(());
        };
        for process in memory.processes()? {
            let pid = process.describe()?.pid;
            let Some(mm) = process.mm()?.filter(|_| self.scope.pids.contains(&pid)) else {
                continue;
            };
            for mapping in mm.mappings()? {
                let addresses = mapping.start()?.0..mapping.end()?.0;
                if !addresses.is_empty() {
                    self.journal
                        .mappings
                        .entry(pid)
                        .or_default()
                        .insert(addresses, mapping.permissions()?.write);
                }
            }
        }
        Ok(())
    }
}

/// Of the function that is about to begin.
fn arguments(width: u8, slot: u64, guest: &Guest) -> [u64; 6] {
    if width == 8 {
        return std::array::from_fn(|index| guest.argument(index));
    }
    let mut words = [[0; 4]; 6];
    guest.read_user(VirtAddr(slot + 4), words.as_flattened_mut());
    words.map(|word| u32::from_le_bytes(word).into())
}
