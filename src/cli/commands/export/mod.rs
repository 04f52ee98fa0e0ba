//! `reprise export`

mod files;
mod listfile;
mod memory;
mod symbols;

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
pub use files::FilesExport;
pub use listfile::ListExport;
use reprise_evidence::Capture;
use schemars::JsonSchema;
use serde::Serialize;

use crate::cli::args::Emulation;
use crate::cli::confine::{Sandbox, SocketAccess};
use crate::cli::print;
use crate::output::{Inputs, Output};
use crate::replay::describe_replay;
use crate::status::Status;
use crate::text;
use crate::trace::Trace;

#[derive(clap::Subcommand)]
pub enum Args {
    /// Write every packet that the guest received and sent, as pcapng with the recorded times
    Pcap {
        /// A trace, or the parts of one recording in order
        #[arg(value_name = "TRACE", required = true)]
        traces: Vec<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
    /// Write the machine's memory and registers, as an ELF core for Volatility 3 or `gdb -c`
    Memory(memory::Args),
    /// Write the kernel's types and symbols, as a symbol table for Volatility 3
    Symbols(symbols::Args),
    /// Extract the files that the guest wrote, including deleted ones, and code that it generated
    /// and ran
    Files(files::Args),
    /// Write the connections as a list file, the format of the 1998 DARPA intrusion detection
    /// evaluation
    Listfile {
        /// The traces. With more than one, the output is a directory that gets a NAME.list for each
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

/// What went into a capture.
#[derive(Serialize, JsonSchema)]
pub struct PcapExport {
    packets: u64,
    /// Whether every trace replayed to its end.
    verified: bool,
}

pub fn run(args: Args) -> Result<Status> {
    match &args {
        Args::Pcap { traces, options } => pcap(traces, options),
        Args::Memory(args) => memory::run(args),
        Args::Symbols(args) => symbols::run(args),
        Args::Files(args) => files::run(args),
        Args::Listfile { traces, options } => listfile::run(traces, options),
    }
}

fn pcap(traces: &[PathBuf], options: &Options) -> Result<Status> {
    let reprise = options.emulation.open()?;
    options
        .output
        .check(&Inputs::of(traces).and_stdout_if(options.json))?;
    Sandbox::new(reprise.store())
        .traces(traces)
        .output(&options.output)
        .enter(SocketAccess::None);
    let mut replayer = reprise.replayer();
    let mut worst = Status::SUCCESS;
    let packets = options.output.write(|file| {
        let mut out = BufWriter::new(file);
        let mut capture = Capture::new(&mut out)?;
        for path in traces {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let report = capture.add(&mut replayer, &*Trace::open(path)?, &name);
            let report = report.with_context(|| format!("cannot export {}", path.display()))?;
            if !report.is_verified() {
                print::note_lines(&format!(
                    "{}: the capture has only the part that replayed: {}",
                    text::path(path),
                    describe_replay(&report)
                ));
            }
            worst = worst.max(Status::from(&report));
        }
        let packets = capture.packets;
        out.flush()
            .with_context(|| format!("cannot write {}", options.output.path.display()))?;
        anyhow::Ok(packets)
    })?;
    if options.json {
        print::json(&PcapExport {
            packets,
            verified: worst == Status::SUCCESS,
        });
    } else {
        print::note(&format!(
            "wrote {} packets to {}",
            text::count(packets),
            options.output.path.display()
        ));
    }
    Ok(worst)
}
