//! `reprise diff`

use std::path::PathBuf;

use anyhow::Result;
use reprise_evidence::diff::{CodeRange, Difference, Side};

use crate::cli::args::Emulation;
use crate::cli::confine::{Sandbox, SocketAccess};
use crate::cli::print;
use crate::diff::DiffOptions;
use crate::status::Status;
use crate::text;
use crate::trace::Trace;

/// How many items of each list are printed for people.
const SHOWN: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// One run, usually the good one
    #[arg(value_name = "TRACE")]
    first: PathBuf,
    /// The run to compare it with
    #[arg(value_name = "TRACE")]
    second: PathBuf,
    /// Compare only the processes and threads with these IDs or names
    #[arg(short, long, value_name = "PID|NAME,...", value_delimiter = ',')]
    process: Vec<String>,
    /// Compare the branches in shared libraries too
    #[arg(long)]
    libraries: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    emulation: Emulation,
}

pub fn run(args: Args) -> Result<Status> {
    let reprise = args.emulation.open()?;
    Sandbox::new(reprise.store())
        .traces([&args.first, &args.second])
        .enter(SocketAccess::None);
    let first = Trace::open(&args.first)?;
    let second = Trace::open(&args.second)?;
    let options = DiffOptions {
        processes: args.process,
        libraries: args.libraries,
    };
    let difference = reprise.diff(&first, &second, &options)?;
    match args.json {
        true => print::line(&text::json(&difference)),
        false => show(
            &difference,
            [args.first, args.second].map(|path| path.display().to_string()),
        ),
    }
    difference
        .limits
        .iter()
        .for_each(|limit| print::note(limit));
    if !difference.verified {
        print::note(
            "a trace diverges or is incomplete, so only what replayed is compared; \
             `reprise replay` says where",
        );
    }
    if !difference.verified || !difference.limits.is_empty() {
        return Ok(Status::NOT_REPLAYED);
    }
    if difference.same && !args.libraries {
        print::note("branches in shared libraries were not compared; add --libraries for those");
    }
    Ok(if difference.same {
        Status::SUCCESS
    } else {
        Status::ALERT
    })
}

fn show(difference: &Difference, names: [String; 2]) {
    let say = |line: String| print::line(&text::line(&line));
    let width = names
        .iter()
        .map(|name| name.chars().count())
        .max()
        .unwrap_or(0);
    for parting in &difference.partings {
        let what = if parting.kind == "branch" {
            "Control flow differs"
        } else {
            "System calls differ"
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
            let position = at
                .zip(location.as_ref())
                .map_or(String::new(), |(at, location)| {
                    format!(" at {at}: {location}")
                });
            say(format!(
                "  {name:width$}  thread {}{position} {does}",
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
