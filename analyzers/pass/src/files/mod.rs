//! The files that the user names by path or glob, under whatever name the guest reaches them.
//!
//! A file becomes one of them when it is seen at a path that matches: by a lookup, or as it is
//! opened, read, linked or renamed. From then on it is known by its inode.

mod glob;
mod hooks;

use std::collections::HashMap;

pub use self::glob::{FileGlob, Found};
pub use hooks::{FileHooks, FileUse};

use crate::structures::{File, FileId, Inode, Target, TaskStruct};
use crate::syscalls::PATH_MAX;
use crate::{Abi, Fault, Guest, Memory, PAGE_SIZE, PhysAddr, SystemCall, VirtAddr, limit};

limit!(
    static FILES = "glob-files",
    1 << 18,
    "files that a pass's paths and globs have matched",
    "further files are not followed",
);

/// One glob, and what it has matched.
pub struct Named {
    pub glob: FileGlob,
    /// One that an earlier glob has matched is here only if there is no other.
    pub files: Vec<FileId>,
}

/// A file that a glob has matched.
#[derive(Clone, Copy)]
pub struct Match {
    pub id: FileId,
    /// The index of the first glob that did.
    pub glob: usize,
    /// How many files were matched before it.
    pub number: usize,
}

#[derive(Default)]
pub struct NamedFiles {
    pub named: Vec<Named>,
    files: HashMap<FileId, Match>,
    /// A pack lacks the pages that a lookup would read, so there a file is known only by the path
    /// that opens it.
    pub is_pack: bool,
}

impl NamedFiles {
    pub fn new(globs: impl IntoIterator<Item = FileGlob>) -> Self {
        let named = |glob| Named {
            glob,
            files: Vec::new(),
        };
        Self {
            named: globs.into_iter().map(named).collect(),
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.named.is_empty()
    }

    /// Looks up every glob as a stretch begins. Returns the regular files that they match.
    pub fn start<'a>(
        &mut self,
        guest: &Guest,
        memory: &'a Memory<'a>,
    ) -> Vec<(FileId, Target<'a>)> {
        let mut pages = guest.ram.ranges().flat_map(|it| it.step_by(PAGE_SIZE));
        self.is_pack = pages.any(|page| !guest.ram.holds(PhysAddr(page)));
        self.look_up(memory, |_| true)
    }

    /// Looks again if this call, which has succeeded, may have put other files at a path.
    pub fn follow_names<'a>(
        &mut self,
        call: &SystemCall,
        guest: &Guest,
        memory: &'a Memory<'a>,
    ) -> Vec<(FileId, Target<'a>)> {
        let last_name = |&index: &usize| {
            let path = guest.user_string(VirtAddr(call.args[index]), PATH_MAX);
            let name = path.rsplit(|&byte| byte == b'/').find(|it| !it.is_empty());
            String::from_utf8_lossy(name.unwrap_or_default()).into_owned()
        };
        let names = Vec::from_iter(new_names(call).iter().map(last_name));
        self.look_up(memory, |glob| {
            changes_mounts(call) || names.iter().any(|name| glob.passes_through(name))
        })
    }

    /// Says whether an open file is one of them.
    pub fn identify(&mut self, file: File, task: TaskStruct) -> Result<Option<Match>, Fault> {
        if self.is_empty() {
            return Ok(None);
        }
        let id = file.inode()?.id()?;
        let name = file.name()?;
        // A process with a root of its own may have another file at the path than the first has.
        if !self.files.contains_key(&id) && self.named.iter().any(|it| it.glob.may_end_in(&name)) {
            self.seen_at(&task.path_of(file)?, id);
        }
        Ok(self.files.get(&id).copied())
    }

    /// The same for a file that has one of these paths, and is about to get the other.
    pub fn renamed(&mut self, inode: Inode, paths: &[String; 2]) -> Result<Option<Match>, Fault> {
        if !inode.is_regular()? {
            return Ok(None);
        }
        let id = inode.id()?;
        paths.iter().for_each(|path| self.seen_at(path, id));
        Ok(self.files.get(&id).copied())
    }

    fn seen_at(&mut self, path: &str, id: FileId) {
        for index in 0..self.named.len() {
            if self.named[index].glob.matches(path) {
                self.add(index, id);
            }
        }
    }

    /// Says whether there was room for it.
    fn add(&mut self, glob: usize, id: FileId) -> bool {
        let is_known = self.files.contains_key(&id);
        let number = self.files.len();
        if !is_known && !FILES.allows(number + 1) {
            return false;
        }
        let files = &mut self.named[glob].files;
        if !is_known || files.is_empty() {
            files.push(id);
        }
        self.files.entry(id).or_insert(Match { id, glob, number });
        true
    }

    fn look_up<'a>(
        &mut self,
        memory: &'a Memory<'a>,
        is_stale: impl Fn(&FileGlob) -> bool,
    ) -> Vec<(FileId, Target<'a>)> {
        let mut files = Vec::new();
        for index in 0..self.named.len() {
            let glob = &mut self.named[index].glob;
            if self.is_pack || !is_stale(glob) {
                continue;
            }
            for found in glob.expand(memory) {
                if let Ok(Some(target)) = found.target
                    && target.is_regular() == Ok(true)
                    && let Ok(id) = target.id()
                    && self.add(index, id)
                {
                    files.push((id, target));
                }
            }
        }
        files
    }
}

/// `mount`, `umount`, `move_mount`, `chroot` and `pivot_root`.
fn changes_mounts(call: &SystemCall) -> bool {
    matches!(
        (call.abi, call.number),
        (Abi::X86_64, 165 | 166 | 429 | 161 | 155) | (Abi::I386, 21 | 22 | 52 | 429 | 61 | 217)
    )
}

/// The indices of the arguments that get a file, for `rename`, `link`, `symlink` and their `at`
/// forms.
fn new_names(call: &SystemCall) -> &'static [usize] {
    match (call.abi, call.number) {
        (Abi::X86_64, 82 | 86 | 88) | (Abi::I386, 38 | 9 | 83) => &[1],
        (Abi::X86_64, 266) | (Abi::I386, 304) => &[2],
        (Abi::X86_64, 264 | 265) | (Abi::I386, 302 | 303) => &[3],
        // It can exchange its two.
        (Abi::X86_64, 316) | (Abi::I386, 353) => &[1, 3],
        _ => &[],
    }
}
