use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use tar::{Builder, EntryType, Header};

use super::*;
use crate::abi::DATA_SIZE;
use crate::testing::FakeHost;

const TIME: i64 = 1_234_567_890;

/// A link's contents are its target.
fn unpack(root: &Path, entries: &[(EntryType, &str, &[u8])]) -> Result<FakeHost, AgentError> {
    let mut builder = Builder::new(Vec::new());
    for &(kind, path, contents) in entries {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(0o771);
        header.set_mtime(TIME as u64);
        header.set_size(if kind.is_symlink() {
            0
        } else {
            contents.len() as u64
        });
        match kind {
            EntryType::Symlink => {
                builder.append_link(&mut header, path, str::from_utf8(contents).unwrap())
            }
            _ => builder.append_data(&mut header, path, contents),
        }
        .unwrap();
    }
    let mut host = FakeHost::new();
    host.archive = builder.into_inner().unwrap();
    archive(
        Attached {
            host: &mut host,
            index: 0,
        },
        root.as_os_str().as_encoded_bytes(),
        true,
    )
    .map(|()| host)
}

#[test]
fn files_keep_contents_modes_and_times() {
    let root = tempfile::tempdir().unwrap();
    let big: Vec<u8> = (0..DATA_SIZE * 5 / 2).map(|i| (i % 251) as u8).collect();
    let long = format!("a/b/{}", "n".repeat(200));
    let entries = [
        (EntryType::Directory, "a/b", &b""[..]),
        (EntryType::Regular, "a/b/big", &big),
        (EntryType::Regular, &long, b"long"),
        (EntryType::Symlink, "a/b/link", b"big"),
    ];
    assert_eq!(unpack(root.path(), &entries).unwrap().calls, 3);
    assert!(fs::read(root.path().join("a/b/link")).unwrap() == big);
    assert_eq!(fs::read(root.path().join(&long)).unwrap(), b"long");
    for path in ["a/b", "a/b/big"] {
        let made = root.path().join(path).metadata().unwrap();
        assert_eq!((made.mode() & 0o7777, made.mtime()), (0o771, TIME));
    }
}

#[test]
fn headers_may_straddle_the_windows_end() {
    let name = "n".repeat(200);
    let target = "t".repeat(600);
    for blocks_left in 0..8 {
        let root = tempfile::tempdir().unwrap();
        let filler = vec![0; DATA_SIZE - 512 * (1 + blocks_left)];
        let link = (EntryType::Symlink, &*name, target.as_bytes());
        unpack(
            root.path(),
            &[(EntryType::Regular, "filler", &filler), link],
        )
        .unwrap();
        assert_eq!(
            fs::read_link(root.path().join(&name)).unwrap(),
            Path::new(&target)
        );
    }
}

#[test]
fn a_program_replaces_an_applet_whether_or_not_usr_is_merged() {
    for merged in [true, false] {
        let root = tempfile::tempdir().unwrap();
        let at = |path| root.path().join(path);
        fs::create_dir_all(at("usr/bin")).unwrap();
        if merged {
            symlink("usr/bin", at("bin"))
        } else {
            fs::create_dir(at("bin"))
        }
        .unwrap();
        fs::write(at("busybox"), "busybox").unwrap();
        symlink(at("busybox"), at("bin/ls")).unwrap();

        let real = at("usr/bin/ls");
        let alias = (
            EntryType::Symlink,
            "bin/ls",
            real.as_os_str().as_encoded_bytes(),
        );
        unpack(
            root.path(),
            &[(EntryType::Regular, "usr/bin/ls", b"ls"), alias],
        )
        .unwrap();
        assert_eq!(fs::read(at("bin/ls")).unwrap(), b"ls");
        assert_eq!(fs::read(at("busybox")).unwrap(), b"busybox");
    }
}

#[test]
fn a_file_does_not_replace_a_folder() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("tmp")).unwrap();
    let outcome = unpack(root.path(), &[(EntryType::Regular, "tmp", b"")]);
    assert!(matches!(outcome, Err(AgentError::Unpack { path, .. }) if path.ends_with("/tmp")));
}
