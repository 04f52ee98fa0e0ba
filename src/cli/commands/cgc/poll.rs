//! `reprise cgc poll`

mod report;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, bail};
pub use report::PollResult;
use report::{Report, Style};
use reprise_cgc::poll::{Poll, Transcript};
use reprise_cgc::{CgcError, Outcome, Pov, SessionRunner, Setup, random_seed};
use reprise_decree::Seed;
use reprise_store::Store;

use super::traces::Traces;
use super::{Peer, SessionArgs, explain};
use crate::cli::commands::files_with_extension;
use crate::cli::confine::Sandbox;
use crate::output::Output;
use crate::status::Status;

/// How long a set may take to end after its poll. Many services spin at the end of their input.
const EXIT_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Polls, or directories of *.xml files
    #[arg(long, alias = "xml_dir", value_name = "FILE_OR_DIR", num_args = 1.., required = true)]
    xml: Vec<PathBuf>,
    #[command(flatten)]
    traces: Traces,
    /// How many polls to play at once [default: one for each core]
    #[arg(short, long, alias = "concurrent", value_name = "N")]
    jobs: Option<NonZero<u16>>,
    /// Pass only if the challenge set crashes, as the qualifier required of a PoV
    #[arg(long, alias = "should_core")]
    should_core: bool,
    /// Exit with status 0 even if polls fail
    #[arg(long, alias = "failure_ok")]
    failure_ok: bool,
    /// Invert each seed's bits, to see whether a poll depends on it
    #[arg(long, alias = "cb_seed_munge")]
    seed_munge: bool,
    /// Set both --max-transmit and --max-receive
    #[arg(long, alias = "max_send", value_name = "N")]
    #[arg(conflicts_with_all = ["max_transmit", "max_receive"])]
    max_send: Option<u32>,
    /// Accepted for scripts that were written for cb-test. The seed is always sent
    #[arg(long = "negotiate_seed", hide = true)]
    _negotiate_seed: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    session: SessionArgs,
}

/// A poll that has been played to its end.
struct Played {
    cbid: String,
    setup: Setup,
    transcript: Transcript,
    outcome: Outcome,
    /// Why it passed, or why it failed.
    verdict: Result<String, String>,
    trace: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<Status> {
    let polls = files_with_extension(&args.xml, "xml")?;
    let store = Store::open_default()?;
    let mut setup = args.session.setup(&store)?;
    if let Some(limit) = args.max_send {
        setup.max_transmit = limit;
        setup.max_receive = limit;
    }
    let mut sandbox = Sandbox::new(&store);
    sandbox
        .read(&polls)
        .images(setup.challenges.iter().map(|program| program.archive));
    let traces = args
        .traces
        .plan(&polls, &args.session.inputs(&polls), &mut sandbox)?;
    let peer = if args.should_core {
        Peer::Hostile
    } else {
        Peer::Polls
    };
    let guest = args.session.host.boot(&store, peer, &mut sandbox)?;
    let report = Mutex::new(Report::new(args.style));
    guest.run_sessions(&store, args.jobs, polls.len(), |runner, index| {
        let path = &polls[index];
        let played = load(path).and_then(|poll| {
            let played = play(&args, runner, setup.clone(), poll, path, traces.get(index));
            played.with_context(|| format!("cannot play {}", path.display()))
        });
        report
            .lock()
            .expect("printing does not panic")
            .add(index, path, played);
    })?;
    let status = report
        .into_inner()
        .expect("printing does not panic")
        .finish();
    Ok(if args.failure_ok && status == Status::ALERT {
        Status::SUCCESS
    } else {
        status
    })
}

fn load(path: &Path) -> Result<Poll> {
    match Pov::load(path) {
        Ok(Pov::Script(poll)) if poll.claim.is_none() => Ok(poll),
        Ok(_) => bail!(
            "{} is a PoV that negotiates; give it to `reprise cgc throw`",
            path.display()
        ),
        Err(CgcError::Script(_, error)) => bail!("{}: {error}", path.display()),
        Err(error) => Err(error.into()),
    }
}

fn play(
    args: &Args,
    runner: &mut SessionRunner,
    mut setup: Setup,
    poll: Poll,
    path: &Path,
    trace: Option<&Output>,
) -> Result<Played> {
    let Seed(seed) = poll
        .seed
        .map(Seed)
        .or(args.session.seed)
        .map_or_else(random_seed, Ok)?;
    setup.seed = Seed(if args.seed_munge {
        seed.map(|byte| !byte)
    } else {
        seed
    });
    setup.metadata.push((
        "poll".into(),
        path.file_name().unwrap_or_default().display().to_string(),
    ));

    let file = trace
        .map(Output::create)
        .transpose()
        .context("cannot start its trace")?;
    let mut session = runner.start(&setup, file).map_err(explain)?;
    let transcript = poll.play(&mut session);
    let outcome = session
        .settle(if args.should_core {
            Duration::MAX
        } else {
            EXIT_TIMEOUT
        })
        .map_err(explain)?;
    let verdict = judge(&transcript, outcome, args.should_core);
    session.note("result", &report::verdict(&verdict));
    let outcome = session.finish(Duration::ZERO).map_err(explain)?;
    Ok(Played {
        cbid: poll.cbid,
        setup,
        transcript,
        outcome,
        verdict,
        trace: trace.map(|trace| trace.path.clone()),
    })
}

/// As with cb-test, a crash fails a poll whose every step passed.
fn judge(transcript: &Transcript, outcome: &Outcome, should_core: bool) -> Result<String, String> {
    match (outcome.crash(), &outcome.blocked) {
        (Some((_, crash)), _) if should_core && crash.is_proof() => {
            Ok(format!("process cored as expected: it {crash}"))
        }
        (Some((_, crash)), _) if should_core => {
            Err(format!("process {crash}, which proves nothing"))
        }
        (Some((_, crash)), _) => Err(format!("process cored: it {crash}")),
        (None, _) if should_core => Err("process did not core".into()),
        (None, _) if transcript.failed() == 0 => Ok("poll passed".into()),
        (None, Some(rule)) => Err(format!("poll blocked by the IDS rule \"{rule}\"")),
        (None, None) if outcome.timed_out() => Err("process timed out".into()),
        (None, None) => Err("poll failed".into()),
    }
}
