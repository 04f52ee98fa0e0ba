//! Choosing processes and files of the guest.

use std::path::{Component, Path, PathBuf};

use crate::Task;

/// An option for passes to flatten into their own.
#[derive(Clone, Debug, clap::Args)]
pub struct ProcessFilter {
    /// Only the processes and threads with these IDs or names
    #[arg(short, long, value_name = "PID|NAME,...", value_delimiter = ',')]
    pub(crate) process: Vec<String>,
}

/// Parses an option that names a file.
pub fn guest_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = Path::new(text);
    match path.is_absolute()
        && path.file_name().is_some()
        && path.components().all(|part| part != Component::ParentDir)
    {
        true => Ok(path.into()),
        false => Err("give the file's whole path in the guest, such as /home/service/flag"),
    }
}

impl ProcessFilter {
    /// With no ID or name, it admits all.
    pub fn of(processes: impl IntoIterator<Item = String>) -> Self {
        Self {
            process: processes.into_iter().collect(),
        }
    }

    pub fn admits(&self, task: Option<&Task>) -> bool {
        self.process.is_empty()
            || task.is_some_and(|task| self.process.iter().any(|wanted| is_named(task, wanted)))
    }
}

/// By an ID or a name.
pub(crate) fn is_named(task: &Task, wanted: &str) -> bool {
    wanted
        .parse()
        .is_ok_and(|id| [task.pid, task.tid].contains(&id))
        || task.is_called(wanted)
}
