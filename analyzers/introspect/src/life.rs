//! The events in a task's life, each seen as a function of the kernel begins.

use reprise_pc::VirtAddr;
use reprise_pc::cpu::CpuState;
use reprise_pc::cpu::bits::gpr::{RDI, RSI};

use crate::structures::{Cred, Credentials, KernelSignal, Structure, TaskStruct};
use crate::{Linux, Memory, Result, WaitStatus};

/// Something that the running task does or undergoes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Life {
    /// It has made the thread or process whose `task_struct` is at `child`, which has yet to run.
    Fork { child: VirtAddr },
    /// Its new program is loaded, and has yet to run.
    Exec,
    /// It is about to take these credentials, which may be the same as it has.
    Credentials(Credentials),
    /// It enters the handler of a signal, or dies of one that dumps core. This is the `siginfo_t`.
    /// The signals that carry the calls of a [hosted ABI](crate::HostedAbi) are left out.
    Signal([u8; 48]),
    /// It ends. The `last` thread takes its process along.
    Exit { status: WaitStatus, last: bool },
}

/// Reads an event, given the function's first two arguments.
type Reader = fn(&Memory, [VirtAddr; 2]) -> Result<Life>;

const HANDLER: &str = "signal_setup_done";

const FUNCTIONS: [(&str, Reader); 6] = [
    ("wake_up_new_task", |_, [child, _]| Ok(Life::Fork { child })),
    ("finalize_exec", |_, _| Ok(Life::Exec)),
    ("commit_creds", |memory, [new, _]| {
        Cred::at(memory, new).describe().map(Life::Credentials)
    }),
    (HANDLER, |memory, [_, signal]| {
        KernelSignal::at(memory, signal).info().map(Life::Signal)
    }),
    ("vfs_coredump", |memory, [info, _]| {
        memory.get(info).map(Life::Signal)
    }),
    // Unlike `do_exit`, it knows which thread is the last.
    ("taskstats_exit", |memory, [task, last]| {
        let status = WaitStatus(TaskStruct::at(memory, task).exit_code()?);
        Ok(Life::Exit {
            status,
            last: last.0 as u32 != 0,
        })
    }),
];

/// Turns the addresses that the kernel reaches into [`Life`] events.
#[derive(Default)]
pub struct LifeTracker {
    functions: Vec<(VirtAddr, Reader)>,
    /// Those that this kernel lacks. Their events are not seen.
    pub missing: Vec<&'static str>,
}

impl LifeTracker {
    pub fn new(linux: &Linux) -> Self {
        let mut tracker = Self::default();
        for (name, reader) in FUNCTIONS {
            match linux.function(name) {
                Ok(address) => tracker.functions.push((address, reader)),
                Err(_) => tracker.missing.push(name),
            }
        }
        tracker
    }

    /// Those that [`LifeTracker::observe`] must be shown.
    pub fn addresses(&self) -> impl Iterator<Item = VirtAddr> {
        self.functions.iter().map(|&(address, _)| address)
    }

    pub fn observe(
        &self,
        address: VirtAddr,
        cpu: &CpuState,
        memory: &Memory,
    ) -> Option<Result<Life>> {
        let (_, read) = self
            .functions
            .iter()
            .find(|&&(function, _)| function == address)?;
        if memory.linux.variable(HANDLER) == Ok(address) && memory.in_hosted_program() {
            return None;
        }
        Some(read(
            memory,
            [RDI, RSI].map(|register| VirtAddr(cpu.gpr[register])),
        ))
    }
}
