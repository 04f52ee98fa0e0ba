//! `struct task_struct`: a thread.

use std::ops::Range;

use reprise_pc::VirtAddr;

use super::file::Path;
use super::pid::Pid;
use super::{Cred, Credentials, FieldAddress, File, Mm, Structure, list};
use crate::memory::text;
use crate::{Memory, Result};

const KERNEL_THREAD: u32 = 0x20_0000;
/// In a kernel without KASAN.
const STACK_SIZE: u64 = 16 << 10;

/// A thread, as it was when it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// Of its `task_struct`, which is its identity while it lives.
    pub address: VirtAddr,
    /// The process's ID and the thread's, as user space calls them outside any PID namespace.
    pub pid: u32,
    pub tid: u32,
    /// The guest's text, which may hold anything.
    pub comm: String,
}

impl Task {
    /// Reprise's own agent is the guest's first process.
    pub const AGENT_PID: u32 = 1;

    /// The kernel keeps only 15 bytes of a name.
    pub fn is_called(&self, name: &str) -> bool {
        text(&name.as_bytes()[..name.len().min(15)]) == self.comm
    }
}

structure! {
    pub struct TaskStruct = "task_struct" {
        /// A kernel thread has none, and nor has one that is exiting.
        pub mm: Option<Mm<'a>> = "mm",
        /// The thread that made it or adopted it, and not its debugger. The idle task is its own.
        pub parent: TaskStruct<'a> = "real_parent",
        /// The first thread of its process.
        pub leader: TaskStruct<'a> = "group_leader",
        /// Where it left its kernel stack when it last stopped running.
        pub saved_stack_pointer: VirtAddr = "thread.sp",
        /// Since the boot, in nanoseconds. It tells a thread from a later one that has the same ID.
        pub start_time: u64 = "start_time",
        pub minor_faults: u64 = "min_flt",
        pub(crate) exit_code: u32 = "exit_code",
        pub(super) numbers: Pid<'a> = "thread_pid",
        pub(super) namespaces: VirtAddr = "nsproxy",
        cred: Cred<'a> = "real_cred",
        flags: u32 = "flags",
        personality: u32 = "personality",
        seccomp: u32 = "seccomp.mode",
        tgid: u32 = "tgid",
        pid: u32 = "pid",
        comm: [u8; 16] = "comm",
        tasks: FieldAddress = "tasks",
        exit_state: u32 = "exit_state",
        stack_start: VirtAddr = "stack",
        objective_cred: FieldAddress = "real_cred",
        subjective_cred: FieldAddress = "cred",
        group: ThreadGroup<'a> = "signal",
        thread_node: FieldAddress = "thread_node",
        folders: Folders<'a> = "fs",
    }
}

structure! {
    struct ThreadGroup = "signal_struct" {
        threads: FieldAddress = "thread_head",
        most_pages: u64 = "maxrss",
    }
}

structure! {
    struct Folders = "fs_struct" {
        root: FieldAddress = "root",
        current: FieldAddress = "pwd",
    }
}

impl<'a> TaskStruct<'a> {
    pub fn tid(self) -> Result<u32> {
        self.pid()
    }

    pub fn describe(self) -> Result<Task> {
        Ok(Task {
            address: self.address,
            pid: self.tgid()?,
            tid: self.pid()?,
            comm: text(&self.comm()?),
        })
    }

    /// The most bytes that its process has had in RAM. The kernel notes that as the last thread
    /// exits.
    pub fn most_resident(self) -> Result<u64> {
        Ok(self
            .group()?
            .most_pages()?
            .saturating_mul(reprise_pc::PAGE_SIZE as u64))
    }

    pub fn credentials(self) -> Result<Credentials> {
        self.cred()?.describe()
    }

    /// Where it keeps its pointers to a [`Cred`]: the one that others see, and the one that it acts
    /// with.
    pub fn cred_pointers(self) -> Result<[VirtAddr; 2]> {
        Ok([self.objective_cred()?.0, self.subjective_cred()?.0])
    }

    /// Where it points to the credentials that it acts with, which the kernel may override for a
    /// while.
    pub fn acting_cred_pointer(self) -> Result<VirtAddr> {
        Ok(self.subjective_cred()?.0)
    }

    /// Where its link in the list of processes is: the next one, and then the previous.
    pub fn link(self) -> Result<VirtAddr> {
        Ok(self.tasks()?.0)
    }

    /// Its kernel stack, which is freed soon after it exits.
    pub fn stack(self) -> Result<Range<VirtAddr>> {
        self.stack_start().map(|start| start..start + STACK_SIZE)
    }

    /// All the threads of its process.
    pub fn threads(self) -> Result<Vec<TaskStruct<'a>>> {
        list::elements(
            self.memory,
            self.group()?.threads()?.0,
            TaskStruct::thread_node,
        )
    }

    /// Its `personality`, if it runs a program of the run's [hosted ABI](crate::HostedAbi).
    pub fn hosted_personality(self) -> Result<Option<u32>> {
        let Some(abi) = self.memory.linux.hosted_abi else {
            return Ok(None);
        };
        let personality = self.personality()?;
        Ok(((abi.is_personality)(personality) && self.seccomp()? != 0).then_some(personality))
    }

    /// Whether it runs such a program.
    pub fn is_hosted(self) -> Result<bool> {
        Ok(self.hosted_personality()?.is_some())
    }

    pub fn has_exited(self) -> Result<bool> {
        Ok(self.exit_state()? != 0)
    }

    pub fn is_kernel_thread(self) -> Result<bool> {
        Ok(self.flags()? & KERNEL_THREAD != 0)
    }

    /// A file's path from this task's root, or from the real one if it lies outside.
    pub fn path_of(self, file: File) -> Result<String> {
        self.path_at(file.path()?.0, None)
    }

    /// The same for its current folder.
    pub fn current_folder(self) -> Result<String> {
        self.path_at(self.folders()?.current()?.0, None)
    }

    /// The same for a `path`, or for a `dentry` in the folder that that is.
    pub fn path_at(self, path: VirtAddr, name: Option<VirtAddr>) -> Result<String> {
        Path::at(self.memory, path)
            .text_from(Path::at(self.memory, self.folders()?.root()?.0), name)
    }
}

impl Memory<'_> {
    /// The thread that is running.
    pub fn current(&self) -> Result<TaskStruct<'_>> {
        let per_cpu: VirtAddr = self.get(self.linux.per_cpu_offsets)?;
        self.get(per_cpu + self.linux.current_task)
    }

    /// Whether the running thread is known to run a program of the hosted ABI.
    pub fn in_hosted_program(&self) -> bool {
        self.linux.hosted_abi.is_some()
            && self.current().and_then(TaskStruct::is_hosted) == Ok(true)
    }

    /// The running thread's IDs and name, if they can be read.
    pub fn task(&self) -> Option<Task> {
        self.current().and_then(TaskStruct::describe).ok()
    }

    /// The first thread of every process, and every kernel thread, oldest first.
    pub fn processes(&self) -> Result<Vec<TaskStruct<'_>>> {
        list::elements(self, self.idle_task()?.link()?, TaskStruct::tasks)
    }

    /// It heads the list of processes.
    pub fn idle_task(&self) -> Result<TaskStruct<'_>> {
        Ok(TaskStruct::at(self, self.linux.variable("init_task")?))
    }
}
