//! `reprise export symbols`

use std::path::PathBuf;

use anyhow::Result;

use crate::cli::confine::{Sandbox, SocketAccess};
use crate::cli::print;
use crate::handle::Reprise;
use crate::output::{Inputs, Output};
use crate::status::Status;
use crate::trace::Trace;

#[derive(clap::Args)]
pub struct Args {
    /// The trace to read
    trace: PathBuf,
    #[command(flatten)]
    output: Output,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<Status> {
    let reprise = Reprise::open()?;
    args.output
        .check(&Inputs::of([&args.trace]).and_stdout_if(args.json))?;
    Sandbox::new(reprise.store())
        .traces([&args.trace])
        .output(&args.output)
        .enter(SocketAccess::None);
    let counts = reprise.export_symbols(&Trace::open(&args.trace)?, &args.output)?;
    match args.json {
        true => print::json(&counts),
        false => print::note(&format!(
            "wrote {} symbols and {} types; \
             Volatility finds them, in a file named *.json, by `vol -s {}`",
            counts.symbols,
            counts.types,
            args.output.folder().display()
        )),
    }
    Ok(Status::SUCCESS)
}
