//! Booting a guest once, so that every run can start from its snapshot.

use std::time::Duration;

use reprise_emulator::host;
use reprise_guest::System;
use reprise_linux::{Boot, Kernel, Symbols, shim};
use reprise_pc::model::Level;
use reprise_pc::profile::float::InUse;
use reprise_pc::{Attachments, Model, Snapshot};
use reprise_schema::{Engine, ImageId, NamedImage};
use reprise_store::StoreError;

use crate::error::random;
use crate::{Outcome, RecordError, Recorder, Streams, World};

const BOOT_TIMEOUT: Duration = Duration::from_secs(120);

/// All that the user chooses of a booted guest.
#[derive(Clone)]
pub struct Guest {
    pub system: System,
    pub memory: u64,
    /// More arguments for the kernel.
    pub append: String,
    /// The default is the [highest](Recorder::highest_level) that can be recorded.
    pub cpu: Option<Level>,
    pub cards: u8,
    pub disks: u8,
}

impl Guest {
    pub const DEFAULT_MEMORY: u64 = 512 << 20;

    /// The guest with every other choice at its default.
    pub fn new(system: System) -> Self {
        Self {
            system,
            memory: Self::DEFAULT_MEMORY,
            append: String::new(),
            cpu: None,
            cards: 1,
            disks: 1,
        }
    }

    pub fn kernel(&self) -> NamedImage {
        NamedImage {
            name: self.system.kernel_name.clone(),
            hash: self.system.kernel,
        }
    }

    fn command_line(&self) -> String {
        [
            reprise_linux::KERNEL_ARGUMENTS,
            reprise_guest::KERNEL_ARGUMENTS,
            &self.append,
        ]
        .join(" ")
    }
}

impl Recorder<'_> {
    /// The highest level of CPU that this engine can record on this host.
    pub fn highest_level(&self) -> Level {
        match (self.engine, self.profile.float.in_use) {
            (Engine::Kvm, InUse::Unknown) => Level::V2,
            _ => host::level(),
        }
    }

    /// The machine that the guest boots on, before its kernel decides where its virtio devices go.
    pub fn model(&self, guest: &Guest) -> Model {
        let level = guest.cpu.unwrap_or(self.highest_level());
        Model::current(level, &self.profile.extras)
    }

    /// The snapshot's name in the store. It leaves out the engine, so each can use the other's if
    /// they have the same machine.
    pub(crate) fn snapshot_name(&self, guest: &Guest, shimmed: bool) -> String {
        let shim = shimmed.then_some(shim::VERSION);
        let mut recipe = format!(
            "{shim:?} {} {} {} {} {}",
            guest.system.identity(),
            guest.memory,
            guest.cards,
            guest.disks,
            guest.command_line()
        )
        .into_bytes();
        recipe.extend(self.model(guest).to_json());
        for setting in self.profile.boot_settings() {
            recipe.extend(
                [
                    setting.name.as_bytes(),
                    setting.rule.as_bytes(),
                    &setting.data,
                    &[],
                ]
                .join(&0),
            );
        }
        format!("snapshot-{}", ImageId::of(&recipe))
    }

    /// The names that a boot of this guest may set.
    pub fn snapshot_names(&self, guest: &Guest) -> [String; 2] {
        [true, false].map(|shimmed| self.snapshot_name(guest, shimmed))
    }

    /// The guest's snapshot, if the store has one that this engine can record from.
    pub fn stored_snapshot(&self, guest: &Guest) -> Result<Option<ImageId>, RecordError> {
        let usable: &[bool] = if self.engine == Engine::Kvm {
            &[true]
        } else {
            &[true, false]
        };
        for &shimmed in usable {
            if let Some(id) = self.store.name(&self.snapshot_name(guest, shimmed))? {
                tracing::debug!(snapshot = %id, shimmed, "found a booted guest");
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// The guest's snapshot, after booting it if there is none or it is damaged.
    pub fn snapshot(&self, guest: &Guest, progress: &dyn Fn(&str)) -> Result<ImageId, RecordError> {
        if let Some(id) = self.stored_snapshot(guest)? {
            match self.store.get(id) {
                Err(StoreError::Damaged { .. }) => progress(&format!(
                    "the store's snapshot {id:.16} is damaged; its traces replay once it is \
                     copied from another store"
                )),
                checked => return Ok(checked?.id()),
            }
        }
        self.fresh_snapshot(guest, progress)
    }

    /// Boots the guest, with its kernel at a new address. Later runs start from this snapshot, and
    /// the one before it stays in the store for its traces.
    pub fn fresh_snapshot(
        &self,
        guest: &Guest,
        progress: &dyn Fn(&str),
    ) -> Result<ImageId, RecordError> {
        let name = &guest.system.kernel_name;
        let image = self.store.get(guest.system.kernel)?;
        let mut kernel =
            Kernel::parse(&image).map_err(|error| RecordError::Kernel(name.clone(), error))?;
        if !guest
            .append
            .split_whitespace()
            .any(|word| word == "nokaslr")
            && let Err(why) = kernel.randomize(random()?)
        {
            progress(&format!("{name} boots at a fixed address, because {why}"));
        }
        let shimmed = match (shim::apply(&mut kernel), self.engine) {
            (Ok(()), _) => true,
            (Err(why), Engine::Kvm) => return Err(RecordError::Unshimmable(name.clone(), why)),
            (Err(why), Engine::Emu) => {
                progress(&format!(
                    "{name} can be recorded only on the emu engine, because {why}"
                ));
                false
            }
        };

        let is_built_in = |symbols: Symbols| symbols.address("virtio_pci_probe").is_some();
        let has_virtio_pci = guest.system.modules(self.store)?.provide("virtio_pci", "")
            || kernel.symbols().is_some_and(is_built_in);
        let model = match (has_virtio_pci, guest.cards, guest.disks) {
            (true, cards, disks) => self.model(guest).with_virtio_on_pci(cards, disks),
            (false, 1, 1) => Some(self.model(guest)),
            (false, ..) => None,
        };
        let model = model.ok_or(RecordError::Devices)?;
        let initrd = &guest.system.initramfs(self.store)?;
        let command_line = &guest.command_line();
        tracing::debug!(
            kernel = name,
            shimmed,
            memory = guest.memory,
            command_line,
            "booting"
        );
        let machine = Boot {
            model,
            kernel: &kernel,
            initrd,
            command_line,
            memory: guest.memory,
            seed: random()?,
        }
        .load()?;
        progress(&format!(
            "booting {name} once; later runs start from its snapshot"
        ));
        let id = self.boot(machine)?;
        tracing::debug!(snapshot = %id, "stored the booted guest");
        self.store
            .set_name(&self.snapshot_name(guest, shimmed), id)?;
        Ok(id)
    }

    /// Runs a machine from power-on, and stores it when its agent is ready.
    pub fn boot(&self, snapshot: Snapshot) -> Result<ImageId, RecordError> {
        let world = &mut World::offline(Streams::silent())?;
        self.until_ready(snapshot, Attachments::default(), world, Some(BOOT_TIMEOUT))?
            .map_err(
                |Outcome {
                     ending, last_words, ..
                 }| RecordError::Boot { ending, last_words },
            )
    }
}
