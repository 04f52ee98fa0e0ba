//! One copied file or folder, and its archive.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use reprise_linux::shim;
use tar::{Builder, EntryType, Header};
use walkdir::WalkDir;

use super::paths::PathPair;
use crate::GuestError;

/// A file or folder that is copied into the guest as one archive.
pub struct Item {
    /// The host's side has no links in it.
    pub place: PathPair,
    /// The item and all beneath it, parents first and siblings by name.
    pub nodes: Vec<(PathPair, Metadata)>,
    /// Further paths by which the guest knows the item or a part of it, and where each leads.
    pub aliases: BTreeMap<PathBuf, PathBuf>,
    /// The paths at which it was asked for, unless the user named its place.
    pub wanted: BTreeSet<PathBuf>,
}

impl Item {
    /// Lists what is at `place`, but for the folder `except`.
    pub fn scan(place: PathPair, except: &Path) -> Result<Self, GuestError> {
        let mut nodes = Vec::new();
        let walk = WalkDir::new(&place.host).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || entry.path() != except) {
            let (metadata, entry) = entry
                .and_then(|entry| Ok((entry.metadata()?, entry)))
                .map_err(|error| {
                    let path = error.path().unwrap_or(&place.host).to_owned();
                    GuestError::Unreadable {
                        path,
                        cause: error.into_io_error().unwrap_or(io::ErrorKind::Other.into()),
                    }
                })?;
            if let Some(kind) = special(&metadata) {
                return Err(GuestError::Special {
                    path: entry.into_path(),
                    kind,
                });
            }
            let rest = entry
                .path()
                .strip_prefix(&place.host)
                .expect("a walk stays beneath its root");
            nodes.push((place.join(rest), metadata));
        }
        Ok(Self {
            place,
            nodes,
            aliases: BTreeMap::new(),
            wanted: BTreeSet::new(),
        })
    }

    /// The bytes in its files.
    pub fn size(&self) -> u64 {
        let files = self.nodes.iter().filter(|(_, metadata)| metadata.is_file());
        files.fold(0, |sum, (_, metadata)| sum.saturating_add(metadata.len()))
    }

    /// Writes a tar archive, which depends on nothing but names, contents, modes and mtimes.
    pub fn archive(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut builder = Builder::new(out);
        // The guest's root folder is there already, and has no name in an archive.
        for (place, metadata) in self
            .nodes
            .iter()
            .filter(|(place, _)| place.guest.parent().is_some())
        {
            let header = |kind| header(kind, metadata.mode(), metadata.mtime());
            let name = name(&place.guest);
            if metadata.is_dir() {
                builder.append_data(&mut header(EntryType::Directory), name, io::empty())?;
            } else if metadata.is_symlink() {
                let target = fs::read_link(&place.host).map_err(unreadable(&place.host))?;
                builder.append_link(&mut header(EntryType::Symlink), name, target)?;
            } else {
                append_file(
                    &mut builder,
                    header(EntryType::Regular),
                    place,
                    metadata.len(),
                )?;
            }
        }
        for (alias, target) in &self.aliases {
            builder.append_link(
                &mut header(EntryType::Symlink, 0o777, 0),
                name(alias),
                target,
            )?;
        }
        builder.finish()
    }
}

fn append_file(
    builder: &mut Builder<impl Write>,
    mut header: Header,
    place: &PathPair,
    size: u64,
) -> io::Result<()> {
    if [&place.host, &place.guest]
        .iter()
        .any(|path| path.extension() == Some("ko".as_ref()))
    {
        // A kernel module reads the clock as the kernel does, so it needs the kernel's patches.
        let module = fs::read(&place.host).map_err(unreadable(&place.host))?;
        let module = shim::patch_module(&module).unwrap_or(module);
        header.set_size(module.len() as u64);
        return builder.append_data(&mut header, name(&place.guest), &*module);
    }
    let mut file = File::open(&place.host).map_err(unreadable(&place.host))?;
    header.set_size(size);
    let mut contents = (&mut file).take(size);
    builder.append_data(&mut header, name(&place.guest), &mut contents)?;
    if contents.limit() > 0 || file.read(&mut [0]).map_err(unreadable(&place.host))? > 0 {
        return Err(io::Error::other(GuestError::Changed(place.host.clone())));
    }
    Ok(())
}

pub fn header(kind: EntryType, mode: u32, mtime: i64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode & 0o7777);
    header.set_mtime(mtime.try_into().unwrap_or(0));
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(0);
    header
}

pub fn name(guest: &Path) -> &Path {
    guest.strip_prefix("/").unwrap_or(guest)
}

fn special(metadata: &Metadata) -> Option<&'static str> {
    match metadata.file_type() {
        kind if kind.is_socket() => Some("a socket"),
        kind if kind.is_fifo() => Some("a named pipe"),
        kind if kind.is_char_device() || kind.is_block_device() => Some("a device"),
        _ => None,
    }
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::other(GuestError::unreadable(path)(cause))
}
