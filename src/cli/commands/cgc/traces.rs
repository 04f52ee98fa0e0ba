//! Where the traces of many sessions go.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cli::confine::Sandbox;
use crate::output::{Inputs, Output};

#[derive(clap::Args)]
pub struct Traces {
    /// Keep a trace of each poll or throw in this directory
    #[arg(short = 'o', long = "output", value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Replace traces that exist
    #[arg(long, requires = "folder")]
    force: bool,
}

impl Traces {
    /// Makes the folder, and names a trace after each of these files. Those of one name get `-2`,
    /// `-3` and so on.
    pub fn plan(
        &self,
        polls: &[PathBuf],
        inputs: &Inputs,
        sandbox: &mut Sandbox,
    ) -> Result<Vec<Output>> {
        let Some(folder) = &self.folder else {
            return Ok(Vec::new());
        };
        reprise_base::fs::access::create_dir_all(folder)
            .with_context(|| format!("cannot make the directory {}", folder.display()))?;
        let mut taken = HashSet::new();
        let mut outputs = Vec::new();
        for poll in polls {
            let stem = poll.file_stem().unwrap_or_default().to_string_lossy();
            let mut name = format!("{stem}.trace");
            let mut count = 1;
            while !taken.insert(name.clone()) {
                count += 1;
                name = format!("{stem}-{count}.trace");
            }
            let output = Output {
                path: folder.join(name),
                force: self.force,
            };
            output.check(inputs)?;
            sandbox.output(&output);
            outputs.push(output);
        }
        Ok(outputs)
    }
}
