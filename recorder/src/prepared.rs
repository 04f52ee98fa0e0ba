//! A guest whose set-up has been run, kept in the store under a name.

use reprise_rootfs::Rootfs;
use reprise_schema::{ImageId, NamedImage, Setting};
use reprise_store::Store;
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
}

impl Recorder<'_> {
    /// The guest as it is once booted. It boots now if it is to be `fresh`, or never has.
    pub fn base(&self, guest: &Guest, fresh: bool, progress: &dyn Fn(&str)) -> Result<Base, RecordError> {
        let snapshot =
            if fresh { self.fresh_snapshot(guest, progress) } else { self.snapshot(guest, progress) }?;
        let shimmed = self.store.name(&self.snapshot_name(guest, true))?.is_some();
        Ok(Base { snapshot, kernel: guest.kernel(), rootfs: None, shimmed, profile: self.profile.settings() })
    }
}

fn key(name: &str) -> String {
    format!("prepared-{name}")
}

impl Base {
    pub fn prepared(store: &Store, name: &str) -> Result<Option<Self>, RecordError> {
        let Some(id) = store.name(&key(name))? else { return Ok(None) };
        serde_json::from_slice(&store.get(id)?).map_err(|error| RecordError::Prepared(name.into(), error))
    }

    pub fn keep_as(&self, store: &Store, name: &str) -> Result<(), RecordError> {
        let json = serde_json::to_vec(self).expect("it is plain data");
        Ok(store.set_name(&key(name), store.put(&json)?)?)
    }
}
