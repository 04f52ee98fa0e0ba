//! Which files with flags in them each process has opened, and by which calls.

use std::ops::Range;

use reprise_pass::structures::{File, FileId, TaskStruct};
use reprise_pass::{Fault, Guest, Memory, PAGE_SIZE, SystemCall, VirtAddr};
use rustc_hash::FxHashMap;

use super::flag_file::FlagFile;
use super::scanner::Search;
use crate::explain::Opening;
use crate::site::Site;
use crate::traffic::{PATH_MAX, pieces};

#[derive(Default)]
pub struct Process {
    pub born: u64,
    /// When it opened the file that it last took a flag from.
    pub opening: Option<Opening>,
    /// By descriptor. Whether a file holds a flag shows only once it is read.
    opened: FxHashMap<u32, (FileId, Opening)>,
}

/// A regular file that a call has just used.
#[derive(Clone, Copy)]
pub struct RegularFile<'a> {
    pub fd: u32,
    pub file: File<'a>,
    pub task: TaskStruct<'a>,
}

impl<'a> RegularFile<'a> {
    pub fn of(fd: u32, task: TaskStruct<'a>) -> Result<Option<Self>, Fault> {
        let Some(file) = task.file(fd)? else {
            return Ok(None);
        };
        Ok(file
            .inode()?
            .is_regular()?
            .then_some(Self { fd, file, task }))
    }
}

/// The flag's file, and the files that each process has opened.
pub struct Files {
    pub flag: Option<FlagFile>,
    processes: FxHashMap<u32, Process>,
}

impl Files {
    pub fn new(flag: Option<FlagFile>) -> Self {
        Self {
            flag,
            processes: FxHashMap::default(),
        }
    }

    pub fn born(&mut self, pid: u32, at: u64) {
        self.processes.insert(
            pid,
            Process {
                born: at,
                ..Process::default()
            },
        );
    }

    pub fn exit(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    pub fn process(&mut self, pid: u32) -> &mut Process {
        self.processes.entry(pid).or_default()
    }

    /// `call` has just opened this file by the path at the address `path`.
    pub fn open(
        &mut self,
        regular: RegularFile,
        call: &SystemCall,
        path: u64,
        guest: &Guest,
        memory: &Memory,
        search: &mut Search,
    ) -> Result<(), Fault> {
        let flag = self.flag.as_mut();
        let is_flag = flag.map_or(Ok(false), |flag| {
            flag.opened(regular.file, regular.task, memory, &mut search.values)
        })?;
        let name = guest.user_string(VirtAddr(path), PATH_MAX).into();
        let opening = Opening {
            call: Site::of(call),
            path,
            name,
        };
        let process = self.process(regular.task.describe()?.pid);
        if is_flag {
            process.opening = Some(opening.clone());
        }
        process
            .opened
            .insert(regular.fd, (regular.file.inode()?.id()?, opening));
        Ok(())
    }

    /// Says whether it is the flag's file, and learns what that holds. `written` counts what the
    /// call wrote.
    pub fn is_flag(
        &mut self,
        regular: RegularFile,
        written: Option<u64>,
        search: &mut Search,
    ) -> Result<bool, Fault> {
        self.flag.as_mut().map_or(Ok(false), |flag| {
            flag.used(regular.file, regular.task, written, &mut search.values)
        })
    }

    pub fn read(
        &mut self,
        regular: RegularFile,
        buffers: &[Range<u64>],
        guest: &Guest,
        search: &mut Search,
    ) -> Result<(), Fault> {
        let mut data = buffers.iter().flat_map(|buffer| pieces(buffer, guest));
        let has_flag = self.is_flag(regular, None, search)?
            || search
                .pattern
                .as_mut()
                .is_some_and(|matcher| data.any(|piece| matcher.is_in(piece)));
        if has_flag {
            self.take_flag(regular)
        } else {
            Ok(())
        }
    }

    /// To search each library would take long, so a mapped file is judged only if it is a page or
    /// less.
    pub fn map(&mut self, regular: RegularFile, search: &mut Search) -> Result<(), Fault> {
        let contents = || regular.file.inode().ok()?.contents(PAGE_SIZE as u64).ok()?;
        let has_flag = self.is_flag(regular, None, search)?
            || search
                .pattern
                .as_mut()
                .is_some_and(|matcher| contents().is_some_and(|all| matcher.is_in(all)));
        if has_flag {
            self.take_flag(regular)
        } else {
            Ok(())
        }
    }

    /// The call that opened it, if that was its own process's and gave this descriptor.
    pub fn opening_of(&mut self, regular: RegularFile) -> Result<Option<Opening>, Fault> {
        let id = regular.file.inode()?.id()?;
        let opened = self
            .process(regular.task.describe()?.pid)
            .opened
            .get(&regular.fd);
        Ok(opened
            .filter(|(opened, _)| *opened == id)
            .map(|(_, opening)| opening.clone()))
    }

    fn take_flag(&mut self, regular: RegularFile) -> Result<(), Fault> {
        if let Some(opening) = self.opening_of(regular)? {
            self.process(regular.task.describe()?.pid).opening = Some(opening);
        }
        Ok(())
    }
}
