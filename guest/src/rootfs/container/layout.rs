//! Where an image's parts are, in the layouts that find them by digest.

use super::Digest;
use crate::rootfs::Problem;
use crate::rootfs::tree::Tree;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Oci,
    /// What skopeo and podman write for `dir:`.
    Dir,
}

impl Layout {
    /// An archive of an older Docker has neither layout.
    pub fn of(files: &Tree) -> Result<Option<Self>, Problem> {
        for (marker, layout) in [("index.json", Self::Oci), ("version", Self::Dir)] {
            if files.open(marker)?.is_some() {
                return Ok(Some(layout));
            }
        }
        Ok(None)
    }

    /// The index or manifest from which all else is reached.
    pub fn top(self) -> &'static str {
        match self {
            Self::Oci => "index.json",
            Self::Dir => "manifest.json",
        }
    }

    pub fn manifest(self, digest: &Digest) -> String {
        match self {
            Self::Oci => self.blob(digest),
            Self::Dir => format!("{}.manifest.json", digest.hex()),
        }
    }

    /// The path of a configuration or a layer.
    pub fn blob(self, digest: &Digest) -> String {
        match self {
            Self::Oci => format!("blobs/sha256/{}", digest.hex()),
            Self::Dir => digest.hex().into(),
        }
    }
}
