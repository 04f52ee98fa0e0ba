//! Where a store is, what its files are called, and the names of images.

mod cache;
pub(crate) mod image;
mod indexes;
pub(crate) mod inventory;
mod read;
mod write;

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use reprise_base::fs::access;
use reprise_schema::ImageId;

use self::read::RecentManifests;
use crate::StoreError;

pub(crate) const IMAGES: &str = "images";
pub(crate) const NAMES: &str = "names";
const CACHE: &str = "cache";
const INDEX_BUDGET: u64 = 8 << 30;
const TEMP_BUDGET: u64 = 4 << 30;

/// A handle on a store's folder. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
    /// The bytes that all traces' indexes may take. With none, no index is read either.
    pub index_budget: u64,
    /// The bytes of pages that even a small trace may have us keep in the temporary folder.
    pub temp_budget: u64,
    pub(crate) recent: Arc<RecentManifests>,
}

impl Store {
    /// The store that `REPRISE_HOME` names, or else `reprise` in the XDG data folder. If others can
    /// read it, it is closed to them.
    pub fn open_default() -> Result<Self, StoreError> {
        let root = default_root(|name| std::env::var_os(name)).ok_or(StoreError::NoHome)?;
        let store = Self {
            index_budget: budget("REPRISE_INDEX_BUDGET")?.unwrap_or(INDEX_BUDGET),
            temp_budget: budget("REPRISE_TEMP_BUDGET")?.unwrap_or(TEMP_BUDGET),
            ..Self::at(root)
        };
        tracing::debug!(root = %store.root.display(), "opened the store");
        store.close();
        Ok(store)
    }

    /// Folders are made on the first write, so a read-only store serves replay.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            index_budget: INDEX_BUDGET,
            temp_budget: TEMP_BUDGET,
            recent: Arc::default(),
        }
    }

    /// Takes away other users' access to the store's folders.
    fn close(&self) {
        let ours = [IMAGES, NAMES, CACHE];
        let open = Vec::from_iter(
            ours.iter()
                .map(|name| self.root.join(name))
                .filter(|it| access::is_open(it)),
        );
        // The root may be a folder with other uses, such as /tmp.
        let is_only_ours = || {
            let mut names = self
                .root
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.file_name());
            names.all(|name| ours.iter().any(|our| name == *our))
        };
        if !open.is_empty() && access::is_open(&self.root) && is_only_ours() {
            let _ = access::close(&self.root);
        }
        open.iter().for_each(|folder| access::close_all(folder));
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn images_folder(&self) -> PathBuf {
        self.root.join(IMAGES)
    }

    pub fn names_folder(&self) -> PathBuf {
        self.root.join(NAMES)
    }

    pub fn cache_folder(&self) -> PathBuf {
        self.root.join(CACHE)
    }

    /// Where an image is, or would be.
    pub fn path(&self, id: ImageId) -> PathBuf {
        self.images_folder().join(id.to_string())
    }

    /// Where a name is kept, or would be.
    pub fn name_path(&self, name: &str) -> PathBuf {
        self.entry(NAMES, name)
    }

    pub fn contains(&self, id: ImageId) -> bool {
        self.path(id).is_file()
    }

    /// The image that has this name. A name whose image is gone counts as unset.
    pub fn name(&self, name: &str) -> Result<Option<ImageId>, StoreError> {
        let path = self.name_path(name);
        let text = match fs::read(&path) {
            Ok(text) => text,
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            Err(cause) => return Err(StoreError::Read { path, cause }),
        };
        let (id, _) = parse_name(&text).ok_or(StoreError::BadName { path })?;
        Ok(self.contains(id).then_some(id))
    }

    /// Makes `name` stand for this image, in place of any other.
    pub fn set_name(&self, name: &str, id: ImageId) -> Result<(), StoreError> {
        tracing::debug!(name, image = %id, "naming an image");
        let text = if is_plain(name) {
            format!("{id}\n")
        } else {
            format!("{id}\n{name}")
        };
        self.replace(&self.name_path(name), text.as_bytes())
            .map_err(|cause| self.unwritable(cause))
    }

    /// A plain key is its own file name. Any other is hashed, and so cannot leave the folder.
    pub(crate) fn entry(&self, folder: &str, key: &str) -> PathBuf {
        let file = if is_plain(key) {
            key.to_owned()
        } else {
            format!("_{}", ImageId::of(key.as_bytes()))
        };
        self.root.join(folder).join(file)
    }

    /// The error for a failed write to this store.
    pub fn unwritable(&self, cause: io::Error) -> StoreError {
        StoreError::Write {
            store: self.root.clone(),
            cause,
        }
    }
}

fn is_plain(key: &str) -> bool {
    key.len() <= 200
        && key.starts_with(|c: char| c.is_ascii_alphanumeric())
        && key
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// A name's file holds a hash on one line, and then the name itself unless that is plain.
pub(crate) fn parse_name(text: &[u8]) -> Option<(ImageId, &str)> {
    let text = str::from_utf8(text).ok()?;
    let (id, name) = text.split_once('\n').unwrap_or((text, ""));
    Some((id.trim().parse().ok()?, name))
}

/// The bytes that a variable gives in MiB.
fn budget(variable: &'static str) -> Result<Option<u64>, StoreError> {
    let Some(text) = std::env::var_os(variable).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let mebibytes: Option<u32> = text.to_str().and_then(|text| text.trim().parse().ok());
    Ok(Some(
        u64::from(mebibytes.ok_or(StoreError::BadBudget(variable, text))?) << 20,
    ))
}

fn default_root(variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    let path = |name| {
        variable(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    path("REPRISE_HOME").or_else(|| {
        let data = path("XDG_DATA_HOME").filter(|data| data.is_absolute());
        Some(
            data.or_else(|| Some(path("HOME")?.join(".local/share")))?
                .join("reprise"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root(variables: &[(&str, &str)]) -> Option<PathBuf> {
        default_root(|name| {
            variables
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.into())
        })
    }

    #[test]
    fn the_default_follows_reprise_home_then_xdg() {
        assert_eq!(
            root(&[("REPRISE_HOME", "here"), ("XDG_DATA_HOME", "/x")]),
            Some("here".into())
        );
        assert_eq!(
            root(&[("REPRISE_HOME", ""), ("XDG_DATA_HOME", "/x")]),
            Some("/x/reprise".into())
        );
        assert_eq!(
            root(&[("XDG_DATA_HOME", "x"), ("HOME", "/h")]),
            Some("/h/.local/share/reprise".into())
        );
        assert_eq!(root(&[]), None);
    }
}
