//! `reprise replay`

use std::io::{self, Write};
use std::num::{NonZero, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use reprise_pc::abi::Stream;
use reprise_replayer::{Divergence, Replayer, Report, Spacing, Verdict};
use reprise_store::Store;
use serde_json::json;

use super::{Emulation, open_trace};
use crate::confine::{Reach, Sandbox};
use crate::text::{self, guarded, seconds};
use crate::{Status, units};

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    /// Print the verdict as one JSON object, instead of the guest's output
    #[arg(long)]
    json: bool,
    /// Show the kernel's console on standard error
    #[arg(long)]
    console: bool,
    /// Let the guest's control characters through to a terminal; only for a trace that you trust
    #[arg(long)]
    raw: bool,
    /// Say nothing unless something goes wrong
    #[arg(short, long)]
    quiet: bool,
    /// Replay this many segments at once, if the trace has an index [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<u16>>,
    /// Neither read nor build the trace's index, and so use one core
    #[arg(long, conflicts_with = "checkpoints")]
    no_index: bool,
    /// Leave a checkpoint in the index after this much of the replay's own time [default: 0.2 to
    /// 0.5 s]
    #[arg(long, value_name = "TIME", value_parser = units::time)]
    checkpoints: Option<Duration>,
    #[command(flatten)]
    emulation: Emulation,
}

/// Each segment has a guest of its own, and together they must leave the host half of its memory.
pub fn default_jobs(guest_memory: u64) -> NonZeroUsize {
    let host = rustix::system::sysinfo();
    let fit = host.totalram * u64::from(host.mem_unit) / 2 / guest_memory.saturating_add(200 << 20);
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    NonZero::new(cores.min(fit as usize)).unwrap_or(NonZero::<usize>::MIN)
}

pub fn run(args: Args) -> Result<Status> {
    let mut store = Store::open_default()?;
    Sandbox::new(&store)
        .traces([&args.trace])
        .enter(Reach::Files);
    let trace = open_trace(&args.trace)?;
    if args.no_index {
        store.index_budget = 0;
    }
    let mut stdout = guarded(io::stdout(), args.raw);
    let mut stderr = guarded(io::stderr(), args.raw);
    let mut sink = |stream, bytes: &[u8]| {
        match stream {
            Stream::Stdout if !args.json => {
                text::written(stdout.write_all(bytes).and_then(|()| stdout.flush()))
            }
            Stream::Stderr if !args.json => stderr.write_all(bytes)?,
            Stream::Console if args.console => stderr.write_all(bytes)?,
            _ => {}
        }
        Ok(())
    };
    let mut replayer = Replayer::new(&store, args.emulation.backend());
    replayer.spacing = args.checkpoints.map_or(Spacing::Adaptive, Spacing::Every);
    let jobs = args
        .jobs
        .map_or_else(|| default_jobs(trace.header.memory), NonZero::into);
    let report = replayer
        .replay(&trace, jobs, &mut sink)
        .with_context(|| format!("cannot replay {}", args.trace.display()))?;

    drop((stdout, stderr));
    let status = Status::from(&report);
    if args.json {
        text::print(&text::json(&to_json(&report)));
    } else if !args.quiet || status != Status::SUCCESS {
        text::note_lines(&summary(&report));
    }
    Ok(status)
}

pub fn summary(report: &Report) -> String {
    let gaps = report.gaps.iter().map(|(divergence, resumed)| {
        let [from, to] = [divergence.time, resumed.time].map(seconds);
        format!("{divergence}\n  resumed at the next keyframe: the gap from {from:.3} s to {to:.3} s is unvetted\n")
    });
    let limit = report.exceeded.map(|exceeded| format!("\n  {exceeded}"));
    gaps.chain([last_stretch(report)]).chain(limit).collect()
}

fn last_stretch(
    Report {
        gaps,
        verdict,
        start,
        instructions,
        tally,
        ..
    }: &Report,
) -> String {
    let instructions = text::count(
        instructions.saturating_sub(gaps.last().map_or(*start, |(_, resumed)| resumed.at)),
    );
    match verdict {
        Verdict::Verified(ending) if !gaps.is_empty() => {
            format!("the last {instructions} instructions replayed exactly; {ending}")
        }
        Verdict::Verified(ending) => {
            format!(
                "verified {instructions} instructions; {ending}; digest {}",
                tally.digest.as_deref().unwrap_or_default()
            )
        }
        Verdict::Incomplete => format!(
            "the trace is incomplete: it stops after {instructions} instructions and {:.1} s, before the run's end. \
             Its recorder was killed or is still running, or the file is truncated and should be copied again",
            seconds(tally.nanoseconds)
        ),
        Verdict::Diverged(divergence) => divergence.to_string(),
    }
}

fn divergence_json(divergence: &Divergence) -> serde_json::Value {
    json!({
        "at": divergence.at,
        "seconds": seconds(divergence.time),
        "event": divergence.event,
        "pc": divergence.rip.0,
        "last_verified": divergence.last_verified,
        "last_proven": divergence.last_proven,
        "differences": divergence.differences.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "cause": divergence.cause.to_string(),
    })
}

pub fn to_json(report: &Report) -> serde_json::Value {
    let Report {
        gaps,
        verdict,
        start,
        instructions,
        tally,
        exceeded,
    } = report;
    let first = report.divergences().next();
    let name = match verdict {
        _ if first.is_some() => "diverged",
        Verdict::Verified(_) => "verified",
        _ => "incomplete",
    };
    // The last divergence has no end if no keyframe follows it.
    let resumptions = gaps.iter().map(|(_, resumed)| Some(resumed)).chain([None]);
    let gaps = report
        .divergences()
        .zip(resumptions)
        .map(|(divergence, resumed)| {
            let resumed = resumed
                .map(|resumed| json!({ "at": resumed.at, "seconds": seconds(resumed.time) }));
            json!({ "divergence": divergence_json(divergence), "resumed": resumed })
        });
    let (ending, status) = super::info::ending_fields(tally.ending);
    json!({
        "verdict": name,
        "start": start,
        "instructions": instructions,
        "seconds": seconds(tally.nanoseconds),
        "ending": ending,
        "status": status,
        "digest": tally.digest,
        "divergence": first.map(divergence_json),
        "gaps": gaps.collect::<Vec<_>>(),
        "limit": exceeded.map(|exceeded| exceeded.0.name),
    })
}
