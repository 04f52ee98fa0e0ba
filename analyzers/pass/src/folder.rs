//! Keeping the files that findings carry. A pass only suggests their names, which may be the
//! guest's.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use reprise_base::fs::{Existing, Staged};

use crate::Finding;

const NAME_SHOWN: usize = 100;

/// Options for a pass that [attaches](Finding::attach) files to flatten into its own.
#[derive(Clone, Debug, clap::Args)]
pub struct Folder {
    /// Write the files here, in a directory named after each trace
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Replace files that exist
    #[arg(long)]
    pub force: bool,
}

/// The folder of one trace.
pub struct TraceFolder {
    pub path: PathBuf,
    force: bool,
    count: usize,
}

impl Folder {
    /// Says now what would go wrong later, after much work.
    pub fn check(&self, traces: &[PathBuf]) -> io::Result<()> {
        let mut owners = HashMap::new();
        for (trace, folder) in traces
            .iter()
            .filter_map(|trace| Some((trace, self.for_trace(trace)?.path)))
        {
            let name = folder.display();
            let problem = match owners.insert(folder.clone(), trace) {
                Some(other) => {
                    let [other, trace] = [other, trace].map(|path| path.display());
                    format!("the files of {other} and of {trace} would share {name}; rename one")
                }
                None if folder
                    .ancestors()
                    .any(|path| path.exists() && !path.is_dir()) =>
                {
                    format!("cannot make the directory {name}, because a file is in the way")
                }
                None if !self.force
                    && folder
                        .read_dir()
                        .is_ok_and(|mut files| files.next().is_some()) =>
                {
                    format!("{name} is not empty; give --force to replace files in it")
                }
                None => continue,
            };
            return Err(io::Error::other(problem));
        }
        Ok(())
    }

    /// The folder for one trace's files. There is none unless the user named a folder.
    pub fn for_trace(&self, trace: &Path) -> Option<TraceFolder> {
        let name = trace
            .file_stem()
            .filter(|&stem| stem != "." && stem != "..")
            .unwrap_or("trace".as_ref());
        Some(TraceFolder {
            path: self.output.as_ref()?.join(name),
            force: self.force,
            count: 0,
        })
    }
}

impl TraceFolder {
    /// Writes the file that a finding carries, if it does, and has the finding say where.
    pub fn keep(&mut self, finding: &mut Finding) -> io::Result<()> {
        let Some(attachment) = finding.attachment.take() else {
            return Ok(());
        };
        self.count += 1;
        let name = format!("{:04}-{}", self.count, safe_name(&attachment.name));
        self.write(&name, &attachment.bytes)
            .map_err(|error| self.explain(&name, error))?;
        finding.message += &format!(": {}", self.path.join(&name).display());
        finding.details.insert("file".into(), name.into());
        Ok(())
    }

    fn write(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        reprise_base::fs::create_folder(&self.path)?;
        let staged = Staged::new(&self.path)?;
        staged.file().write_all(contents)?;
        staged.publish_unsynced(&self.path.join(name), Existing::replace_if(self.force))
    }

    /// For a file that is of use while it grows.
    pub fn create(&self, name: &str) -> io::Result<File> {
        let create =
            |()| reprise_base::fs::create(&self.path.join(name), Existing::replace_if(self.force));
        reprise_base::fs::create_folder(&self.path)
            .and_then(create)
            .map_err(|error| self.explain(name, error))
    }

    fn explain(&self, name: &str, error: io::Error) -> io::Error {
        io::Error::new(
            error.kind(),
            format!("cannot write {}: {error}", self.path.join(name).display()),
        )
    }
}

/// One part of a path, that means nothing to a shell or a terminal. Its end is kept, for the
/// extension.
fn safe_name(name: &str) -> String {
    let plain = |letter: char| letter.is_ascii_alphanumeric() || "._+-".contains(letter);
    let name: String = name
        .chars()
        .map(|letter| if plain(letter) { letter } else { '_' })
        .collect();
    name[name.len().saturating_sub(NAME_SHOWN)..].into()
}
