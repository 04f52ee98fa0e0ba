//! The file that `--flag` names: which inode that is, and what it holds, as both change.

use std::path::{Path, PathBuf};

use reprise_pass::structures::{File, FileId, Inode, Structure, Target, TaskStruct};
use reprise_pass::{
    Abi, Ending, Fault, Finding, Guest, Memory, PAGE_SIZE, Past, PhysAddr, SystemCall, VirtAddr,
    limit,
};

use super::flag_text::{Parts, is_binary};
use super::values::{FlagValues, SHORTEST};
use crate::traffic::PATH_MAX;

limit!(
    static TEXT = "flag-file",
    1 << 20,
    "bytes of text in the flag's file",
    "leaks of the flags on later lines are missed",
);

/// How much of the file is read first, and before each send.
const HEAD: u64 = PAGE_SIZE as u64;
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

struct Draft {
    value: Vec<u8>,
    is_certain: bool,
}

/// Follows the file at a path, and learns each value that it holds.
pub struct FlagFile {
    path: PathBuf,
    /// A pack lacks the pages that a lookup would read, so there the file is known only by the path
    /// that opens it.
    is_pack: bool,
    /// From the last lookup: the names on the way, and the last of them.
    names: Vec<String>,
    last_name: String,
    /// The last file that was at the path.
    file: Result<FileId, Absence>,
    /// Where its inode was last seen.
    inode: Option<VirtAddr>,
    /// What it held when it was last read.
    contents: Vec<u8>,
    /// The values that a write has left without a line's end. If the next write adds to the file,
    /// they were no values.
    drafts: Vec<Draft>,
    has_held_any: bool,
    has_held_short: bool,
    unreadable: Option<Fault>,
}

impl FlagFile {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            is_pack: false,
            names: Vec::new(),
            last_name: String::new(),
            file: Err(Absence::Missing),
            inode: None,
            contents: Vec::new(),
            drafts: Vec::new(),
            has_held_any: false,
            has_held_short: false,
            unreadable: None,
        }
    }

    pub fn start(&mut self, guest: &Guest, memory: &Memory, values: &mut FlagValues) {
        let mut pages = guest
            .ram
            .ranges()
            .flat_map(|range| range.step_by(PAGE_SIZE));
        self.is_pack = pages.any(|page| !guest.ram.holds(PhysAddr(page)));
        if !self.is_pack {
            self.look_up(memory, values);
        }
    }

    /// Looks again if this call, which has succeeded, may have put another file at the path.
    pub fn follow_names(
        &mut self,
        call: &SystemCall,
        guest: &Guest,
        memory: &Memory,
        values: &mut FlagValues,
    ) {
        let is_on_the_way = |&index: &usize| {
            let path = guest.user_string(VirtAddr(call.args[index]), PATH_MAX);
            let name = path
                .rsplit(|&byte| byte == b'/')
                .find(|name| !name.is_empty())
                .unwrap_or_default();
            self.names
                .iter()
                .any(|known| *known == String::from_utf8_lossy(name))
        };
        if !self.is_pack && (changes_mounts(call) || new_names(call).iter().any(is_on_the_way)) {
            self.look_up(memory, values);
        }
    }

    /// Says whether a regular file that has just been opened is the flag's.
    pub fn opened(
        &mut self,
        file: File,
        task: TaskStruct,
        memory: &Memory,
        values: &mut FlagValues,
    ) -> Result<bool, Fault> {
        if !self.is_pack
            && self.file.ok() != Some(file.inode()?.id()?)
            && file.name()? == self.last_name
        {
            self.look_up(memory, values);
        }
        self.used(file, task, None, values)
    }

    /// Says whether a regular file is the flag's, and if so learns what it holds. `written` counts
    /// what the call wrote.
    pub fn used(
        &mut self,
        file: File,
        task: TaskStruct,
        written: Option<u64>,
        values: &mut FlagValues,
    ) -> Result<bool, Fault> {
        let inode = file.inode()?;
        let id = inode.id()?;
        // A process with a root of its own may have another file at the path than the first process
        // has.
        let is_flag = self.file.ok() == Some(id)
            || self.path.ends_with(file.name()?) && Path::new(&task.path_of(file)?) == self.path;
        if is_flag {
            self.file = Ok(id);
            self.inode = Some(inode.address);
            self.learn(
                read(inode.size(), |length| inode.head(length)),
                written,
                values,
            );
        }
        Ok(is_flag)
    }

    /// Learns of a change that took no call, such as a store to a mapping.
    pub fn refresh(&mut self, memory: &Memory, values: &mut FlagValues) {
        let inode = self.inode.map(|address| Inode::at(memory, address));
        // The kernel may have freed it.
        let inode = inode.filter(|inode| inode.id().is_ok_and(|id| self.file.ok() == Some(id)));
        self.inode = inode.map(|inode| inode.address);
        if let Some(inode) = inode
            && let Ok(head) = inode.head(HEAD)
            && head != self.contents[..self.contents.len().min(HEAD as usize)]
        {
            self.learn(
                read(inode.size(), |length| inode.head(length)),
                None,
                values,
            );
        }
    }

    /// A file that was never seen is looked for once more, even in a pack, to say why.
    pub fn finish(&mut self, memory: &Memory, values: &mut FlagValues) {
        if self.file.is_err() {
            self.look_up(memory, values);
            self.file = self.file.and(Err(Absence::Late));
        }
    }

    /// Why leaks of the flag may have been missed, now that the trace is over.
    pub fn unchecked(&self, past: &Past) -> Option<Finding> {
        let is_short = self.has_held_short || self.drafts.iter().any(Draft::is_short);
        let (why, advice) = match (self.file, self.unreadable) {
            (Err(Absence::Missing), _) => ("names no file of the guest".into(), CHECK_PATH),
            (Err(Absence::Irregular), _) => ("is not a regular file".into(), CHECK_PATH),
            (Err(Absence::Undecided(fault)), _) => (
                format!("was never opened, and cannot be looked up because {fault}"),
                CHECK_PATH,
            ),
            (Err(Absence::Late), _) if self.is_pack => (
                "was never opened by that path in this pack".into(),
                "analyze the original trace",
            ),
            (Err(Absence::Late), _) => ("was found only at the end".into(), "use --flag-pattern"),
            (_, Some(fault)) => (
                format!("cannot be read because {fault}"),
                "use --flag-pattern",
            ),
            _ if is_short => (
                format!("has held a value of fewer than {SHORTEST} bytes"),
                "use a longer flag",
            ),
            _ if !self.has_held_any => ("has never held a value".into(), CHECK_PATH),
            _ => return None,
        };
        let path = self.path.display();
        let stops_short = matches!(past.ending(), None | Some(Ending::Rotated | Ending::Cut));
        let message = match stops_short && advice == CHECK_PATH {
            true => format!(
                "the replay stops before the run's end, and no value of --flag {path} is known by \
                 then, so leaks of the flag may be missed; analyze the whole recording"
            ),
            false => format!("--flag {path} {why}, so leaks of the flag may be missed; {advice}"),
        };
        Some(Finding::unchecked(
            "flag-unseen",
            *past.span().end(),
            message,
        ))
    }

    fn look_up(&mut self, memory: &Memory, values: &mut FlagValues) {
        let lookup = memory.look_up(&self.path.to_string_lossy());
        self.names = lookup.names;
        self.last_name = lookup.last;
        match regular(lookup.target) {
            Ok((id, target)) => {
                self.file = Ok(id);
                self.inode = target.inode().map(|inode| inode.address);
                self.learn(
                    read(target.size(), |length| target.head(length)),
                    None,
                    values,
                );
            }
            // A file that has been moved away is still the flag's, until another takes its place.
            Err(absence) => self.file = self.file.or(Err(absence)),
        }
    }

    /// Takes what the file now holds. `written` counts what the call that used it wrote.
    fn learn(
        &mut self,
        contents: Result<Vec<u8>, Fault>,
        written: Option<u64>,
        values: &mut FlagValues,
    ) {
        let contents = match contents {
            Ok(contents) => contents,
            Err(fault) => return self.unreadable = Some(fault),
        };
        let added = contents.strip_prefix(&self.contents[..]);
        let is_continued = written.is_some() && written == added.map(|added| added.len() as u64);
        for draft in std::mem::take(&mut self.drafts) {
            match is_continued {
                true => _ = values.set(draft.is_certain).remove(&draft.value),
                false => self.has_held_short |= draft.is_short(),
            }
        }
        if is_continued || contents != self.contents {
            let is_unfinished = written.is_some() && !contents.ends_with(b"\n");
            self.add(&Parts::of(&contents), is_unfinished, values);
        }
        if contents.iter().any(u8::is_ascii_graphic) {
            // What was not in memory is there once it has been read.
            self.unreadable = self.unreadable.filter(|_| written.is_some());
        }
        self.contents = contents;
    }

    fn add(&mut self, parts: &Parts, is_unfinished: bool, values: &mut FlagValues) {
        self.has_held_any |= !parts.flags.is_empty();
        for (list, is_certain) in [(&parts.flags, true), (&parts.possible, false)] {
            for &value in list {
                let is_new = values.set(is_certain).insert(value);
                let is_short = is_certain && value.len() < SHORTEST;
                if is_unfinished && (is_new || is_short) {
                    let value = value.into();
                    self.drafts.push(Draft { value, is_certain });
                } else {
                    self.has_held_short |= is_short;
                }
            }
        }
        // A greeting that was written first was all that the file held for a while.
        for greeting in &parts.greetings {
            if values.flags.remove(greeting) {
                values.possible.insert(greeting);
            }
        }
    }
}

impl Draft {
    fn is_short(&self) -> bool {
        self.is_certain && self.value.len() < SHORTEST
    }
}

/// Reads all of a text, and the start of any other file. `head` reads up to a length.
fn read(
    size: Result<u64, Fault>,
    head: impl Fn(u64) -> Result<Vec<u8>, Fault>,
) -> Result<Vec<u8>, Fault> {
    let start = head(HEAD)?;
    let size = size?;
    if size <= HEAD || is_binary(&start) {
        return Ok(start);
    }
    head(TEXT.clamp(size))
}

fn regular(target: Result<Option<Target>, Fault>) -> Result<(FileId, Target), Absence> {
    let target = target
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
