//! Choosing processes.

use crate::Task;

/// An option for passes to flatten into their own.
#[derive(Clone, Debug, clap::Args)]
pub struct ProcessFilter {
    /// Only the processes and threads with these IDs or names
    #[arg(short, long, value_name = "PID|NAME,...", value_delimiter = ',')]
    process: Vec<String>,
}

impl ProcessFilter {
    pub fn admits(&self, task: Option<&Task>) -> bool {
        let names = |wanted: &str, task: &Task| {
            wanted.parse().is_ok_and(|id| [task.pid, task.tid].contains(&id)) || task.is_called(wanted)
        };
        self.process.is_empty()
            || task.is_some_and(|task| self.process.iter().any(|wanted| names(wanted, task)))
    }
}
