//! Files that a command writes. None is overwritten without `--force`, and even then no input and
//! no recording.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use reprise_base::fs::{Existing, Staged};
use reprise_schema::Trace;

#[derive(Clone, clap::Args)]
pub struct Output {
    /// The file to write
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    pub path: PathBuf,
    /// Replace it if it exists
    #[arg(long)]
    pub force: bool,
}

/// The files that a command reads, by whatever path or link.
#[derive(Default)]
pub struct Inputs {
    files: HashSet<Identity>,
    /// Standard output, if the command prints there.
    printed: Option<Identity>,
}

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

    /// If the command `prints`, that would mix with an output that went to the same place.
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
    pub fn folder(&self) -> &Path {
        reprise_base::fs::folder_of(&self.path)
    }

    pub fn existing(&self) -> Existing {
        Existing::replace_if(self.force)
    }

    /// Part 0 is a recording that is not rotated.
    pub fn part(&self, part: u32) -> Self {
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
    pub fn is_stream(&self) -> bool {
        let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
            .iter()
            .any(|it| self.path.starts_with(it));
        self.path.exists() && (is_descriptor || !self.path.is_file())
    }

    /// Says now what would go wrong later, after much work.
    pub fn check(&self, inputs: &Inputs) -> Result<()> {
        let path = self.path.display();
        match self.path.symlink_metadata() {
            Ok(_) if self.path.is_dir() => bail!("{path} is a folder; give -o the name of a file"),
            Ok(_) if identity(&self.path).is_some_and(|file| inputs.files.contains(&file)) => {
                bail!(
                    "the output would replace {path}, which it is made from; give it another name"
                )
            }
            Ok(_) if inputs.printed.is_some() && identity(&self.path) == inputs.printed => {
                bail!(
                    "{path} is also standard output, and what is printed would spoil it; give another name"
                )
            }
            Ok(_) if Trace::is_being_written(&self.path) => {
                bail!(
                    "{path} is still being recorded; end that recording first, or give another name"
                )
            }
            Ok(_) if !self.force => bail!("{path} exists; give --force to replace it"),
            _ if !self.folder().is_dir() => {
                bail!(
                    "cannot write {path}: there is no folder {}",
                    self.folder().display()
                )
            }
            _ => Ok(()),
        }
    }

    /// For a file that is of use while it grows.
    pub fn create(&self) -> io::Result<File> {
        let file = match self.force && self.is_stream() {
            true => File::create(&self.path),
            false => reprise_base::fs::create(&self.path, self.existing()),
        };
        file.map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", self.path.display()))
        })
    }

    /// For a file that is of use only when whole. If `fill` fails, any old one stays as it was.
    pub fn write<T>(&self, fill: impl FnOnce(&File) -> Result<T>) -> Result<T> {
        if self.is_stream() {
            return fill(&self.create()?);
        }
        let cannot = || format!("cannot write {}", self.path.display());
        let staged = Staged::new(self.folder()).with_context(cannot)?;
        let result = fill(staged.file())?;
        staged
            .publish(&self.path, self.existing())
            .with_context(cannot)?;
        Ok(result)
    }

    pub fn write_all(&self, contents: impl AsRef<[u8]>) -> Result<()> {
        self.write(|mut file| {
            io::Write::write_all(&mut file, contents.as_ref())
                .with_context(|| format!("cannot write {}", self.path.display()))
        })
    }
}
