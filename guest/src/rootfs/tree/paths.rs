//! Following paths inside the tree, as a process would whose root it is.

use super::spool::Reader;
use super::{Kind, Node, NodeId, ROOT, Tree};
use crate::rootfs::Problem;

/// As in Linux.
const MAX_SYMLINKS: u32 = 40;

impl Tree {
    /// Reads the file at a path, if there is one.
    pub fn open(&self, path: &str) -> Result<Option<Reader<'_>>, Problem> {
        let end = self.follow(&clean(path)?)?;
        Ok(match &self.nodes[end.node()].kind {
            Kind::File(contents) if end.missing.is_empty() => Some(self.spool.read(contents)),
            _ => None,
        })
    }

    /// What a path names. A symlink at its end is not followed.
    pub(super) fn find(&self, path: &str) -> Result<Option<NodeId>, Problem> {
        let mut names = clean(path)?;
        let Some(last) = names.pop() else {
            return Ok(Some(ROOT));
        };
        let end = self.follow(&names)?;
        Ok(self
            .child(end.node(), last)
            .filter(|_| end.missing.is_empty()))
    }

    /// Makes way for an entry of this layer. Returns its folder and its name there; the root has
    /// none.
    pub(super) fn parent<'a>(
        &mut self,
        path: &'a str,
    ) -> Result<(NodeId, Option<&'a str>), Problem> {
        let mut names = clean(path)?;
        let last = names.pop();
        let End { found, missing } = self.follow(&names)?;
        let mut folder = ROOT;
        let layer = self.layer;
        for (name, node) in found {
            if self.links(node).is_none() {
                return Err(Problem::impossible(format!(
                    "it is beneath {name}, which is not a directory"
                )));
            }
            self.links_mut(folder)
                .get_mut(&*name)
                .expect("it was just followed")
                .layer = layer;
            folder = node;
        }
        for name in missing {
            folder = self.create(folder, &name, Node::implied_folder())?;
        }
        Ok((folder, last))
    }

    fn follow(&self, names: &[&str]) -> Result<End, Problem> {
        let mut pending: Vec<&str> = names.iter().rev().copied().collect();
        let mut end = End::default();
        let mut symlinks = 0;
        while let Some(name) = pending.pop() {
            let child = self
                .child(end.node(), name)
                .filter(|_| end.missing.is_empty());
            match (name, child.map(|node| (node, &self.nodes[node].kind))) {
                ("" | ".", _) => {}
                ("..", _) if end.missing.is_empty() => drop(end.found.pop()),
                ("..", _) => drop(end.missing.pop()),
                (_, Some((_, Kind::Symlink(target)))) => {
                    symlinks += 1;
                    if symlinks > MAX_SYMLINKS {
                        return Err(Problem::impossible("its path has a loop of symbolic links"));
                    }
                    if target.starts_with('/') {
                        end.found.clear();
                    }
                    pending.extend(target.rsplit('/'));
                }
                (_, Some((node, _))) => end.found.push((name.into(), node)),
                (_, None) => end.missing.push(name.into()),
            }
        }
        Ok(end)
    }

    /// The writer of ext4 takes only UTF-8. Stray bytes are most likely Latin-1, and all stay
    /// distinct so.
    pub(super) fn decode_name(&mut self, name: &[u8]) -> String {
        let mut text = String::new();
        for chunk in name.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().copied().map(char::from));
        }
        if text.len() != name.len() {
            self.first_latin1_name.get_or_insert_with(|| text.clone());
        }
        text
    }
}

/// Where a path leads: the way from the root, free of symlinks, and then the names that do not
/// exist.
#[derive(Default)]
struct End {
    found: Vec<(String, NodeId)>,
    missing: Vec<String>,
}

impl End {
    fn node(&self) -> NodeId {
        self.found.last().map_or(ROOT, |&(_, node)| node)
    }
}

/// The names in an entry's path. An absolute path starts at the image's root, as any other does.
fn clean(path: &str) -> Result<Vec<&str>, Problem> {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop().ok_or(Problem::Outside)?),
            _ => names.push(name),
        }
    }
    Ok(names)
}
