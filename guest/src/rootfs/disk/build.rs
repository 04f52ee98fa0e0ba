//! Writing a tree as ext4. The bytes depend on nothing but the files that the tree ends up with.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use mkext4::{FsBuilder, InodeCount, InodeHandle, Options, RegionSink, SparseSeg};
use reprise_schema::ImageId;
use reprise_store::Store;

use super::finish::{self, GROUP, INODES_PER_GROUP};
use super::{put, xattrs};
use crate::rootfs::tree::{Kind, NodeId, ROOT, Tree};
use crate::rootfs::{BLOCK, Problem};

/// A name in a folder, and the node that it leads to.
type Entry<'a> = (NodeId, &'a str, NodeId);

pub fn build(store: &Store, tree: &Tree) -> Result<(ImageId, u64), Problem> {
    let entries = entries(tree);
    if entries.is_empty() {
        return Err(Problem::Empty);
    }
    let groups = finish::fit(groups(tree, &entries));
    let mut options = Options::new(groups * GROUP, *b"Reprise rootdisk", 0);
    options.inodes = InodeCount::Exact(groups as u32 * INODES_PER_GROUP);
    options.journal_blocks = Some(1);
    options.reserved_percent = 0;

    let mut builder = FsBuilder::new(options).map_err(refusal)?;
    let mut inodes = vec![None; tree.nodes.len()];
    let mut files = Vec::new();
    inodes[ROOT] = Some(mkext4::ROOT);
    describe(&mut builder, tree, ROOT, mkext4::ROOT).map_err(refusal)?;
    for (folder, name, node) in entries {
        let folder = inodes[folder].expect("a folder comes before its contents");
        let declared = match inodes[node] {
            Some(inode) => builder.hardlink(folder, name, inode),
            None => declare(&mut builder, tree, folder, name, node).and_then(|inode| {
                inodes[node] = Some(inode);
                if let Kind::File(contents) = &tree.nodes[node].kind
                    && !contents.runs.is_empty()
                {
                    files.push((inode, contents));
                }
                describe(&mut builder, tree, node, inode)
            }),
        };
        declared.map_err(|error| refusal(error).within(name))?;
    }
    let layout = builder.seal().map_err(refusal)?;

    let image = put(store, |file| {
        let write = || {
            let mut writer = layout.writer(Sink { file, groups })?;
            for (inode, contents) in files {
                writer.fill(inode, &mut tree.spool.read_runs(contents))?;
            }
            writer.finish()?;
            finish::finish(file)
        };
        write().map_err(|error| match error {
            mkext4::Error::Io(cause) => store.unwritable(cause).into(),
            _ => refusal(error),
        })
    })?;
    Ok((image, (groups + finish::SPARE_GROUPS) * GROUP))
}

/// Folder by folder, so that siblings share blocks of inodes and a run reads few of those.
fn entries(tree: &Tree) -> Vec<Entry<'_>> {
    let mut entries = Vec::new();
    let mut pending = VecDeque::from([ROOT]);
    while let Some(folder) = pending.pop_front() {
        // The new file system has a lost+found of its own.
        for (name, node) in tree
            .children(folder)
            .filter(|&(name, _)| (folder, name) != (ROOT, "lost+found"))
        {
            entries.push((folder, name, node));
            pending.push_back(node);
        }
    }
    entries
}

/// How many block groups are sure to hold the tree.
fn groups(tree: &Tree, entries: &[Entry]) -> u64 {
    let mut bytes = 0;
    let mut counted = vec![false; tree.nodes.len()];
    for &(_, name, id) in entries {
        bytes += 32 + 2 * name.len() as u64;
        if !std::mem::replace(&mut counted[id], true) {
            let node = &tree.nodes[id];
            bytes += node.weight() + if node.xattrs.is_empty() { 0 } else { BLOCK };
            if let Kind::File(contents) = &node.kind {
                bytes += contents
                    .runs
                    .iter()
                    .map(|run| (run.end - run.start).next_multiple_of(BLOCK))
                    .sum::<u64>();
            }
        }
    }
    // Inode tables take a 32nd of each group, and eleven inodes are reserved.
    (bytes / (GROUP - GROUP / 16)).max((entries.len() as u64 + 11) / u64::from(INODES_PER_GROUP))
        + 1
}

fn declare(
    builder: &mut FsBuilder,
    tree: &Tree,
    folder: InodeHandle,
    name: &str,
    node: NodeId,
) -> mkext4::Result<InodeHandle> {
    let meta = tree.nodes[node].meta;
    match &tree.nodes[node].kind {
        Kind::Folder { .. } => builder.mkdir(folder, name, meta),
        Kind::Symlink(target) => builder.symlink(folder, name, target, meta),
        Kind::Special(kind) => builder.mknod(folder, name, meta, *kind),
        Kind::File(contents) => {
            let mut segments = Vec::new();
            let mut at = 0;
            for run in contents
                .runs
                .iter()
                .chain([&(contents.size..contents.size)])
            {
                segments.extend([
                    SparseSeg::Hole(run.start - at),
                    SparseSeg::Data(run.end - run.start),
                ]);
                at = run.end;
            }
            segments.retain(|segment| !matches!(segment, SparseSeg::Hole(0) | SparseSeg::Data(0)));
            builder.file_sparse(folder, name, meta, &segments)
        }
    }
}

fn describe(
    builder: &mut FsBuilder,
    tree: &Tree,
    node: NodeId,
    inode: InodeHandle,
) -> mkext4::Result<()> {
    for (name, value) in &tree.nodes[node].xattrs {
        if let Some(value) = xattrs::on_disk(name, value) {
            builder.set_xattr(inode, name, &value)?;
        }
    }
    builder.set_meta(inode, tree.nodes[node].meta)
}

fn refusal(error: mkext4::Error) -> Problem {
    Problem::impossible(format!("ext4 cannot hold it ({error})"))
}

struct Sink<'a> {
    file: &'a File,
    groups: u64,
}

impl RegionSink for Sink<'_> {
    fn data(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        // Backups of the superblock would be stale once it is finished, and might lengthen the
        // file.
        let is_backup = offset % GROUP < finish::backup_blocks(offset / GROUP, self.groups) * BLOCK;
        if is_backup {
            Ok(())
        } else {
            self.file.write_all_at(bytes, offset)
        }
    }

    fn zeros(&mut self, _: u64, _: u64) -> io::Result<()> {
        Ok(())
    }
}
