//! Getting a guest ready to run: its images, its job, its engine and its snapshot.

use reprise_emulator::host;
use reprise_guest::rootfs::{Config, Rootfs};
use reprise_guest::{HOST_NAME, Job, Protocol, Request, Root, System};
use reprise_pc::model::Level;
use reprise_recorder::{Base, Guest, Recorder, Run};
use reprise_schema::{Disk, Engine, NamedImage};

use super::engine::{self, EngineChoice};
use super::options::{MachineOptions, RunOptions};
use crate::error::{Error, Result};
use crate::handle::Reprise;

/// What a boot may need that a run does not.
#[derive(Clone, Debug)]
pub struct BootNeeds {
    /// The engine that will be used, unless its self-test fails.
    pub engine: Engine,
    /// The names under which the store may keep the new snapshot.
    pub snapshot_names: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Record,
    Prepare,
}

/// A guest that is ready to run.
pub(super) struct Launch<'a> {
    pub recorder: Recorder<'a>,
    pub base: Base,
    pub run: Run,
}

impl Reprise<'_> {
    /// Fetches, boots and stores whatever the run needs.
    pub(super) fn launch(
        &self,
        options: &RunOptions,
        purpose: Purpose,
        before_boot: impl FnOnce(BootNeeds),
    ) -> Result<Launch<'_>> {
        let store = &self.store;
        let machine = &options.machine;
        machine.engine.check()?;
        machine.engine.for_cpu(machine.cpu)?;
        if let Some(name) = &machine.from {
            let (recorder, base) = self.prepared_guest(name, machine)?;
            let request = request(options, purpose, base.rootfs.as_ref(), base.agent)?;
            let job = Job::assemble(store, &request)?;
            return Ok(Launch::new(recorder, base, options, &request, job));
        }

        let rootfs = match &machine.rootfs {
            Some(path) => Some(Rootfs::import(store, path, self.progress)?),
            None => None,
        };
        let guest = self.guest(machine)?;
        // The job comes first, so that a mistake in it shows before a boot.
        let mut request = request(options, purpose, rootfs.as_ref(), Protocol::CURRENT)?;
        request.room = guest.memory + rootfs.as_ref().map_or(0, |disk| disk.size);
        let job = Job::assemble(store, &request)?;

        let names = [Engine::Emu, Engine::Kvm]
            .map(|engine| engine::recorder(store, engine, self.backend).snapshot_names(&guest));
        before_boot(BootNeeds {
            engine: machine.engine.at_best(),
            snapshot_names: names.concat(),
        });
        let (recorder, base) = self.boot(&guest, machine)?;
        let base = Base { rootfs, ..base };
        Ok(Launch::new(recorder, base, options, &request, job))
    }

    /// Stores the machine's kernel and initramfs, fetching the default ones if they are needed.
    pub(crate) fn guest(&self, machine: &MachineOptions) -> Result<Guest> {
        let kernel = machine.kernel.as_deref();
        let initrd = machine.initrd.as_deref();
        let system = System::resolve(&self.store, kernel, initrd, self.progress)?;
        Ok(Guest {
            memory: machine.memory.unwrap_or(Guest::DEFAULT_MEMORY),
            append: machine.append.join(" "),
            cpu: machine.cpu,
            ..Guest::new(system)
        })
    }

    /// Chooses the engine, and boots the guest unless the store has its snapshot.
    pub(crate) fn boot(
        &self,
        guest: &Guest,
        machine: &MachineOptions,
    ) -> Result<(Recorder<'_>, Base)> {
        let recorder = self.recorder(machine.engine, guest.cpu, || Ok(guest.clone()))?;
        if guest.cpu.is_none() && recorder.highest_level() < host::level() {
            (self.progress)(&format!(
                "the guest's CPU is x86-64-v2, without AVX, because {}; for AVX, use --engine emu",
                engine::NO_AVX_ON_KVM
            ));
        }
        let stored = recorder.stored_snapshot(guest).ok().flatten();
        let base = recorder.base(guest, machine.fresh, self.progress)?;
        let step = if stored == Some(base.snapshot) {
            "reusing a snapshot"
        } else {
            "booted"
        };
        tracing::info!(kernel = base.kernel.name, snapshot = %base.snapshot, "{step}");
        Ok((recorder, base))
    }

    /// `guest` is asked for only if the choice takes a self-test.
    fn recorder(
        &self,
        choice: EngineChoice,
        cpu: Option<Level>,
        guest: impl FnOnce() -> Result<Guest>,
    ) -> Result<Recorder<'_>> {
        let possible = choice.for_cpu(cpu)?;
        if possible != choice {
            (self.progress)(&format!(
                "running on the emu engine: {}",
                engine::NO_AVX_ON_KVM
            ));
        }
        let engine = engine::resolve(possible, &self.store, guest, self.progress)?;
        Ok(engine::recorder(&self.store, engine, self.backend))
    }

    fn prepared_guest(&self, name: &str, machine: &MachineOptions) -> Result<(Recorder<'_>, Base)> {
        let Some(base) = Base::prepared(&self.store, name)? else {
            return Err(Error::Unavailable(format!(
                "there is no prepared guest named {name}; `reprise store` lists the prepared \
                 guests"
            )));
        };
        tracing::info!(name, snapshot = %base.snapshot, "starting from a prepared guest");
        let recorder = match machine.engine {
            choice if base.shimmed => {
                self.recorder(choice, Some(base.cpu), || self.guest(machine))?
            }
            EngineChoice::Kvm => {
                return Err(Error::Unavailable(format!(
                    "the kernel of {name} cannot be recorded on KVM; use --engine emu"
                )));
            }
            _ => {
                let why = "the prepared guest's kernel is not patched for KVM";
                tracing::info!(engine = %Engine::Emu, why, "chose the engine");
                engine::recorder(&self.store, Engine::Emu, self.backend)
            }
        };
        if !recorder.profile.continues(&base.profile) {
            return Err(Error::Unavailable(format!(
                "{name} was prepared on another kind of CPU; prepare it again here"
            )));
        }
        Ok((recorder, base))
    }
}

impl<'a> Launch<'a> {
    fn new(
        recorder: Recorder<'a>,
        base: Base,
        options: &RunOptions,
        request: &Request,
        job: Job,
    ) -> Self {
        let disk = base.rootfs.as_ref().map(|rootfs| Disk {
            image: NamedImage {
                name: rootfs.name.clone(),
                hash: rootfs.image,
            },
            size: rootfs.size,
        });
        let words = request.command.iter();
        let run = Run {
            snapshot: base.snapshot,
            disks: disk.into_iter().collect(),
            job,
            timeout: options.timeout,
            kernel: base.kernel.clone(),
            command: words.map(|word| word.to_string_lossy().into()).collect(),
            metadata: Vec::new(),
        };
        tracing::debug!(command = ?run.command, images = ?run.images(), "assembled the job");
        Self {
            recorder,
            base,
            run,
        }
    }
}

/// What the agent is to do: the caller's options, over those of the root disk's image.
fn request(
    options: &RunOptions,
    purpose: Purpose,
    rootfs: Option<&Rootfs>,
    agent: Protocol,
) -> Result<Request> {
    let mut request = Request::new(options.command.clone());
    let image = rootfs.map(|rootfs| &rootfs.config);
    if let Some(image) = image {
        request.user = image.user.clone();
        request.workdir = image.workdir.as_deref().unwrap_or("/").into();
    }
    // A prepared guest has its name and variables, and its services are up.
    let is_prepared = options.machine.from.is_some();
    if image.is_some_and(|image| image.is_container) {
        let name = options
            .hostname
            .as_deref()
            .or((!is_prepared).then_some(HOST_NAME));
        request
            .env
            .extend(name.map(|name| ("HOSTNAME".into(), name.into())));
    }
    if is_prepared {
        request.root = Root::Prepared;
    } else if let Some(image) = image {
        start_image(&mut request, image)?;
    }
    request.env.extend(options.env.iter().cloned());
    Ok(Request {
        copies: options.copy.clone(),
        user: options.user.clone().or(request.user),
        workdir: options.workdir.clone().unwrap_or(request.workdir),
        hostname: options.hostname.clone(),
        terminal: options.terminal,
        network: options.network.is_wanted(),
        address: options.network.guest_address(),
        prepare: purpose == Purpose::Prepare,
        agent,
        ..request
    })
}

/// Gives the request the image's variables, and its command unless the caller has another.
fn start_image(request: &mut Request, image: &Config) -> Result<()> {
    request.root = Root::Disk;
    request.container = image.is_container;
    for (name, value) in &image.env {
        request.env.push((name.into(), value.into()));
    }
    // A command replaces the image's, but one that starts with an option is for its entry point.
    let first = request.command.first();
    request.shipped = first.is_none_or(|word| word.as_encoded_bytes().starts_with(b"-"));
    if request.shipped {
        if request.command.is_empty() {
            request.command.extend(image.cmd.iter().map(Into::into));
        }
        request
            .command
            .splice(..0, image.entrypoint.iter().map(Into::into));
    }
    if request.command.is_empty() {
        let why = "the image has no entry point or command of its own; give one after --";
        return Err(Error::Unavailable(why.into()));
    }
    Ok(())
}
