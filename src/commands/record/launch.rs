//! What `record` and `prepare` share: the choice of a guest, and of what it is to run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reprise_guest::rootfs::{Config, Rootfs};
use reprise_guest::{CopySpec, Job, Protocol, Request, Root, System};
use reprise_recorder::{Base, Guest, Recorder, Run};
use reprise_schema::{Disk, Engine, NamedImage, Trace, TraceError};
use reprise_store::Store;

use super::network;
use crate::commands::Emulation;
use crate::confine::Sandbox;
use crate::engine::{self, Choice};
use crate::output::Inputs;
use crate::{text, units};

#[derive(clap::Args)]
pub struct Options {
    /// End the run after this long, with status 124
    #[arg(long, value_name = "SECONDS", value_parser = units::time)]
    timeout: Option<Duration>,
    /// Copy a file or folder into the guest, with the libraries of its programs
    #[arg(long, value_name = "HOST[:GUEST]")]
    copy: Vec<CopySpec>,
    /// Set a variable; none comes from this environment
    #[arg(long, value_name = "NAME=VALUE", value_parser = units::variable)]
    env: Vec<(OsString, OsString)>,
    /// Run as USER[:GROUP], by number or by name in the guest [default: the image's, or root]
    #[arg(long)]
    user: Option<String>,
    /// Run in this folder [default: the image's, or one with the current folder's path]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// The guest's name for itself [default: reprise]
    #[arg(long, value_name = "NAME", value_parser = hostname)]
    hostname: Option<String>,
    /// Show the kernel's console on standard error
    #[arg(long)]
    pub console: bool,
    /// Say nothing unless something goes wrong
    #[arg(short, long)]
    pub quiet: bool,
    /// The command to run in the guest [default: the image's; with --from, none]
    #[arg(required_unless_present_any = ["rootfs", "from"], trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    machine: MachineOptions,
    #[command(flatten)]
    pub network: network::Options,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Guest")]
struct MachineOptions {
    /// Start from a guest that `reprise prepare` stored
    #[arg(long, value_name = "NAME", conflicts_with_all = ["rootfs", "kernel", "initrd", "append", "memory", "fresh"])]
    from: Option<String>,
    /// The root disk: an ext4 image, a tar, or a container image. It is never changed
    #[arg(long, value_name = "IMAGE_OR_TAR")]
    rootfs: Option<PathBuf>,
    /// A kernel to boot instead of Debian's
    #[arg(long, value_name = "BZIMAGE")]
    kernel: Option<PathBuf>,
    /// An initramfs whose files the guest starts with
    #[arg(long, value_name = "FILE")]
    initrd: Option<PathBuf>,
    /// More arguments for the kernel
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = kernel_arguments)]
    append: Vec<String>,
    /// The guest's memory, such as 256M or 2G [default: 512M]
    #[arg(long, value_name = "SIZE", value_parser = units::memory)]
    memory: Option<u64>,
    /// Boot anew, so that the kernel is at another address in this run and the later ones
    #[arg(long)]
    fresh: bool,
    #[arg(long, value_enum, default_value = "auto")]
    engine: Choice,
    #[command(flatten)]
    emulation: Emulation,
}

fn hostname(text: &str) -> Result<String> {
    let is_plain = text
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || "-.".contains(letter));
    ensure!(
        is_plain && (1..=64).contains(&text.len()),
        "give up to 64 letters, digits, dots and dashes"
    );
    Ok(text.into())
}

fn kernel_arguments(text: &str) -> Result<String> {
    reprise_guest::check_kernel_arguments(text)?;
    Ok(text.into())
}

impl Options {
    /// Of the files in a folder that is copied, only `output` is looked at. If that is a trace, it
    /// is an earlier run's output and no input.
    pub fn inputs(&self, output: &Path) -> Inputs {
        let MachineOptions {
            rootfs,
            kernel,
            initrd,
            ..
        } = &self.machine;
        let images = [rootfs, kernel, initrd]
            .into_iter()
            .flatten()
            .map(PathBuf::as_path);
        let program = self
            .command
            .first()
            .filter(|word| word.as_encoded_bytes().contains(&b'/'));
        let named = Vec::from_iter(
            images
                .chain(self.copy.iter().map(CopySpec::host))
                .chain(program.map(Path::new)),
        );
        let is_beneath = |real: &PathBuf| {
            named
                .iter()
                .flat_map(|it| it.canonicalize())
                .any(|it| real.starts_with(it))
        };
        let is_other_file =
            |real: &PathBuf| matches!(Trace::open(real), Err(TraceError::NotATrace));
        let copied = output
            .canonicalize()
            .ok()
            .filter(is_beneath)
            .filter(is_other_file);
        Inputs::of(named.iter().copied().chain(copied.as_deref()))
    }

    pub fn progress(&self) -> &'static dyn Fn(&str) {
        if self.quiet { &|_| {} } else { &text::note }
    }

    /// Whether a prepared guest is to run as it is, with no command.
    pub fn is_idle(&self) -> bool {
        self.machine.from.is_some() && self.command.is_empty()
    }

    /// Fetches, boots and stores whatever the run needs. `adapt` has the last word on the request.
    /// The `sandbox` is given what the run needs, and entered before any guest of the user's runs.
    pub fn launch<'a>(
        &self,
        store: &'a Store,
        sandbox: Option<&mut Sandbox>,
        adapt: impl FnOnce(Request) -> Request,
    ) -> Result<(Recorder<'a>, Base, Run)> {
        let machine = &self.machine;
        let progress = self.progress();
        machine.engine.check()?;
        let assemble =
            |rootfs: Option<&Rootfs>, memory: Option<u64>, agent: Protocol| -> Result<_> {
                let mut request = adapt(Request {
                    agent,
                    ..self.request(rootfs.map(|rootfs| &rootfs.config))?
                });
                request.room = memory.map_or(request.room, |memory| {
                    memory + rootfs.map_or(0, |disk| disk.size)
                });
                let command = request
                    .command
                    .iter()
                    .map(|word| word.to_string_lossy().into())
                    .collect();
                Ok((Job::assemble(store, &request)?, command))
            };
        let (recorder, base, (job, command)) = match &machine.from {
            Some(name) => {
                let (recorder, base) = machine.prepared(store, name, progress)?;
                let job = assemble(base.rootfs.as_ref(), None, base.agent)?;
                (recorder, base, job)
            }
            None => {
                let rootfs = machine
                    .rootfs
                    .as_ref()
                    .map(|path| Rootfs::import(store, path, progress))
                    .transpose()?;
                let guest = machine.guest(store, progress)?;
                // A mistake in the job should show before a boot.
                let job = assemble(rootfs.as_ref(), Some(guest.memory), Protocol::CURRENT)?;
                sandbox
                    .as_deref()
                    .inspect(|&sandbox| machine.confine_boot(sandbox.clone(), store, &guest));
                let recorder = machine.recorder(store, || Ok(guest.clone()), progress)?;
                let base = Base {
                    rootfs,
                    ..recorder.base(&guest, machine.fresh, progress)?
                };
                (recorder, base, job)
            }
        };
        let disk = base.rootfs.as_ref().map(
            |Rootfs {
                 name, image, size, ..
             }| Disk {
                image: NamedImage {
                    name: name.clone(),
                    hash: *image,
                },
                size: *size,
            },
        );
        let run = Run {
            snapshot: base.snapshot,
            disk,
            job,
            timeout: self.timeout,
            kernel: base.kernel.clone(),
            command,
            metadata: Vec::new(),
        };
        if let Some(sandbox) = sandbox {
            sandbox
                .engine(recorder.engine)
                .images(run.images())
                .enter_files();
        }
        Ok((recorder, base, run))
    }

    /// The user's choices, over those of the root disk's image.
    fn request(&self, image: Option<&Config>) -> Result<Request> {
        let mut request = Request::new(self.command.clone());
        if let Some(Config {
            entrypoint,
            cmd,
            env,
            user,
            workdir,
        }) = image.cloned()
        {
            request.user = user;
            request.workdir = workdir.unwrap_or("/".into()).into();
            // A prepared guest has its variables, and its services are up.
            if self.machine.from.is_none() {
                request.root = Root::Disk;
                request.env = env
                    .into_iter()
                    .map(|(name, value)| (name.into(), value.into()))
                    .collect();
                // A command replaces the image's, but one that starts with an option is for its
                // entry point.
                request.shipped = self
                    .command
                    .first()
                    .is_none_or(|word| word.as_encoded_bytes().starts_with(b"-"));
                if request.shipped {
                    let cmd = cmd.into_iter().filter(|_| self.command.is_empty());
                    request
                        .command
                        .splice(..0, entrypoint.into_iter().chain(cmd).map(Into::into));
                }
                ensure!(
                    !request.command.is_empty(),
                    "the image has no entry point or command of its own; give one after --"
                );
            }
        }
        if self.machine.from.is_some() {
            request.root = Root::Prepared;
        }
        request.env.extend(self.env.iter().cloned());
        Ok(Request {
            copies: self.copy.clone(),
            user: self.user.clone().or(request.user),
            workdir: self.workdir.clone().unwrap_or(request.workdir),
            hostname: self.hostname.clone(),
            network: self.network.is_wanted(),
            address: self.network.address(),
            ..request
        })
    }
}

impl MachineOptions {
    fn guest(&self, store: &Store, progress: &dyn Fn(&str)) -> Result<Guest> {
        Ok(Guest {
            system: System::resolve(
                store,
                self.kernel.as_deref(),
                self.initrd.as_deref(),
                progress,
            )?,
            memory: self.memory.unwrap_or(Guest::DEFAULT_MEMORY),
            append: self.append.join(" "),
        })
    }

    /// A boot may follow, of the user's own kernel and initrd. It needs more of the store than a
    /// run does.
    fn confine_boot(&self, mut sandbox: Sandbox, store: &Store, guest: &Guest) {
        let names =
            engine::recorder(store, Engine::Emu, self.emulation.backend()).snapshot_names(guest);
        sandbox
            .engine(self.engine.at_best())
            .store_as(names)
            .read([store.names_folder()])
            .enter_files();
    }

    fn recorder<'a>(
        &self,
        store: &'a Store,
        guest: impl FnOnce() -> Result<Guest>,
        progress: &dyn Fn(&str),
    ) -> Result<Recorder<'a>> {
        let engine = engine::resolve(self.engine, store, guest, progress)?;
        Ok(engine::recorder(store, engine, self.emulation.backend()))
    }

    fn prepared<'a>(
        &self,
        store: &'a Store,
        name: &str,
        progress: &dyn Fn(&str),
    ) -> Result<(Recorder<'a>, Base)> {
        let base = Base::prepared(store, name)?.with_context(|| {
            format!("no guest has been prepared as {name}; `reprise store` lists those that have")
        })?;
        let recorder = match (base.shimmed, self.engine) {
            (true, _) => self.recorder(store, || self.guest(store, progress), progress)?,
            (false, Choice::Kvm) => {
                bail!("the kernel of {name} cannot be recorded on KVM; use --engine emu")
            }
            (false, _) => engine::recorder(store, Engine::Emu, self.emulation.backend()),
        };
        ensure!(
            base.profile == recorder.profile.settings(),
            "{name} was prepared on another kind of CPU; prepare it again here"
        );
        Ok((recorder, base))
    }
}
