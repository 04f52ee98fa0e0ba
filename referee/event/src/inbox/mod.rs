//! Finding an event's traces: once, or as they come.

mod follow;
mod live;
mod parts;

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, iter};

use parts::{ScannedFile, join};
use rayon::prelude::*;
use reprise_base::fs::Found;
use reprise_schema::{Trace, TraceError};

pub use self::live::LiveRecording;
use crate::{EventError, Result};

/// A file, as it was when it was found.
#[derive(Clone)]
pub(crate) struct TraceFile {
    /// As the user named it.
    pub path: PathBuf,
    /// The same from any folder, and through any link.
    pub real_path: PathBuf,
    /// It changes whenever the file does.
    pub stamp: String,
    pub size: u64,
}

/// What is vetted as one trace: a file, or parts of a recording that follow on from each other.
#[derive(Clone)]
pub struct TraceFiles {
    /// There is at least one.
    pub(crate) files: Vec<TraceFile>,
}

/// Something that the user should be told, and that is no finding.
pub enum Notice<'a> {
    /// These are in a folder, and are not named as traces are.
    Strays(&'a [PathBuf]),
    Following {
        path: &'a Path,
        replayed: Duration,
        behind: Duration,
    },
}

/// The files and folders in which to look for traces.
pub struct Inbox {
    roots: Vec<PathBuf>,
    /// Files whose paths begin like this are the database's.
    own: Option<PathBuf>,
    strays: HashSet<PathBuf>,
}

impl TraceFile {
    /// One that cannot be looked at arrives all the same, and is then found unreadable.
    pub fn of(path: PathBuf) -> Self {
        let real_path = path
            .canonicalize()
            .or_else(|_| std::path::absolute(&path))
            .unwrap_or(path.clone());
        let (stamp, size) = Self::stamp_of(&path).unwrap_or_default();
        Self {
            path,
            real_path,
            stamp,
            size,
        }
    }

    /// With its size.
    pub fn stamp_of(path: &Path) -> io::Result<(String, u64)> {
        let file = path.metadata()?;
        Ok((
            format!(
                "{} {} {}.{:09}",
                file.ino(),
                file.len(),
                file.ctime(),
                file.ctime_nsec()
            ),
            file.len(),
        ))
    }
}

impl TraceFiles {
    /// That of its first file, by which it goes.
    pub fn path(&self) -> &Path {
        &self.files[0].path
    }

    pub fn paths(&self) -> Vec<&Path> {
        self.files.iter().map(|file| file.path.as_path()).collect()
    }

    /// The same for each way to reach those files.
    pub fn real_paths(&self) -> Vec<&Path> {
        self.files
            .iter()
            .map(|file| file.real_path.as_path())
            .collect()
    }

    pub fn open(&self) -> Result<Trace, TraceError> {
        Trace::open_parts(&self.paths())
    }
}

impl Inbox {
    /// Each root is a trace, or a folder with traces anywhere beneath it.
    pub fn new(roots: &[PathBuf], database: Option<&Path>) -> Self {
        let own = database.and_then(|path| std::path::absolute(path).ok());
        Self {
            roots: roots.into(),
            own,
            strays: HashSet::new(),
        }
    }

    /// All that are there now, with the parts of each recording joined.
    pub fn take_all(&mut self, tell: &dyn Fn(Notice)) -> Result<Vec<TraceFiles>> {
        let files = Vec::from_par_iter(self.files(tell)?.into_par_iter().map(ScannedFile::if_part));
        Ok(join(files).into_iter().map(parts::arrival).collect())
    }

    /// Each file that is there now, without a look inside. It starts no thread, since commands call
    /// it before they are confined.
    pub fn paths(&mut self) -> Result<Vec<PathBuf>> {
        Ok(self
            .files(&|_| {})?
            .into_iter()
            .map(|file| file.path)
            .collect())
    }

    /// A folder with none is taken for a mistake.
    fn files(&mut self, tell: &dyn Fn(Notice)) -> Result<Vec<TraceFile>> {
        let paths = self.look(tell);
        match self
            .roots
            .iter()
            .find(|root| !paths.iter().any(|path| path.starts_with(root)))
        {
            Some(empty) => Err(EventError::NoTraces(empty.clone())),
            None => Ok(distinct(paths)),
        }
    }

    /// In order of name.
    fn look(&mut self, tell: &dyn Fn(Notice)) -> Vec<PathBuf> {
        let mut traces = Vec::new();
        let mut strays = Vec::new();
        for (root, found) in self
            .roots
            .iter()
            .flat_map(|root| iter::repeat(root).zip(reprise_base::fs::walk(root)))
        {
            match found {
                Found::File(path) => match PathBuf::from(path) {
                    path if path == *root || is_named_as_trace(&path) => traces.push(path),
                    path if has_extension(&path, "bookmarks") || self.is_own(&path) => {}
                    path => strays.push(path),
                },
                // A folder that cannot be listed may hide traces, and must not pass for clean.
                Found::Unreadable(path) => traces.push(path.into()),
            }
        }
        strays.retain(|path| self.strays.insert(path.clone()));
        if !strays.is_empty() {
            tell(Notice::Strays(&strays));
        }
        traces
    }

    fn is_own(&self, path: &Path) -> bool {
        let both = self.own.as_ref().zip(std::path::absolute(path).ok());
        both.is_some_and(|(own, path)| {
            path.as_os_str()
                .as_encoded_bytes()
                .starts_with(own.as_os_str().as_encoded_bytes())
        })
    }
}

/// Each file once, by the first path that leads to it.
fn distinct(paths: Vec<PathBuf>) -> Vec<TraceFile> {
    let mut files = Vec::from_iter(paths.into_iter().map(TraceFile::of));
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.real_path.clone()));
    files
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension()
        .is_some_and(|its| its.eq_ignore_ascii_case(extension))
}

/// Whether a file in a folder is taken for a trace.
pub fn is_named_as_trace(path: &Path) -> bool {
    has_extension(path, "trace")
}
