//! `reprise info`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use reprise_schema::{Ending, Header, NamedImage, Tally, Trace};
use reprise_store::Store;
use serde::Serialize;
use serde_json::json;

use super::open_trace;
use crate::{Status, text};

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Needed {
    role: &'static str,
    #[serde(flatten)]
    image: NamedImage,
    present: bool,
}

pub fn run(args: Args) -> Result<Status> {
    let (trace, store) = (open_trace(&args.trace)?, Store::open_default()?);
    let mut tally = Tally::default();
    for event in trace.events() {
        tally.add(&event.with_context(|| format!("cannot read {}", args.trace.display()))?);
    }
    let header = &trace.header;
    let snapshot = NamedImage { name: "the booted guest".into(), hash: header.snapshot };
    let images = [("snapshot", snapshot), ("kernel", header.kernel.clone())].into_iter();
    let images: Vec<_> = images
        .chain(header.archives.iter().map(|archive| ("copy", archive.clone())))
        .map(|(role, image)| Needed { role, present: store.contains(image.hash), image })
        .collect();

    if args.json {
        text::print(&text::json(&to_json(&trace, &tally, &images)));
    } else {
        print(&trace, &tally, &images);
    }
    Ok(if tally.ending.is_some() { Status::SUCCESS } else { Status::NOT_REPLAYED })
}

/// The JSON fields `ending` and `status`.
pub fn ending_fields(ending: Option<Ending>) -> (Option<&'static str>, Option<u8>) {
    (ending.map(Into::into), if let Some(Ending::Exited(status)) = ending { Some(status) } else { None })
}

fn started(header: &Header) -> String {
    let seconds = (header.started / 1_000_000_000) as i64;
    jiff::Timestamp::from_second(seconds).expect("2^64 nanoseconds are within its range").to_string()
}

fn profile(header: &Header) -> BTreeMap<&str, &str> {
    header.profile.iter().map(|setting| (&*setting.name, &*setting.rule)).collect()
}

fn to_json(trace: &Trace, tally: &Tally, images: &[Needed]) -> serde_json::Value {
    let (header, (ending, status)) = (&trace.header, ending_fields(tally.ending));
    json!({
        "format": trace.version,
        "machine": header.machine,
        "recorder": header.recorder,
        "engine": header.engine,
        "command": header.command,
        "started": started(header),
        "seconds": tally.nanoseconds as f64 / 1e9,
        "complete": ending.is_some(),
        "ending": ending,
        "status": status,
        "digest": tally.digest,
        "memory": header.memory,
        "size": trace.size(),
        "events": tally.events,
        "interrupts": tally.interrupts,
        "landmarks": tally.landmarks,
        "alarms": tally.alarms,
        "input_bytes": tally.input_bytes,
        "images": images,
        "profile": profile(header),
    })
}

fn print(trace: &Trace, tally: &Tally, images: &[Needed]) {
    let header = &trace.header;
    let [events, interrupts, landmarks, input, size] =
        [tally.events, tally.interrupts, tally.landmarks, tally.input_bytes, trace.size()].map(text::count);
    let incomplete =
        "none: the trace is incomplete, because its recorder was killed or the file is truncated";
    let mut rows = vec![
        ("command", text::command(&header.command)),
        (
            "recorded",
            format!(
                "{}, for {:.2} s, by {}",
                started(header),
                tally.nanoseconds as f64 / 1e9,
                header.recorder
            ),
        ),
        ("engine", header.engine.to_string()),
        (
            "machine",
            format!(
                "{} MiB, {} CPU, version {}",
                header.memory >> 20,
                profile(header).get("vendor").unwrap_or(&"unknown"),
                header.machine
            ),
        ),
        ("ending", tally.ending.map_or(incomplete.into(), |ending| ending.to_string())),
        ("digest", tally.digest.clone().unwrap_or("none".into())),
        (
            "log",
            format!(
                "{events} events: {interrupts} interrupts, {landmarks} landmarks, {input} bytes of input"
            ),
        ),
        ("file", format!("{size} bytes, format {}", trace.version)),
    ];
    rows.extend(images.iter().map(|Needed { role, image, present }| {
        (
            *role,
            format!(
                "{:.16}  {}{}",
                image.hash,
                image.name,
                if *present { "" } else { "  (not in the store)" }
            ),
        )
    }));
    text::print_table(&rows);
}
