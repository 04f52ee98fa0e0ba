//! `reprise worker`

use std::num::NonZero;
use std::process::Command;

use anyhow::Result;
use reprise_emulator::Backend;
use reprise_event::{Outcome, VetterPool};
use reprise_queue::{Access, Cluster, Worker};
use reprise_store::Store;

use super::{halt_on_signals, threads};
use crate::cli::confine::{Sandbox, SocketAccess};
use crate::cli::print;
use crate::status::Status;

#[derive(clap::Args)]
#[command(mut_arg("queue", |queue| queue.required_unless_present("helper")))]
pub struct Args {
    /// How many traces to replay at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<u16>>,
    /// Replay for the worker that started this process
    #[arg(long, hide = true)]
    helper: bool,
    #[command(flatten)]
    access: Access,
}

pub fn run(args: Args) -> Result<Status> {
    let pool = VetterPool::new(Store::open_default()?, Backend::Jit);
    if args.helper {
        Sandbox::new(&pool.store)
            .any_image()
            .enter(SocketAccess::None);
        reprise_queue::run_subprocess(&pool, crate::passes::all())?;
        return Ok(Status::SUCCESS);
    }
    let cluster = Cluster::connect(&args.access, &pool.halt, print::note)?;
    halt_on_signals(&pool.halt)?;
    let helper = || {
        // Unlike the program's path, this outlasts an upgrade.
        let mut command = Command::new("/proc/self/exe");
        command.args(["worker", "--helper"]);
        command
    };
    let done = |trace, outcome: &Outcome| {
        print::note(&format!(
            "{trace:.12}: {}",
            outcome.reason.as_deref().unwrap_or("vetted")
        ));
    };
    Worker {
        cluster,
        store: pool.store,
        helper: &helper,
        done: &done,
    }
    .serve(threads(args.jobs))?;
    Ok(Status::SUCCESS)
}
