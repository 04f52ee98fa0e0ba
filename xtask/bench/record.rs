//! `record NAME COMMAND`: records a line of shell on KVM into NAME.trace, and prints what that
//! took.
//!
//! Unlike `reprise record` it accepts QEMU's CPU, which no silicon resembles, and so runs in the
//! AMD rig.

use std::fs::File;
use std::io;

use anyhow::{Context, Result, ensure};
use reprise_emulator::host;
use reprise_guest::{Job, Request, System};
use reprise_kvm::KvmCpu;
use reprise_pc::profile::Profile;
use reprise_recorder::{Guest, Outcome, Recorder, Run, SaveOptions, Streams, World};
use reprise_schema::{Ending, Engine};
use reprise_store::Store;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, name, script, copies @ ..] = &arguments[..] else {
        anyhow::bail!("`cargo xtask bench` runs this, with a name, a command and files to copy");
    };
    reprise_kvm::host::open()?;
    let store = Store::open_default()?;
    let measured = host::measurement();
    let profile = Profile {
        software_faults: !measured.misfits.is_empty(),
        return_zeroes_null_selectors: measured.misfits.is_empty(),
        ..measured.profile.clone()
    };
    let new_cpu = Box::new(|| Ok(Box::new(KvmCpu::new(measured.profile.vendor)?) as _));
    let recorder = Recorder {
        store: &store,
        engine: Engine::Kvm,
        profile,
        new_cpu,
    };

    let system = System::stored(&store)?.context("the store is empty")?;
    let guest = Guest::new(system);
    let command = ["sh", "-c", script];
    let copies = copies
        .iter()
        .map(|copy| copy.parse())
        .collect::<Result<_, _>>()?;
    let run = Run {
        snapshot: recorder.snapshot(&guest, &|_| {})?,
        disks: Vec::new(),
        job: Job::assemble(
            &store,
            &Request {
                copies,
                ..Request::new(command.map(Into::into).into())
            },
        )?,
        timeout: None,
        kernel: guest.kernel(),
        command: command.map(Into::into).into(),
        metadata: Vec::new(),
    };
    let mut world = World::offline(Streams::new(io::empty(), io::stdout(), io::stderr()))?;
    let mut create = |_| File::create(format!("{name}.trace"));
    let Outcome {
        ending,
        stops,
        pages,
        ..
    } = recorder.record(run, &mut world, SaveOptions::default(), &mut create)?;
    ensure!(ending == Ending::Exited(0), "{ending}");
    println!("effort {stops} {pages}");
    Ok(())
}
