//! Reading the subject's threads, registers and memory.

use reprise_introspect::structures::{Mm, Permissions, TaskStruct, VmArea};
use reprise_introspect::{Memory, WaitStatus, read_user};
use reprise_pc::VirtAddr;
use reprise_pc::cpu::{CpuState, paging};
use reprise_replayer::View;

use crate::subject::MACHINE_THREAD;
use crate::{Direction, Process, Result, Session, request_error};

/// One thread's registers.
pub(crate) struct ThreadRegisters {
    pub cpu: CpuState,
    /// If false, the thread waits in the kernel, and only the general registers, RIP and the flags
    /// are its own: those that it entered the kernel with.
    pub is_running: bool,
}

/// The threads of the running process, without those that are exiting.
fn threads<'a>(memory: &'a Memory) -> Result<Vec<TaskStruct<'a>>> {
    let mut threads = memory.current()?.threads()?;
    threads.retain(|thread| thread.mm().is_ok_and(|mm| mm.is_some()));
    Ok(threads)
}

fn read(view: &View, memory: Option<&Memory>, address: VirtAddr, buffer: &mut [u8]) -> usize {
    match memory {
        Some(memory) if !address.is_kernel() => read_user(
            view.ram,
            view.cpu.cr3,
            || memory.current().ok()?.mm().ok()?,
            address,
            buffer,
        ),
        _ => paging::peek(view.ram, view.cpu.cr3, address, buffer),
    }
}

impl Session<'_> {
    /// Each thread's ID and name. The one that stopped comes first.
    pub(crate) fn threads(&mut self) -> Result<Vec<(u32, String)>> {
        let is_machine = self.subject.process().is_none();
        let stopped = self.thread;
        let mut all = self.look(|_, memory| match memory {
            Some(memory) if !is_machine => {
                let tasks = threads(memory)
                    .unwrap_or_default()
                    .into_iter()
                    .flat_map(TaskStruct::describe);
                tasks.map(|task| (task.tid, task.comm)).collect()
            }
            _ => Vec::from_iter(
                memory
                    .and_then(Memory::task)
                    .map(|task| (MACHINE_THREAD, format!("{} {}", task.tid, task.comm))),
            ),
        })?;
        if all.iter().all(|&(tid, _)| tid != stopped) {
            all.push((stopped, String::new()));
        }
        all.sort_by_key(|&(tid, _)| tid != stopped);
        Ok(all)
    }

    pub(crate) fn registers(&mut self, tid: u32) -> Result<ThreadRegisters> {
        let is_running = self.subject.process().is_none() || self.running_at(self.at)? == Some(tid);
        self.look(|view, memory| {
            let mut cpu = *view.cpu;
            if let Some(memory) = memory.filter(|_| !is_running) {
                let thread = threads(memory)?
                    .into_iter()
                    .find(|thread| thread.describe().is_ok_and(|task| task.tid == tid));
                let saved = thread
                    .ok_or_else(|| request_error(format!("there is no thread {tid} here")))?
                    .user_registers()?;
                cpu.gpr = saved.gpr;
                cpu.rip = saved.rip;
                cpu.rflags = saved.rflags;
            }
            Ok(ThreadRegisters { cpu, is_running })
        })?
    }

    /// Reads the subject's memory, and returns how many bytes it could. A page that the process has
    /// not touched yet reads as it would if it were touched.
    pub(crate) fn read(&mut self, address: VirtAddr, buffer: &mut [u8]) -> Result<usize> {
        let is_visible = self.subject.owns(!address.is_kernel(), address.0);
        self.look(|view, memory| {
            if is_visible {
                read(view, memory, address, buffer)
            } else {
                0
            }
        })
    }

    /// The lines of the process's `/proc/PID/maps`, without devices or inodes. They hold the
    /// guest's text.
    pub(crate) fn maps(&mut self) -> Result<Vec<String>> {
        self.look(|_, memory| {
            let current = memory
                .ok_or_else(|| request_error("Reprise cannot read this kernel's data structures"))?
                .current()?;
            let line = |mapping: VmArea| {
                let start = mapping.start()?.0;
                let end = mapping.end()?.0;
                let Permissions {
                    read,
                    write,
                    execute,
                    shared,
                } = mapping.permissions()?;
                let letters = [(read, 'r'), (write, 'w'), (execute, 'x')]
                    .map(|(may, letter)| if may { letter } else { '-' });
                let letters = String::from_iter(letters);
                let sharing = if shared { 's' } else { 'p' };
                let path = match mapping.file()? {
                    Some(file) => current.path_of(file)?,
                    None if mapping.is_vdso()? => VmArea::VDSO.into(),
                    None => String::new(),
                };
                let offset = mapping.offset_of(mapping.start()?)?;
                Ok(format!(
                    "{start:x}-{end:x} {letters}{sharing} {offset:08x} 00:00 0 {path}"
                ))
            };
            current
                .mm()?
                .map(Mm::mappings)
                .transpose()?
                .into_iter()
                .flatten()
                .map(line)
                .collect()
        })?
    }

    /// Says why the subject goes no further in this direction. This holds the guest's text.
    pub(crate) fn describe_end(&self, direction: Direction) -> String {
        let subject = &self.subject;
        let stretches = &self.overview.stretches;
        let here = stretches
            .iter()
            .position(|stretch| stretch.contains(&self.at))
            .unwrap_or(0);
        let gap =
            |beyond: u64| format!("the replay has a gap here; `monitor goto {beyond}` crosses it");
        match (direction, subject.process()) {
            (Direction::Backward, None) if here > 0 => gap(*stretches[here - 1].end()),
            (Direction::Backward, None) => "the replay begins here".into(),
            (Direction::Backward, Some(_)) => {
                format!("this is the first instruction of {subject} in the replay")
            }
            (
                Direction::Forward,
                Some(&Process {
                    status: Some(status),
                    ..
                }),
            ) => {
                format!("{subject} ends here: {}", WaitStatus(status))
            }
            (Direction::Forward, _) if let Some(new) = self.overview.successor(subject) => {
                format!(
                    "{subject} continues as {}; use `monitor process {}` to follow it",
                    new.name, new.pid
                )
            }
            (Direction::Forward, Some(_)) => {
                format!("this is the last instruction of {subject} in the replay")
            }
            (Direction::Forward, None) => stretches
                .get(here + 1)
                .map_or("the replay ends here".into(), |next| gap(*next.start())),
        }
    }

    /// Says what the position is, and which thread runs which code there. This holds the guest's
    /// text.
    pub fn describe(&mut self) -> Result<String> {
        let at = self.at;
        let pc = VirtAddr(self.registers(self.thread)?.cpu.rip);
        let seconds = self.timeline.seek(at)?.tally().nanoseconds as f64 / 1e9;
        let (task, location) = self.look(|_, memory| {
            memory.map_or((None, None), |memory| {
                (memory.task(), memory.symbolize(pc).ok().flatten())
            })
        })?;
        let who = match (self.subject.process(), task) {
            (None, Some(task)) => format!("the machine, running {} ({})", task.tid, task.comm),
            (Some(process), _) if process.pid != self.thread => {
                format!("thread {} of {}", self.thread, self.subject)
            }
            _ => self.subject.to_string(),
        };
        let location = location.map_or(String::new(), |location| format!(" {location}"));
        Ok(format!(
            "instruction {at} ({seconds:.3} s): {who}, at {pc}{location}"
        ))
    }
}
