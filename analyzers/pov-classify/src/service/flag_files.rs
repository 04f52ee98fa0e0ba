//! What the files that `--flag` names hold, and why a path may have given no flag.

use reprise_pass::files::{FileGlob, Found, Named, NamedFiles};
use reprise_pass::structures::{File, FileId, Inode, Structure, Target, TaskStruct};
use reprise_pass::{Ending, Fault, Finding, Guest, Memory, Past, SystemCall, VirtAddr};
use rustc_hash::FxHashMap;

use super::flag_file::FlagFile;
use super::values::{FlagValues, SHORTEST};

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

impl Absence {
    /// For what a lookup finds at the end.
    fn of(found: Found) -> Self {
        match found
            .target
            .and_then(|it| it.map(Target::is_regular).transpose())
        {
            Err(fault) => Self::Undecided(fault),
            Ok(None) => Self::Missing,
            Ok(Some(false)) => Self::Irregular,
            Ok(Some(true)) => Self::Late,
        }
    }
}

pub struct FlagFiles {
    names: NamedFiles,
    /// For each `--flag`, in case it has matched nothing.
    absences: Vec<Absence>,
    files: FxHashMap<FileId, FlagFile>,
    /// The inodes of those that have been mapped, and so may change without a call.
    mapped: FxHashMap<FileId, VirtAddr>,
}

impl FlagFiles {
    pub fn new(paths: Vec<FileGlob>) -> Self {
        Self {
            absences: vec![Absence::Missing; paths.len()],
            names: NamedFiles::new(paths),
            files: FxHashMap::default(),
            mapped: FxHashMap::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn start(&mut self, guest: &Guest, memory: &Memory, values: &mut FlagValues) {
        for (id, target) in self.names.start(guest, memory) {
            self.files
                .entry(id)
                .or_default()
                .read_target(target, values);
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
        for (id, target) in self.names.follow_names(call, guest, memory) {
            self.files
                .entry(id)
                .or_default()
                .read_target(target, values);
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
        let Some(found) = self.names.identify(file, task)? else {
            return Ok(false);
        };
        let known = self.files.entry(found.id).or_default();
        known.read(file.inode()?, written, values);
        Ok(true)
    }

    /// Takes a file that has one of these paths, and is about to get the other.
    pub fn renamed(
        &mut self,
        inode: Inode,
        paths: [String; 2],
        values: &mut FlagValues,
    ) -> Result<(), Fault> {
        if let Some(found) = self.names.renamed(inode, &paths)? {
            self.files
                .entry(found.id)
                .or_default()
                .read(inode, None, values);
        }
        Ok(())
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
        let all = self.names.named.iter_mut().zip(&mut self.absences);
        for (named, absence) in all.filter(|(it, _)| it.files.is_empty()) {
            let last = named.glob.expand(memory).pop();
            *absence = last.map_or(Absence::Missing, Absence::of);
        }
    }

    /// Why leaks may have been missed, now that the trace is over.
    pub fn unchecked(&self, past: &Past) -> Vec<Finding> {
        let stops_short = matches!(past.ending(), None | Some(Ending::Rotated | Ending::Cut));
        let finding = |(named, &absence): (&Named, &Absence)| {
            let (why, advice) = self.doubt(named, absence)?;
            let path = &named.glob.given;
            let message = match stops_short && advice == CHECK_PATH {
                true => format!(
                    "the replay stops before the run's end, and before any value of --flag {path} \
                     is known, so leaks of the flag may be missed; analyze the whole recording"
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
        let all = self.names.named.iter().zip(&self.absences);
        all.filter_map(finding).collect()
    }

    /// What is wrong with a path, and what to do about it.
    fn doubt(&self, named: &Named, absence: Absence) -> Option<(String, &'static str)> {
        let files = || named.files.iter().filter_map(|id| self.files.get(id));
        let absence = named.files.is_empty().then_some(absence);
        Some(match (absence, files().find_map(|file| file.unreadable)) {
            (Some(Absence::Missing), _) => ("does not exist in the guest".into(), CHECK_PATH),
            (Some(Absence::Irregular), _) => ("is not a regular file".into(), CHECK_PATH),
            (Some(Absence::Undecided(fault)), _) => (
                format!("was never opened, and cannot be looked up because {fault}"),
                CHECK_PATH,
            ),
            (Some(Absence::Late), _) if self.names.is_pack => (
                "was never opened by that path in this pack".into(),
                "analyze the original trace",
            ),
            (Some(Absence::Late), _) => (
                "was not found until the end of the run".into(),
                "use --flag-pattern",
            ),
            (_, Some(fault)) => (
                format!("cannot be read because {fault}"),
                "use --flag-pattern",
            ),
            _ if files().any(FlagFile::has_held_short) => (
                format!("has held a value of fewer than {SHORTEST} bytes"),
                "use a longer flag",
            ),
            _ if !files().any(|file| file.has_held_any) => {
                ("was empty throughout the run".into(), CHECK_PATH)
            }
            _ => return None,
        })
    }
}
