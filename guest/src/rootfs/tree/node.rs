//! The nodes of a tree: files, folders, links and devices.

use std::collections::BTreeMap;

use mkext4::{Meta, SpecialKind};

use super::spool::Contents;
use crate::rootfs::BLOCK;

pub type NodeId = usize;

/// What will become one inode.
pub struct Node {
    pub kind: Kind,
    pub meta: Meta,
    pub xattrs: Vec<(String, Vec<u8>)>,
}

pub enum Kind {
    Folder {
        links: BTreeMap<Box<str>, Link>,
        /// The last layer that hid what lower ones put here.
        opaque_in: u32,
    },
    File(Contents),
    Symlink(String),
    Special(SpecialKind),
}

pub struct Link {
    pub node: NodeId,
    /// The last layer that named this, or anything beneath it.
    pub layer: u32,
}

impl Kind {
    pub fn folder() -> Self {
        Self::Folder {
            links: BTreeMap::new(),
            opaque_in: 0,
        }
    }
}

impl Node {
    /// A folder that only the paths of other entries mention.
    pub fn implied_folder() -> Self {
        Self {
            kind: Kind::folder(),
            meta: Meta::new(0o755, 0, 0, (0, 0)),
            xattrs: Vec::new(),
        }
    }

    /// A generous guess at the bytes that its metadata takes beyond an inode, in memory or on disk.
    pub fn weight(&self) -> u64 {
        self.xattrs_weight()
            + match &self.kind {
                Kind::Folder { .. } => BLOCK,
                Kind::File(contents) if contents.runs.len() > 1 => {
                    BLOCK + 128 * contents.runs.len() as u64
                }
                Kind::Symlink(target) if target.len() >= 60 => BLOCK,
                _ => 0,
            }
    }

    pub fn xattrs_weight(&self) -> u64 {
        self.xattrs
            .iter()
            .map(|(name, value)| 64 + (name.len() + value.len()) as u64)
            .sum()
    }
}
