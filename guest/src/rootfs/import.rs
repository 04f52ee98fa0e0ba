//! Importing a root disk, and remembering the result so that each input is converted once.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use reprise_schema::ImageId;
use reprise_store::Store;
use serde::{Deserialize, Serialize};

use crate::rootfs::format::{self, Format};
use crate::rootfs::tree::{self, Tree};
use crate::rootfs::{Config, Problem, RootfsError, container, disk};

/// Raised whenever the same input would give another disk or configuration.
const VERSION: u32 = 2;

/// A root disk in the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rootfs {
    /// The name of the file that it was made from.
    pub name: String,
    pub image: ImageId,
    /// The disk's capacity, a multiple of 4096 bytes. The image may be shorter: the rest is zeros.
    pub size: u64,
    pub config: Config,
}

impl Rootfs {
    /// Converts what is at `path`, unless the store remembers having done so.
    pub fn import(
        store: &Store,
        path: &Path,
        progress: &dyn Fn(&str),
    ) -> Result<Self, RootfsError> {
        cached_or_converted(store, path, progress).map_err(|problem| RootfsError {
            path: path.into(),
            problem,
        })
    }
}

fn cached_or_converted(
    store: &Store,
    path: &Path,
    progress: &dyn Fn(&str),
) -> Result<Rootfs, Problem> {
    let name = path
        .file_name()
        .unwrap_or(path.as_os_str())
        .display()
        .to_string();
    let key = cache_key(path)?;
    let cached = key
        .as_ref()
        .and_then(|key| serde_json::from_slice::<Rootfs>(&store.cached(key)?).ok());
    if let Some(rootfs) = cached.filter(|rootfs| store.contains(rootfs.image)) {
        if !store.is_damaged(rootfs.image) {
            tracing::debug!(name, image = %rootfs.image, "the root disk is in the store");
            return Ok(Rootfs { name, ..rootfs });
        }
        progress(&format!(
            "the store's root disk of {name}, image {:.16}, is damaged",
            rootfs.image
        ));
    }

    progress(&format!("making a root disk of {name}"));
    let ((image, size), config) = convert(store, path, progress)?;
    tracing::debug!(name, %image, size, "made a root disk");
    store.set_name(&format!("rootfs-{name}"), image)?;
    let rootfs = Rootfs {
        name,
        image,
        size,
        config,
    };
    if let Some(key) = key {
        store.cache(
            &key,
            &serde_json::to_vec(&rootfs).expect("a root disk is plain data"),
        );
    }
    Ok(rootfs)
}

fn convert(
    store: &Store,
    path: &Path,
    progress: &dyn Fn(&str),
) -> Result<((ImageId, u64), Config), Problem> {
    let mut tree = Tree::new(store)?;
    if path.is_dir() {
        tree.add_folder(path)?;
    } else {
        match format::recognize(File::open(path)?)? {
            (Format::Ext4 { size }, stream) => {
                return Ok((disk::copy(store, stream, size)?, Config::default()));
            }
            (Format::Tar, stream) => tree.add_tar(stream)?,
        }
    }
    let (tree, config) = if container::is_image(&tree) {
        container::flatten(store, tree)?
    } else {
        (tree, Config::default())
    };
    if let Some(name) = tree.first_latin1_name() {
        progress(&format!(
            "names that are not UTF-8 were read as Latin-1, such as {name}"
        ));
    }
    Ok((disk::build(store, &tree)?, config))
}

/// Any change to a file sets its ctime, which no user can set back. But that clock is coarse, so
/// what changed a moment ago could change again unnoticed. It gets no key, and nor does a pipe.
fn cache_key(path: &Path) -> Result<Option<String>, Problem> {
    let now = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs() as i64;
    let top = fs::metadata(path)?;
    if !top.is_file() && !top.is_dir() {
        return Ok(None);
    }
    let mut hasher = blake3::Hasher::new();
    for entry in tree::walk(path) {
        let entry = entry?;
        let stat = if entry.depth() == 0 {
            top.clone()
        } else {
            entry.metadata()?
        };
        if stat.ctime() + 2 > now {
            return Ok(None);
        }
        let times = (
            stat.mtime(),
            stat.mtime_nsec(),
            stat.ctime(),
            stat.ctime_nsec(),
        );
        hasher.update(
            format!(
                "{:?}",
                (entry.path(), stat.dev(), stat.ino(), stat.len(), times)
            )
            .as_bytes(),
        );
    }
    Ok(Some(format!("rootfs-{VERSION}-{}", hasher.finalize())))
}
