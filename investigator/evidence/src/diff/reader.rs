//! The pass that reads one run: each chosen thread's system calls and branches, and the code that
//! ran.
//!
//! It leaves out what would differ between two runs that behave alike: calls that depend on the
//! scheduler, signal handlers, the branches after a `wait`, and the insides of routines such as
//! `memcpy`, whose branches depend on alignment.

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use reprise_decree::Role;
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::trail::{CodeCache, Encoding, Trail};
use reprise_pass::{
    Abi, Event, Findings, Guest, Life, Memory, Pass, Rings, Subscriptions, SystemCall, Task,
    WaitStatus, limit,
};
use reprise_pass::{DecreeTask, syscalls};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Scope;
use super::code::{Code, Region, Site};
use super::history::{Action, BRANCHES, CALLS, Record, fingerprint};
use super::threads::ThreadTree;

/// Whether a thread makes these calls depends on the scheduler.
const SCHEDULING_CALLS: [&str; 5] = [
    "futex",
    "futex_time64",
    "sched_yield",
    "restart_syscall",
    "sched_getcpu",
];
/// Which child these return depends on the scheduler, and so do the branches that follow, up to the
/// next call of another kind.
const WAIT_CALLS: [&str; 3] = ["wait4", "waitid", "waitpid"];
/// These change what is mapped, so the cached regions are dropped.
const MAPPING_CALLS: [&str; 6] = [
    "mmap",
    "mmap2",
    "munmap",
    "mremap",
    "allocate",
    "deallocate",
];
/// How many regions are cached for each thread.
const REGIONS_CACHED: usize = 32;

limit!(
    static CODE_RANGES = "diff-code",
    1 << 23,
    "blocks of code in a trace that `diff` reads",
    "its lists of the code that only one trace ran may be wrong",
);

/// What the reader needs to know of an instruction. Each is decoded once.
#[derive(Clone, Copy)]
struct InstructionShape {
    length: u64,
    flow: FlowControl,
    bitness: u32,
}

/// When and where a thread executed an instruction.
#[derive(Clone, Copy, Default)]
struct StepLocation {
    at: u64,
    pc: u64,
    site: Site,
    is_compared: bool,
}

/// What the reader remembers of a living thread.
#[derive(Default)]
struct ThreadState {
    regions: Vec<Region>,
    /// Its last branch, or the last instruction of its last trail.
    last: StepLocation,
    /// The kind of that branch, until the next instruction shows where it went.
    branch: Option<FlowControl>,
    /// Whether it is inside a routine whose branches depend on alignment.
    in_skipped_routine: bool,
    /// Whether its last system call was one of [`WAIT_CALLS`].
    has_waited: bool,
    /// How many signal handlers it is inside.
    handlers: u32,
    /// The stack pointer with which the outermost of them began.
    handler_stack: u64,
}

/// For a thread's index and a history's, the chunk whose records are to be kept.
pub type Wanted = FxHashMap<(usize, usize), usize>;

/// Reads one run, and holds what it has read.
pub struct RunReader<'a> {
    scope: &'a Scope,
    pub code: Code,
    pub tree: ThreadTree,
    /// The chunks to keep in full, on the second replay.
    wanted: Wanted,
    /// The ranges of code that ran: the start and the length of each.
    pub ranges: FxHashSet<(Site, u64)>,
    threads: FxHashMap<usize, ThreadState>,
    shapes: CodeCache<InstructionShape>,
    /// Whether it lasted to the end of the replay. A pass that fails does not.
    pub has_finished: bool,
}

fn shape(code: &Encoding) -> InstructionShape {
    let insn = Decoder::new(code.bitness, code.bytes(), DecoderOptions::NONE).decode();
    // The decoder takes SYSCALL for a call.
    let is_plain =
        insn.is_invalid() || insn.flow_control() == FlowControl::Call && !insn.is_call_near();
    let flow = if is_plain || insn.flow_control() == FlowControl::Interrupt {
        FlowControl::Next
    } else {
        insn.flow_control()
    };
    InstructionShape {
        length: code.bytes().len() as u64,
        flow,
        bitness: code.bitness,
    }
}

impl Pass for RunReader<'_> {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            system_calls: true,
            lives: true,
            trail: Rings::USER,
            ..Subscriptions::default()
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, _: &mut Findings) {
        let Some((memory, task)) = guest.memory().zip(guest.task()) else {
            return;
        };
        match *event {
            Event::Life(Ok(&Life::Fork { child })) => {
                if let Ok(child) = TaskStruct::at(&memory, child).describe() {
                    self.tree.fork(&task, child.tid);
                }
            }
            Event::Life(Ok(Life::Exec)) => {
                self.tree
                    .index_of(&task)
                    .and_then(|old| self.threads.remove(&old));
                self.tree.exec(&task);
            }
            Event::Trail(trail) if let Some(node) = self.chosen(&memory, &task) => {
                self.read_trail(node, trail, &memory, guest)
            }
            Event::SystemCall(call) => self.call(call, &memory),
            Event::Life(Ok(Life::Signal(_)))
                if let Some(thread) = self
                    .tree
                    .index_of(&task)
                    .and_then(|it| self.threads.get_mut(&it)) =>
            {
                if thread.handlers == 0 {
                    thread.handler_stack = user_stack(&memory);
                }
                thread.handlers = thread.handlers.saturating_add(1);
            }
            Event::Life(Ok(&Life::Exit { status, .. })) => self.end(&task, status),
            _ => {}
        }
    }

    fn finish(&mut self, _: &Guest, _: &mut Findings) {
        self.has_finished = true;
    }

    fn start(&mut self, _: &Guest, _: &mut Findings) {
        self.has_finished = false;
    }
}

fn user_stack(memory: &Memory) -> u64 {
    memory
        .current()
        .and_then(TaskStruct::user_registers)
        .map_or(0, |it| it.gpr[reprise_pass::bits::gpr::RSP])
}

impl<'a> RunReader<'a> {
    pub fn new(scope: &'a Scope, wanted: Wanted) -> Self {
        Self {
            scope,
            code: Code::default(),
            tree: ThreadTree::default(),
            wanted,
            ranges: FxHashSet::default(),
            threads: FxHashMap::default(),
            shapes: CodeCache::default(),
            has_finished: false,
        }
    }

    /// The index of the task's node, if the task is to be compared. In a contest session, only the
    /// challenge's binaries are.
    fn chosen(&mut self, memory: &Memory, task: &Task) -> Option<usize> {
        let number = self.tree.index_of(task)?;
        let node = &mut self.tree.nodes[number];
        let is_challenge = || {
            matches!(
                memory.current().and_then(TaskStruct::role),
                Ok(Some(Role::Challenge(_)))
            )
        };
        let is_eligible = || {
            if memory.linux().hosts_abi {
                is_challenge()
            } else {
                !node.is_agent
            }
        };
        if node.task.is_none() && is_eligible() && self.scope.processes.admits(Some(task)) {
            node.task = Some(task.clone());
            (0..)
                .zip(&mut node.histories)
                .for_each(|(kind, it)| it.wanted = self.wanted.get(&(number, kind)).copied());
        }
        node.task.as_ref().map(|_| number)
    }

    /// Adds the branches in a trail to the thread's history, and its code to the ranges that ran.
    fn read_trail(&mut self, node: usize, trail: &Trail, memory: &Memory, guest: &Guest) {
        let shapes = self.shapes.all(trail, |_, code| shape(code));
        let thread = self.threads.entry(node).or_default();
        let node = &mut self.tree.nodes[node];
        let mut region = Region::default();
        let mut range = (Site::default(), 0);
        let mut keep = |range: (Site, u64)| {
            if range.1 > 0
                && !self.ranges.contains(&range)
                && CODE_RANGES.allows(self.ranges.len() + 1)
            {
                self.ranges.insert(range);
            }
        };
        for (index, step) in trail
            .steps()
            .iter()
            .enumerate()
            .take_while(|_| thread.handlers == 0 && !thread.has_waited)
        {
            let InstructionShape {
                length,
                flow,
                bitness,
            } = shapes[step.code as usize];
            let pc = step.pc;
            if thread.in_skipped_routine && flow != FlowControl::Return {
                continue;
            }
            if !region.addresses.contains(&pc) {
                thread
                    .regions
                    .drain(..thread.regions.len().saturating_sub(REGIONS_CACHED));
                region = thread
                    .regions
                    .iter()
                    .find(|it| it.addresses.contains(&pc))
                    .cloned()
                    .unwrap_or_else(|| {
                        thread
                            .regions
                            .push_mut(self.code.region(memory, pc, self.scope.libraries))
                            .clone()
                    });
                node.program = node.program.or(self.code.files[region.start.file]
                    .contents
                    .map(|_| region.start.file));
            }
            let site = region.site(pc);
            let is_compared = region.is_compared;
            if std::mem::take(&mut thread.in_skipped_routine) {
                // The routine's return stands for all of it.
                thread.last.at = trail.position(index);
                thread.branch = Some(flow);
                continue;
            }
            if let Some(branch) = thread.branch.take() {
                let from = thread.last;
                if !matches!(branch, FlowControl::Call | FlowControl::UnconditionalBranch)
                    && (from.is_compared || is_compared)
                {
                    let name = |site: Site, counts: bool| {
                        (
                            self.code.files[site.file].hash,
                            counts.then_some(site.offset),
                        )
                    };
                    let fingerprint =
                        fingerprint([name(from.site, from.is_compared), name(site, is_compared)]);
                    node.histories[BRANCHES].add(Record {
                        at: from.at,
                        pc: from.pc,
                        site: from.site,
                        action: Action::Jump(site),
                        fingerprint,
                    });
                }
                let calls = matches!(
                    branch,
                    FlowControl::Call | FlowControl::IndirectCall | FlowControl::IndirectBranch
                );
                if calls && is_compared && self.code.depends_on_alignment(site, pc, bitness, guest)
                {
                    thread.in_skipped_routine = true;
                    thread.last = StepLocation {
                        at: trail.position(index),
                        pc,
                        site,
                        is_compared,
                    };
                    continue;
                }
            }
            if is_compared
                && (site.file, site.offset) != (range.0.file, range.0.offset.wrapping_add(range.1))
            {
                keep(std::mem::replace(&mut range, (site, 0)));
            }
            range.1 += if is_compared { length } else { 0 };
            if flow != FlowControl::Next || index + 1 == trail.steps().len() {
                thread.last = StepLocation {
                    at: trail.position(index),
                    pc,
                    site,
                    is_compared,
                };
                thread.branch = Some(flow).filter(|&flow| flow != FlowControl::Next);
            }
        }
        keep(range);
    }

    /// Adds a system call that has returned to its thread's history. Only its name and error are
    /// compared, since its arguments hold addresses and IDs.
    fn call(&mut self, call: &SystemCall, memory: &Memory) {
        let name = syscalls::name(call).unwrap_or("an unknown call");
        if MAPPING_CALLS.contains(&name) {
            self.threads
                .values_mut()
                .for_each(|thread| thread.regions.clear());
        }
        let Some(task) = call.task.as_ref().filter(|_| call.result.is_some()) else {
            return;
        };
        let Some((node, thread)) = self
            .tree
            .index_of(task)
            .and_then(|it| Some((it, self.threads.get_mut(&it)?)))
        else {
            return;
        };
        if name.ends_with("sigreturn") {
            thread.handlers = thread.handlers.saturating_sub(1);
            return;
        } else if thread.handlers > 0 && user_stack(memory) > thread.handler_stack {
            // It has left by `longjmp`.
            thread.handlers = 0;
            thread.branch = None;
            thread.in_skipped_routine = false;
        }
        let is_interrupted =
            |result| result == syscalls::INTERRUPTED || syscalls::restart(result).is_some();
        let is_loaders = memory.linux().hosts_abi && call.abi == Abi::X86_64;
        if thread.handlers > 0
            || SCHEDULING_CALLS.contains(&name)
            || call.result.is_some_and(is_interrupted)
            || is_loaders
        {
            return;
        }
        thread.has_waited = WAIT_CALLS.contains(&name);
        if !thread.has_waited {
            let error = syscalls::error(call);
            let region = thread
                .regions
                .iter()
                .find(|it| it.addresses.contains(&call.pc.0));
            let site = region
                .cloned()
                .unwrap_or_else(|| self.code.region(memory, call.pc.0, false))
                .site(call.pc.0);
            let record = Record {
                at: call.at,
                pc: call.pc.0,
                site,
                action: Action::Call(name, error),
                fingerprint: fingerprint((name, error)),
            };
            self.tree.nodes[node].histories[CALLS].add(record);
        }
    }

    /// Ends both of a thread's histories with its exit status.
    fn end(&mut self, task: &Task, status: WaitStatus) {
        if let Some((node, thread)) = self
            .tree
            .index_of(task)
            .and_then(|it| Some((it, self.threads.remove(&it)?)))
        {
            let StepLocation { at, pc, site, .. } = thread.last;
            for history in &mut self.tree.nodes[node].histories {
                history.add(Record {
                    at,
                    pc,
                    site,
                    action: Action::End(status),
                    fingerprint: fingerprint(status.0),
                });
            }
        }
        self.tree.end(task.tid);
    }
}
