//! `reprise pack`

use std::path::PathBuf;

use anyhow::{Context, Result};
use reprise_evidence::{Bookmarks, PrivateKey};
use reprise_replayer::At;

use crate::cli::args::Emulation;
use crate::cli::confine::{Sandbox, SocketAccess};
use crate::cli::print;
use crate::output::{Inputs, Output};
use crate::pack::{PackOptions, PackSummary};
use crate::status::Status;
use crate::text;
use crate::trace::Trace;

#[derive(clap::Args)]
#[command(
    after_help = "A pack holds whatever secrets the guest saw or had in the memory that it used."
)]
pub struct Args {
    /// The trace to pack
    trace: PathBuf,
    #[command(flatten)]
    output: Output,
    /// Start at this position (a count of instructions), or at a time since the start, such as 90s
    #[arg(long, value_name = "AT")]
    from: Option<At>,
    /// End at this position or time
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
    let reprise = args.emulation.open()?;
    let read = |path| {
        PrivateKey::read(path).with_context(|| format!("cannot sign with {}", path.display()))
    };
    let key = args.sign.as_deref().map(read).transpose()?;
    let bookmarks = Bookmarks::path_for(&args.trace);
    args.output.check(
        &Inputs::of([&args.trace, &bookmarks].into_iter().chain(&args.sign))
            .and_stdout_if(args.json),
    )?;
    Sandbox::new(reprise.store())
        .traces([&args.trace])
        .read([&bookmarks])
        .output(&args.output)
        .enter(SocketAccess::None);
    let trace = Trace::open(&args.trace)?;
    let options = PackOptions {
        from: args.from,
        to: args.to,
        key,
    };
    let packed = reprise.pack(&trace, &args.output, &options)?;

    if args.json {
        print::json(&packed);
    } else {
        print::note(&describe(&packed));
    }
    for limit in &packed.limits {
        print::note(&format!(
            "the pack may be missing data because a limit was reached: {limit}"
        ));
    }
    if packed.verified {
        return Ok(Status::SUCCESS);
    }
    print::note(
        "the trace diverges or is incomplete in the packed range, so the pack is too; `reprise \
         replay` says where",
    );
    Ok(Status::NOT_REPLAYED)
}

fn describe(packed: &PackSummary) -> String {
    let signer = packed.signer.as_ref();
    format!(
        "packed instructions {} to {} ({:.3} s to {:.3} s) and {} pages in {}{}",
        text::count(packed.from.at),
        text::count(packed.to.at),
        packed.from.seconds,
        packed.to.seconds,
        text::count(packed.pages),
        text::size(packed.size),
        signer.map_or(String::new(), |signer| format!(", signed by {signer}")),
    )
}
