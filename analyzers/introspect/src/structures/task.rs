//! `struct task_struct`: a thread.

use reprise_pc::VirtAddr;

use super::descriptors::Files;
use super::file::Path;
use super::{Cred, Credentials, File, Mm, Place, Structure, list};
use crate::memory::text;
use crate::{Memory, Result};

const KERNEL_THREAD: u32 = 0x20_0000;

/// A thread, as it was when it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// Of its `task_struct`, which is its identity while it lives.
    pub address: VirtAddr,
    /// The process's ID and the thread's, as user space calls them.
    pub pid: u32,
    pub tid: u32,
    /// The guest's text, which may hold anything.
    pub comm: String,
}

structure! {
    pub struct TaskStruct = "task_struct" {
        /// A kernel thread has none, and nor has one that is exiting.
        pub mm: Option<Mm<'a>> = "mm",
        /// The thread that made it or adopted it, and not its debugger. The idle task is its own.
        pub parent: TaskStruct<'a> = "real_parent",
        pub(crate) exit_code: u32 = "exit_code",
        pub(super) files: Option<Files<'a>> = "files",
        cred: Cred<'a> = "real_cred",
        flags: u32 = "flags",
        tgid: u32 = "tgid",
        pid: u32 = "pid",
        comm: [u8; 16] = "comm",
        tasks: Place = "tasks",
        folders: Folders<'a> = "fs",
    }
}

structure! {
    struct Folders = "fs_struct" {
        root: Place = "root",
    }
}

impl TaskStruct<'_> {
    pub fn describe(self) -> Result<Task> {
        Ok(Task { address: self.address, pid: self.tgid()?, tid: self.pid()?, comm: text(&self.comm()?) })
    }

    pub fn credentials(self) -> Result<Credentials> {
        self.cred()?.describe()
    }

    pub fn is_kernel_thread(self) -> Result<bool> {
        Ok(self.flags()? & KERNEL_THREAD != 0)
    }

    /// A file's path from this task's root, or from the real one if it lies outside.
    pub fn path_of(self, file: File) -> Result<String> {
        file.path_from(Path::at(self.memory, self.folders()?.root()?.0))
    }
}

impl Memory<'_> {
    /// The thread that is running.
    pub fn current(&self) -> Result<TaskStruct<'_>> {
        let per_cpu: VirtAddr = self.get(self.linux.per_cpu_offsets)?;
        self.get(per_cpu + self.linux.current_task)
    }

    /// The running thread's IDs and name, if they can be read.
    pub fn task(&self) -> Option<Task> {
        self.current().and_then(TaskStruct::describe).ok()
    }

    /// The first thread of every process, and every kernel thread, oldest first.
    pub fn processes(&self) -> Result<Vec<TaskStruct<'_>>> {
        let idle = TaskStruct::at(self, self.linux.variable("init_task")?);
        list::elements(self, idle.tasks()?.0, TaskStruct::tasks)
    }
}
