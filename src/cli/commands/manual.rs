//! `reprise completions` and `reprise manual`, which are made from the command's own help.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Command;

use crate::cli::print;
use crate::status::Status;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that the script is for
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct Pages {
    /// The directory to write to, such as ~/.local/share/man/man1
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Replace man pages that exist
    #[arg(long)]
    force: bool,
}

pub fn complete(Completions { shell }: Completions, mut command: Command) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "reprise", &mut script);
    print::line(String::from_utf8_lossy(&script).trim_end());
    Ok(Status::SUCCESS)
}

pub fn write(Pages { output, force }: Pages, command: Command) -> Result<Status> {
    let first = output.join("reprise.1");
    ensure!(
        force || !first.exists(),
        "{} exists; give --force to replace it",
        first.display()
    );
    let written =
        std::fs::create_dir_all(&output).and_then(|()| clap_mangen::generate_to(command, &output));
    written.with_context(|| format!("cannot write to {}", output.display()))?;
    Ok(Status::SUCCESS)
}
