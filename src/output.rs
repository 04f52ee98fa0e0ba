//! Files that Reprise writes. None is replaced unless that is asked for, and even then no input
//! and no recording in progress is.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use reprise_base::fs::{Existing, Staged};
use reprise_schema::Trace;
use rustix::fs::Access;

use crate::error::{Error, Result};

/// A file to write.
#[derive(Clone, Debug)]
pub struct Output {
    pub path: PathBuf,
    /// Whether to replace it if it exists.
    pub force: bool,
}

/// The files that a command reads, by whatever path or link.
#[derive(Default)]
pub struct Inputs {
    files: HashSet<Identity>,
    /// Standard output, if the command prints there.
    printed: Option<Identity>,
}

/// A file's device and inode.
type Identity = (u64, u64);

/// A device such as /dev/null has none, since nothing is lost by sharing it.
fn identity(path: &Path) -> Option<Identity> {
    let file = path
        .metadata()
        .ok()
        .filter(|file| !file.file_type().is_char_device())?;
    Some((file.dev(), file.ino()))
}

impl Inputs {
    pub fn of(paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        Self {
            files: paths
                .into_iter()
                .filter_map(|path| identity(path.as_ref()))
                .collect(),
            printed: None,
        }
    }

    /// Also refuses standard output if the command `prints`, since the two would mix.
    pub fn and_stdout_if(self, prints: bool) -> Self {
        Self {
            printed: identity("/dev/stdout".as_ref()).filter(|_| prints),
            ..self
        }
    }

    /// For a command whose guest has our standard input and output.
    pub fn and_streams(mut self) -> Self {
        self.files.extend(identity("/dev/stdin".as_ref()));
        self.and_stdout_if(true)
    }
}

/// Whether this user may make files in a folder, or else make the folder.
pub(crate) fn may_write(folder: &Path) -> bool {
    let existing = folder.ancestors().find(|folder| folder.exists());
    rustix::fs::access(existing.unwrap_or(".".as_ref()), Access::WRITE_OK).is_ok()
}

fn part_path(whole: &Path, part: u32) -> PathBuf {
    whole
        .with_extension(format!("{part:04}"))
        .with_added_extension(whole.extension().unwrap_or_default())
}

/// Whether `path` is that of a numbered part of the recording `whole`.
pub fn is_part_of(path: &Path, whole: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut numbers = name.split('.').filter_map(|word| word.parse().ok());
    numbers.any(|part| part > 0 && part_path(whole, part) == path)
}

impl Output {
    /// A file that must not exist yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            force: false,
        }
    }

    /// A file that is replaced if it exists.
    pub fn replacing(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            force: true,
        }
    }

    pub(crate) fn folder(&self) -> &Path {
        reprise_base::fs::folder_of(&self.path)
    }

    pub(crate) fn existing(&self) -> Existing {
        Existing::replace_if(self.force)
    }

    /// Part 0 is a recording that is not rotated.
    pub(crate) fn part(&self, part: u32) -> Self {
        if part == 0 {
            self.clone()
        } else {
            Self {
                path: part_path(&self.path, part),
                force: self.force,
            }
        }
    }

    /// A device, a pipe or one of our own descriptors, which is written to and never replaced.
    pub(crate) fn is_stream(&self) -> bool {
        let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
            .iter()
            .any(|it| self.path.starts_with(it));
        self.path.exists() && (is_descriptor || !self.path.is_file())
    }

    /// Fails now if writing would fail or do harm later, after much work.
    pub(crate) fn check(&self, inputs: &Inputs) -> Result<()> {
        let path = self.path.display();
        let problem = match self.path.symlink_metadata() {
            Ok(_) if self.path.is_dir() => {
                format!("{path} is a directory; give -o the name of a file")
            }
            Ok(_) if identity(&self.path).is_some_and(|file| inputs.files.contains(&file)) => {
                format!("the output would overwrite its own input, {path}; give it another name")
            }
            Ok(_) if inputs.printed.is_some() && identity(&self.path) == inputs.printed => format!(
                "{path} is also standard output, so printed text would corrupt it; give another \
                 name"
            ),
            Ok(_) if Trace::is_being_written(&self.path) => format!(
                "{path} is still being recorded; end that recording first, or give another name"
            ),
            Ok(_) if !self.force => format!("{path} exists; give --force to replace it"),
            _ if !self.folder().is_dir() => {
                let folder = self.folder().display();
                format!("cannot write {path}: there is no directory {folder}")
            }
            _ if self.path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                format!("{path} names a directory; give -o the name of a file")
            }
            Err(_) if !may_write(self.folder()) => {
                let folder = self.folder().display();
                format!("cannot write {path}: you may not write to the directory {folder}")
            }
            _ => return Ok(()),
        };
        Err(Error::OutputRefused(problem))
    }

    /// For a file that is of use while it grows.
    pub(crate) fn create(&self) -> io::Result<File> {
        self.open().map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", self.path.display()))
        })
    }

    /// For a file that is of use only when whole. If `fill` fails, any old one stays as it was.
    pub(crate) fn write<T, E: From<Error>>(
        &self,
        fill: impl FnOnce(&File) -> Result<T, E>,
    ) -> Result<T, E> {
        if self.is_stream() {
            return fill(&self.open().map_err(self.write_error())?);
        }
        let staged = Staged::new(self.folder()).map_err(self.write_error())?;
        let result = fill(staged.file())?;
        staged
            .publish(&self.path, self.existing())
            .map_err(self.write_error())?;
        Ok(result)
    }

    pub(crate) fn write_all(&self, contents: impl AsRef<[u8]>) -> Result<()> {
        self.write(|mut file| {
            io::Write::write_all(&mut file, contents.as_ref()).map_err(self.write_error())
        })
    }

    /// For `map_err`.
    pub(crate) fn write_error(&self) -> impl FnOnce(io::Error) -> Error {
        Error::io(format!("write {}", self.path.display()))
    }

    fn open(&self) -> io::Result<File> {
        if self.force && self.is_stream() {
            File::create(&self.path)
        } else {
            reprise_base::fs::create(&self.path, self.existing())
        }
    }
}
