//! Any sequence of the debugger's moves ends where a straight replay says that it should, in that
//! replay's state.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use reprise_debugger::Direction::{Backward, Forward};
use reprise_debugger::{Direction, Overview, Session, Stop, Stops, Subject, Watchpoint};
use reprise_emulator::Backend;
use reprise_evidence::Bookmarks;
use reprise_pass::bits::gpr::RSP;
use reprise_pass::{Action, Analyzer, CpuState, Executed, Kernels, Linux, Memory, Rings, VirtAddr};
use reprise_pc::cpu::paging;
use reprise_replayer::hooks::Hooks;
use reprise_replayer::{At, Goal, Observer, ReplayError, Replayer, View};
use reprise_schema::Trace;
use reprise_store::Store;

use super::with_rewind;
use crate::support::cli::User;
use crate::support::project;

const MOVES: usize = 150;
/// How many instructions from the subject's first on are visited.
const REACH: u64 = 1_500_000;

/// A step of the subject's, as the straight replay shows it.
#[derive(Clone, Copy, Debug)]
struct Step {
    at: u64,
    count: u64,
    pc: u64,
    thread: u32,
    action: Action,
}

impl Step {
    fn completes(&self) -> bool {
        matches!(self.action, Action::Instruction { .. })
    }

    fn is_plain(&self) -> bool {
        matches!(self.action, Action::Instruction { bytes, .. } if !matches!(bytes[0], 0xf2 | 0xf3))
    }
}

struct Log<'a> {
    hooks: Arc<Hooks>,
    process: Option<(&'a Linux, u32)>,
    steps: Vec<Step>,
}

impl Observer for Log<'_> {
    fn hooks(&self) -> Option<Arc<Hooks>> {
        Some(Arc::clone(&self.hooks))
    }

    fn executed(&mut self, step: &Executed, view: &View) {
        let thread = self.process.map_or(Some(1), |(linux, pid)| {
            Memory::new(linux, view.ram, view.disk)
                .task()
                .filter(|task| task.pid == pid)
                .map(|task| task.tid)
        });
        let &Executed { count, action, .. } = step;
        self.steps.extend(thread.map(|thread| Step {
            at: view.at - count,
            count,
            pc: step.before.rip,
            thread,
            action,
        }));
    }
}

fn state(view: &View) -> (CpuState, Vec<u8>) {
    let mut stack = vec![0; 4096];
    paging::peek(
        view.ram,
        view.cpu.cr3,
        VirtAddr(view.cpu.gpr[RSP]).page(),
        &mut stack,
    );
    (*view.cpu, stack)
}

/// Where one step leads from the step with this index, at its iteration `at`.
fn stepped(
    steps: &[Step],
    index: usize,
    at: u64,
    direction: Direction,
    is_machine: bool,
) -> Option<u64> {
    let here = steps[index];
    let own = |step: &&Step| step.thread == here.thread;
    match direction {
        Forward if is_machine || at + 1 < here.at + here.count => Some(at + 1),
        Backward if is_machine || at > here.at => at.checked_sub(1),
        Forward => {
            let mut later = steps[index..].iter().filter(own);
            let done = later.find(|step| step.completes() || step.pc != here.pc)?;
            Some(if done.pc != here.pc {
                done.at
            } else if done.count > 1 && done.at > at {
                done.at + 1
            } else {
                later.next()?.at
            })
        }
        Backward => {
            let last = steps[..index]
                .iter()
                .filter(own)
                .rfind(|step| step.completes() || step.pc != here.pc)?;
            Some(last.at + last.count - 1)
        }
    }
}

/// Follows the recorded command, or the machine if it has none.
pub fn check(store: &Store, path: &Path) {
    let trace = Trace::open(path).unwrap();
    let kernels = Kernels::default();
    let mut random = fastrand::Rng::with_seed(8);
    let overview = Overview::build(
        &mut Analyzer::new(store, &kernels, Backend::Jit),
        store,
        &trace,
        &[],
        "test",
    )
    .unwrap();
    let linux = kernels.linux(&trace, store).ok();
    let process = overview.command();
    let first = process.map_or(0, |process| process.first);
    let last = process
        .map_or(*overview.stretches[0].end(), |process| process.until)
        .min(first + REACH);

    let instructions = if process.is_some() {
        Rings::USER
    } else {
        Rings::BOTH
    };
    let hooks = Hooks {
        instructions,
        ..Hooks::default()
    }
    .into();
    let mut log = Log {
        hooks,
        process: linux.as_ref().zip(process.map(|process| process.pid)),
        steps: Vec::new(),
    };
    let mut replayer = Replayer::new(store, Backend::Jit);
    let logged = replayer.drive::<ReplayError>(&trace, |stretch| {
        stretch.run(Goal::At(At::Count(first)), &mut |_, _| Ok(()), &mut ())?;
        stretch.run(Goal::At(At::Count(last)), &mut |_, _| Ok(()), &mut log)
    });
    let steps = logged.map(|_| log.steps).unwrap();
    let mut visited = Vec::new();

    let timeline = replayer.timeline(&trace).unwrap();
    let bookmarks = Bookmarks::open(path, &trace).unwrap();
    let mut session = Session::new(timeline, linux.as_ref(), &overview, bookmarks).unwrap();
    session
        .follow(
            process.cloned().map_or(Subject::Machine, Subject::Process),
            first,
        )
        .unwrap();
    let mut predicted = 0;
    for _ in 0..MOVES {
        let at = session.position();
        let direction = if random.bool() { Forward } else { Backward };
        let index = steps
            .partition_point(|step| step.at <= at)
            .saturating_sub(1);
        let here = steps[index];
        let mut stops = Stops::default();
        let near = steps[(index + random.usize(..4000))
            .saturating_sub(2000)
            .min(steps.len() - 1)];
        let resume = |session: &mut Session, stepping, stops: &Stops| {
            session
                .resume(direction, stepping, stops, &mut || false)
                .unwrap()
        };
        let expected = match if at >= here.at + here.count {
            0
        } else {
            random.u8(..8)
        } {
            0 => {
                // Half of these are beside a way into the kernel, where a step has most to get
                // wrong.
                let from = random.usize(..steps.len());
                let edge = steps[from..]
                    .windows(2)
                    .find(|pair| pair[0].at + pair[0].count < pair[1].at || !pair[0].completes());
                let goal = edge
                    .filter(|_| random.bool())
                    .map_or(steps[from], |pair| pair[random.usize(..2)]);
                session.go_to(goal.at).map(|()| Some(goal.at)).unwrap()
            }
            1 | 2 if near.is_plain() && near.pc != here.pc => {
                stops.breakpoints.insert(VirtAddr(near.pc));
                resume(&mut session, None, &stops);
                let hits = |step: &&Step| {
                    step.pc == near.pc && !matches!(step.action, Action::Interrupt { .. })
                };
                let hit = if direction == Forward {
                    steps[index..].iter().find(hits)
                } else {
                    steps[..index].iter().rfind(hits)
                };
                hit.map(|step| step.at)
            }
            3 => {
                let slot = VirtAddr(
                    session
                        .look(|view, _| view.cpu.gpr[RSP])
                        .unwrap()
                        .wrapping_sub(8),
                );
                stops.watchpoints.push(Watchpoint::on_writes(slot, 8));
                let stop = resume(&mut session, None, &stops);
                assert!(
                    matches!(stop, Stop::End(_) | Stop::Killed(_))
                        || stop == Stop::Watch(stops.watchpoints[0]),
                    "{stop:?}"
                );
                None
            }
            _ => {
                resume(&mut session, Some(here.thread), &stops);
                stepped(&steps, index, at, direction, process.is_none())
            }
        };
        predicted += usize::from(expected.is_some());
        assert!(
            expected.is_none_or(|to| to == session.position()),
            "{direction:?} from {at} with {stops:x?}: {expected:?}, not {}",
            session.position()
        );
        visited.push((
            session.position(),
            session.look(|view, _| state(view)).unwrap(),
        ));
    }
    assert!(predicted > MOVES / 2, "{predicted}");
    // How far an interrupted search gets depends on the host's speed, and it may end inside the
    // kernel. It is sure to move the subject only if its next state is one instruction away.
    let mut adjacent = steps
        .windows(2)
        .filter(|pair| pair[0].is_plain() && pair[0].at + 1 == pair[1].at);
    for (direction, from, mut patience) in [
        (Forward, adjacent.next().unwrap()[0].at, 0..5),
        (Backward, adjacent.next_back().unwrap()[1].at, 0..1),
    ] {
        session.go_to(from).unwrap();
        let stop = session.resume(direction, None, &Stops::default(), &mut || {
            patience.next().is_none()
        });
        assert_eq!(stop.unwrap(), Stop::Interrupted);
        assert!(if direction == Forward {
            session.position() > from
        } else {
            session.position() < from
        });
        visited.push((
            session.position(),
            session.look(|view, _| state(view)).unwrap(),
        ));
    }

    drop(session);
    let mut straight = BTreeMap::from_iter(visited.iter().map(|&(at, _)| (at, None)));
    let replayed = replayer.drive::<ReplayError>(&trace, |stretch| {
        for (&at, found) in &mut straight {
            stretch.run(Goal::At(At::Count(at)), &mut |_, _| Ok(()), &mut ())?;
            *found = Some(stretch.show(&mut (), |_, view| state(view))?);
        }
        Ok(None)
    });
    replayed.unwrap();
    visited
        .into_iter()
        .for_each(|(at, state)| assert!(straight[&at] == Some(state), "at {at}"));
}

#[test]
fn in_a_process_with_threads() {
    let user = with_rewind();
    check(&Store::at(&user.home), &user.path("run.trace"));
}

#[test]
fn in_what_kvm_recorded() {
    let user = User::with_images(&project("traces/store"));
    for sample in ["kvm-intel", "kvm-amd"] {
        check(
            &Store::at(&user.home),
            &project(&format!("traces/{sample}.trace")),
        );
    }
}
