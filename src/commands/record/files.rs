//! Where a recording goes, and what is kept in it besides the log.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reprise_recorder::Keeping;
use reprise_schema::Engine;

use crate::confine::Sandbox;
use crate::output::{Inputs, Output, is_part_of};
use crate::units;

const KEYFRAMES_ON_KVM: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[group(id = "files")]
pub struct Options {
    #[command(flatten)]
    pub output: Output,
    /// Keep a state to resume a diverged replay from, this often; 0 for never [default: 60 on KVM]
    #[arg(long, value_name = "SECONDS", value_parser = units::time_or_zero)]
    keyframes: Option<Duration>,
    /// Begin a new part this often, such as 600 or 10m. run.trace becomes run.0001.trace and so on
    #[arg(long, value_name = "TIME", value_parser = units::time)]
    rotate_every: Option<Duration>,
    /// Begin a new part when the last has grown by this much, such as 100M
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    rotate_size: Option<u64>,
}

impl Options {
    pub fn keeping(&self, engine: Engine) -> Keeping {
        let keyframes = self
            .keyframes
            .or((engine == Engine::Kvm).then_some(KEYFRAMES_ON_KVM));
        let keyframes = keyframes.filter(|interval| !interval.is_zero());
        Keeping {
            keyframes,
            part_time: self.rotate_every,
            part_size: self.rotate_size,
        }
    }

    fn rotates(&self) -> bool {
        self.keeping(Engine::Emu).rotates()
    }

    pub fn allow(&self, sandbox: &mut Sandbox) {
        match self.rotates() {
            true => sandbox.parts(&self.output),
            false => sandbox.output(&self.output),
        };
    }

    /// The parts of an earlier recording by this name. Without `--force` there must be none, since
    /// one could end the recording hours from now.
    pub fn check(&self, inputs: &Inputs) -> Result<Vec<PathBuf>> {
        let Output { path: whole, force } = &self.output;
        if !self.rotates() {
            return self.output.check(inputs).map(|()| Vec::new());
        }
        self.output.part(1).check(inputs)?;
        let folder = self.output.folder();
        let mut old = Vec::new();
        for entry in folder
            .read_dir()
            .with_context(|| format!("cannot list {}", folder.display()))?
        {
            old.extend(
                Some(whole.with_file_name(entry?.file_name()))
                    .filter(|path| is_part_of(path, whole)),
            );
        }
        old.sort();
        for path in &old {
            Output {
                path: path.clone(),
                force: true,
            }
            .check(inputs)?;
        }
        if let Some(path) = old.first() {
            ensure!(
                force,
                "{} exists; give --force to replace that recording",
                path.display()
            );
        }
        Ok(old)
    }
}

pub fn remove(old_parts: &[PathBuf]) -> Result<()> {
    old_parts.iter().try_for_each(|path| {
        reprise_base::fs::remove(path).with_context(|| format!("cannot replace {}", path.display()))
    })
}
