//! The files that have been written. Each is read out of the guest just before new bytes of it are
//! lost.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use rangemap::RangeSet;
use reprise_pass::structures::{File, Inode, Structure, VmArea};
use reprise_pass::{Finding, PAGE_SIZE, Severity, Task, VirtAddr, finding_kinds, limit};
use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::files::budget::Budget;
use crate::files::name::Name;
use crate::files::{Context, Result};

limit!(
    static FOLLOWED = "written-files",
    1 << 20,
    "written files that the kernel holds at once",
    "`export files` leaves out further files",
);
limit!(
    static SIZE = "recovered-size",
    256 << 20,
    "bytes of one file",
    "`export files` truncates the file",
);
/// So many written ranges are taken for one that spans them all. That can only save more versions.
const RANGES_BEFORE_MERGING: usize = 64;

finding_kinds!("files":
    "file" => FileVersion,
    "missed" => MissedFile,
);

#[derive(Serialize, JsonSchema)]
struct FileVersion<'a> {
    /// The file's last known path.
    path: &'a str,
    /// Its path when it was first written.
    written_as: &'a str,
    /// What became of this version.
    fate: Outcome,
    /// The position of the first write to this version.
    first_write: u64,
    /// The position of the last.
    last_write: u64,
    /// Whether code in it ran.
    executed: bool,
    /// In bytes.
    size: u64,
    /// How many of those could not be recovered.
    missing: u64,
    /// How many versions of the file a limit has left out so far.
    skipped_versions: u64,
    /// Of the recovered bytes, in hexadecimal.
    sha256: String,
}

#[derive(Serialize, JsonSchema)]
struct MissedFile<'a> {
    /// The file of which versions are missed, if the finding is about one.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<&'a str>,
}

/// What became of a version.
#[derive(Clone, Copy, Serialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[schemars(rename = "FileOutcome")]
pub enum Outcome {
    Overwritten,
    Truncated,
    Deleted,
    Kept,
}

pub struct Versions {
    /// By the address of the inode.
    files: HashMap<VirtAddr, WrittenFile>,
    budget: Budget,
    /// A database overwrites itself without end, and must leave room for what every file holds in
    /// the end.
    overwritten: Budget,
}

impl Default for Versions {
    fn default() -> Self {
        Self {
            files: HashMap::new(),
            budget: Budget::files(),
            overwritten: Budget::overwritten(),
        }
    }
}

struct WrittenFile {
    name: Name,
    writer: Task,
    /// The positions of the first and the last write since it was read.
    first_write: u64,
    last_write: u64,
    /// The offsets that have been written since then.
    unsaved: RangeSet<u64>,
    /// Whether it has a shared, writable mapping. It can then change at any time, and only its hash
    /// tells.
    mapped: bool,
    is_mapping_reported: bool,
    hash: Option<String>,
    executed: bool,
    /// For its versions that are overwritten in place, so that it leaves room for those of others.
    overwrites: Budget,
    /// The versions that were overwritten unread.
    skipped: u64,
}

impl Versions {
    pub fn write(&mut self, file: File, range: Range<u64>, context: &mut Context) -> Result<()> {
        let inode = file.inode()?;
        let writer = context.memory.current()?.describe()?;
        // The agent writes only what the recorder gave it.
        if range.is_empty()
            || writer.pid == Task::AGENT_PID
            || !self.follow(file, &writer, context)?
        {
            return Ok(());
        }
        let written = self.files.get_mut(&inode.address).expect("it is followed");
        let replaced = range.start..range.end.min(inode.size()?);
        let mut saved = Ok(());
        if !replaced.is_empty() && written.unsaved.overlaps(&replaced) {
            saved = written.save_overwritten(inode, &mut self.overwritten, context);
        }
        written.writer = writer;
        written.mark(range, context.guest.at);
        saved
    }

    /// No event shows a store into a shared mapping, so one that allows stores counts as a write.
    pub fn map(&mut self, mapping: VmArea, context: &mut Context) -> Result<()> {
        let rights = mapping.permissions()?;
        let Some(file) = mapping.file()?.filter(|_| rights.shared && rights.write) else {
            return Ok(());
        };
        let writer = context.memory.current()?.describe()?;
        if writer.pid == Task::AGENT_PID || !self.follow(file, &writer, context)? {
            return Ok(());
        }
        let inode = file.inode()?;
        let written = self.files.get_mut(&inode.address).expect("it is followed");
        if !std::mem::replace(&mut written.mapped, true) {
            let unchanged = written.unsaved.is_empty();
            written.writer = writer;
            written.mark(
                mapping.offset()?..mapping.offset_of(mapping.end()?)?,
                context.guest.at,
            );
            if unchanged {
                written.hash = Some(sha256(&read(inode, &mut self.budget)?.0));
            }
        }
        Ok(())
    }

    /// The file is about to lose contents, and be `size` bytes long.
    pub fn discard(
        &mut self,
        inode: Inode,
        size: u64,
        outcome: Outcome,
        context: &mut Context,
    ) -> Result<()> {
        let Some(written) = self.files.get_mut(&inode.address) else {
            return Ok(());
        };
        let saved = written.save(inode, outcome, &mut self.budget, context);
        written.mark(0..size, context.guest.at);
        saved
    }

    pub fn unlink(&mut self, inode: Option<Inode>) -> Result<()> {
        match inode.and_then(|inode| Some((inode, self.files.get_mut(&inode.address)?))) {
            Some((inode, written)) => written.name.refresh(inode),
            None => Ok(()),
        }
    }

    /// Says whether it is a file that was written.
    pub fn execute(&mut self, inode: Inode) -> bool {
        self.files
            .get_mut(&inode.address)
            .map(|written| written.executed = true)
            .is_some()
    }

    /// The kernel is done with the inode, or the replay is.
    pub fn close(&mut self, inode: VirtAddr, context: &mut Context) -> Result<()> {
        let Some(mut written) = self.files.remove(&inode) else {
            return Ok(());
        };
        let inode = Inode::at(context.memory, inode);
        let outcome = if inode.links()? == 0 {
            Outcome::Deleted
        } else {
            Outcome::Kept
        };
        written.save(inode, outcome, &mut self.budget, context)
    }

    /// In the order in which they were written.
    pub fn inodes(&self) -> Vec<VirtAddr> {
        let mut inodes: Vec<_> = self.files.keys().copied().collect();
        inodes.sort_by_key(|inode| {
            let file = &self.files[inode];
            (file.first_write, file.last_write, *inode)
        });
        inodes
    }

    /// Says whether the file is one to follow.
    fn follow(&mut self, file: File, writer: &Task, context: &Context) -> Result<bool> {
        let inode = file.inode()?;
        let count = self.files.len() as u64;
        let Entry::Vacant(new) = self.files.entry(inode.address) else {
            return Ok(true);
        };
        if !inode.is_regular()? {
            return Ok(false);
        }
        FOLLOWED.check(count + 1)?;
        new.insert(WrittenFile {
            name: Name::new(context.memory.current()?, file)?,
            writer: writer.clone(),
            first_write: 0,
            last_write: 0,
            unsaved: RangeSet::new(),
            mapped: false,
            is_mapping_reported: false,
            hash: None,
            executed: false,
            overwrites: Budget::versions_of_one_file(),
            skipped: 0,
        });
        Ok(true)
    }
}

impl WrittenFile {
    fn mark(&mut self, range: Range<u64>, at: u64) {
        if range.is_empty() {
            return;
        }
        if self.unsaved.is_empty() {
            self.first_write = at;
        }
        self.last_write = at;
        self.unsaved.insert(range);
        if let (RANGES_BEFORE_MERGING.., Some(first), Some(last)) = (
            self.unsaved.iter().count(),
            self.unsaved.first(),
            self.unsaved.last(),
        ) {
            self.unsaved.insert(first.start..last.end);
        }
    }

    /// Past a limit, each file is named once, and its further versions are counted.
    fn save_overwritten(
        &mut self,
        inode: Inode,
        budget: &mut Budget,
        context: &mut Context,
    ) -> Result<()> {
        let Err(fault) = self.overwrites.check().and_then(|()| budget.check()) else {
            self.overwrites.spend(SIZE.clamp(inode.size()?));
            return self.save(inode, Outcome::Overwritten, budget, context);
        };
        self.skipped += 1;
        if self.skipped == 1 {
            let message = format!(
                "later versions of {} are missed, because {fault}",
                self.name.path
            );
            self.report_missed(message, context);
        }
        Ok(())
    }

    fn report_missed(&self, message: String, context: &mut Context) {
        let finding = Finding::unchecked("missed", context.guest.at, message);
        context
            .found
            .push(finding.of(Some(&self.writer)).with_details(MissedFile {
                path: Some(&self.name.path),
            }));
    }

    fn save(
        &mut self,
        inode: Inode,
        outcome: Outcome,
        budget: &mut Budget,
        context: &mut Context,
    ) -> Result<()> {
        let executed = std::mem::take(&mut self.executed);
        if std::mem::take(&mut self.unsaved).is_empty() && !self.mapped {
            return Ok(());
        }
        if context.is_packing {
            return self.name.refresh(inode);
        }
        let (bytes, missing) = read(inode, budget)?;
        let size = inode.size()?;
        let hash = sha256(&bytes);
        let unchanged = self.hash.replace(hash.clone()).as_ref() == Some(&hash);
        if size == 0 || unchanged && self.mapped {
            return Ok(());
        }
        let renamed = self.name.refresh(inode);
        let Name { path, first, .. } = &self.name;
        let lack = if missing == 0 {
            String::new()
        } else {
            format!(" of which {missing} are missing")
        };
        let message = format!(
            "{path}, {size} bytes{lack}, {}{outcome}",
            if executed { "run and " } else { "" }
        );
        let finding = match missing {
            0 => Finding::new("file", Severity::Info, context.guest.at, message),
            _ => Finding::unchecked("file", context.guest.at, message),
        };
        let finding = finding.of(Some(&self.writer)).with_details(FileVersion {
            path,
            written_as: first,
            fate: outcome,
            first_write: self.first_write,
            last_write: self.last_write,
            executed,
            size,
            missing,
            skipped_versions: self.skipped,
            sha256: hash,
        });
        context
            .found
            .push(finding.attach(path.rsplit('/').next().unwrap_or_default().into(), bytes));
        if self.mapped && !std::mem::replace(&mut self.is_mapping_reported, true) {
            let message = format!(
                "versions of {path} may be missed, because stores into its shared mapping are not \
                 seen"
            );
            self.report_missed(message, context);
        }
        renamed
    }
}

/// Also says how many bytes are missing: those beyond the limit, and those for which zeros stand
/// in.
fn read(inode: Inode, budget: &mut Budget) -> Result<(Vec<u8>, u64)> {
    let size = inode.size()?;
    budget.check()?;
    let mut bytes = vec![0; SIZE.clamp(size) as usize];
    budget.spend(bytes.len() as u64);
    let pages = bytes.chunks_mut(PAGE_SIZE).zip((0..).step_by(PAGE_SIZE));
    let read: usize = pages
        .filter_map(|(page, offset)| inode.read(offset, page).ok().map(|()| page.len()))
        .sum();
    Ok((bytes, size - read as u64))
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
