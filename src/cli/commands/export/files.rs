//! `reprise export files`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reprise_pass::{Finding, Folder, Severity, TraceFolder};
use schemars::JsonSchema;
use serde::Serialize;

use crate::analyze::{AnalyzeOptions, Analyzer};
use crate::cli::args::Emulation;
use crate::cli::commands::{analyze, find_traces};
use crate::cli::confine::{Sandbox, SocketAccess};
use crate::cli::print;
use crate::replay::describe_replay;
use crate::status::Status;
use crate::text;
use crate::trace::Trace;

const INDEX: &str = "index.jsonl";

#[derive(clap::Args)]
#[command(mut_arg("output", |output| output.required(true)))]
pub struct Args {
    /// Traces, or directories to search for *.trace files
    #[arg(value_name = "TRACE_OR_DIR", required = true)]
    traces: Vec<PathBuf>,
    #[command(flatten)]
    folder: Folder,
    /// Print one JSON object for each trace
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    emulation: Emulation,
}

/// The files that were recovered from one trace.
#[derive(Serialize, JsonSchema)]
pub struct FilesExport {
    trace: String,
    /// The file that lists them, one JSON object a line.
    index: String,
    files: u64,
    /// Whether the trace replayed to its end, and every file was recovered whole.
    complete: bool,
}

pub fn run(args: &Args) -> Result<Status> {
    let reprise = args.emulation.open()?;
    let traces = find_traces(&args.traces)?;
    args.folder.check(&traces)?;
    Sandbox::new(reprise.store())
        .traces(&args.traces)
        .trace_folders(&args.folder, &traces)
        .enter(SocketAccess::None);
    let mut analyzer = reprise.analyzer(&AnalyzeOptions::of([reprise_listings::files::PASS]));
    let export = |path: &PathBuf| {
        let folder = args
            .folder
            .for_trace(path)
            .expect("the directory is required");
        export(&mut analyzer, path, folder, args.json).unwrap_or_else(|error| {
            print::error(&error);
            Status::BAD_INPUT
        })
    };
    Ok(traces.iter().map(export).max().unwrap_or(Status::SUCCESS))
}

fn export(
    analyzer: &mut Analyzer,
    path: &Path,
    mut folder: TraceFolder,
    json: bool,
) -> Result<Status> {
    let trace = Trace::open(path)?;
    let mut index = folder.create(INDEX)?;
    let mut kept = Ok(());
    let mut files = 0;
    let mut complete = true;
    let mut keep = |mut finding: Finding| {
        files += u64::from(finding.attachment.is_some());
        complete &= finding.severity == Severity::Info;
        folder.keep(&mut finding)?;
        if !json {
            print::line(&analyze::line(&finding).to_string());
        } else if finding.is_unchecked() {
            print::note(&format!("{}: {}", path.display(), finding.message));
        }
        index.write_all(format!("{}\n", text::json(&finding)).as_bytes())
    };
    let analysis = analyzer.analyze(&trace, |_, finding| {
        if kept.is_ok() {
            kept = keep(finding);
        }
    });
    let report = kept
        .map_err(anyhow::Error::from)
        .and(analysis.map_err(anyhow::Error::from));
    let report = report
        .with_context(|| format!("cannot export {}", path.display()))?
        .report;
    complete &= report.is_verified();
    let index = folder.path.join(INDEX);
    if json {
        print::json(&FilesExport {
            trace: path.to_string_lossy().into(),
            index: index.to_string_lossy().into(),
            files,
            complete,
        });
    } else {
        let files = text::count(files);
        let summary = describe_replay(&report);
        print::note_lines(&format!(
            "{summary}; {} lists the files recovered: {files}",
            text::path(&index)
        ));
    }
    Ok(Status::from(&report).max(if complete {
        Status::SUCCESS
    } else {
        Status::ALERT
    }))
}
