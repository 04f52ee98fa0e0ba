//! A guest whose set-up has been run, kept in the store under a name.

use reprise_guest::Protocol;
use reprise_guest::rootfs::Rootfs;
use reprise_pc::model::Level;
use reprise_schema::{ImageId, NamedImage, Setting};
use reprise_store::{Store, StoreError};
use serde::{Deserialize, Serialize};

use crate::{Guest, RecordError, Recorder};

/// Where runs start from: a booted guest, or a prepared one. The store holds the latter as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub struct Base {
    pub snapshot: ImageId,
    pub kernel: NamedImage,
    pub rootfs: Option<Rootfs>,
    /// Whether its kernel can be recorded on KVM.
    pub shimmed: bool,
    /// Of the CPU that it booted on, which the kernel has adapted itself to.
    pub profile: Vec<Setting>,
    /// The protocol of the agent that it holds.
    #[serde(default)]
    pub agent: Protocol,
    #[serde(default)]
    pub cpu: Level,
}

impl Recorder<'_> {
    /// The guest as it is once booted. It boots now if it is to be `fresh`, or never has.
    pub fn base(
        &self,
        guest: &Guest,
        fresh: bool,
        progress: &dyn Fn(&str),
    ) -> Result<Base, RecordError> {
        let snapshot = if fresh {
            self.fresh_snapshot(guest, progress)
        } else {
            self.snapshot(guest, progress)
        }?;
        let shimmed = self.store.name(&self.snapshot_name(guest, true))?.is_some();
        let profile = self.profile.settings();
        Ok(Base {
            snapshot,
            kernel: guest.kernel(),
            rootfs: None,
            shimmed,
            profile,
            agent: Protocol::CURRENT,
            cpu: self.model(guest).cpuid.level(),
        })
    }
}

impl Base {
    /// What the store calls the prepared guest that users call `name`.
    pub fn stored_name(name: &str) -> String {
        format!("prepared-{name}")
    }

    /// The guest that was prepared under this name, if there is one.
    pub fn prepared(store: &Store, name: &str) -> Result<Option<Self>, RecordError> {
        let Some(id) = store.name(&Self::stored_name(name))? else {
            return Ok(None);
        };
        let unusable = |cause: String| RecordError::Prepared(name.into(), cause);
        let json = store.get(id).map_err(|error| unusable(error.to_string()))?;
        let base: Self =
            serde_json::from_slice(&json).map_err(|error| unusable(error.to_string()))?;
        let disk = base
            .rootfs
            .as_ref()
            .filter(|rootfs| store.is_damaged(rootfs.image));
        match (store.get(base.snapshot), disk) {
            (Err(StoreError::Damaged { path }), _) => {
                Err(unusable(format!("its snapshot {path:?} is damaged")))
            }
            (_, Some(disk)) => Err(unusable(format!("its root disk {} is damaged", disk.name))),
            _ => Ok(Some(base)),
        }
    }

    /// Stores it as a prepared guest with this name.
    pub fn keep_as(&self, store: &Store, name: &str) -> Result<(), RecordError> {
        // Until it has its name, nothing else keeps the snapshot from being removed.
        let _snapshot = store.hold(self.snapshot)?;
        let json = serde_json::to_vec(self).expect("it is plain data");
        Ok(store.set_name(&Self::stored_name(name), store.put(&json)?)?)
    }
}
