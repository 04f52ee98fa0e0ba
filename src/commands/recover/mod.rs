//! `reprise recover`

mod mend;
mod show;

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use reprise_recorder::{Branch, Streams, World};
use reprise_recovery::{Plan, REQUESTS};
use reprise_replayer::At;
use reprise_schema::{Ending, Trace};
use reprise_store::Store;

use super::branch;
use super::diagnose::{self, Case};
use super::record::{ending, network};
use crate::confine::Reach;
use crate::output::{Inputs, Output};
use crate::{Status, text, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    case: diagnose::Args,
    /// The new recording. Without it, the plan is only printed
    #[arg(short, long, value_name = "FILE")]
    output: Option<std::path::PathBuf>,
    /// Replace it if it exists
    #[arg(long, requires = "output")]
    force: bool,
    /// End the new recording after this long
    #[arg(long, value_name = "SECONDS", value_parser = units::time, requires = "output")]
    timeout: Option<Duration>,
    #[command(flatten)]
    network: network::Options,
}

pub fn run(args: Args) -> Result<Status> {
    let store = Store::open_default()?;
    let output = args.output.clone().map(|path| Output {
        path,
        force: args.force,
    });
    output.iter().try_for_each(|output| {
        output.check(&Inputs::of([&args.case.trace, &args.case.model]).and_stdout_if(true))
    })?;
    let case = Case::open(
        &args.case,
        &store,
        &[REQUESTS],
        |sandbox, model| match &output {
            // It has yet to publish its ports, and is then a client of them.
            Some(output) => {
                mend::allow(sandbox, model, &output.path);
                args.network.allow_opening(sandbox);
                sandbox.output(output).enter_files();
            }
            None => sandbox.enter(Reach::Files),
        },
    )?;
    let diagnosis = case.diagnose()?;
    let cannot = || format!("cannot recover {}", args.case.trace.display());
    ensure!(
        !case.evidence.has_reached_limit,
        "{}: a limit was reached, so a plan could lose work",
        cannot()
    );
    let plan = Plan::new(&diagnosis, &case.evidence)
        .map_err(Error::msg)
        .with_context(cannot)?;
    show::show(&case, &diagnosis, &plan, args.case.json);
    case.remember(&diagnosis, &[])?;
    let Some(output) = output else {
        return Ok(Status::SUCCESS);
    };
    let restored = Vec::from_iter(plan.restore.iter().map(|&(name, ..)| name));
    carry_out(&args, &store, &case.trace, &plan, &output, || {
        case.remember(&diagnosis, &restored)
    })
    .with_context(cannot)
}

fn carry_out(
    args: &Args,
    store: &Store,
    trace: &Trace,
    plan: &Plan,
    output: &Output,
    mended: impl FnOnce() -> Result<()>,
) -> Result<Status> {
    let backend = args.case.emulation.backend();
    let ports = BTreeSet::from_iter(plan.requests.iter().map(|it| it.port));
    let network = args.network.open_with(&ports)?;
    let (wanted, ours) = network
        .published()
        .split_at(network.published().len() - ports.len());
    let wanted = wanted.to_vec();
    let ours = ours.to_vec();

    let (recorder, branch) = branch::prepare(
        store,
        backend,
        (&args.case.trace, trace),
        At::Count(plan.at),
        &[],
    )?;
    let branch = Branch {
        timeout: args.timeout,
        ..branch
    };
    // The plan has standard output.
    let mut streams = Streams::without_input(
        text::Harmless::new(io::stderr()),
        text::Harmless::new(io::stderr()),
    );
    streams
        .watch_signals()
        .context("cannot watch for signals")?;
    let file = output.create()?;
    streams
        .accept_execs(&output.path)
        .context("cannot reach the new recording")?;
    let stop = streams.interrupter();
    let steps = mend::Steps::of(plan, &ours);

    let (outcome, done) = std::thread::scope(|scope| {
        let mender = scope.spawn(|| {
            let done = steps.take(&output.path).inspect_err(|_| stop());
            if done.is_ok() {
                wanted.iter().for_each(|port| text::note(&port.to_string()));
                text::note(&format!(
                    "recovered; the service is live, and {} is being recorded",
                    output.path.display()
                ));
            }
            done
        });
        // With the world go its sockets, so the other thread ends too.
        let outcome = recorder.branch(branch, &mut World::new(streams, network), file);
        (outcome, mender.join().expect("mending does not panic"))
    });
    let outcome = outcome?;
    let (status, message) = ending::judge(&outcome);
    let asked = matches!(outcome.ending, Ending::TimedOut | Ending::Interrupted);
    message
        .iter()
        .filter(|_| done.is_ok() || !asked)
        .for_each(|message| text::note(message));
    done.with_context(|| {
        format!(
            "{} holds a recovery that is not complete",
            output.path.display()
        )
    })
    .and_then(|()| mended())?;
    Ok(if asked { Status::SUCCESS } else { status })
}
