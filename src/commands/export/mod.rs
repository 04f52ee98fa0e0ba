//! `reprise export`

mod files;
mod listfile;
pub mod memory;
pub mod symbols;

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use reprise_evidence::Capture;
use reprise_replayer::Replayer;
use reprise_store::Store;
use serde_json::json;

use super::{Emulation, open_trace, replay};
use crate::confine::{Reach, Sandbox};
use crate::output::{Inputs, Output};
use crate::{Status, text};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Every packet that the guest received and sent, as pcapng with the recorded times
    Pcap {
        /// Give the parts of a recording in order
        #[arg(value_name = "TRACE", required = true)]
        traces: Vec<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
    /// The machine's memory and registers, as an ELF core for Volatility 3 or `gdb -c`
    Memory(memory::Args),
    /// The kernel's types and symbols, as a symbol table for Volatility 3
    Symbols(symbols::Args),
    /// The files that the run wrote, deleted ones too, and code that it wrote and then ran
    Files(files::Args),
    /// The run's connections, as a list file of the 1998 intrusion detection evaluation
    Listfile {
        /// With several, the output is a folder that gets a NAME.list for each
        #[arg(value_name = "TRACE", required = true)]
        traces: Vec<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    output: Output,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    emulation: Emulation,
}

pub fn run(args: Args) -> Result<Status> {
    let store = Store::open_default()?;
    let replayer = |options: &Options| Replayer::new(&store, options.emulation.backend());
    match &args {
        Args::Pcap { traces, options } => pcap(&mut replayer(options), traces, options),
        Args::Memory(args) => memory::run(args, &store),
        Args::Symbols(args) => symbols::run(args, &store),
        Args::Files(args) => files::run(args, &store),
        Args::Listfile { traces, options } => listfile::run(traces, options, &store),
    }
}

fn pcap(replayer: &mut Replayer, traces: &[PathBuf], options: &Options) -> Result<Status> {
    options
        .output
        .check(&Inputs::of(traces).and_stdout_if(options.json))?;
    Sandbox::new(replayer.store)
        .traces(traces)
        .output(&options.output)
        .enter(Reach::Files);
    let mut worst = Status::SUCCESS;
    let packets = options.output.write(|file| {
        let mut out = BufWriter::new(file);
        let mut capture = Capture::new(&mut out)?;
        for path in traces {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let report = capture.add(replayer, &open_trace(path)?, &name);
            let report = report.with_context(|| format!("cannot export {}", path.display()))?;
            if !report.is_verified() {
                text::note_lines(&format!(
                    "{}: the capture has only what replayed: {}",
                    text::path(path),
                    replay::summary(&report)
                ));
            }
            worst = worst.max(Status::from(&report));
        }
        let packets = capture.packets;
        out.flush()
            .with_context(|| format!("cannot write {}", options.output.path.display()))?;
        Ok(packets)
    })?;
    if options.json {
        text::print(&text::json(
            &json!({ "packets": packets, "verified": worst == Status::SUCCESS }),
        ));
    } else {
        text::note(&format!(
            "wrote {} packets to {}",
            text::count(packets),
            options.output.path.display()
        ));
    }
    Ok(worst)
}
