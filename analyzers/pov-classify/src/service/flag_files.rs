//! Which files hold the flags that `--flag` names.
//!
//! A file becomes one when it is seen at a path that matches: by a lookup, or as it is opened, read,
//! linked or renamed. From then on it is known by its inode, under whatever name it is reached.

use reprise_pass::structures::{File, FileId, Inode, Structure, Target, TaskStruct};
use reprise_pass::{
    Abi, Ending, Fault, Finding, Guest, Memory, PAGE_SIZE, Past, PhysAddr, SystemCall, VirtAddr,
    limit,
};
use rustc_hash::FxHashMap;

use super::flag_file::FlagFile;
use super::flag_path::{FlagPath, Found};
use super::values::{FlagValues, SHORTEST};
use crate::traffic::PATH_MAX;

limit!(
    static FILES = "flag-files",
    1 << 18,
    "files that --flag has matched",
    "leaks of the flags in further ones are missed",
);

const CHECK_PATH: &str = "check the path";

/// Why no file is known.
#[derive(Clone, Copy)]
enum Absence {
    Missing,
    Irregular,
    Undecided(Fault),
    /// It was there at the end, and had not been seen before.
    Late,
}

/// One `--flag`, and what it has matched.
struct Named {
    path: FlagPath,
    files: Vec<FileId>,
    absence: Absence,
}

pub struct FlagFiles {
    named: Vec<Named>,
    files: FxHashMap<FileId, FlagFile>,
    /// The inodes of those that have been mapped, and so may change without a call.
    mapped: FxHashMap<FileId, VirtAddr>,
    /// A pack lacks the pages that a lookup would read, so there a file is known only by the path
    /// that opens it.
    is_pack: bool,
}

impl FlagFiles {
    pub fn new(paths: Vec<FlagPath>) -> Self {
        let named = |path| Named {
            path,
            files: Vec::new(),
            absence: Absence::Missing,
        };
        Self {
            named: paths.into_iter().map(named).collect(),
            files: FxHashMap::default(),
            mapped: FxHashMap::default(),
            is_pack: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.named.is_empty()
    }

    pub fn start(&mut self, guest: &Guest, memory: &Memory, values: &mut FlagValues) {
        let mut pages = guest
            .ram
            .ranges()
            .flat_map(|range| range.step_by(PAGE_SIZE));
        self.is_pack = pages.any(|page| !guest.ram.holds(PhysAddr(page)));
        if !self.is_pack {
            (0..self.named.len()).for_each(|index| self.look_up(index, memory, values));
        }
    }

    /// Looks again if this call, which has succeeded, may have put other files at a path.
    pub fn follow_names(
        &mut self,
        call: &SystemCall,
        guest: &Guest,
        memory: &Memory,
        values: &mut FlagValues,
    ) {
        let last_name = |&index: &usize| {
            let path = guest.user_string(VirtAddr(call.args[index]), PATH_MAX);
            let name = path.rsplit(|&byte| byte == b'/').find(|it| !it.is_empty());
            String::from_utf8_lossy(name.unwrap_or_default()).into_owned()
        };
        let names = Vec::from_iter(new_names(call).iter().map(last_name));
        for index in 0..self.named.len() {
            let path = &self.named[index].path;
            let is_on_the_way = names.iter().any(|name| path.passes_through(name));
            if !self.is_pack && (changes_mounts(call) || is_on_the_way) {
                self.look_up(index, memory, values);
            }
        }
    }

    pub fn contains(&self, id: FileId) -> bool {
        self.files.contains_key(&id)
    }

    /// For one that it [contains](Self::contains).
    pub fn get(&self, id: FileId) -> &FlagFile {
        &self.files[&id]
    }

    /// Says whether an open file holds flags, and if so learns what they are. `written` counts what
    /// the call wrote.
    pub fn used(
        &mut self,
        file: File,
        task: TaskStruct,
        written: Option<u64>,
        values: &mut FlagValues,
    ) -> Result<bool, Fault> {
        if self.is_empty() || !file.inode()?.is_regular()? {
            return Ok(false);
        }
        let inode = file.inode()?;
        let id = inode.id()?;
        let name = file.name()?;
        // A process with a root of its own may have another file at the path than the first has.
        if !self.files.contains_key(&id) && self.named.iter().any(|it| it.path.may_end_in(&name)) {
            self.seen_at(&task.path_of(file)?, id);
        }
        let known = self.files.get_mut(&id);
        Ok(known.map(|it| it.read(inode, written, values)).is_some())
    }

    /// Takes a file that has one of these paths, and is about to get the other.
    pub fn renamed(
        &mut self,
        inode: Inode,
        paths: [String; 2],
        values: &mut FlagValues,
    ) -> Result<(), Fault> {
        if inode.is_regular()? {
            let id = inode.id()?;
            paths.iter().for_each(|path| self.seen_at(path, id));
            if let Some(file) = self.files.get_mut(&id) {
                file.read(inode, None, values);
            }
        }
        Ok(())
    }

    fn seen_at(&mut self, path: &str, id: FileId) {
        for index in 0..self.named.len() {
            if self.named[index].path.matches(path) {
                self.add(index, id);
            }
        }
    }

    fn add(&mut self, index: usize, id: FileId) -> Option<&mut FlagFile> {
        let is_known = self.files.contains_key(&id);
        if !is_known && !FILES.allows(self.files.len() + 1) {
            return None;
        }
        let files = &mut self.named[index].files;
        if !is_known || files.is_empty() {
            files.push(id);
        }
        Some(self.files.entry(id).or_default())
    }

    /// Takes one of the files as it is mapped.
    pub fn note_mapped(&mut self, inode: Inode) -> Result<(), Fault> {
        self.mapped.insert(inode.id()?, inode.address);
        Ok(())
    }

    /// Learns of changes that took no call, such as a store to a mapping.
    pub fn refresh(&mut self, memory: &Memory, values: &mut FlagValues) {
        self.mapped.retain(|&id, &mut address| {
            let inode = Inode::at(memory, address);
            // The kernel may have freed it.
            let file = self.files.get_mut(&id).filter(|_| inode.id() == Ok(id));
            file.map(|file| file.read(inode, None, values)).is_some()
        });
    }

    /// A path that has never matched is looked up once more, even in a pack, to say why.
    pub fn finish(&mut self, memory: &Memory) {
        for named in self.named.iter_mut().filter(|it| it.files.is_empty()) {
            let found = named.path.expand(memory).into_iter().map(regular);
            let absences = found.map(|it| it.map_or_else(|absence| absence, |_| Absence::Late));
            named.absence = absences.last().unwrap_or(Absence::Missing);
        }
    }

    /// Why leaks may have been missed, now that the trace is over.
    pub fn unchecked(&self, past: &Past) -> Vec<Finding> {
        let stops_short = matches!(past.ending(), None | Some(Ending::Rotated | Ending::Cut));
        let finding = |named: &Named| {
            let (why, advice) = self.doubt(named)?;
            let path = &named.path.given;
            let message = match stops_short && advice == CHECK_PATH {
                true => format!(
                    "the replay stops before the run's end, and no value of --flag {path} is known \
                     by then, so leaks of the flag may be missed; analyze the whole recording"
                ),
                false => {
                    format!("--flag {path} {why}, so leaks of the flag may be missed; {advice}")
                }
            };
            Some(Finding::unchecked(
                "flag-unseen",
                *past.span().end(),
                message,
            ))
        };
        self.named.iter().filter_map(finding).collect()
    }

    /// What is wrong with a path, and what to do about it.
    fn doubt(&self, named: &Named) -> Option<(String, &'static str)> {
        let files = || named.files.iter().map(|id| &self.files[id]);
        let absence = named.files.is_empty().then_some(named.absence);
        Some(match (absence, files().find_map(|file| file.unreadable)) {
            (Some(Absence::Missing), _) => ("names no file of the guest".into(), CHECK_PATH),
            (Some(Absence::Irregular), _) => ("is not a regular file".into(), CHECK_PATH),
            (Some(Absence::Undecided(fault)), _) => (
                format!("was never opened, and cannot be looked up because {fault}"),
                CHECK_PATH,
            ),
            (Some(Absence::Late), _) if self.is_pack => (
                "was never opened by that path in this pack".into(),
                "analyze the original trace",
            ),
            (Some(Absence::Late), _) => ("was found only at the end".into(), "use --flag-pattern"),
            (_, Some(fault)) => (
                format!("cannot be read because {fault}"),
                "use --flag-pattern",
            ),
            _ if files().any(FlagFile::has_held_short) => (
                format!("has held a value of fewer than {SHORTEST} bytes"),
                "use a longer flag",
            ),
            _ if !files().any(|file| file.has_held_any) => {
                ("has never held a value".into(), CHECK_PATH)
            }
            _ => return None,
        })
    }

    fn look_up(&mut self, index: usize, memory: &Memory, values: &mut FlagValues) {
        for found in self.named[index].path.expand(memory) {
            if let Ok((id, target)) = regular(found)
                && let Some(file) = self.add(index, id)
            {
                file.read_target(target, values);
            }
        }
    }
}

fn regular(found: Found) -> Result<(FileId, Target), Absence> {
    let target = found
        .target
        .map_err(Absence::Undecided)?
        .ok_or(Absence::Missing)?;
    match target.is_regular().map_err(Absence::Undecided)? {
        true => Ok((target.id().map_err(Absence::Undecided)?, target)),
        false => Err(Absence::Irregular),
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
