//! Named positions in a run. They are kept in a file beside its trace, and a pack carries them in
//! its notes.
//!
//! Each change reads the file afresh under a lock, and replaces it whole. So two debuggers may
//! share it, and a crash leaves the old one. A line names its run, since another recording may take
//! the trace's place.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use reprise_base::fs::{Existing, Staged};
use reprise_schema::{ImageId, Note, Trace, TraceError};
use serde::{Deserialize, Serialize};

/// In a pack, the name of a note that holds a bookmark begins with this.
pub(crate) const NOTE: &str = "bookmark ";
const FILE_MIB: u64 = 8;
const LONGEST_NAME: usize = 100;

/// Why bookmarks could not be read or changed.
#[derive(Debug, thiserror::Error)]
pub enum BookmarkError {
    #[error("cannot read the bookmarks in {0}: {1}")]
    Read(PathBuf, io::Error),
    #[error("line {1} of {0} is not a bookmark: {2}; fix or remove that line")]
    Malformed(PathBuf, usize, String),
    #[error("cannot save the bookmarks in {0}: {1}")]
    Write(PathBuf, io::Error),
    #[error("the bookmarks in {0} exceed the limit of 8 MiB; remove some")]
    TooMany(PathBuf),
    #[error(
        "a bookmark's name begins with a letter, and has up to {LONGEST_NAME} letters, digits and \
         `._-`"
    )]
    BadName,
    #[error("there is a bookmark `{0}` already")]
    Taken(String),
    #[error("there is no bookmark `{0}`")]
    Unknown(String),
    #[error("the bookmark `{0}` is part of the pack")]
    Packed(String),
    #[error(transparent)]
    Trace(#[from] TraceError),
}

type Result<T> = std::result::Result<T, BookmarkError>;

/// A named position in a run. Its text may come from a guest or from someone else's pack, so
/// sanitize it before printing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    pub name: String,
    /// The position, in instructions retired.
    pub at: u64,
    /// The process that it is about. Without one, it is about the machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// Whether it marks a finding that is an alert.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub alert: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
}

impl Bookmark {
    /// Whether both have the same position and note, whatever their names.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.at, &self.note) == (other.at, &other.note)
    }

    pub(crate) fn to_note(&self) -> Note {
        (
            format!("{NOTE}{}", self.name),
            serde_json::to_string(self).expect("it is plain data"),
        )
    }
}

/// One line of the file, in JSON.
#[derive(Serialize, Deserialize)]
struct Line {
    #[serde(flatten)]
    bookmark: Bookmark,
    /// The ID of the run that it belongs to. A line that someone has typed may leave this out.
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<String>,
}

/// The bookmarks of one trace.
pub struct Bookmarks {
    trace: PathBuf,
    file: PathBuf,
    run: String,
    /// Those that the trace itself carries, if it is a pack. They cannot be removed.
    packed: Vec<Bookmark>,
}

impl Bookmarks {
    /// The file that holds a trace's bookmarks.
    pub fn path_for(trace: &Path) -> PathBuf {
        trace.with_added_extension("bookmarks")
    }

    /// Opens the bookmarks of the trace at `path`, and checks that their file can be read.
    pub fn open(path: &Path, trace: &Trace) -> Result<Self> {
        let header = &trace.header;
        let notes = if header.pack.is_some() {
            trace.notes()?
        } else {
            Vec::new()
        };
        let packed = notes
            .iter()
            .filter(|(name, _)| name.starts_with(NOTE))
            .map(|(_, value)| serde_json::from_str(value));
        let run =
            ImageId::of(&[&header.digest_key[..], &header.part.to_le_bytes()].concat()).to_string();
        let bookmarks = Self {
            trace: path.into(),
            file: Self::path_for(path),
            run: run[..16].into(),
            packed: packed.flatten().collect(),
        };
        bookmarks.read().map(|_| bookmarks)
    }

    /// All the bookmarks, in the order of their positions.
    pub fn all(&self) -> Result<Vec<Bookmark>> {
        let mut all = Vec::from_iter(self.of_this_run(&self.read()?).cloned());
        all.sort_by_key(|bookmark| bookmark.at);
        Ok(all)
    }

    /// Saves a new bookmark. Its name must be valid, and not yet taken.
    pub fn add(&self, new: Bookmark) -> Result<()> {
        let plain = |letter: char| letter.is_alphanumeric() || "._-".contains(letter);
        let name = &new.name;
        if !name.starts_with(char::is_alphabetic)
            || !name.chars().all(plain)
            || name.len() > LONGEST_NAME
        {
            return Err(BookmarkError::BadName);
        }
        self.edit_file(|lines| {
            if self.of_this_run(lines).any(|old| old.name == new.name) {
                return Err(BookmarkError::Taken(new.name));
            }
            lines.push(Line {
                bookmark: new,
                run: Some(self.run.clone()),
            });
            Ok(())
        })
    }

    /// Saves each bookmark unless one [like it](Bookmark::is_like) is there. A name that is taken
    /// gets a number. Returns the name that each now has.
    pub fn merge(&self, bookmarks: &[Bookmark]) -> Result<Vec<String>> {
        self.edit_file(|lines| {
            let mut taken: HashSet<_> = self
                .of_this_run(lines)
                .map(|old| old.name.clone())
                .collect();
            let merge = |new: &Bookmark| {
                if let Some(old) = self.of_this_run(lines).find(|old| old.is_like(new)) {
                    return old.name.clone();
                }
                let numbered = (2..).map(|number| format!("{}-{number}", new.name));
                let mut names = [new.name.clone()].into_iter().chain(numbered);
                let name = names
                    .find(|name| taken.insert(name.clone()))
                    .expect("numbers do not run out");
                let bookmark = Bookmark {
                    name: name.clone(),
                    ..new.clone()
                };
                lines.push(Line {
                    bookmark,
                    run: Some(self.run.clone()),
                });
                name
            };
            Ok(bookmarks.iter().map(merge).collect())
        })
    }

    pub fn remove(&self, name: &str) -> Result<Bookmark> {
        self.edit_file(|lines| {
            match lines
                .iter()
                .position(|line| self.is_of_this_run(line) && line.bookmark.name == name)
            {
                Some(index) => Ok(lines.remove(index).bookmark),
                None if self.packed.iter().any(|old| old.name == name) => {
                    Err(BookmarkError::Packed(name.into()))
                }
                None => Err(BookmarkError::Unknown(name.into())),
            }
        })
    }

    fn is_of_this_run(&self, line: &Line) -> bool {
        line.run.as_ref().is_none_or(|run| *run == self.run)
    }

    /// The packed bookmarks, and those of `lines` that belong to this run.
    fn of_this_run<'a>(&'a self, lines: &'a [Line]) -> impl Iterator<Item = &'a Bookmark> {
        self.packed.iter().chain(
            lines
                .iter()
                .filter(|line| self.is_of_this_run(line))
                .map(|line| &line.bookmark),
        )
    }

    fn read(&self) -> Result<Vec<Line>> {
        let path = &self.file;
        let read = fs::metadata(path).and_then(|found| match found.is_file() {
            true => reprise_base::text(path, FILE_MIB),
            false => Err(io::Error::other("it is not a regular file")),
        });
        let text = match read {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read.map_err(|error| BookmarkError::Read(path.clone(), error))?,
        };
        let lines = (1..).zip(text.lines());
        let parse = |(number, line)| {
            serde_json::from_str(line).map_err(|error| {
                BookmarkError::Malformed(
                    path.clone(),
                    number,
                    error.to_string().replace("line 1 ", ""),
                )
            })
        };
        lines
            .filter(|(_, line)| !line.trim().is_empty())
            .map(parse)
            .collect()
    }

    /// Lets `edit` add or remove lines, under the lock, and saves the file if it did.
    fn edit_file<T>(&self, edit: impl FnOnce(&mut Vec<Line>) -> Result<T>) -> Result<T> {
        let unsaved = |error| BookmarkError::Write(self.file.clone(), error);
        // Lock the trace, since the file of bookmarks is about to be replaced.
        let lock = File::open(&self.trace).map_err(unsaved)?;
        lock.lock().map_err(unsaved)?;
        let mut lines = self.read()?;
        let count = lines.len();
        let outcome = edit(&mut lines)?;
        if lines.len() != count {
            let line = |line| serde_json::to_string(line).expect("it is plain data") + "\n";
            let text: String = lines.iter().map(line).collect();
            if text.len() as u64 > FILE_MIB << 20 {
                return Err(BookmarkError::TooMany(self.file.clone()));
            }
            self.replace(&text).map_err(unsaved)?;
        }
        Ok(outcome)
    }

    fn replace(&self, text: &str) -> io::Result<()> {
        let staged = Staged::new(reprise_base::fs::folder_of(&self.file))?;
        staged.file().write_all(text.as_bytes())?;
        staged.publish(&self.file, Existing::Replace)
    }
}
