//! `reprise doctor`

mod thorough;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use reprise_emulator::{Backend, host};
use reprise_guest::System;
use reprise_pc::cpu::Vendor;
use reprise_recorder::Guest;
use reprise_schema::{Engine, ImageId};
use reprise_store::Store;
use schemars::JsonSchema;
use serde::Serialize;
use thorough::Findings;

use crate::cli::confine;
use crate::cli::print;
use crate::handle::Reprise;
use crate::output::{Inputs, Output, may_write};
use crate::record::{MachineOptions, engine};
use crate::status::Status;

#[derive(clap::Args)]
pub struct Args {
    /// Also record and replay every workload on this host's KVM, time it, and write a report
    #[arg(long)]
    thorough: bool,
    /// Where to write that report [default: reprise-doctor.json]
    #[arg(short, long, value_name = "FILE", requires = "thorough")]
    output: Option<PathBuf>,
    /// Replace the report if it exists
    #[arg(long, requires = "thorough")]
    force: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// What this host can do.
#[derive(Serialize, JsonSchema)]
pub struct HostSummary {
    /// The engine that `auto` chooses: `kvm` or `emu`.
    #[schemars(with = "String")]
    engine: Engine,
    /// Why it does.
    reason: String,
    vendor: String,
    /// The level of CPU that a guest gets on that engine.
    guest_cpu: String,
    /// The CPU's undefined behaviours that no known rule describes.
    misfits: Vec<&'static str>,
    /// What hostile code can do on this engine that cannot be recorded.
    gaps: &'static [&'static str],
    /// The version of Landlock, if the kernel has it.
    landlock: Option<u32>,
    /// The store's folder.
    store: String,
    /// The default kernel, once it has been fetched.
    kernel: Option<String>,
    /// The hash of the default guest's snapshot, once it has been booted.
    #[schemars(with = "Option<String>")]
    snapshot: Option<ImageId>,
    /// What would keep a first recording from working.
    problems: Vec<String>,
    /// Only with `--thorough`.
    #[serde(skip_serializing_if = "Option::is_none")]
    thorough: Option<Findings>,
}

/// What hostile code can do to a recording on this engine. Replay reports it as an alert.
fn gaps(engine: Engine, vendor: Vendor) -> &'static [&'static str] {
    const KERNEL: &str = "RDTSC in code that is injected into the guest's kernel";
    const HIDDEN: &str = "instructions that this CPU has and the guest's lacks, in any process";
    match (engine, vendor) {
        (Engine::Emu, _) => &[],
        (Engine::Kvm, Vendor::Intel) => &[KERNEL, HIDDEN],
        (Engine::Kvm, Vendor::Amd) => &[
            KERNEL,
            HIDDEN,
            "RDRAND, RDSEED and RDPID in any process",
            "FNSTENV and FNSAVE after an exit",
        ],
    }
}

fn confinement(landlock: Option<u32>) -> String {
    let exposed = "so a guest that broke out could read and write all of your files";
    match landlock {
        _ if !confine::is_wanted() => {
            format!("not confined, since REPRISE_CONFINE is off, {exposed}")
        }
        Some(version) => {
            format!(
                "each command can reach only the files that it needs (Landlock version {version})"
            )
        }
        None => format!(
            "not confined, since this kernel lacks Landlock, {exposed}; \
             use Linux 5.13 or later with landlock in `lsm=`"
        ),
    }
}

fn problems(store: &Store) -> Result<Vec<String>> {
    let read_only = (!may_write(store.root()))
        .then(|| "you may not write to the store; set REPRISE_HOME to a directory of yours".into());
    let no_kernel = System::why_no_kernel(store)?.map(|why| {
        format!("there is no apt to fetch a kernel. {why}. Install one, or give --kernel")
    });
    Ok(read_only.into_iter().chain(no_kernel).collect())
}

pub fn run(args: Args) -> Result<Status> {
    let report = args.thorough.then(|| Output {
        path: args.output.unwrap_or("reprise-doctor.json".into()),
        force: args.force,
    });
    if let Some(report) = &report {
        report.check(&Inputs::default().and_stdout_if(true))?;
    }
    let reprise = Reprise::open()?.on_progress(&print::note);
    let store = reprise.store();
    let fetch = || reprise.guest(&MachineOptions::default());
    let (engine, reason) = engine::choose(store, fetch, true, &print::note)?;
    let findings = match report {
        Some(_) => Some(Findings::gather(store, &fetch()?)?),
        None => None,
    };
    let guest = System::stored(store)?.map(Guest::new);
    let recorder = engine::recorder(store, engine, Backend::Jit);
    let snapshot = match &guest {
        Some(guest) => recorder.stored_snapshot(guest)?,
        None => None,
    };
    let measured = host::measurement();
    let vendor = measured.profile.vendor;
    let mut misfits = [&measured.misfits[..], &host::inexact_strings()].concat();
    misfits.extend(measured.has_mixed_cores.then_some("two kinds of core"));
    let mut summary = HostSummary {
        engine,
        reason,
        vendor: vendor.to_string(),
        guest_cpu: recorder.highest_level().to_string(),
        misfits,
        gaps: gaps(engine, vendor),
        landlock: confine::landlock_version(),
        store: store.root().to_string_lossy().into(),
        kernel: guest.map(|guest| guest.system.kernel_name),
        snapshot,
        problems: problems(store)?,
        thorough: findings,
    };
    if args.json {
        print::json(&summary);
    } else {
        print_summary(&summary);
    }

    if let Some(report) = &report {
        // The report is for strangers, and the path names the user.
        summary.store.clear();
        let json = serde_json::to_string_pretty(&summary)?;
        report.write(|mut file| writeln!(file, "{json}").context("cannot write the report"))?;
        let path = report.path.display();
        print::note(&format!("wrote {path}, to attach to a bug report"));
    }
    Ok(summary.thorough.map_or(Status::SUCCESS, |it| it.status()))
}

fn print_summary(summary: &HostSummary) {
    let HostSummary {
        engine,
        reason,
        vendor,
        gaps,
        ..
    } = summary;
    let fit = match &summary.misfits[..] {
        [] => "all of its undefined behaviour matches known rules".into(),
        misfits => format!("no known rule describes its {}", misfits.join(", ")),
    };
    let unfetched = "none yet; the first recording fetches a kernel and busybox with apt, \
        or else uses this host's kernel and tools (no root needed)";
    let mut rows = vec![
        ("engine", format!("{engine}: {reason}")),
        ("cpu", format!("{vendor}; {fit}")),
        ("guest cpu", summary.guest_cpu.clone()),
        ("files", confinement(summary.landlock)),
        ("store", summary.store.clone()),
        ("guest", summary.kernel.clone().unwrap_or(unfetched.into())),
        (
            "snapshot",
            summary.snapshot.map_or(
                "none yet; the first recording boots the guest once".into(),
                |id| format!("{id:.16}"),
            ),
        ),
    ];
    rows.extend(gaps.iter().map(|gap| {
        (
            "gap",
            format!(
                "{gap} cannot be recorded; replay reports it, and --engine emu has no such gap"
            ),
        )
    }));
    if !gaps.is_empty() {
        rows.push((
            "throws",
            "hostile code could exploit those gaps, so `cgc throw` defaults to --engine emu".into(),
        ));
    }
    rows.extend(summary.problems.iter().map(|it| ("problem", it.clone())));
    print::table(&rows);
    summary.thorough.iter().for_each(Findings::print);
}
