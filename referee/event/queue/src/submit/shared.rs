//! Uploading, once, the objects that a submitter's jobs share: its order and their images.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use reprise_event::{TaskSpec, lock};
use reprise_schema::{ImageId, Trace};
use reprise_store::Store;
use tracing::debug;

use crate::wire::Object;
use crate::{Cluster, Result, wire};

/// Tracks which of the shared objects are on the servers.
pub(crate) struct SharedObjects {
    owner: ImageId,
    order: Vec<u8>,
    pub order_id: ImageId,
    /// When each object was last known to be on the servers.
    uploaded: Mutex<HashMap<ImageId, Instant>>,
}

impl SharedObjects {
    pub fn new(owner: ImageId, order: &TaskSpec) -> Self {
        let order = wire::encode(order);
        Self {
            owner,
            order_id: ImageId::of(&order),
            order,
            uploaded: Mutex::default(),
        }
    }

    /// Uploads the order and the trace's images, unless they are known to be there.
    pub fn upload(&self, trace: &Trace, cluster: &Cluster, store: &Store) -> Result<()> {
        let mut uploaded = lock(&self.uploaded);
        for id in trace.header.images().into_iter().chain([self.order_id]) {
            if uploaded.contains_key(&id) {
                continue;
            }
            debug!(%id, "uploading a shared object");
            let object = Object {
                owner: self.owner,
                id,
            };
            if id == self.order_id {
                cluster.upload(object, &self.order[..])?;
            } else {
                cluster.upload(object, store.get(id)?.file())?;
            }
            uploaded.insert(id, Instant::now());
        }
        Ok(())
    }

    /// Forgets the uploads from before the time `before`, so that they are checked again, and
    /// removes what is left of the object `lost`. Many jobs report one loss, so a copy that was
    /// uploaded since then is kept.
    pub fn forget(&self, before: Instant, lost: Option<ImageId>, cluster: &Cluster) -> Result<()> {
        let mut uploaded = lock(&self.uploaded);
        uploaded.retain(|_, time| *time > before);
        match lost {
            Some(id) if !uploaded.contains_key(&id) => cluster.remove(Object {
                owner: self.owner,
                id,
            }),
            _ => Ok(()),
        }
    }
}
