//! Keeping a worker's store supplied with intact images.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use reprise_event::lock;
use reprise_schema::ImageId;
use reprise_store::{Store, StoreError};
use tracing::debug;

use crate::wire::Object;
use crate::{Cluster, QueueError, Result};

/// Whether each image has been verified. Each has its own lock, so that it is fetched once and
/// holds up only the jobs that need it.
#[derive(Default)]
pub(crate) struct Images(Mutex<HashMap<ImageId, Arc<Mutex<bool>>>>);

impl Images {
    /// Downloads the image, unless the store has an intact copy.
    pub fn fetch(&self, image: Object, cluster: &Cluster, store: &Store) -> Result<()> {
        let entry = self.entry(image.id);
        let mut is_verified = lock(&entry);
        if *is_verified && store.contains(image.id) {
            return Ok(());
        }
        if let Err(error) = store.verify(image.id) {
            if let StoreError::Damaged { path } = error {
                cluster.notices.notify(format!(
                    "the image {} is damaged; fetching it again",
                    path.display()
                ));
            }
            download(image, cluster, store)?;
        }
        *is_verified = true;
        Ok(())
    }

    /// Has the image verified again before its next use.
    pub fn mark_unverified(&self, id: ImageId) {
        *lock(&self.entry(id)) = false;
    }

    fn entry(&self, id: ImageId) -> Arc<Mutex<bool>> {
        Arc::clone(lock(&self.0).entry(id).or_default())
    }
}

fn download(image: Object, cluster: &Cluster, store: &Store) -> Result<()> {
    debug!(id = %image.id, "downloading an image");
    match store.put_with(|out| {
        cluster
            .download(image, out, QueueError::Io)
            .map_err(io::Error::other)
    }) {
        Ok(id) if id == image.id => Ok(()),
        Ok(_) => Err(QueueError::Lost(image.id)),
        Err(StoreError::Contents(error)) => Err(error.downcast().unwrap_or_else(QueueError::Io)),
        Err(error) => Err(error.into()),
    }
}
