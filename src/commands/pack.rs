//! `reprise pack`

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use reprise_evidence::{Bookmarks, Packed, Packing, PrivateKey};
use reprise_pass::{Analyzer, Exceeded, Finding, Kernels, Limit};
use reprise_replayer::At;
use reprise_store::Store;
use serde_json::json;

use super::{Emulation, open_trace};
use crate::confine::{Reach, Sandbox};
use crate::output::{Inputs, Output};
use crate::{Status, text};

#[derive(clap::Args)]
#[command(
    after_help = "A pack holds whatever secrets the guest saw or had in the memory that it used."
)]
pub struct Args {
    trace: PathBuf,
    #[command(flatten)]
    output: Output,
    /// Start at this count of instructions, or at a time since the run began, such as 90s
    #[arg(long, value_name = "AT")]
    from: Option<At>,
    /// End there
    #[arg(long, value_name = "AT")]
    to: Option<At>,
    /// Sign with this private key, which `reprise keygen` makes
    #[arg(long, value_name = "KEY")]
    sign: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    emulation: Emulation,
}

pub fn run(args: Args) -> Result<Status> {
    let store = Store::open_default()?;
    let read = |path| {
        PrivateKey::read(path).with_context(|| format!("cannot sign with {}", path.display()))
    };
    let key = args.sign.as_deref().map(read).transpose()?;
    let marks = Bookmarks::path_for(&args.trace);
    args.output.check(
        &Inputs::of([&args.trace, &marks].into_iter().chain(&args.sign)).and_stdout_if(args.json),
    )?;
    Sandbox::new(&store)
        .traces([&args.trace])
        .read([&marks])
        .output(&args.output)
        .enter(Reach::Files);
    let trace = open_trace(&args.trace)?;
    let notes = reprise_pass::kernel_notes(&trace, &store)
        .inspect_err(|why| text::note(&format!("the pack will not name processes, because {why}")));
    let bookmarks = &Bookmarks::open(&args.trace, &trace)?.all()?;
    let packing = Packing {
        from: args.from,
        to: args.to,
        key: key.as_ref(),
        kernel_notes: notes.as_deref().ok(),
        bookmarks,
    };

    // Every pass runs, so that the pack holds whatever any of them reads.
    let kernels = Kernels::default();
    let mut analyzer = Analyzer::new(&store, &kernels, args.emulation.backend())
        .with_options(reprise_pass::Options::packing());
    let mut limits = BTreeSet::new();
    let mut keep_limit =
        |_, finding: Finding| limits.extend((finding.kind == "limit").then_some(finding.message));
    let (packed, size) = args.output.write(|file| {
        let packed = analyzer.watch(
            &trace,
            crate::passes::all(),
            &mut keep_limit,
            |replayer, passes| packing.write(replayer, &trace, passes, file),
        );
        Ok((
            packed.with_context(|| format!("cannot pack {}", args.trace.display()))?,
            file.metadata()?.len(),
        ))
    })?;

    let Packed {
        instructions,
        nanoseconds,
        pages,
        verified,
    } = packed;
    let seconds = nanoseconds.map(text::seconds);
    let signer = key.map(|key| key.public().to_string());
    if args.json {
        text::print(&text::json(&json!({
            "size": size,
            "pages": pages,
            "from": { "at": instructions[0], "seconds": seconds[0] },
            "to": { "at": instructions[1], "seconds": seconds[1] },
            "verified": verified,
            "signer": signer,
        })));
    } else {
        let [first, last] = instructions.map(text::count);
        let [from, to] = seconds;
        text::note(&format!(
            "packed instructions {first} to {last} ({from:.3} s to {to:.3} s) and {} pages in {}{}",
            text::count(pages),
            text::size(size),
            signer.map_or(String::new(), |signer| format!(", signed by {signer}")),
        ));
    }
    limits.extend(
        Limit::take_reached()
            .into_iter()
            .map(|limit| Exceeded(limit).to_string()),
    );
    for limit in limits {
        text::note(&format!(
            "the pack may lack what lies beyond a limit: {limit}"
        ));
    }
    if !verified {
        text::note(
            "the trace diverges or is incomplete there, and so is the pack; `reprise replay` says where",
        );
    }
    Ok(if verified {
        Status::SUCCESS
    } else {
        Status::NOT_REPLAYED
    })
}
