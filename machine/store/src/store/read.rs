//! Opening images, and checking them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use reprise_schema::ImageId;

use crate::manifest::{self, Manifest};
use crate::{Blocks, Image, ImageLock, Store, StoreError};

/// The manifest of a smaller image is made as quickly as it would be read, and so is not kept.
const LEAST_KEPT: u64 = 1 << 20;
/// How long a process relies on its own check. A snapshot may start hundreds of runs in that time.
const RECHECK_AFTER: Duration = Duration::from_secs(60);

/// A manifest that this process has read or made, and when.
#[derive(Clone, Debug)]
pub(crate) struct CheckedManifest {
    manifest: Arc<Manifest>,
    /// Whether all of the image has been read.
    is_checked: bool,
    since: Instant,
}

/// What this process has lately learned of large images.
#[derive(Debug, Default)]
pub(crate) struct RecentManifests(Mutex<HashMap<ImageId, CheckedManifest>>);

impl RecentManifests {
    fn lock(&self) -> MutexGuard<'_, HashMap<ImageId, CheckedManifest>> {
        let mut all = self.0.lock().expect("nothing panics while it holds these");
        all.retain(|_, known| known.since.elapsed() < RECHECK_AFTER);
        all
    }
}

fn key(id: ImageId) -> String {
    format!("manifest-{id}")
}

impl Store {
    /// Keeps an image from being removed, and does not read it.
    pub fn hold(&self, id: ImageId) -> Result<ImageLock, StoreError> {
        let hold = || {
            let file = File::open(self.path(id))?;
            // Some file systems have no locks.
            let _ = file.lock_shared();
            // Its removal may have had the lock first.
            if file.metadata()?.nlink() == 0 {
                File::open(self.path(id))
            } else {
                Ok(file)
            }
        };
        Ok(ImageLock {
            id,
            file: hold().map_err(|cause| self.unreadable(id, cause))?,
        })
    }

    /// Opens an image to read a block at a time. It is checked whole only the first time, or if it
    /// has been written to.
    pub fn open(&self, id: ImageId) -> Result<Blocks, StoreError> {
        let held = self.hold(id)?;
        Ok(Blocks {
            manifest: self.manifest_of(&held)?.manifest,
            held,
            store: self.clone(),
        })
    }

    /// Checks all of an image, and maps it.
    pub fn get(&self, id: ImageId) -> Result<Image, StoreError> {
        let unreadable = |cause| self.unreadable(id, cause);
        let held = self.hold(id)?;
        let CheckedManifest {
            manifest,
            is_checked,
            ..
        } = self.manifest_of(&held)?;
        if !is_checked {
            tracing::trace!(image = %id, "checking an image against its manifest");
            if !manifest.matches_all(&held.file).map_err(unreadable)? {
                return Err(self.damaged(id));
            }
            self.remember(id, Arc::clone(&manifest), true);
        }
        (&held.file).rewind().map_err(unreadable)?;
        Image::map(Blocks {
            held,
            manifest,
            store: self.clone(),
        })
        .map_err(unreadable)
    }

    /// Whether [`open`](Self::open) would refuse it as damaged.
    pub fn is_damaged(&self, id: ImageId) -> bool {
        matches!(self.open(id), Err(StoreError::Damaged { .. }))
    }

    /// Checks an image against its name, and relies on nothing else.
    pub fn verify(&self, id: ImageId) -> Result<(), StoreError> {
        self.scan(&self.hold(id)?).map(drop)
    }

    /// The first bytes of an image, which may be damaged. They only tell its kind.
    pub fn peek(&self, id: ImageId) -> Vec<u8> {
        let mut head = Vec::new();
        let _ = File::open(self.path(id)).and_then(|file| file.take(4096).read_to_end(&mut head));
        head
    }

    fn manifest_of(&self, held: &ImageLock) -> Result<CheckedManifest, StoreError> {
        let id = held.id;
        let stamp = manifest::stamp(&held.file).map_err(|cause| self.unreadable(id, cause))?;
        if let Some(known) = self
            .recent
            .lock()
            .get(&id)
            .filter(|known| known.manifest.stamp == stamp)
        {
            return Ok(known.clone());
        }
        let kept = self
            .cached(&key(id))
            .and_then(|bytes| Manifest::from_bytes(&bytes));
        if let Some(manifest) = kept.filter(|manifest| manifest.stamp == stamp) {
            return Ok(self.remember(id, manifest.into(), false));
        }
        let manifest = self.scan(held)?;
        if manifest.length() >= LEAST_KEPT {
            // It may have been copied in by hand a moment ago, and a trace is about to name it.
            let _ = held.file.sync_data();
        }
        Ok(self.keep_manifest(id, manifest))
    }

    fn scan(&self, ImageLock { id, file }: &ImageLock) -> Result<Manifest, StoreError> {
        tracing::debug!(image = %id, "hashing an image");
        let (manifest, found) = Manifest::of(file).map_err(|cause| self.unreadable(*id, cause))?;
        if found == *id {
            Ok(manifest)
        } else {
            Err(self.damaged(*id))
        }
    }

    /// Caches the manifest of an image that has just been read whole.
    pub(crate) fn keep_manifest(&self, id: ImageId, manifest: Manifest) -> CheckedManifest {
        if manifest.length() >= LEAST_KEPT {
            self.cache(&key(id), &manifest.to_bytes());
        }
        self.remember(id, manifest.into(), true)
    }

    fn remember(&self, id: ImageId, manifest: Arc<Manifest>, is_checked: bool) -> CheckedManifest {
        let known = CheckedManifest {
            manifest,
            is_checked,
            since: Instant::now(),
        };
        if known.manifest.length() >= LEAST_KEPT {
            self.recent.lock().insert(id, known.clone());
        }
        known
    }

    pub(crate) fn forget(&self, id: ImageId) {
        self.recent.lock().remove(&id);
        self.uncache(&key(id));
    }

    /// Without its manifest, the image is read whole before its next use. That is early enough to
    /// make it again.
    pub(crate) fn damaged(&self, id: ImageId) -> StoreError {
        tracing::debug!(image = %id, "an image is damaged");
        self.forget(id);
        StoreError::Damaged {
            path: self.path(id),
        }
    }

    pub(crate) fn unreadable(&self, id: ImageId, cause: io::Error) -> StoreError {
        match cause.kind() {
            ErrorKind::NotFound => StoreError::Missing {
                id,
                store: self.root().into(),
            },
            ErrorKind::UnexpectedEof => self.damaged(id),
            _ => StoreError::Read {
                path: self.path(id),
                cause,
            },
        }
    }
}
