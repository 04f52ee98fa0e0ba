//! Choosing the engine that records.
//!
//! KVM is chosen only if the host has hardware virtualization, known rules fit its CPU, the guest's
//! kernel can be patched, and a short recording replays. That self-test runs once, and the store's
//! cache keeps its result.

use std::time::Duration;

use reprise_emulator::{Backend, host};
use reprise_guest::{Job, Request};
use reprise_kvm::KvmCpu;
use reprise_recorder::{Guest, RecordError, Recorder, Run, SaveOptions, Streams, World};
use reprise_replayer::Verdict;
use reprise_schema::{Ending, Engine, ImageId};
use reprise_store::Store;

use super::network::NetworkOptions;
use crate::error::{Error, Result};
use crate::handle::Reprise;
use crate::replay::ReplayOptions;
use crate::trace::Trace;

/// System calls, entropy, both clocks, floating point, and a loop that only landmarks can preempt.
const SELF_TEST: &str = "head -c 16 /dev/urandom | od -x; date; \
    awk 'BEGIN { for (i = 1; i < 20000; i++) s += 1 / i; print s }'";
const SELF_TEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Which engine is to record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum EngineChoice {
    /// KVM if this host has hardware virtualization and passes a self-test, else the emulator.
    #[default]
    Auto,
    /// The host's CPU, at full speed.
    Kvm,
    /// The emulator, on any host.
    Emu,
}

impl EngineChoice {
    /// The engine that it comes to, unless a self-test fails.
    pub(crate) fn at_best(self) -> Engine {
        if self != Self::Emu && check_host().is_ok() {
            Engine::Kvm
        } else {
            Engine::Emu
        }
    }

    /// Refuses, before any slow work, an engine that this host lacks.
    pub(crate) fn check(self) -> Result<()> {
        if self == Self::Kvm
            && let Err(why) = check_host()
        {
            return Err(Error::Unavailable(format!(
                "cannot record on KVM: {why}. Use --engine emu, which works on any host"
            )));
        }
        Ok(())
    }
}

/// A recorder on this engine, with the profile of the host's CPU.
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
fn check_host() -> Result<(), String> {
    reprise_kvm::host::open().map_err(|why| why.to_string())?;

    match &host::measurement().misfits[..] {
        [] => Ok(()),
        misfits => Err(format!(
            "no known rule fits how this CPU treats {}, so its traces would not replay",
            misfits.join(", ")
        )),
    }
}

/// The engine for the user's choice. `guest` is as for [`choose`].
pub fn resolve(
    choice: EngineChoice,
    store: &Store,
    guest: impl FnOnce() -> Result<Guest>,
    progress: &dyn Fn(&str),
) -> Result<Engine> {
    let (engine, why) = match choice {
        EngineChoice::Kvm => (Engine::Kvm, "it was asked for".into()),
        EngineChoice::Emu => (Engine::Emu, "it was asked for".into()),
        EngineChoice::Auto => {
            let (engine, why) = choose(store, guest, false, progress)?;
            progress(&format!("running on the {engine} engine: {why}"));
            (engine, why)
        }
    };
    tracing::info!(%engine, why, "chose the engine");
    Ok(engine)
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
        return Ok((Engine::Emu, why));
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

/// Records a short script on KVM and replays it. Returns what went wrong, or an empty string.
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
    let file = tempfile::NamedTempFile::new().map_err(Error::io("make a temporary file"))?;
    match recorder.record(
        run,
        &mut World::new(Streams::silent(), NetworkOptions::default().open()?),
        SaveOptions::default(),
        &mut |_| file.reopen(),
    ) {
        Err(RecordError::Cpu(why)) => return Ok(why.to_string()),
        other => other?,
    };
    let trace = Trace::open(file.path())?;
    let reprise = Reprise::with_store(recorder.store.clone());
    let report = reprise.replay(&trace, &ReplayOptions::default(), |_, _| Ok(()))?;
    Ok(match report.verdict {
        Verdict::Verified(Ending::Exited(0)) => String::new(),
        Verdict::Verified(ending) => {
            return Err(Error::RunFailed(format!(
                "the self-test of KVM could not run in this guest: {ending}; choose an --engine"
            )));
        }
        Verdict::Incomplete => "its trace was incomplete".into(),
        Verdict::Diverged(divergence) => divergence.to_string(),
    })
}
