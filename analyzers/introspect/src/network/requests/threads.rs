//! The table of threads and processes, and what passes between them without a descriptor.

use reprise_base::limit;
use reprise_pc::VirtAddr;
use reprise_pc::cpu::bits::gpr::RSP;
use reprise_pc::cpu::paging;
use rustc_hash::FxHashMap;

use super::recent::Recent;
use super::request::{Job, Work};
use super::worker::{Assignment, Hold, Process, Thread, Worker};
use crate::{Guest, Task};

limit!(
    static THREADS = "working-threads",
    1 << 20,
    "threads whose work is followed at once",
    "further threads are not attributed to a request",
);

const TIMED_OUT: i64 = -110;
/// In nanoseconds. Python's interpreter lock is waited for 5 ms at a time, and that is no timer.
const LONG_WAIT: u64 = 20_000_000;
const R14: usize = 14;

#[derive(Default)]
pub struct Threads {
    threads: FxHashMap<u32, Thread>,
    processes: FxHashMap<u32, Process>,
    /// By their process and their address.
    goroutines: Recent<(u32, u64), Assignment>,
    /// The session that each process was made for, by its PID. It outlasts the process.
    origins: Recent<u32, Option<u64>>,
    /// The agent starts the run's own command before it first waits, and jobs afterwards.
    pub has_agent_waited: bool,
}

impl Threads {
    pub fn work(&self, tid: u32) -> Option<&Work> {
        let thread = self.threads.get(&tid)?;
        Some(self.processes.get(&thread.pid)?.resolve(&thread.assignment))
    }

    pub fn sending(&self, tid: u32) -> Option<&Work> {
        self.threads.get(&tid)?.sending.as_ref()
    }

    pub fn worker(&mut self, task: &Task) -> Option<Worker<'_>> {
        if !self.threads.contains_key(&task.tid)
            && !THREADS.allows(self.threads.len().max(self.processes.len()) + 1)
        {
            return None;
        }
        let thread = self.threads.entry(task.tid).or_default();
        thread.pid = task.pid;
        Some(Worker {
            thread,
            process: self.processes.entry(task.pid).or_default(),
        })
    }

    pub fn fork(&mut self, parent: &Task, child: &Task, at: u64) {
        let work = match parent.pid {
            Task::AGENT_PID if self.has_agent_waited => Work::Job(Job { at }),
            _ if child.pid == parent.pid => self.work(parent.tid).cloned().unwrap_or_default(),
            _ => self.worker(parent).map_or(Work::None, |mut it| it.fork()),
        };
        if child.pid != parent.pid {
            *self.origins.entry(child.pid) = work.request().map(|it| it.session);
        }
        self.threads.remove(&child.tid);
        let Some(worker) = self.worker(child) else {
            return;
        };
        if child.pid != parent.pid {
            *worker.process = Process {
                job: work.job(),
                made_for: work.clone(),
                ..Process::default()
            };
        }
        let is_asked = work.request().is_some_and(|it| it.length() > 0);
        let hold = match is_asked && child.pid == parent.pid {
            true => Hold::Spawned,
            false => Hold::Inherited,
        };
        worker.thread.assignment = Assignment {
            work,
            hold,
            has_replied: false,
        };
    }

    pub fn exec(&mut self, task: &Task) {
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.is_go = None;
            process.futexes.clear();
        }
    }

    pub fn reap(&mut self, task: &Task, child: u32) {
        let session = self.origins.get(child).copied().flatten();
        if let Some(mut worker) = self.worker(task) {
            worker.reaped(session);
        }
    }

    pub fn exit(&mut self, task: &Task, is_last: bool) {
        self.threads.remove(&task.tid);
        if is_last {
            self.processes.remove(&task.pid);
        }
    }

    /// A thread of a Go program takes on the work of the goroutine that makes a call.
    pub fn enter_goroutine(&mut self, task: &Task, guest: &Guest) {
        let process = self.processes.get(&task.pid);
        if process.is_none_or(|it| it.is_go != Some(true)) {
            return;
        }
        let goroutine = running_goroutine(guest);
        let saved = goroutine.and_then(|it| self.goroutines.get((task.pid, it)).cloned());
        if let Some(mut worker) = self.worker(task) {
            worker.thread.goroutine = goroutine;
            if worker.process.made_for.is_service() {
                return;
            }
            match goroutine {
                Some(_) => worker.resume(saved.unwrap_or_default()),
                None => worker.lay_down(),
            }
        }
    }

    /// Keeps the work of a goroutine whose call has returned, for whichever thread runs it next.
    pub fn leave_goroutine(&mut self, task: &Task) {
        let Some(thread) = self.threads.get_mut(&task.tid) else {
            return;
        };
        if let Some(goroutine) = thread.goroutine.take() {
            let key = (task.pid, goroutine);
            let assignment = &thread.assignment;
            let request = assignment.work.request();
            if assignment.hold == Hold::Direct || request.is_some_and(|it| it.awaits_server.get()) {
                *self.goroutines.entry(key) = assignment.clone();
            } else if !assignment.work.is_service() {
                self.goroutines.remove(key);
            }
        }
    }
}

impl Worker<'_> {
    /// Call it as a thread is about to read or accept from a client.
    pub fn recognize_go(&mut self, guest: &Guest) {
        if self.process.is_go.is_none() {
            self.thread.goroutine = running_goroutine(guest);
            self.process.is_go = Some(self.thread.goroutine.is_some());
        }
    }

    pub fn begin_futex_wait(&mut self, address: u64, time: u64) {
        self.leave_futex();
        self.thread.futex = Some(address);
        self.thread.futex_since = time;
        self.process.futexes.entry(address).or_default().count += 1;
    }

    pub fn wake_futex(&mut self, address: u64) {
        let work = self.work().clone();
        if let Some(waiters) = self.process.futexes.get_mut(&address) {
            waiters.waker = work;
        }
    }

    /// `result` is `None` if the thread ended in the call.
    pub fn end_futex_wait(&mut self, result: Option<i64>, time: u64) {
        let waker = self.leave_futex();
        match result {
            Some(0) => self.woken(waker),
            Some(TIMED_OUT) => {
                self.woken(Work::None);
                let is_long = time.saturating_sub(self.thread.futex_since) >= LONG_WAIT;
                self.thread.runs_on_timer |= is_long && !self.thread.assignment.work.is_service();
            }
            _ => {}
        }
    }

    /// Returns the work of the thread that woke it.
    fn leave_futex(&mut self) -> Work {
        let futexes = &mut self.process.futexes;
        let Some(address) = self.thread.futex.take() else {
            return Work::None;
        };
        let Some(waiters) = futexes.get_mut(&address) else {
            return Work::None;
        };
        let waker = waiters.waker.clone();
        waiters.count -= 1;
        if waiters.count == 0 {
            futexes.remove(&address);
        }
        waker
    }
}

/// Go keeps the running goroutine in R14. Its structure begins with the two ends of its stack, and
/// a guard that lies just above the lower one, or else is a huge number that asks it to yield.
fn running_goroutine(guest: &Guest) -> Option<u64> {
    /// Goroutines and their stacks share a heap. The runtime's own stacks are mostly elsewhere.
    const HEAP_SPAN: u64 = 1 << 36;
    const GUARD_SPAN: u64 = 16 << 10;
    const YIELD: u64 = 0xffff_ffff_ffff_f000;
    let address = guest.cpu.gpr[R14];
    let stack = guest.cpu.gpr[RSP];
    if address.abs_diff(stack) > HEAP_SPAN {
        return None;
    }
    let mut words = [0u64; 3];
    let bytes = bytemuck::bytes_of_mut(&mut words);
    paging::peek(guest.ram, guest.cpu.cr3, VirtAddr(address), bytes);
    let [low, high, guard] = words;
    let is_guarded = guard >= YIELD || (1..GUARD_SPAN).contains(&guard.wrapping_sub(low));
    ((low..high).contains(&stack) && is_guarded).then_some(address)
}
