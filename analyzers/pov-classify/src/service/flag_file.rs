//! The file that `--flag` names: which inode that is, and what it holds, as both change.

use std::path::{Path, PathBuf};

use reprise_pass::structures::{File, FileId, Inode, Structure, Target, TaskStruct};
use reprise_pass::{Abi, Fault, Finding, Guest, Memory, PAGE_SIZE, PhysAddr, SystemCall, VirtAddr};

use super::values::{PREFIX, SHORTEST, Values};
use crate::traffic::PATH_MAX;

/// How much of the file is read, to find the start of its value among white space.
const HEAD: u64 = PAGE_SIZE as u64;

/// Why no file is known.
#[derive(Clone, Copy)]
enum Absence {
    Missing,
    Irregular,
    Undecided(Fault),
    /// It was there at the end, and had not been seen before.
    Late,
}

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
    head: Vec<u8>,
    /// A value that a write has left without a line's end. If the next write adds to it, it was no
    /// value.
    draft: Option<Vec<u8>>,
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
            head: Vec::new(),
            draft: None,
            has_held_any: false,
            has_held_short: false,
            unreadable: None,
        }
    }

    pub fn start(&mut self, guest: &Guest, memory: &Memory, values: &mut Values) {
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
        values: &mut Values,
    ) {
        let is_on_the_way = |&place: &usize| {
            let path = guest.user_string(VirtAddr(call.args[place]), PATH_MAX);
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
        values: &mut Values,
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
        values: &mut Values,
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
            self.learn(inode.head(HEAD), written, values);
        }
        Ok(is_flag)
    }

    /// Learns of a change that took no call, such as a store to a mapping.
    pub fn refresh(&mut self, memory: &Memory, values: &mut Values) {
        let inode = self.inode.map(|address| Inode::at(memory, address));
        // The kernel may have freed it.
        let inode = inode.filter(|inode| inode.id().is_ok_and(|id| self.file.ok() == Some(id)));
        self.inode = inode.map(|inode| inode.address);
        if let Some(Ok(head)) = inode.map(|inode| inode.head(HEAD))
            && head != self.head
        {
            self.learn(Ok(head), None, values);
        }
    }

    /// A file that was never seen is looked for once more, even in a pack, to say why.
    pub fn finish(&mut self, memory: &Memory, values: &mut Values) {
        if self.file.is_err() {
            self.look_up(memory, values);
            self.file = self.file.and(Err(Absence::Late));
        }
    }

    /// Why leaks of the flag may have been missed, now that the trace is over.
    pub fn unchecked(&self, at: u64) -> Option<Finding> {
        let is_short = self.has_held_short
            || self
                .draft
                .as_ref()
                .is_some_and(|draft| draft.len() < SHORTEST);
        let (why, advice) = match (self.file, self.unreadable) {
            (Err(Absence::Missing), _) => ("names no file of the guest".into(), "check the path"),
            (Err(Absence::Irregular), _) => ("is not a regular file".into(), "check the path"),
            (Err(Absence::Undecided(fault)), _) => (
                format!("was never opened, and cannot be looked up because {fault}"),
                "check the path",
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
            _ if !self.has_held_any => ("has never held a value".into(), "check the path"),
            _ => return None,
        };
        let message = format!(
            "--flag {} {why}, so leaks of the flag may be missed; {advice}",
            self.path.display()
        );
        Some(Finding::unchecked("flag-unseen", at, message))
    }

    fn look_up(&mut self, memory: &Memory, values: &mut Values) {
        let lookup = memory.look_up(&self.path.to_string_lossy());
        self.names = lookup.names;
        self.last_name = lookup.last;
        match regular(lookup.target) {
            Ok((id, target)) => {
                self.file = Ok(id);
                self.inode = target.inode().map(|inode| inode.address);
                self.learn(target.head(HEAD), None, values);
            }
            // A file that has been moved away is still the flag's, until another takes its place.
            Err(absence) => self.file = self.file.or(Err(absence)),
        }
    }

    fn learn(&mut self, head: Result<Vec<u8>, Fault>, written: Option<u64>, values: &mut Values) {
        let head = match head {
            Ok(head) => head,
            Err(fault) => return self.unreadable = Some(fault),
        };
        let added = head
            .strip_prefix(&self.head[..])
            .map(|added| added.len() as u64);
        match self.draft.take() {
            Some(draft) if written.is_some() && written == added => values.remove(&draft),
            Some(draft) => self.has_held_short |= draft.len() < SHORTEST,
            None => {}
        }
        let value = value_in(&head);
        if !value.is_empty() {
            let is_short = value.len() < SHORTEST;
            let is_new = values.insert(value);
            if (is_new || is_short) && written.is_some() && !head.ends_with(b"\n") {
                self.draft = Some(value.into());
            } else {
                self.has_held_short |= is_short;
            }
            self.has_held_any = true;
            // What was not in memory is there once it has been read.
            self.unreadable = self.unreadable.filter(|_| written.is_some());
        } else if head.len() as u64 == HEAD
            && written.is_none()
            && head.iter().all(u8::is_ascii_whitespace)
        {
            self.has_held_short = true;
        }
        self.head = head;
    }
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

/// The start of what a file holds, without the white space or zeros that pad it.
fn value_in(head: &[u8]) -> &[u8] {
    let is_text = |byte: &u8| *byte != 0 && !byte.is_ascii_whitespace();
    let value = &head[head.iter().position(is_text).unwrap_or(head.len())..];
    let value = &value[..value.len().min(PREFIX)];
    &value[..value.iter().rposition(is_text).map_or(0, |last| last + 1)]
}

/// `mount`, `umount`, `move_mount`, `chroot` and `pivot_root`.
fn changes_mounts(call: &SystemCall) -> bool {
    matches!(
        (call.abi, call.number),
        (Abi::X86_64, 165 | 166 | 429 | 161 | 155) | (Abi::I386, 21 | 22 | 52 | 429 | 61 | 217)
    )
}

/// The places of the arguments that get a file, for `rename`, `link`, `symlink` and their `at`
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
