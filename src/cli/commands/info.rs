//! `reprise info`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use reprise_evidence::PublicKey;
use reprise_pc::Model;
use reprise_schema::{Engine, Entry, Header, ImageId, NamedImage, Note, Tally, TraceError};
use reprise_store::Store;
use schemars::JsonSchema;
use serde::Serialize;

use crate::cli::print;
use crate::replay::exit_status;
use crate::status::Status;
use crate::text;
use crate::trace::Trace;

#[derive(clap::Args)]
pub struct Args {
    /// The trace to describe
    trace: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// What a trace holds and needs.
#[derive(Serialize, JsonSchema)]
pub struct TraceInfo<'a> {
    /// The version of the file's format.
    format: u16,
    /// The version of the machine.
    machine: u16,
    /// The level of its CPU, which a host needs to replay it. It is null for an unknown machine.
    cpu: Option<String>,
    /// The program that recorded it, with its version.
    recorder: &'a str,
    /// `kvm` or `emu`.
    #[schemars(with = "String")]
    engine: Engine,
    command: &'a [String],
    metadata: BTreeMap<String, String>,
    /// When the run began, in RFC 3339.
    started: String,
    /// The run's time at the start of this trace.
    from_seconds: f64,
    /// The run's time at the end of this trace.
    seconds: f64,
    /// Its number, if it is a part of a rotated recording.
    part: Option<u32>,
    packed: bool,
    /// The key that a pack claims to be signed with. `verify` checks that.
    signer: Option<String>,
    /// Whether it has an ending.
    complete: bool,
    ending: Option<&'static str>,
    /// The command's exit status, if the run ended with it.
    status: Option<u8>,
    digest: Option<&'a str>,
    /// The guest's memory, in bytes.
    memory: u64,
    kernel_slide: u64,
    /// The file's size in bytes.
    size: u64,
    events: u64,
    interrupts: u64,
    landmarks: u64,
    alarms: u64,
    input_bytes: u64,
    /// The packets that the guest received.
    packets: u64,
    packet_bytes: u64,
    keyframes: u64,
    keyframe_bytes: u64,
    images: &'a [NeededImage],
    /// The rule that the recording CPU follows in each matter in which CPUs differ.
    profile: BTreeMap<&'a str, &'a str>,
}

/// An image that a trace needs.
#[derive(Serialize, JsonSchema)]
struct NeededImage {
    /// `snapshot`, `kernel`, `rootfs` or `copy`.
    role: &'static str,
    name: String,
    #[schemars(with = "String")]
    hash: ImageId,
    /// Whether the store has it.
    present: bool,
}

/// What one pass over a trace's entries finds.
#[derive(Default)]
struct Contents {
    tally: Tally,
    /// The time at which the trace starts.
    from: u64,
    keyframes: u64,
    keyframe_bytes: u64,
    images: Vec<NeededImage>,
    notes: Vec<Note>,
}

pub fn run(args: Args) -> Result<Status> {
    let trace = Trace::open(&args.trace)?;
    let store = Store::open_default()?;
    let contents =
        scan(&trace, &store).with_context(|| format!("cannot read {}", args.trace.display()))?;
    if args.json {
        print::json(&info(&trace, &contents));
    } else {
        show(&trace, &contents);
    }
    Ok(if contents.tally.ending.is_some() {
        Status::SUCCESS
    } else {
        Status::NOT_REPLAYED
    })
}

fn scan(trace: &Trace, store: &Store) -> Result<Contents, TraceError> {
    let header = &trace.header;
    let snapshot = NamedImage {
        name: "the booted guest".into(),
        hash: header.snapshot,
    };
    let images = [("snapshot", snapshot), ("kernel", header.kernel.clone())]
        .into_iter()
        .chain(
            std::iter::once("rootfs")
                .chain(std::iter::repeat("disk"))
                .zip(header.disks.iter().map(|disk| disk.image.clone())),
        )
        .chain(
            header
                .archives
                .iter()
                .map(|archive| ("copy", archive.clone())),
        )
        .filter(|_| header.pack.is_none())
        .map(|(role, image)| NeededImage {
            role,
            present: store.contains(image.hash),
            name: image.name,
            hash: image.hash,
        });
    let mut contents = Contents {
        images: images.collect(),
        notes: trace.notes()?,
        ..Contents::default()
    };
    let mut entries = trace.entries();
    while let (start, Some(entry)) = (entries.offset(), entries.next().transpose()?) {
        match entry {
            Entry::Event(event) => contents.tally.add(&event),
            Entry::Keyframe(keyframe) => {
                if contents.tally.events == 0 {
                    contents.from = keyframe.time;
                }
                contents.tally.nanoseconds = keyframe.time;
                contents.keyframes += 1;
                contents.keyframe_bytes += entries.offset() - start;
            }
            Entry::Pages(_) => contents.keyframe_bytes += entries.offset() - start,
            Entry::Kernel(_) | Entry::Seal(_) => {}
        }
    }
    Ok(contents)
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

fn cpu_level(header: &Header) -> Option<String> {
    Some(Model::of_trace(header).ok()?.cpuid.level().to_string())
}

fn signer(header: &Header) -> Option<String> {
    Some(PublicKey(header.pack?.signer?).to_string())
}

fn info<'a>(trace: &'a Trace, contents: &'a Contents) -> TraceInfo<'a> {
    let header = &trace.header;
    let tally = &contents.tally;
    TraceInfo {
        format: trace.version,
        machine: header.machine,
        cpu: cpu_level(header),
        recorder: &header.recorder,
        engine: header.engine,
        command: &header.command,
        metadata: contents.notes.iter().cloned().collect(),
        started: started(header),
        from_seconds: text::seconds(contents.from),
        seconds: text::seconds(tally.nanoseconds),
        part: (header.part > 0).then_some(header.part),
        packed: header.pack.is_some(),
        signer: signer(header),
        complete: tally.ending.is_some(),
        ending: tally.ending.map(Into::into),
        status: exit_status(tally.ending),
        digest: tally.digest.as_deref(),
        memory: header.memory,
        kernel_slide: header.kernel_slide,
        size: trace.size(),
        events: tally.events,
        interrupts: tally.interrupts,
        landmarks: tally.landmarks,
        alarms: tally.alarms,
        input_bytes: tally.input_bytes,
        packets: tally.packets,
        packet_bytes: tally.packet_bytes,
        keyframes: contents.keyframes,
        keyframe_bytes: contents.keyframe_bytes,
        images: &contents.images,
        profile: profile(header),
    }
}

fn show(
    trace: &Trace,
    Contents {
        tally,
        from,
        keyframes,
        keyframe_bytes,
        images,
        notes,
    }: &Contents,
) {
    let header = &trace.header;
    let events = text::count(tally.events);
    let interrupts = text::count(tally.interrupts);
    let landmarks = text::count(tally.landmarks);
    let input = text::count(tally.input_bytes);
    let packets = text::count(tally.packets);
    let size = text::count(trace.size());
    let span = match [*from, tally.nanoseconds].map(text::seconds) {
        [0.0, to] => format!("for {to:.2} s"),
        [from, to] => format!("from {from:.2} s to {to:.2} s after that"),
    };
    let vendor = profile(header).get("vendor").copied().unwrap_or("unknown");
    let incomplete =
        "none: the trace is incomplete, because its recorder was killed or the file is truncated";
    let signature = signer(header).map_or("unsigned".into(), |key| {
        format!("claims to be signed by {key}")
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
                "{} MiB, {vendor} CPU, {}, version {}",
                header.memory >> 20,
                cpu_level(header).unwrap_or("unknown level".into()),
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
                "{events} events: {interrupts} interrupts, {landmarks} landmarks, \
                 {input} bytes of input"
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
    let images = images.iter().map(|image| {
        let absence = if image.present {
            ""
        } else {
            "  (not in the store)"
        };
        (
            image.role,
            format!("{:.16}  {}{absence}", image.hash, image.name),
        )
    });
    let rows = rows
        .into_iter()
        .filter_map(|(label, value)| Some((label, value?)));
    // The trace chose these names, so they must not pass for ours.
    let notes = notes
        .iter()
        .map(|(name, value)| ("metadata", format!("{name}: {value}")));
    print::table(&rows.chain(notes).chain(images).collect::<Vec<_>>());
}
