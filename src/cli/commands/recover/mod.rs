//! `reprise recover`

mod feed;
mod repair;
mod show;
mod vet;

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use repair::Actions;
use reprise_net::Hold;
use reprise_recorder::{Progress, Streams};
use reprise_recovery::{Plan, REQUESTS};
use reprise_replayer::At;
use reprise_schema::Ending;
pub use show::RecoverySummary;
use vet::{Growing, Report};

use super::diagnose::{self, Investigation};
use crate::cli::args::NetworkArgs;
use crate::cli::confine::SocketAccess;
use crate::cli::print;
use crate::handle::Reprise;
use crate::output::{Inputs, Output};
use crate::record::{BranchOptions, ending};
use crate::status::Status;
use crate::{text, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    diagnosis: diagnose::Args,
    /// The trace to record the recovered service in. Without it, the plan is only printed
    #[arg(short, long, value_name = "FILE")]
    output: Option<std::path::PathBuf>,
    /// Replace the output file if it exists
    #[arg(long, requires = "output")]
    force: bool,
    /// End the new recording after this long
    #[arg(long, value_name = "SECONDS", value_parser = units::time, requires = "output")]
    timeout: Option<Duration>,
    #[command(flatten)]
    network: NetworkArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let reprise = args.diagnosis.emulation.open()?;
    let output = args.output.clone().map(|path| Output {
        path,
        force: args.force,
    });
    output.iter().try_for_each(|output| {
        output
            .check(&Inputs::of([&args.diagnosis.trace, &args.diagnosis.model]).and_stdout_if(true))
    })?;
    ensure!(
        !output.as_ref().is_some_and(Output::is_stream),
        "the new recording is read back to be vetted, so -o must name a file"
    );
    let mut actions = Actions::default();
    let investigation = Investigation::open(
        &args.diagnosis,
        &reprise,
        &[REQUESTS],
        |sandbox, model| match &output {
            // It keeps its system calls, since it has yet to publish ports and connect to them.
            Some(output) => {
                actions = Actions::assemble(model, reprise.store());
                sandbox
                    .read(actions.files())
                    .network(&args.network.options())
                    .output(output)
                    .enter_files();
            }
            None => sandbox.enter(SocketAccess::None),
        },
    )?;
    let diagnosis = investigation.diagnose()?;
    let cannot = || format!("cannot recover {}", args.diagnosis.trace.display());
    ensure!(
        !investigation.evidence.has_reached_limit,
        "{}: a limit was reached, so a plan could lose work",
        cannot()
    );
    ensure!(
        !investigation.has_diverged,
        "{}: not all of it replays, so a plan could lose work",
        cannot()
    );
    let plan = Plan::new(&diagnosis, &investigation.evidence, &investigation.trace)
        .map_err(Error::msg)
        .with_context(cannot)?;
    show::show(&investigation, &diagnosis, &plan, args.diagnosis.json);
    investigation.save_trust(&diagnosis, &[])?;
    ensure!(
        plan.obstacles.is_empty(),
        show::list(&cannot(), &plan.obstacles)
    );
    let Some(output) = output else {
        return Ok(Status::SUCCESS);
    };
    let status =
        go_live(&args, &reprise, &investigation, &plan, &actions, &output).with_context(cannot)?;
    let restored = Vec::from_iter(plan.remedy.restore.iter().map(|&(name, ..)| name));
    investigation
        .save_trust(&diagnosis, &restored)
        .with_context(cannot)?;
    Ok(status)
}

/// Records a branch from the plan's position, while another thread carries out the plan and vets
/// the result. Clients are let in only if all of that succeeds.
fn go_live(
    args: &Args,
    reprise: &Reprise,
    investigation: &Investigation,
    plan: &Plan,
    actions: &Actions,
    output: &Output,
) -> Result<Status> {
    let network = args.network.options();
    ensure!(
        network.tap.is_none() || plan.dialogues.is_empty(),
        "requests cannot be resent through a TAP device; give --publish instead"
    );
    let fed_ports = BTreeSet::from_iter(plan.dialogues.iter().map(|it| it.session.port));
    let network = network.open_with(Some(Hold {
        private_ports: Vec::from_iter(fed_ports),
        stale: plan.stale.clone(),
    }))?;
    let gate = network.gate();
    let private_ports = network.private().to_vec();
    let published_ports = network.published().to_vec();
    let options = BranchOptions {
        timeout: args.timeout,
        ..BranchOptions::default()
    };
    let at = At::Count(plan.at);
    let recording = reprise.set_up_branch(&investigation.trace, at, output, &options, network)?;

    // The plan has standard output.
    let mut streams = Streams::without_input(
        text::Escaping::new(io::stderr()),
        text::Escaping::new(io::stderr()),
    );
    streams
        .watch_signals()
        .context("cannot watch for signals")?;
    streams
        .accept_execs(&output.path)
        .context("cannot reach the new recording")?;
    let stop = streams.interrupter();
    let path = output.path.display();
    let has_ended = &AtomicBool::new(false);
    let (reporter, reports) = mpsc::channel();
    let store = reprise.store().clone();
    let vetting = &investigation.behavior;
    let carry_out = move || {
        repair::apply(&plan.remedy, actions, &output.path)?;
        feed::feed(plan, &private_ports)?;
        let should_cancel = |_| has_ended.load(Ordering::Relaxed);
        let reprise = Reprise::with_store(store)
            .with_backend(args.diagnosis.emulation.backend())
            .cancel_when(&should_cancel);
        let growing = Growing {
            path: &output.path,
            reports,
            has_ended,
        };
        growing.vet(&reprise, vetting)
    };
    let repair = || {
        carry_out().inspect_err(|_| stop())?;
        gate.open();
        for port in &published_ports {
            print::note(&port.to_string());
        }
        print::note(&format!(
            "recovered; the service is live, and {path} is being recorded"
        ));
        anyhow::Ok(())
    };
    let watcher = move |progress: &Progress| _ = reporter.send(Report::of(progress));
    let (recorded, repaired) = std::thread::scope(|scope| {
        let repairer = scope.spawn(repair);
        // The recording closes its sockets as it ends, so the other thread ends too.
        let recorded = recording.run_watched(streams, Some(watcher));
        has_ended.store(true, Ordering::Relaxed);
        (recorded, repairer.join().expect("repairing does not panic"))
    });

    let outcome = recorded?.outcome;
    let (status, message) = ending::describe(&outcome);
    let was_stopped = matches!(outcome.ending, Ending::TimedOut | Ending::Interrupted);
    if let Some(message) = message.filter(|_| repaired.is_ok() || !was_stopped) {
        print::note(&message);
    }
    repaired.with_context(|| {
        format!("the recovery in {path} is incomplete, so no client was let in")
    })?;
    Ok(if was_stopped { Status::SUCCESS } else { status })
}
