//! Root disks: tar archives as `tar-core` reads them, and file systems as `mkext4` writes them.

use std::collections::BTreeMap;

use ext4_view::Ext4;
use reprise_guest::rootfs::Rootfs;
use reprise_store::Store;
use tar::{Builder, EntryType, Header};
use tempfile::TempDir;

use crate::container::CONTAINER;
use crate::parts::{self, Part};
use crate::{Target, packed};

/// The input of the `ext4` target gives each file this many bytes.
const RECIPE: usize = 4;
const MAX_FILES: usize = 512;
const BLOCK_GROUP: usize = 128 << 20;

/// Makes a disk of an archive, and hands it to `check` unless it is refused.
pub fn import(archive: &[u8], check: impl FnOnce(&[u8])) -> bool {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("input.tar");
    std::fs::write(&path, archive).unwrap();
    let store = Store::at(folder.path().join("store"));
    Rootfs::import(&store, &path, &|_| {})
        .map(|rootfs| check(&store.get(rootfs.image).unwrap()))
        .is_ok()
}

pub fn header(kind: EntryType, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

/// An archive with a long name, an attribute and both kinds of link.
pub fn sample_archive() -> Vec<u8> {
    let mut tar = Builder::new(Vec::new());
    let long = format!("etc/{}", "long".repeat(40));
    tar.append_pax_extensions([("SCHILY.xattr.user.note", &b"value"[..]), ("mtime", b"1.5")])
        .unwrap();
    for path in ["etc/file", &long] {
        tar.append_data(&mut header(EntryType::Regular, 4), path, &b"text"[..])
            .unwrap();
    }
    for (kind, path) in [(EntryType::Link, "hard"), (EntryType::Symlink, "soft")] {
        tar.append_link(&mut header(kind, 0), path, "etc/file")
            .unwrap();
    }
    tar.into_inner().unwrap()
}

pub const TAR: Target = Target {
    name: "tar",
    run: |input| parts::run(&ARCHIVES, input),
    seeds: || parts::seeds(&ARCHIVES),
};

const ARCHIVES: [Part; 3] = [
    Part {
        run: |input| import(input, |_| {}),
        seeds: || {
            [packed::gzip, packed::xz, packed::zstd]
                .map(|pack| pack(&sample_archive()))
                .into()
        },
    },
    Part {
        run: |input| import(&with_checksums(input), |_| {}),
        seeds: || vec![sample_archive()],
    },
    CONTAINER,
];

/// Mends each block that looks like a header, since no changed one would pass its checksum.
pub fn with_checksums(archive: &[u8]) -> Vec<u8> {
    let mut archive = archive.to_vec();
    for block in archive.as_chunks_mut().0 {
        let mut header = Header::new_old();
        *header.as_mut_bytes() = *block;
        if header.as_gnu().is_some() || header.as_ustar().is_some() {
            header.set_cksum();
            *block = *header.as_bytes();
        }
    }
    archive
}

/// Files in up to four folders, with names of any length, and contents with holes.
fn files(input: &[u8]) -> BTreeMap<String, Vec<u8>> {
    let (recipes, _) = input.as_chunks::<RECIPE>();
    let file = |&[folder, name, size, holes]: &[u8; RECIPE]| {
        let path = format!(
            "/{}/{}{folder}",
            folder % 4,
            "n".repeat(usize::from(name).min(252))
        );
        let byte = |at: usize| (holes >> (at / 4096 % 8) & 1) * (at as u8 | 1);
        (path, (0..usize::from(size).pow(2)).map(byte).collect())
    };
    recipes.iter().take(MAX_FILES).map(file).collect()
}

/// Whatever tree goes in, an independent reader must find the same files on the disk.
fn write_and_read_back(input: &[u8]) -> bool {
    let files = files(input);
    let mut tar = Builder::new(Vec::new());
    for (path, contents) in &files {
        let mut header = header(EntryType::Regular, contents.len());
        tar.append_data(&mut header, &path[1..], &contents[..])
            .unwrap();
    }
    let is_imported = import(&tar.into_inner().unwrap(), |image| {
        // The store leaves out the zeros at a disk's end.
        let mut padded = vec![0; image.len().next_multiple_of(BLOCK_GROUP)];
        padded[..image.len()].copy_from_slice(image);
        let disk = Ext4::load(Box::new(padded)).unwrap();
        for (path, contents) in &files {
            assert!(disk.read(path).unwrap() == *contents, "{path} differs");
        }
    });
    assert_eq!(is_imported, !files.is_empty());
    is_imported
}

pub const EXT4: Target = Target {
    name: "ext4",
    run: write_and_read_back,
    seeds: || vec![(0..=u8::MAX).map(|at| at.wrapping_mul(37)).collect()],
};
