//! Choosing the engine that records.
//!
//! KVM is chosen only if the host has hardware virtualization, known rules fit its CPU, the guest's
//! kernel can be patched, and a short recording replays. That self-test runs once, and the store's
//! cache keeps its result.

use reprise_emulator::{Backend, HostTooOld, host};
use reprise_guest::workloads;
use reprise_kvm::KvmCpu;
use reprise_pc::model::Level;
use reprise_pc::profile::float::InUse;
use reprise_recorder::{Guest, RecordError, Recorder};
use reprise_schema::{Ending, Engine, ImageId};
use reprise_store::Store;

use super::trial::Trials;
use crate::error::{Error, Result};

pub(crate) const NO_AVX_ON_KVM: &str =
    "no known rule matches what this CPU's XSAVE stores, so AVX on KVM would not replay";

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

    /// The choice that remains if the guest must have this CPU.
    pub(crate) fn for_cpu(self, cpu: Option<Level>) -> Result<Self> {
        let Some(level) = cpu else { return Ok(self) };
        if level > host::level() {
            return Err(Error::Unavailable(HostTooOld(level).to_string()));
        }
        let in_use = host::measurement().profile.float.in_use;
        if level == Level::V2 || in_use != InUse::Unknown || self.at_best() == Engine::Emu {
            return Ok(self);
        }
        match self {
            Self::Kvm => Err(Error::Unavailable(format!(
                "cannot record an {level} guest on KVM: {NO_AVX_ON_KVM}. Use --engine emu, or a \
                 guest with --cpu x86-64-v2"
            ))),
            _ => Ok(Self::Emu),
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

    let measured = host::measurement();
    if measured.has_mixed_cores {
        return Err(
            "this CPU may have two kinds of core, which compute some flags differently, \
            and Linux cannot tell them apart here, as under WSL2"
                .into(),
        );
    }
    check_misfits(&measured.misfits)
}

fn check_misfits(misfits: &[&str]) -> Result<(), String> {
    match misfits {
        [] => Ok(()),
        misfits => Err(format!(
            "no known rule matches how this CPU handles {}, so its traces would not replay",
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
    let base = match recorder.base(&guest, false, progress) {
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
        "{:?} {} {:?} {} {}",
        recorder.profile,
        base.cpu,
        rustix::system::uname().release(),
        env!("CARGO_PKG_VERSION"),
        ImageId::of(workloads::PROGRAM),
    );
    let key = format!("self-test-{}", ImageId::of(host.as_bytes()));
    let failure = match store
        .cached(&key)
        .filter(|failure| failure.is_empty() || !retry)
    {
        Some(failure) => String::from_utf8_lossy(&failure).into(),
        None => {
            progress("checking that KVM recordings replay on this host (first time only)");
            let failure = self_test(&Trials {
                recorder: &recorder,
                base: &base,
            })?;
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

/// Records a short run on KVM and replays it. Returns what went wrong, or an empty string.
fn self_test(trials: &Trials) -> Result<String> {
    if let Err(why) = check_misfits(&host::inexact_strings()) {
        return Ok(why);
    }
    match trials.run(workloads::SELF_TEST.job(trials.recorder.store)?)? {
        Ok(trial) if trial.ending == Ending::Exited(0) => {
            tracing::info!(?trial.recording, ?trial.replay, "the self-test passed");
            Ok(String::new())
        }
        Ok(trial) => Err(Error::RunFailed(format!(
            "the self-test of KVM could not run in this guest: {}; choose an --engine",
            trial.ending
        ))),
        Err(why) => Ok(why),
    }
}
