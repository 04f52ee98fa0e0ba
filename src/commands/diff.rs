//! `reprise diff`

use std::path::PathBuf;

use anyhow::{Context, Result};
use reprise_evidence::diff::{CodeRange, Difference, Scope, Side, diff};
use reprise_pass::{Analyzer, Kernels};
use reprise_replayer::Progress;
use reprise_store::Store;

use super::{Emulation, open_trace};
use crate::confine::{Reach, Sandbox};
use crate::{Status, text};

/// Of each list, so much is printed for people.
const SHOWN: usize = 12;

#[derive(clap::Parser)]
pub struct Args {
    #[arg(value_name = "TRACE")]
    first: PathBuf,
    #[arg(value_name = "TRACE")]
    second: PathBuf,
    #[command(flatten)]
    scope: Scope,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    emulation: Emulation,
}

pub fn compare(args: &Args, gives_up: &dyn Fn(Progress) -> bool) -> Result<Difference> {
    let store = Store::open_default()?;
    let kernels = Kernels::default();
    let mut analyzer =
        Analyzer::new(&store, &kernels, args.emulation.backend()).giving_up(gives_up);
    diff(
        &mut analyzer,
        [&open_trace(&args.first)?, &open_trace(&args.second)?],
        &args.scope,
    )
    .with_context(|| {
        format!(
            "cannot compare {} with {}",
            args.first.display(),
            args.second.display()
        )
    })
}

pub fn run(args: Args) -> Result<Status> {
    Sandbox::new(&Store::open_default()?)
        .traces([&args.first, &args.second])
        .enter(Reach::Files);
    let difference = compare(&args, &|_| false)?;
    match args.json {
        true => text::print(&text::json(&difference)),
        false => show(
            &difference,
            [args.first, args.second].map(|path| path.display().to_string()),
        ),
    }
    difference.limits.iter().for_each(|limit| text::note(limit));
    if !difference.verified {
        text::note(
            "a trace diverges or is incomplete, so only what replayed is compared; `reprise replay` says where",
        );
    }
    if !difference.verified || !difference.limits.is_empty() {
        return Ok(Status::NOT_REPLAYED);
    }
    Ok(if difference.same {
        Status::SUCCESS
    } else {
        Status::ALERT
    })
}

fn show(difference: &Difference, names: [String; 2]) {
    let say = |line: String| text::print(&text::line(&line));
    let width = names
        .iter()
        .map(|name| name.chars().count())
        .max()
        .unwrap_or(0);
    for parting in &difference.partings {
        let what = if parting.kind == "branch" {
            "Control flow parts"
        } else {
            "System calls part"
        };
        say(format!("{what} in {}:", parting.sides[0].thread.comm));
        for (
            name,
            Side {
                thread,
                at,
                location,
                does,
                ..
            },
        ) in names.iter().zip(&parting.sides)
        {
            let place = at
                .zip(location.as_ref())
                .map_or(String::new(), |(at, location)| {
                    format!(" at {at}: {location}")
                });
            say(format!(
                "  {name:width$}  thread {}{place} {does}",
                thread.tid
            ));
        }
    }
    for ((name, threads), code) in names.iter().zip(&difference.unpaired).zip(&difference.only) {
        let functions = code.chunk_by(|one, other| {
            one.symbol.is_some() && (&one.file, &one.symbol) == (&other.file, &other.symbol)
        });
        let function = |parts: &[CodeRange]| {
            let bytes = parts.iter().map(|it| it.bytes).sum::<u64>();
            format!("{}, for {}", parts[0].location, text::size(bytes))
        };
        let threads = threads
            .iter()
            .map(|thread| format!("{} {}", thread.comm, thread.tid));
        for (what, items) in [
            ("Threads", Vec::from_iter(threads)),
            ("Code", functions.map(function).collect()),
        ] {
            let heading = (!items.is_empty()).then(|| format!("{what} that only {name} ran:"));
            let more = (items.len() > SHOWN)
                .then(|| format!("  and {} more, which --json lists", items.len() - SHOWN));
            heading
                .into_iter()
                .chain(items.iter().take(SHOWN).map(|item| format!("  {item}")))
                .chain(more)
                .for_each(say);
        }
    }
    let Difference {
        threads, differing, ..
    } = *difference;
    match difference.same {
        true => say(format!(
            "No difference in {threads} thread{}",
            if threads == 1 { "" } else { "s" }
        )),
        false => say(format!("Threads that differ: {differing} of {threads}")),
    }
}
