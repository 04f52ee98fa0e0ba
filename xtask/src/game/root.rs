//! A game's root disk: the files of Debian's packages, joined into one tar.
//!
//! Nothing is installed and no package's script is run, so this needs no root and starts no service.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use reprise_apt::Apt;
use tar::{Archive, Builder, EntryType, Header};
use tempfile::NamedTempFile;

pub(super) struct Root {
    pub packages: &'static [&'static str],
    /// The starts of the names of large dependencies that the game does not use.
    pub unused_packages: &'static [&'static str],
}

const UNUSED_FOLDERS: &[&str] = &["usr/share/doc", "usr/share/locale", "usr/share/man"];

/// Each is a link to the same name in /usr, though packages still put files in both.
const MERGED_FOLDERS: &[&str] = &["bin", "lib", "lib64", "sbin"];

/// The path of the first game's root, which other tests use too.
pub fn tar() -> Result<PathBuf> {
    super::FIRST.root.tar()
}

impl Root {
    /// The tar's path. It is built once for each choice of packages.
    pub fn tar(&self) -> Result<PathBuf> {
        let mut choice = DefaultHasher::new();
        [self.packages, self.unused_packages, UNUSED_FOLDERS].hash(&mut choice);
        let folder = crate::target().join("game");
        let path = folder.join(format!("root-{:016x}.tar", choice.finish()));
        if !path.exists() {
            eprintln!(
                "Fetching Debian's packages for the game, into {}",
                path.display()
            );
            fs::create_dir_all(&folder)?;
            let fresh = NamedTempFile::new_in(&folder)?;
            self.write(BufWriter::new(&fresh))?;
            fresh.persist(&path)?;
        }
        Ok(path)
    }

    fn write(&self, output: impl Write) -> Result<()> {
        let mut root = Builder::new(output);
        for name in MERGED_FOLDERS {
            let target = format!("usr/{name}");
            root.append_data(&mut header(EntryType::Directory), &target, &[][..])?;
            root.append_link(&mut header(EntryType::Symlink), name, &target)?;
        }
        let is_used = |name: &str| {
            !self
                .unused_packages
                .iter()
                .any(|start| name.starts_with(start))
        };
        for package in Apt::update()?.download_with_dependencies(self.packages, is_used)? {
            append(&mut root, package?.tar())?;
        }
        Ok(root.into_inner()?.flush()?)
    }
}

fn append(root: &mut Builder<impl Write>, package: &[u8]) -> Result<()> {
    for entry in Archive::new(package).entries()? {
        let entry = entry?;
        let path = entry.path()?.into_owned();
        let path = path.strip_prefix(".").unwrap_or(&path);
        let is_left_out = path == Path::new("")
            || MERGED_FOLDERS.iter().any(|name| path == Path::new(name))
            || UNUSED_FOLDERS.iter().any(|name| path.starts_with(name));
        if is_left_out {
            continue;
        }
        let mut header = entry.header().clone();
        match entry.link_name()? {
            Some(target) => root.append_link(&mut header, path, target)?,
            None => root.append_data(&mut header, path, entry)?,
        }
    }
    Ok(())
}

fn header(kind: EntryType) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(0);
    header
}
