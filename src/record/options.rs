//! The options of a recording. Their fields have the names and defaults of the command's flags.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reprise_guest::{CopySpec, Terminal};
pub use reprise_pc::model::Level as CpuLevel;
use reprise_recorder::SaveOptions;
use reprise_schema::{Engine, Note, Trace, TraceError};

use super::engine::EngineChoice;
use super::network::NetworkOptions;
use crate::error::{Error, Result};
use crate::output::Inputs;
use crate::units;

const KEYFRAMES_ON_KVM: Duration = Duration::from_secs(60);

/// What to run, and what to keep in its trace.
#[derive(Clone, Debug, Default)]
pub struct RecordOptions {
    pub run: RunOptions,
    pub labels: Labels,
    /// How often to keep a state that a diverged replay can resume from. Zero is never. The
    /// default is every minute on KVM, and never on the emulator.
    pub keyframes: Option<Duration>,
    /// Begin a new part this often. `run.trace` becomes `run.0001.trace` and so on.
    pub rotate_every: Option<Duration>,
    /// Begin a new part when the last has grown by this many bytes.
    pub rotate_size: Option<u64>,
}

/// A command, and the guest that runs it.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// It may be empty if the root disk has a command of its own, or the guest was prepared.
    pub command: Vec<OsString>,
    /// End the run after this long.
    pub timeout: Option<Duration>,
    /// Files and folders to copy into the guest, with the libraries of their programs.
    pub copy: Vec<CopySpec>,
    /// Variables to set. None comes from this process's environment.
    pub env: Vec<(OsString, OsString)>,
    /// `USER[:GROUP]`, by number or by name in the guest. The default is the image's, or root.
    pub user: Option<String>,
    /// The default is the image's, or a folder with the path of the current one.
    pub workdir: Option<PathBuf>,
    /// The default is `reprise`.
    pub hostname: Option<String>,
    /// Gives the command a terminal of this size, instead of pipes.
    pub terminal: Option<Terminal>,
    pub machine: MachineOptions,
    pub network: NetworkOptions,
}

/// The machine to run on. The default is the distribution's kernel, with busybox if there is one.
#[derive(Clone, Debug, Default)]
pub struct MachineOptions {
    /// The name of a guest that `reprise prepare` stored. It excludes all the fields but `engine`.
    pub from: Option<String>,
    /// The root disk: an ext4 image, a tar, or a container image. It is never changed.
    pub rootfs: Option<PathBuf>,
    pub kernel: Option<PathBuf>,
    /// An initramfs whose files the guest starts with.
    pub initrd: Option<PathBuf>,
    /// More arguments for the kernel.
    pub append: Vec<String>,
    /// In bytes. The default is 512 MiB.
    pub memory: Option<u64>,
    /// Boot anew, so that the kernel is at another address in this run and the later ones.
    pub fresh: bool,
    /// The default is the highest level that the engine can record on this host.
    pub cpu: Option<CpuLevel>,
    pub engine: EngineChoice,
}

/// Where a trace belongs in an event.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    /// The defending team.
    pub team: Option<String>,
    pub round: Option<u32>,
    /// The challenge or service.
    pub challenge: Option<String>,
}

impl RecordOptions {
    /// Runs this command, with every other option at its default.
    pub fn new(command: impl IntoIterator<Item: Into<OsString>>) -> Self {
        let mut options = Self::default();
        options
            .run
            .command
            .extend(command.into_iter().map(Into::into));
        options
    }

    pub(super) fn saving(&self, engine: Engine) -> SaveOptions {
        let default = (engine == Engine::Kvm).then_some(KEYFRAMES_ON_KVM);
        SaveOptions {
            keyframes: self.keyframes.or(default).filter(|it| !it.is_zero()),
            part_time: self.rotate_every,
            part_size: self.rotate_size,
        }
    }

    pub(crate) fn rotates(&self) -> bool {
        self.saving(Engine::Emu).rotates()
    }
}

pub(crate) fn check_hostname(name: &str) -> Result<(), &'static str> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-.".contains(letter);
    if name.chars().all(is_plain) && (1..=64).contains(&name.len()) {
        Ok(())
    } else {
        Err("give up to 64 letters, digits, dots and dashes")
    }
}

impl RunOptions {
    /// Refuses values that no guest can have, and options that contradict each other.
    pub(super) fn check(&self) -> Result<()> {
        let invalid = |name: &str, why: &str| Error::InvalidOption(format!("{name}: {why}"));
        let machine = &self.machine;
        if self.command.is_empty() && machine.rootfs.is_none() && machine.from.is_none() {
            return Err(invalid("command", "give one, or `rootfs` or `from`"));
        }
        if let Some(name) = &self.hostname {
            check_hostname(name).map_err(|why| invalid("hostname", why))?;
        }
        if let Some(bytes) = machine.memory {
            units::check_memory(bytes).map_err(|why| invalid("memory", why))?;
        }
        for arguments in &machine.append {
            reprise_guest::check_kernel_arguments(arguments)
                .map_err(|why| invalid("append", &why.to_string()))?;
        }
        let shapes_machine = machine.files().next().is_some()
            || !machine.append.is_empty()
            || machine.memory.is_some()
            || machine.cpu.is_some()
            || machine.fresh;
        if machine.from.is_some() && shapes_machine {
            let why = "it cannot be used with rootfs, kernel, initrd, append, memory, cpu or fresh";
            return Err(invalid("from", why));
        }
        Ok(())
    }

    /// Whether a prepared guest is to run as it is, with no command.
    pub(crate) fn is_idle(&self) -> bool {
        self.machine.from.is_some() && self.command.is_empty()
    }

    /// The host's files that the run reads, which `output` must not replace.
    ///
    /// Of the files in a folder that is copied, only `output` itself is looked at. If that is a
    /// trace, it is an earlier run's output and no input.
    pub(crate) fn inputs(&self, output: &Path) -> Inputs {
        let mut inputs = Vec::from_iter(self.machine.files());
        inputs.extend(self.copy.iter().map(CopySpec::host));
        let program = self.command.first();
        let host_program = program.filter(|word| word.as_encoded_bytes().contains(&b'/'));
        inputs.extend(host_program.map(Path::new));

        let real_output = output.canonicalize();
        if let Ok(real) = &real_output
            && inputs
                .iter()
                .flat_map(|input| input.canonicalize())
                .any(|input| real.starts_with(input))
            && matches!(Trace::open(real), Err(TraceError::NotATrace))
        {
            inputs.push(real);
        }
        Inputs::of(inputs)
    }
}

impl MachineOptions {
    fn files(&self) -> impl Iterator<Item = &Path> {
        [&self.rootfs, &self.kernel, &self.initrd]
            .into_iter()
            .filter_map(Option::as_deref)
    }
}

impl Labels {
    /// The labels as a trace's metadata. `program` is the default for the challenge.
    pub(crate) fn notes(&self, program: Option<&String>) -> Vec<Note> {
        let notes = [
            ("team", self.team.clone()),
            ("round", self.round.map(|round| round.to_string())),
            ("challenge", self.challenge.as_ref().or(program).cloned()),
        ];
        notes
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?)))
            .collect()
    }
}
