//! A file system's names and metadata, in memory, as entries and layers build them up.

mod archive;
mod folder;
mod node;
mod paths;
mod spool;

use std::collections::BTreeMap;
use std::mem;

use reprise_store::Store;

pub use self::folder::walk;
use self::node::Link;
pub use self::node::{Kind, Node, NodeId};
pub use self::spool::Spool;
use crate::rootfs::{MAX_UNPACKED, Problem};

pub const ROOT: NodeId = 0;
/// The most that all entries may weigh, deleted ones included. This bounds memory.
const MAX_WEIGHT: u64 = 512 << 20;
/// What a name weighs besides its letters.
const NAME_WEIGHT: u64 = 400;

/// The files of an image. Their contents are in a [`Spool`].
pub struct Tree {
    /// Nothing is ever taken out: a deleted node is one that no folder links to.
    pub nodes: Vec<Node>,
    pub spool: Spool,
    /// Which layer is being added, counting from 1. Only layers have whiteouts.
    layer: u32,
    unpacked: u64,
    weight: u64,
    first_latin1_name: Option<String>,
}

impl Tree {
    pub fn new(store: &Store) -> Result<Self, Problem> {
        let nodes = vec![Node::implied_folder()];
        let spool = Spool::new(store)?;
        Ok(Self {
            nodes,
            spool,
            layer: 0,
            unpacked: 0,
            weight: 0,
            first_latin1_name: None,
        })
    }

    /// The names in a folder, in order, and what each leads to. A file has none.
    pub fn children(&self, folder: NodeId) -> impl Iterator<Item = (&str, NodeId)> {
        self.links(folder)
            .into_iter()
            .flatten()
            .map(|(name, link)| (&**name, link.node))
    }

    /// The first name that was not UTF-8.
    pub fn first_latin1_name(&self) -> Option<&str> {
        self.first_latin1_name.as_deref()
    }

    /// Puts a node at a path, in place of whatever is there. A folder takes over a folder's
    /// contents.
    fn add(&mut self, path: &str, mut node: Node) -> Result<(), Problem> {
        let (folder, name) = self.parent(path)?;
        if let Some(hidden) = self.hidden_by(name) {
            return self.white_out(folder, hidden);
        }
        let old = name.map_or(Some(ROOT), |name| self.child(folder, name));
        if let (Some(old), Kind::Folder { .. }) =
            (old.filter(|&old| self.links(old).is_some()), &node.kind)
        {
            self.charge_metadata(node.xattrs_weight())?;
            mem::swap(&mut node.kind, &mut self.nodes[old].kind);
            self.nodes[old] = node;
            return name.map_or(Ok(()), |name| self.link(folder, name, old));
        }
        let name = name.ok_or_else(|| Problem::impossible("the root must be a directory"))?;
        self.create(folder, name, node).map(drop)
    }

    fn add_hard_link(&mut self, path: &str, target: &str) -> Result<(), Problem> {
        let (folder, name) = self.parent(path)?;
        // AUFS makes all its whiteouts links to one file.
        if let Some(hidden) = self.hidden_by(name) {
            return self.white_out(folder, hidden);
        }
        let node = self
            .find(target)
            .map_err(|problem| problem.within(&format!("its target {target}")))?;
        let node = node.filter(|&node| self.links(node).is_none());
        match (name, node) {
            (Some(name), Some(node)) => self.link(folder, name, node),
            _ => Err(Problem::impossible(format!(
                "it is a hard link to {target}, which is not a file in the image"
            ))),
        }
    }

    /// What an entry hides, if its name makes it a whiteout.
    fn hidden_by<'a>(&self, name: Option<&'a str>) -> Option<&'a str> {
        name?.strip_prefix(".wh.").filter(|_| self.layer > 0)
    }

    /// A whiteout hides only what lower layers hold, wherever it comes in its own.
    fn white_out(&mut self, folder: NodeId, name: &str) -> Result<(), Problem> {
        self.charge_metadata(NAME_WEIGHT)?;
        let layer = self.layer;
        let mut pending = Vec::new();
        match self.links_mut(folder).get(name) {
            _ if name == ".wh..opq" => pending.push(folder),
            Some(link) if link.layer == layer => pending.push(link.node),
            _ => drop(self.links_mut(folder).remove(name)),
        }
        while let Some(node) = pending.pop() {
            if let Kind::Folder { links, opaque_in } = &mut self.nodes[node].kind
                && mem::replace(opaque_in, layer) != layer
            {
                links.retain(|_, link| link.layer == layer);
                pending.extend(links.values().map(|link| link.node));
            }
        }
        Ok(())
    }

    fn create(&mut self, folder: NodeId, name: &str, node: Node) -> Result<NodeId, Problem> {
        self.charge_metadata(node.weight())?;
        self.nodes.push(node);
        let id = self.nodes.len() - 1;
        self.link(folder, name, id).map(|()| id)
    }

    fn link(&mut self, folder: NodeId, name: &str, node: NodeId) -> Result<(), Problem> {
        if name.len() > 255 {
            return Err(Problem::impossible("a name in it is longer than 255 bytes"));
        }
        self.charge_metadata(NAME_WEIGHT + 4 * name.len() as u64)?;
        let layer = self.layer;
        self.links_mut(folder)
            .insert(name.into(), Link { node, layer });
        Ok(())
    }

    fn child(&self, folder: NodeId, name: &str) -> Option<NodeId> {
        Some(self.links(folder)?.get(name)?.node)
    }

    fn links(&self, node: NodeId) -> Option<&BTreeMap<Box<str>, Link>> {
        if let Kind::Folder { links, .. } = &self.nodes[node].kind {
            Some(links)
        } else {
            None
        }
    }

    fn links_mut(&mut self, folder: NodeId) -> &mut BTreeMap<Box<str>, Link> {
        let Kind::Folder { links, .. } = &mut self.nodes[folder].kind else {
            unreachable!("it is a directory")
        };
        links
    }

    fn charge_metadata(&mut self, more: u64) -> Result<(), Problem> {
        self.weight += more;
        if self.weight > MAX_WEIGHT {
            Err(Problem::TooMany)
        } else {
            Ok(())
        }
    }

    /// Counts bytes before they are read, so that a bomb is refused at its header.
    fn expect(&mut self, bytes: u64) -> Result<(), Problem> {
        self.unpacked = self.unpacked.saturating_add(bytes);
        if self.unpacked > MAX_UNPACKED {
            Err(Problem::TooLarge)
        } else {
            Ok(())
        }
    }
}
