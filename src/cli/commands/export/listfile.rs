//! `reprise export listfile`

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Serialize;

use super::Options;
use crate::analyze::{AnalyzeOptions, Analyzer};
use crate::cli::confine::{Sandbox, SocketAccess};
use crate::cli::print;
use crate::output::{Inputs, Output};
use crate::replay::describe_replay;
use crate::status::Status;
use crate::text;
use crate::trace::Trace;

/// The list file of one trace.
#[derive(Serialize, JsonSchema)]
pub struct ListExport {
    file: String,
    sessions: u64,
    /// Whether the trace replayed to its end.
    verified: bool,
    /// Whether it did, and no session was missed.
    complete: bool,
}

/// Sessions are numbered within a trace, so several get a file each, in a folder.
pub fn run(traces: &[PathBuf], options: &Options) -> Result<Status> {
    let reprise = options.emulation.open()?;
    let Output {
        path: target,
        force,
    } = &options.output;
    let mut outputs = Vec::new();
    let mut taken = HashSet::new();
    let inputs = Inputs::of(traces).and_stdout_if(options.json);
    let mut sandbox = Sandbox::new(reprise.store());
    if traces.len() > 1 {
        reprise_base::fs::access::create_dir_all(target)
            .with_context(|| format!("cannot make the directory {}", target.display()))?;
    }
    for trace in traces {
        let own = target
            .join(trace.file_name().unwrap_or_default())
            .with_extension("list");
        let output = Output {
            path: if traces.len() > 1 {
                own
            } else {
                target.clone()
            },
            force: *force,
        };
        ensure!(
            taken.insert(output.path.clone()),
            "two traces would share {}; rename one",
            output.path.display()
        );
        output.check(&inputs)?;
        sandbox.output(&output);
        outputs.push(output);
    }
    sandbox.traces(traces).enter(SocketAccess::None);
    let mut analyzer = reprise.analyzer(&AnalyzeOptions::of([reprise_listings::connections::PASS]));
    traces
        .iter()
        .zip(&outputs)
        .try_fold(Status::SUCCESS, |worst, (trace, output)| {
            Ok(worst.max(export(&mut analyzer, trace, output, options.json)?))
        })
}

fn export(analyzer: &mut Analyzer, path: &Path, output: &Output, json: bool) -> Result<Status> {
    let trace = Trace::open(path)?;
    let mut lines = BTreeMap::new();
    let mut is_checked = true;
    let analysis = analyzer.analyze(&trace, |_, finding| {
        if finding.is_unchecked() {
            is_checked = false;
            print::note(&format!(
                "the list of {} is not complete: {}",
                path.display(),
                finding.message
            ));
        }
        lines.extend(reprise_listings::connections::listed(
            &finding,
            trace.header.started,
        ));
    });
    let report = analysis
        .with_context(|| format!("cannot export {}", path.display()))?
        .report;
    let list = String::from_iter(lines.values().flat_map(|line| [line, "\n"]));
    output.write_all(list)?;
    let file = output.path.to_string_lossy();
    let sessions = lines.len() as u64;
    let complete = is_checked && report.is_verified();
    match json {
        true => print::json(&ListExport {
            file: file.into(),
            sessions,
            verified: report.is_verified(),
            complete,
        }),
        false => print::note_lines(&format!(
            "{}; wrote {} sessions to {}",
            describe_replay(&report),
            text::count(sessions),
            text::line(&file)
        )),
    }
    Ok(if complete {
        Status::SUCCESS
    } else {
        Status::NOT_REPLAYED
    })
}
