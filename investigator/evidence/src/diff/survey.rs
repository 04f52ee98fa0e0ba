//! Watching one run: each chosen thread's system calls and branches, and the code that ran.

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use reprise_decree::Role;
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::trail::{Encoding, Studied, Trail};
use reprise_pass::{
    Abi, Event, Findings, Guest, Life, Memory, Pass, Rings, Subscriptions, SystemCall, Task,
    WaitStatus, limit,
};
use reprise_pass::{DecreeTask, syscalls};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Scope;
use super::code::{Code, Region, Site};
use super::family::Family;
use super::history::{Deed, Mark, gist};

/// Whether these are made depends on the scheduler.
const RACY: [&str; 5] = [
    "futex",
    "futex_time64",
    "sched_yield",
    "restart_syscall",
    "sched_getcpu",
];
/// So does which child these return, and with that the branches up to the next call of another
/// kind.
const WAITS: [&str; 3] = ["wait4", "waitid", "waitpid"];
const MAPPERS: [&str; 6] = [
    "mmap",
    "mmap2",
    "munmap",
    "mremap",
    "allocate",
    "deallocate",
];
/// For each thread.
const REGIONS_CACHED: usize = 32;
pub const CALLS: usize = 0;
pub const BRANCHES: usize = 1;

limit!(
    static RUNS = "diff-code",
    1 << 23,
    "stretches of code in a trace that `diff` reads",
    "its lists of the code that only one trace ran may be wrong",
);

#[derive(Clone, Copy)]
struct Shape {
    length: u64,
    flow: FlowControl,
    bitness: u32,
}

/// A step, for whatever comes of it.
#[derive(Clone, Copy, Default)]
struct Place {
    at: u64,
    pc: u64,
    site: Site,
    is_compared: bool,
}

#[derive(Default)]
struct Thread {
    regions: Vec<Region>,
    last: Place,
    /// That was a branch of this kind, and where it leads is not known yet.
    branch: Option<FlowControl>,
    /// It is inside a routine whose branches do not count.
    in_routine: bool,
    has_waited: bool,
    /// It is in so many signal handlers, and the first began with this stack pointer.
    handlers: u32,
    handler_stack: u64,
}

pub struct Survey<'a> {
    scope: &'a Scope,
    pub code: Code,
    pub family: Family,
    /// For a second reading: the chapter of each history of these strands that is to be kept.
    wanted: FxHashMap<(usize, usize), usize>,
    /// Each with its length.
    pub runs: FxHashSet<(Site, u64)>,
    threads: FxHashMap<usize, Thread>,
    shapes: Studied<Shape>,
    /// It lasted to the end. A pass that fails does not.
    pub is_whole: bool,
}

fn shape(code: &Encoding) -> Shape {
    let insn = Decoder::new(code.bitness, code.bytes(), DecoderOptions::NONE).decode();
    // The decoder takes SYSCALL for a call.
    let is_plain =
        insn.is_invalid() || insn.flow_control() == FlowControl::Call && !insn.is_call_near();
    let flow = if is_plain || insn.flow_control() == FlowControl::Interrupt {
        FlowControl::Next
    } else {
        insn.flow_control()
    };
    Shape {
        length: code.bytes().len() as u64,
        flow,
        bitness: code.bitness,
    }
}

impl Pass for Survey<'_> {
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
                TaskStruct::at(&memory, child)
                    .describe()
                    .into_iter()
                    .for_each(|it| self.family.beget(&task, Some(it.tid)));
            }
            Event::Life(Ok(Life::Exec)) => {
                self.family
                    .of(&task)
                    .and_then(|old| self.threads.remove(&old));
                self.family.beget(&task, None);
            }
            Event::Trail(trail) if let Some(strand) = self.chosen(&memory, &task) => {
                self.walk(strand, trail, &memory, guest)
            }
            Event::SystemCall(call) => self.call(call, &memory),
            Event::Life(Ok(Life::Signal(_)))
                if let Some(thread) = self
                    .family
                    .of(&task)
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
        self.is_whole = true;
    }

    fn start(&mut self, _: &Guest, _: &mut Findings) {
        self.is_whole = false;
    }
}

fn user_stack(memory: &Memory) -> u64 {
    memory
        .current()
        .and_then(TaskStruct::user_registers)
        .map_or(0, |it| it.gpr[reprise_pass::bits::gpr::RSP])
}

impl<'a> Survey<'a> {
    pub fn new(scope: &'a Scope, wanted: FxHashMap<(usize, usize), usize>) -> Self {
        let (code, family, runs, threads, shapes, is_whole) = Default::default();
        Self {
            scope,
            code,
            family,
            wanted,
            runs,
            threads,
            shapes,
            is_whole,
        }
    }

    /// In a contest session, only the challenge's binaries can be.
    fn chosen(&mut self, memory: &Memory, task: &Task) -> Option<usize> {
        let number = self.family.of(task)?;
        let strand = &mut self.family.strands[number];
        let is_challenge = || {
            matches!(
                memory.current().and_then(TaskStruct::role),
                Ok(Some(Role::Challenge(_)))
            )
        };
        let is_eligible = || {
            if memory.linux().in_contest {
                is_challenge()
            } else {
                !strand.is_agent
            }
        };
        if strand.task.is_none() && is_eligible() && self.scope.processes.admits(Some(task)) {
            strand.task = Some(task.clone());
            (0..)
                .zip(&mut strand.histories)
                .for_each(|(kind, it)| it.wanted = self.wanted.get(&(number, kind)).copied());
        }
        strand.task.as_ref().map(|_| number)
    }

    fn walk(&mut self, strand: usize, trail: &Trail, memory: &Memory, guest: &Guest) {
        let shapes = self.shapes.all(trail, |_, code| shape(code));
        let thread = self.threads.entry(strand).or_default();
        let strand = &mut self.family.strands[strand];
        let mut region = Region::default();
        let mut run = (Site::default(), 0);
        let mut keep = |run: (Site, u64)| {
            if run.1 > 0 && !self.runs.contains(&run) && RUNS.allows(self.runs.len() + 1) {
                self.runs.insert(run);
            }
        };
        for (index, step) in trail
            .steps()
            .iter()
            .enumerate()
            .take_while(|_| thread.handlers == 0 && !thread.has_waited)
        {
            let Shape {
                length,
                flow,
                bitness,
            } = shapes[step.code as usize];
            let pc = step.pc;
            if thread.in_routine && flow != FlowControl::Return {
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
                strand.program = strand.program.or(self.code.files[region.start.file]
                    .contents
                    .map(|_| region.start.file));
            }
            let site = region.site(pc);
            let is_compared = region.is_compared;
            if std::mem::take(&mut thread.in_routine) {
                // Its return stands for all of it.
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
                    let gist = gist([name(from.site, from.is_compared), name(site, is_compared)]);
                    strand.histories[BRANCHES].add(Mark {
                        at: from.at,
                        pc: from.pc,
                        site: from.site,
                        deed: Deed::Jump(site),
                        gist,
                    });
                }
                let calls = matches!(
                    branch,
                    FlowControl::Call | FlowControl::IndirectCall | FlowControl::IndirectBranch
                );
                if calls && is_compared && self.code.heeds_alignment(site, pc, bitness, guest) {
                    thread.in_routine = true;
                    thread.last = Place {
                        at: trail.position(index),
                        pc,
                        site,
                        is_compared,
                    };
                    continue;
                }
            }
            if is_compared
                && (site.file, site.offset) != (run.0.file, run.0.offset.wrapping_add(run.1))
            {
                keep(std::mem::replace(&mut run, (site, 0)));
            }
            run.1 += if is_compared { length } else { 0 };
            if flow != FlowControl::Next || index + 1 == trail.steps().len() {
                thread.last = Place {
                    at: trail.position(index),
                    pc,
                    site,
                    is_compared,
                };
                thread.branch = Some(flow).filter(|&flow| flow != FlowControl::Next);
            }
        }
        keep(run);
    }

    /// Calls count by their names and errors, since their arguments hold addresses and IDs.
    fn call(&mut self, call: &SystemCall, memory: &Memory) {
        let name = syscalls::name(call).unwrap_or("an unknown call");
        if MAPPERS.contains(&name) {
            self.threads
                .values_mut()
                .for_each(|thread| thread.regions.clear());
        }
        let Some(task) = call.task.as_ref().filter(|_| call.result.is_some()) else {
            return;
        };
        let Some((strand, thread)) = self
            .family
            .of(task)
            .and_then(|it| Some((it, self.threads.get_mut(&it)?)))
        else {
            return;
        };
        if name.ends_with("sigreturn") {
            return thread.handlers = thread.handlers.saturating_sub(1);
        } else if thread.handlers > 0 && user_stack(memory) > thread.handler_stack {
            // It has left by `longjmp`.
            thread.handlers = 0;
            thread.branch = None;
            thread.in_routine = false;
        }
        let is_interrupted =
            |result| result == syscalls::INTERRUPTED || syscalls::restart(result).is_some();
        let is_loaders = memory.linux().in_contest && call.abi == Abi::X86_64;
        if thread.handlers > 0
            || RACY.contains(&name)
            || call.result.is_some_and(is_interrupted)
            || is_loaders
        {
            return;
        }
        thread.has_waited = WAITS.contains(&name);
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
            let mark = Mark {
                at: call.at,
                pc: call.pc.0,
                site,
                deed: Deed::Call(name, error),
                gist: gist((name, error)),
            };
            self.family.strands[strand].histories[CALLS].add(mark);
        }
    }

    fn end(&mut self, task: &Task, status: WaitStatus) {
        if let Some((strand, thread)) = self
            .family
            .of(task)
            .and_then(|it| Some((it, self.threads.remove(&it)?)))
        {
            let Place { at, pc, site, .. } = thread.last;
            for history in &mut self.family.strands[strand].histories {
                history.add(Mark {
                    at,
                    pc,
                    site,
                    deed: Deed::End(status),
                    gist: gist(status.0),
                });
            }
        }
        self.family.end(task.tid);
    }
}
