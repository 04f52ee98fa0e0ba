//! Choosing the engine that records.

use std::time::Duration;

use anyhow::{Result, anyhow};
use reprise_emulator::{Backend, host};
use reprise_guest::{Job, Request};
use reprise_kvm::KvmCpu;
use reprise_recorder::{Guest, Keeping, RecordError, Recorder, Run, Streams, World};
use reprise_replayer::{Replayer, Verdict};
use reprise_schema::{Ending, Engine, ImageId, Trace};
use reprise_store::Store;

/// System calls, entropy, both clocks, floating point, and a loop that only landmarks can preempt.
const SELF_TEST: &str = "head -c 16 /dev/urandom | od -x; date; awk 'BEGIN { for (i = 1; i < 20000; i++) s += 1 / i; print s }'";
const SELF_TEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Choice {
    /// KVM if this host has hardware virtualization and passes a self-test, else emu
    Auto,
    /// The host's CPU, at full speed
    Kvm,
    /// The emulator, on any host
    Emu,
}

impl Choice {
    /// The engine that it comes to, unless a self-test fails.
    pub fn at_best(self) -> Engine {
        if self != Self::Emu && check_host().is_ok() {
            Engine::Kvm
        } else {
            Engine::Emu
        }
    }

    /// Refuses, before any slow work, an engine that this host lacks.
    pub fn check(self) -> Result<()> {
        let checked = if self == Self::Kvm {
            check_host()
        } else {
            Ok(())
        };
        checked.map_err(|why| {
            anyhow!("cannot record on KVM: {why}. Use --engine emu, which works on any host")
        })
    }
}

pub fn recorder(store: &Store, engine: Engine, backend: Backend) -> Recorder<'_> {
    let profile = host::measurement().profile.clone();
    let vendor = profile.vendor;
    match engine {
        Engine::Emu => Recorder::emulated(store, profile, backend),
        Engine::Kvm => Recorder {
            store,
            engine,
            profile,
            new_cpu: Box::new(move || Ok(Box::new(KvmCpu::new(vendor)?))),
        },
    }
}

/// Says why this host cannot record on KVM, as far as that shows without a guest.
fn check_host() -> Result<()> {
    reprise_kvm::host::open()?;

    match &host::measurement().misfits[..] {
        [] => Ok(()),
        misfits => Err(anyhow!(
            "no known rule fits how this CPU treats {}, so its traces would not replay",
            misfits.join(", ")
        )),
    }
}

/// The engine for the user's choice. `guest` is as for [`choose`].
pub fn resolve(
    choice: Choice,
    store: &Store,
    guest: impl FnOnce() -> Result<Guest>,
    progress: &dyn Fn(&str),
) -> Result<Engine> {
    Ok(match choice {
        Choice::Kvm => Engine::Kvm,
        Choice::Emu => Engine::Emu,
        Choice::Auto => {
            let (engine, why) = choose(store, guest, false, progress)?;
            progress(&format!("running on the {engine} engine: {why}"));
            engine
        }
    })
}

/// What `auto` picks, and why. `guest` is asked for only if the host looks fit for KVM.
/// With `retry`, a self-test that once failed is run again.
pub fn choose(
    store: &Store,
    guest: impl FnOnce() -> Result<Guest>,
    retry: bool,
    progress: &dyn Fn(&str),
) -> Result<(Engine, String)> {
    if let Err(why) = check_host() {
        return Ok((Engine::Emu, why.to_string()));
    }
    let guest = guest()?;
    let recorder = recorder(store, Engine::Kvm, Backend::Jit);
    let snapshot = match recorder.snapshot(&guest, progress) {
        Err(RecordError::Unshimmable(kernel, why)) => {
            return Ok((
                Engine::Emu,
                format!("{kernel} cannot be patched for KVM: {why}"),
            ));
        }
        Err(RecordError::Cpu(why)) => return Ok((Engine::Emu, why.to_string())),
        other => other?,
    };

    // The verdict holds until the CPU, the host's kernel or this program changes.
    let host = format!(
        "{:?} {:?} {}",
        recorder.profile,
        rustix::system::uname().release(),
        env!("CARGO_PKG_VERSION")
    );
    let key = format!("self-test-{}", ImageId::of(host.as_bytes()));
    let failure = match store
        .cached(&key)
        .filter(|failure| failure.is_empty() || !retry)
    {
        Some(failure) => String::from_utf8_lossy(&failure).into(),
        None => {
            progress("testing once that what KVM records on this host replays");
            let failure = self_test(&recorder, &guest, snapshot)?;
            store.cache(&key, failure.as_bytes());
            failure
        }
    };
    Ok(match failure.is_empty() {
        true => (
            Engine::Kvm,
            "this host has hardware virtualization, and passed the record-and-replay self-test"
                .into(),
        ),
        false => (
            Engine::Emu,
            format!("KVM failed the record-and-replay self-test on this host: {failure}"),
        ),
    })
}

/// Returns what went wrong, or nothing.
fn self_test(recorder: &Recorder, guest: &Guest, snapshot: ImageId) -> Result<String> {
    let command = ["sh", "-c", SELF_TEST];
    let job = Job::assemble(
        recorder.store,
        &Request {
            workdir: "/".into(),
            ..Request::new(command.map(Into::into).into())
        },
    )?;
    let run = Run {
        snapshot,
        disk: None,
        job,
        timeout: Some(SELF_TEST_TIMEOUT),
        kernel: guest.kernel(),
        command: command.map(Into::into).into(),
        metadata: Vec::new(),
    };
    let file = tempfile::NamedTempFile::new()?;
    match recorder.record(
        run,
        &mut World::offline(Streams::silent())?,
        Keeping::default(),
        &mut |_| file.reopen(),
    ) {
        Err(RecordError::Cpu(why)) => return Ok(why.to_string()),
        other => other?,
    };
    let report = Replayer::new(recorder.store, Backend::Jit).replay(
        &Trace::open(file.path())?,
        std::num::NonZeroUsize::MIN,
        &mut |_, _| Ok(()),
    )?;
    Ok(match report.verdict {
        Verdict::Verified(Ending::Exited(0)) => String::new(),
        Verdict::Verified(ending) => {
            return Err(anyhow!(
                "the self-test of KVM could not run in this guest: {ending}; choose an --engine"
            ));
        }
        Verdict::Incomplete => "its trace was incomplete".into(),
        Verdict::Diverged(divergence) => divergence.to_string(),
    })
}
