//! An initrd of the host's shell and standard programs, for a host that has no busybox to offer.
//!
//! They are gathered as `--copy` gathers them, so a host program that is copied in later finds its
//! libraries at the same paths.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cpio::newc::{Builder, trailer};
use reprise_store::Store;
use rustix::fs::FileType;
use tar::EntryType;

use crate::description::MERGED;
use crate::{Exec, GuestError, Request};

/// What scripts take for granted. Those that the host lacks are left out.
const PROGRAMS: &str = "sh [ awk base32 base64 basename cat chgrp chmod chown chroot cmp comm cp cut \
    date dd df diff dirname dmesg du echo env expr false find fold free grep gunzip gzip head \
    hexdump hostname id ip kill ln ls md5sum mkdir mkfifo mknod mktemp mount mv nc nice nl nohup \
    nproc od paste pidof ping printenv printf ps pwd readlink realpath rev rm rmdir sed seq setsid \
    sha1sum sha256sum sha512sum shuf sleep sort split stat stty sync tac tail tar tee test timeout \
    touch tr true truncate tty umount uname uniq wc which whoami xargs yes zcat";
/// The user's PATH is not searched, since a wrapper there may need much that the guest lacks.
const FOLDERS: [&str; 4] = ["/usr/bin", "/bin", "/usr/sbin", "/sbin"];

/// The mode and contents of each entry, by its path from the root. Parents sort first.
type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

pub fn initrd(store: &Store) -> Result<Vec<u8>, GuestError> {
    let mut request = Request::new(Vec::new());
    for path in PROGRAMS.split_whitespace().filter_map(find) {
        request.copies.push(path.parse()?);
    }
    let copies = Exec::assemble(store, request)?;
    pack(&copies).map_err(GuestError::Tools)
}

fn find(name: &str) -> Option<String> {
    let mut paths = FOLDERS.iter().map(|folder| format!("{folder}/{name}"));
    paths.find(|path| File::open(path).is_ok())
}

fn pack(copies: &Exec) -> io::Result<Vec<u8>> {
    let mut tree = Tree::new();
    for index in 0..copies.archives() {
        let mut archive = Vec::new();
        copies.archive(index, &mut archive)?;
        for entry in tar::Archive::new(&archive[..]).entries()? {
            add(&mut tree, entry?)?;
        }
    }
    let mut image = Vec::new();
    for (path, (mode, contents)) in &tree {
        let header = Builder::new(&path.to_string_lossy()).mode(*mode);
        let mut writer = header.write(&mut image, contents.len() as u32);
        writer.write_all(contents)?;
        writer.finish()?;
    }
    trailer(image)
}

fn add(tree: &mut Tree, mut entry: tar::Entry<impl Read>) -> io::Result<()> {
    let path = merged(&entry.path()?);
    let mut contents = Vec::new();
    let kind = match entry.header().entry_type() {
        EntryType::Directory => FileType::Directory,
        EntryType::Symlink => {
            let target = entry.link_name()?.unwrap_or_default();
            // In the guest, /bin/ls is /usr/bin/ls already.
            if target.strip_prefix("/").is_ok_and(|it| merged(it) == path) {
                return Ok(());
            }
            contents.extend(target.as_os_str().as_bytes());
            FileType::Symlink
        }
        _ => {
            entry.read_to_end(&mut contents)?;
            FileType::RegularFile
        }
    };
    let folders = path.ancestors().skip(1);
    for folder in folders.filter(|folder| !folder.as_os_str().is_empty()) {
        let mode = FileType::Directory.as_raw_mode() | 0o755;
        tree.entry(folder.into()).or_insert((mode, Vec::new()));
    }
    // Nothing stays set-user-ID, as nothing in busybox is.
    let permissions = entry.header().mode()? & 0o777;
    tree.insert(path, (kind.as_raw_mode() | permissions, contents));
    Ok(())
}

/// The agent makes /bin and the like links into /usr, unless the initrd has them as folders.
fn merged(path: &Path) -> PathBuf {
    match MERGED.iter().any(|folder| path.starts_with(folder)) {
        true => Path::new("usr").join(path),
        false => path.into(),
    }
}
