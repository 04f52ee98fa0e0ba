//! `reprise export files`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reprise_pass::{Analyzer, Finding, Folder, Kernels, Severity, TraceFolder};
use reprise_store::Store;
use serde_json::json;

use crate::commands::{Emulation, analyze, find_traces, open_trace, replay};
use crate::confine::{Reach, Sandbox};
use crate::{Status, text};

const INDEX: &str = "index.jsonl";

#[derive(clap::Args)]
#[command(mut_arg("output", |output| output.required(true)))]
pub struct Args {
    /// Traces, or folders with *.trace files anywhere beneath them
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

pub fn run(args: &Args, store: &Store) -> Result<Status> {
    let traces = find_traces(&args.traces)?;
    let kernels = Kernels::default();
    args.folder.check(&traces)?;
    Sandbox::new(store)
        .traces(&args.traces)
        .shelves(&args.folder, &traces)
        .enter(Reach::Files);
    let mut analyzer = Analyzer::new(store, &kernels, args.emulation.backend());
    let export = |path: &PathBuf| {
        let shelf = args.folder.shelf(path).expect("the folder is required");
        export(&mut analyzer, path, shelf, args.json).unwrap_or_else(|error| {
            text::complain(&error);
            Status::BAD_INPUT
        })
    };
    Ok(traces.iter().map(export).max().unwrap_or(Status::SUCCESS))
}

fn export(
    analyzer: &mut Analyzer,
    path: &Path,
    mut shelf: TraceFolder,
    json: bool,
) -> Result<Status> {
    let trace = open_trace(path)?;
    let mut index = shelf.create(INDEX)?;
    let mut kept = Ok(());
    let mut files = 0;
    let mut complete = true;
    let mut keep = |mut finding: Finding| {
        files += u64::from(finding.attachment.is_some());
        complete &= finding.severity == Severity::Info;
        shelf.keep(&mut finding)?;
        if !json {
            text::print(&analyze::line(&finding).to_string());
        } else if finding.is_unchecked() {
            text::note(&format!("{}: {}", path.display(), finding.message));
        }
        index.write_all(format!("{}\n", text::json(&finding)).as_bytes())
    };
    let report = analyzer.analyze(
        &trace,
        &[reprise_listings::files::PASS],
        &mut |_, finding| {
            if kept.is_ok() {
                kept = keep(finding);
            }
        },
    );
    let report = kept
        .map_err(anyhow::Error::from)
        .and(report.map_err(anyhow::Error::from));
    let report = report.with_context(|| format!("cannot export {}", path.display()))?;
    complete &= report.is_verified();
    let index = shelf.path.join(INDEX);
    if json {
        let [trace, index] = [path, &index].map(Path::to_string_lossy);
        text::print(&text::json(
            &json!({ "trace": trace, "index": index, "files": files, "complete": complete }),
        ));
    } else {
        let files = text::count(files);
        let summary = replay::summary(&report);
        text::note_lines(&format!(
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
