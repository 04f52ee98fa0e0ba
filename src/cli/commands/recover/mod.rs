//! `reprise recover`

mod repair;
mod show;

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use repair::Actions;
use reprise_recorder::Streams;
use reprise_recovery::{Plan, REQUESTS};
use reprise_replayer::At;
use reprise_schema::Ending;
pub use show::RecoverySummary;

use super::diagnose::{self, Investigation};
use crate::cli::args::NetworkArgs;
use crate::cli::confine::SocketAccess;
use crate::cli::print;
use crate::handle::Reprise;
use crate::output::{Inputs, Output};
use crate::record::{BranchOptions, ending};
use crate::status::Status;
use crate::trace::Trace;
use crate::{text, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    diagnosis: diagnose::Args,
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
    let plan = Plan::new(&diagnosis, &investigation.evidence)
        .map_err(Error::msg)
        .with_context(cannot)?;
    show::show(&investigation, &diagnosis, &plan, args.diagnosis.json);
    investigation.save_trust(&diagnosis, &[])?;
    let Some(output) = output else {
        return Ok(Status::SUCCESS);
    };
    let status = go_live(
        &args,
        &reprise,
        &investigation.trace,
        &plan,
        &actions,
        &output,
    )
    .with_context(cannot)?;
    let restored = Vec::from_iter(plan.restore.iter().map(|&(name, ..)| name));
    investigation
        .save_trust(&diagnosis, &restored)
        .with_context(cannot)?;
    Ok(status)
}

/// Records a branch from the plan's position, while another thread carries out the plan. It fails
/// unless all of the plan was carried out.
fn go_live(
    args: &Args,
    reprise: &Reprise,
    trace: &Trace,
    plan: &Plan,
    actions: &Actions,
    output: &Output,
) -> Result<Status> {
    // After the user's ports come ours, through which the requests are fed again.
    let mut network = args.network.options();
    ensure!(
        network.tap.is_none() || plan.requests.is_empty(),
        "requests cannot be fed again through a TAP device; give --publish instead"
    );
    let user_port_count = network.publish.len();
    for port in BTreeSet::from_iter(plan.requests.iter().map(|it| it.port)) {
        let publish = format!("0:{port}/tcp").parse().map_err(Error::msg)?;
        network.publish.push(publish);
    }
    let options = BranchOptions {
        timeout: args.timeout,
        ..BranchOptions::default()
    };
    let at = At::Count(plan.at);
    let recording = reprise.set_up_branch(trace, at, output, &options, network.open()?)?;
    let ports = recording.ports().to_vec();
    let (user_ports, our_ports) = ports.split_at(user_port_count);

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
    let repair = || {
        repair::carry_out(plan, actions, &output.path, our_ports).inspect_err(|_| stop())?;
        for port in user_ports {
            print::note(&port.to_string());
        }
        print::note(&format!(
            "recovered; the service is live, and {path} is being recorded"
        ));
        anyhow::Ok(())
    };
    let (recorded, repaired) = std::thread::scope(|scope| {
        let repairer = scope.spawn(repair);
        // The recording closes its sockets as it ends, so the other thread ends too.
        let recorded = recording.run(streams);
        (recorded, repairer.join().expect("repairing does not panic"))
    });

    let outcome = recorded?.outcome;
    let (status, message) = ending::describe(&outcome);
    let was_stopped = matches!(outcome.ending, Ending::TimedOut | Ending::Interrupted);
    if let Some(message) = message.filter(|_| repaired.is_ok() || !was_stopped) {
        print::note(&message);
    }
    repaired.with_context(|| format!("{path} holds a recovery that is not complete"))?;
    Ok(if was_stopped { Status::SUCCESS } else { status })
}
