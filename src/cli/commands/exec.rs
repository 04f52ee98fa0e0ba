//! `reprise exec`

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use anyhow::Result;
use reprise_guest::{CopySpec, Exec, Request};
use reprise_recorder::{ExecClient, RawMode, Stdin};
use reprise_store::Store;

use crate::cli::print;
use crate::status::Status;
use crate::units;

#[derive(clap::Args)]
pub struct Args {
    /// The running recording: the path that was given to `reprise record -o`
    run: PathBuf,
    /// Copy a file or directory into the guest first, replacing what is there. The trace holds the
    /// copy
    #[arg(long, value_name = "HOST[:GUEST]")]
    copy: Vec<CopySpec>,
    /// Set an environment variable, in addition to those of the recorded command
    #[arg(long, value_name = "NAME=VALUE", value_parser = units::variable)]
    env: Vec<(OsString, OsString)>,
    /// Run as USER[:GROUP], by number or by name in the guest [default: root]
    #[arg(long)]
    user: Option<String>,
    /// The working directory in the guest [default: that of the recorded command]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// The command to run in the guest [default: with --copy, none]
    #[arg(required_unless_present = "copy", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(
    Args {
        run,
        copy,
        env,
        user,
        workdir,
        command,
    }: Args,
) -> Result<Status> {
    let client = ExecClient::connect(&run)?;
    let terminal = RawMode::terminal();
    let workdir = workdir.unwrap_or(".".into());
    let request = Request {
        copies: copy,
        env,
        user,
        workdir,
        terminal,
        ..Request::new(command)
    };
    let exec = Exec::assemble(&Store::open_default()?, request)?;
    let stdout = print::guest_sink(io::stdout(), terminal.is_some());
    let stderr = print::guest_sink(io::stderr(), terminal.is_some());
    Ok(Status(client.run(
        &exec,
        terminal.is_some(),
        Stdin,
        stdout,
        stderr,
    )?))
}
