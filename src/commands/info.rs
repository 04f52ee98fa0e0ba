//! `reprise info`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use reprise_evidence::PublicKey;
use reprise_schema::{Ending, Entry, Header, NamedImage, Note, Tally, Trace, TraceError};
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

#[derive(Default)]
struct Survey {
    tally: Tally,
    /// The time at which the trace starts.
    from: u64,
    keyframes: u64,
    keyframe_bytes: u64,
    images: Vec<Needed>,
    notes: Vec<Note>,
}

pub fn run(args: Args) -> Result<Status> {
    let trace = open_trace(&args.trace)?;
    let store = Store::open_default()?;
    let survey =
        survey(&trace, &store).with_context(|| format!("cannot read {}", args.trace.display()))?;
    if args.json {
        text::print(&text::json(&to_json(&trace, &survey)));
    } else {
        print(&trace, &survey);
    }
    Ok(if survey.tally.ending.is_some() {
        Status::SUCCESS
    } else {
        Status::NOT_REPLAYED
    })
}

fn survey(trace: &Trace, store: &Store) -> Result<Survey, TraceError> {
    let header = &trace.header;
    let snapshot = NamedImage {
        name: "the booted guest".into(),
        hash: header.snapshot,
    };
    let images = [("snapshot", snapshot), ("kernel", header.kernel.clone())]
        .into_iter()
        .chain(
            header
                .disk
                .iter()
                .map(|disk| ("rootfs", disk.image.clone())),
        )
        .chain(
            header
                .archives
                .iter()
                .map(|archive| ("copy", archive.clone())),
        )
        .filter(|_| header.pack.is_none())
        .map(|(role, image)| Needed {
            role,
            present: store.contains(image.hash),
            image,
        });
    let mut survey = Survey {
        images: images.collect(),
        notes: trace.notes()?,
        ..Survey::default()
    };
    let mut entries = trace.entries();
    while let (start, Some(entry)) = (entries.offset(), entries.next().transpose()?) {
        match entry {
            Entry::Event(event) => survey.tally.add(&event),
            Entry::Keyframe(keyframe) => {
                if survey.tally.events == 0 {
                    survey.from = keyframe.time;
                }
                survey.tally.nanoseconds = keyframe.time;
                survey.keyframes += 1;
                survey.keyframe_bytes += entries.offset() - start;
            }
            Entry::Pages(_) => survey.keyframe_bytes += entries.offset() - start,
            Entry::Kernel(_) | Entry::Seal(_) => {}
        }
    }
    Ok(survey)
}

/// The JSON fields `ending` and `status`.
pub fn ending_fields(ending: Option<Ending>) -> (Option<&'static str>, Option<u8>) {
    (
        ending.map(Into::into),
        if let Some(Ending::Exited(status)) = ending {
            Some(status)
        } else {
            None
        },
    )
}

fn started(header: &Header) -> String {
    let seconds = (header.started / 1_000_000_000) as i64;
    jiff::Timestamp::from_second(seconds)
        .expect("2^64 nanoseconds are within its range")
        .to_string()
}

fn profile(header: &Header) -> BTreeMap<&str, &str> {
    header
        .profile
        .iter()
        .map(|setting| (&*setting.name, &*setting.rule))
        .collect()
}

fn signer(header: &Header) -> Option<String> {
    Some(PublicKey(header.pack?.signer?).to_string())
}

fn to_json(
    trace: &Trace,
    Survey {
        tally,
        from,
        keyframes,
        keyframe_bytes,
        images,
        notes,
    }: &Survey,
) -> serde_json::Value {
    let header = &trace.header;
    let (ending, status) = ending_fields(tally.ending);
    json!({
        "format": trace.version,
        "machine": header.machine,
        "recorder": header.recorder,
        "engine": header.engine,
        "command": header.command,
        "metadata": notes.iter().cloned().collect::<BTreeMap<_, _>>(),
        "started": started(header),
        "from_seconds": text::seconds(*from),
        "seconds": text::seconds(tally.nanoseconds),
        "part": (header.part > 0).then_some(header.part),
        "packed": header.pack.is_some(),
        "signer": signer(header),
        "complete": ending.is_some(),
        "ending": ending,
        "status": status,
        "digest": tally.digest,
        "memory": header.memory,
        "kernel_slide": header.kernel_slide,
        "size": trace.size(),
        "events": tally.events,
        "interrupts": tally.interrupts,
        "landmarks": tally.landmarks,
        "alarms": tally.alarms,
        "input_bytes": tally.input_bytes,
        "packets": tally.packets,
        "packet_bytes": tally.packet_bytes,
        "keyframes": keyframes,
        "keyframe_bytes": keyframe_bytes,
        "images": images,
        "profile": profile(header),
    })
}

fn print(
    trace: &Trace,
    Survey {
        tally,
        from,
        keyframes,
        keyframe_bytes,
        images,
        notes,
    }: &Survey,
) {
    let header = &trace.header;
    let [events, interrupts, landmarks, input, packets, size] = [
        tally.events,
        tally.interrupts,
        tally.landmarks,
        tally.input_bytes,
        tally.packets,
        trace.size(),
    ]
    .map(text::count);
    let span = match [*from, tally.nanoseconds].map(text::seconds) {
        [0.0, to] => format!("for {to:.2} s"),
        [from, to] => format!("from {from:.2} s to {to:.2} s after that"),
    };
    let vendor = profile(header).get("vendor").copied().unwrap_or("unknown");
    let incomplete =
        "none: the trace is incomplete, because its recorder was killed or the file is truncated";
    let signature = signer(header).map_or("unsigned".into(), |key| {
        format!("says that it is signed by {key}")
    });
    let rows = [
        (
            "command",
            Some(text::command(&header.command)).filter(|command| !command.is_empty()),
        ),
        (
            "recorded",
            Some(format!(
                "{}, {span}, by {}",
                started(header),
                header.recorder
            )),
        ),
        ("part", (header.part > 0).then(|| header.part.to_string())),
        ("engine", Some(header.engine.to_string())),
        (
            "machine",
            Some(format!(
                "{} MiB, {vendor} CPU, version {}",
                header.memory >> 20,
                header.machine
            )),
        ),
        (
            "ending",
            Some(
                tally
                    .ending
                    .map_or(incomplete.into(), |ending| ending.to_string()),
            ),
        ),
        ("digest", tally.digest.clone()),
        (
            "log",
            Some(format!(
                "{events} events: {interrupts} interrupts, {landmarks} landmarks, {input} bytes of input"
            )),
        ),
        (
            "network",
            (tally.packets > 0)
                .then(|| format!("{packets} packets in, {}", text::size(tally.packet_bytes))),
        ),
        (
            "keyframes",
            (*keyframes > 0).then(|| format!("{keyframes}, in {}", text::size(*keyframe_bytes))),
        ),
        (
            "file",
            Some(format!("{size} bytes, format {}", trace.version)),
        ),
        (
            "pack",
            header.pack.map(|_| format!("needs no image; {signature}")),
        ),
    ];
    let images = images.iter().map(
        |Needed {
             role,
             image,
             present,
         }| {
            let absence = if *present { "" } else { "  (not in the store)" };
            (
                *role,
                format!("{:.16}  {}{absence}", image.hash, image.name),
            )
        },
    );
    let rows = rows
        .into_iter()
        .filter_map(|(label, value)| Some((label, value?)));
    // The trace chose these names, so they must not pass for ours.
    let notes = notes
        .iter()
        .map(|(name, value)| ("metadata", format!("{name}: {value}")));
    text::print_table(&rows.chain(notes).chain(images).collect::<Vec<_>>());
}
