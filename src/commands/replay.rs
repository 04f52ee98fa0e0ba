//! `reprise replay`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use reprise_pc::abi::Stream;
use reprise_replayer::{Replayer, Report, Verdict};
use reprise_store::Store;
use serde_json::json;

use super::{Emulation, open_trace};
use crate::Status;
use crate::text::{self, Harmless};

#[derive(clap::Parser)]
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
    #[command(flatten)]
    emulation: Emulation,
}

fn guarded(stream: impl Write + IsTerminal + 'static, raw: bool) -> Box<dyn Write> {
    if stream.is_terminal() && !raw { Box::new(Harmless(stream)) } else { Box::new(stream) }
}

pub fn run(args: Args) -> Result<Status> {
    let (trace, store) = (open_trace(&args.trace)?, Store::open_default()?);
    let (mut stdout, mut stderr) = (guarded(io::stdout(), args.raw), guarded(io::stderr(), args.raw));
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
    let report = Replayer::new(&store, args.emulation.backend())
        .replay(&trace, &mut sink, &mut ())
        .with_context(|| format!("cannot replay {}", args.trace.display()))?;

    let status = Status::from(&report.verdict);
    if args.json {
        text::print(&text::json(&to_json(&report)));
    } else if !args.quiet || status != Status::SUCCESS {
        text::note(&summary(&report));
    }
    Ok(status)
}

pub fn summary(Report { verdict, instructions, tally }: &Report) -> String {
    let instructions = text::count(*instructions);
    match verdict {
        Verdict::Verified(ending) => {
            format!(
                "verified {instructions} instructions; {ending}; digest {}",
                tally.digest.as_deref().unwrap_or_default()
            )
        }
        Verdict::Incomplete => format!(
            "the trace is incomplete: it stops after {instructions} instructions and {:.1} s, before the run's end. \
             Its recorder was killed or is still running, or the file is truncated and should be copied again",
            tally.nanoseconds as f64 / 1e9
        ),
        Verdict::Diverged(divergence) => divergence.to_string(),
    }
}

fn to_json(Report { verdict, instructions, tally }: &Report) -> serde_json::Value {
    let (name, divergence) = match verdict {
        Verdict::Verified(_) => ("verified", None),
        Verdict::Incomplete => ("incomplete", None),
        Verdict::Diverged(divergence) => ("diverged", Some(divergence)),
    };
    let divergence = divergence.map(|divergence| {
        json!({
            "at": divergence.at,
            "event": divergence.event,
            "pc": divergence.rip.0,
            "last_verified": divergence.last_verified,
            "last_proven": divergence.last_proven,
            "differences": divergence.differences.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "cause": divergence.cause.to_string(),
        })
    });
    let (ending, status) = super::info::ending_fields(tally.ending);
    json!({
        "verdict": name,
        "instructions": instructions,
        "ending": ending,
        "status": status,
        "digest": tally.digest,
        "divergence": divergence,
    })
}
