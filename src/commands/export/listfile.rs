//! `reprise export listfile`

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use reprise_pass::{Analyzer, Kernels};
use reprise_store::Store;
use serde_json::json;

use super::Options;
use crate::commands::{open_trace, replay};
use crate::confine::{Reach, Sandbox};
use crate::output::{Inputs, Output};
use crate::{Status, text};

/// Sessions are numbered within a trace, so several get a file each, in a folder.
pub fn run(traces: &[PathBuf], options: &Options, store: &Store) -> Result<Status> {
    let Output { path: place, force } = &options.output;
    let mut outputs = Vec::new();
    let mut taken = HashSet::new();
    let inputs = Inputs::of(traces).and_stdout_if(options.json);
    let mut sandbox = Sandbox::new(store);
    if traces.len() > 1 {
        reprise_base::fs::access::create_dir_all(place)
            .with_context(|| format!("cannot make the folder {}", place.display()))?;
    }
    for trace in traces {
        let own = place
            .join(trace.file_name().unwrap_or_default())
            .with_extension("list");
        let output = Output {
            path: if traces.len() > 1 { own } else { place.clone() },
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
    sandbox.traces(traces).enter(Reach::Files);
    let kernels = Kernels::default();
    let mut analyzer = Analyzer::new(store, &kernels, options.emulation.backend());
    traces
        .iter()
        .zip(&outputs)
        .try_fold(Status::SUCCESS, |worst, (trace, output)| {
            Ok(worst.max(export(&mut analyzer, trace, output, options.json)?))
        })
}

fn export(analyzer: &mut Analyzer, path: &Path, output: &Output, json: bool) -> Result<Status> {
    let trace = open_trace(path)?;
    let mut lines = BTreeMap::new();
    let mut is_checked = true;
    let report = analyzer.analyze(
        &trace,
        &[reprise_listings::connections::PASS],
        &mut |_, finding| {
            if finding.is_unchecked() {
                is_checked = false;
                text::note(&format!(
                    "the list of {} is not complete: {}",
                    path.display(),
                    finding.message
                ));
            }
            lines.extend(reprise_listings::connections::listed(
                &finding,
                trace.header.started,
            ));
        },
    );
    let report = report.with_context(|| format!("cannot export {}", path.display()))?;
    let list = String::from_iter(lines.values().flat_map(|line| [line, "\n"]));
    output.write_all(list)?;
    let file = output.path.to_string_lossy();
    let sessions = lines.len() as u64;
    let complete = is_checked && report.is_verified();
    match json {
        true => text::print(&text::json(
            &json!({ "file": file, "sessions": sessions, "verified": report.is_verified(), "complete": complete }),
        )),
        false => text::note_lines(&format!(
            "{}; wrote {} sessions to {}",
            replay::summary(&report),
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
