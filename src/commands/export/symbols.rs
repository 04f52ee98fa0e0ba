//! `reprise export symbols`

use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use reprise_linux::KernelNotes;
use reprise_store::Store;
use serde_json::{Value, json};

use crate::commands::open_trace;
use crate::confine::{Reach, Sandbox};
use crate::output::{Inputs, Output};
use crate::{Status, text};

#[derive(clap::Parser)]
pub struct Args {
    trace: PathBuf,
    #[command(flatten)]
    output: Output,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn write(args: &Args) -> Result<Value> {
    let store = Store::open_default()?;
    let trace = open_trace(&args.trace)?;
    args.output
        .check(&Inputs::of([&args.trace]).and_stdout_if(args.json))?;
    let table = reprise_pass::kernel_notes(&trace, &store)
        .map_err(Error::msg)
        .and_then(|bytes| Ok(KernelNotes::from_bytes(&bytes)?.volatility_table()?))
        .with_context(|| format!("cannot export {}", args.trace.display()))?;
    args.output.write_all(serde_json::to_vec(&table)?)?;
    Ok(json!({ "symbols": table.symbol_count(), "types": table.type_count() }))
}

pub fn run(args: &Args, store: &Store) -> Result<Status> {
    Sandbox::new(store)
        .traces([&args.trace])
        .output(&args.output)
        .enter(Reach::Files);
    let counts = write(args)?;
    match args.json {
        true => text::print(&text::json(&counts)),
        false => text::note(&format!(
            "wrote {} symbols and {} types; Volatility finds them, in a file named *.json, by `vol -s {}`",
            counts["symbols"],
            counts["types"],
            args.output.folder().display()
        )),
    }
    Ok(Status::SUCCESS)
}
