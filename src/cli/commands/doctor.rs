//! `reprise doctor`

use anyhow::Result;
use reprise_emulator::{Backend, host};
use reprise_guest::System;
use reprise_pc::cpu::Vendor;
use reprise_recorder::Guest;
use reprise_schema::{Engine, ImageId};
use schemars::JsonSchema;
use serde::Serialize;

use crate::cli::confine;
use crate::cli::print;
use crate::handle::Reprise;
use crate::record::{MachineOptions, engine};
use crate::status::Status;

#[derive(clap::Args)]
pub struct Args {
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
    /// The CPU's undefined behaviours that no known rule describes.
    misfits: &'static [&'static str],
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
}

fn default_guest(system: System) -> Guest {
    Guest {
        system,
        memory: Guest::DEFAULT_MEMORY,
        append: String::new(),
    }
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
            format!("each command is confined to its own, by Landlock version {version}")
        }
        None => format!(
            "not confined, since this kernel lacks Landlock, {exposed}; \
             use Linux 5.13 or later with landlock in `lsm=`"
        ),
    }
}

pub fn run(args: Args) -> Result<Status> {
    let reprise = Reprise::open()?.on_progress(&print::note);
    let store = reprise.store();
    let fetch = || reprise.guest(&MachineOptions::default());
    let (engine, reason) = engine::choose(store, fetch, true, &print::note)?;
    let guest = System::stored(store)?.map(default_guest);
    let snapshot = match &guest {
        Some(guest) => engine::recorder(store, engine, Backend::Jit).stored_snapshot(guest)?,
        None => None,
    };
    let kernel = guest.map(|guest| guest.system.kernel_name);
    let measured = host::measurement();
    let vendor = measured.profile.vendor;
    let root = store.root().to_string_lossy();
    let gaps = gaps(engine, vendor);
    let landlock = confine::landlock_version();

    if args.json {
        print::json(&HostSummary {
            engine,
            reason,
            vendor: vendor.to_string(),
            misfits: &measured.misfits,
            gaps,
            landlock,
            store: root.into(),
            kernel,
            snapshot,
        });
        return Ok(Status::SUCCESS);
    }
    let fit = match &measured.misfits[..] {
        [] => "known rules describe all its undefined behaviour".into(),
        misfits => format!("no known rule describes its {}", misfits.join(", ")),
    };
    let unfetched = "Debian's cloud kernel and busybox, \
        which the first recording fetches with apt (no root needed)";
    let mut rows = vec![
        ("engine", format!("{engine}: {reason}")),
        ("cpu", format!("{vendor}; {fit}")),
        ("files", confinement(landlock)),
        ("store", root.into()),
        ("guest", kernel.unwrap_or(unfetched.into())),
        (
            "snapshot",
            snapshot.map_or(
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
            "hostile code could use those gaps, so `cgc throw` defaults to emu".into(),
        ));
    }
    print::table(&rows);
    Ok(Status::SUCCESS)
}
