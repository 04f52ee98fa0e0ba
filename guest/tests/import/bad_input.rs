use tar::EntryType;

use crate::archives::{Container, Tar};
use crate::{Bench, gzip, zstd};

/// Checks the message, and that nothing is left in the store.
#[track_caller]
pub fn refused(image: &[u8], phrase: &str) {
    let bench = Bench::holding(image);
    let message = bench.import("image").unwrap_err().to_string();
    assert!(message.contains(phrase), "no {phrase:?} in: {message}");
    assert_eq!(bench.shell("find . -type f"), "./image\n");
}

#[test]
fn entries_that_cannot_be_placed_are_named() {
    let long = "n".repeat(256);
    for (tar, phrase) in [
        (
            Tar::new().file("a/../../escape", ""),
            "a/../../escape: it points outside the image",
        ),
        (
            Tar::new().hard_link("link", "../secret"),
            "link: its target ../secret: it points outside",
        ),
        (
            Tar::new().hard_link("link", "/etc/passwd"),
            "hard link to /etc/passwd, which is not a file in the image",
        ),
        (
            Tar::new().folder("a", 0o755).hard_link("a/loop", "a"),
            "hard link to a, which is not a file",
        ),
        (
            Tar::new().file("a", "").file("a/b", ""),
            "a/b: it is beneath a, which is not a directory",
        ),
        (
            Tar::new()
                .symlink("a", "b")
                .symlink("b", "a")
                .file("a/c", ""),
            "a/c: its path has a loop",
        ),
        (Tar::new().symlink(".", "/"), "the root must be a directory"),
        (Tar::new().file(&long, ""), "longer than 255 bytes"),
        (Tar::new().file(&"a/".repeat(3000), ""), "the limit is 4096"),
        (
            Tar::new().pax("uid", "-1").file("a", ""),
            "its uid is not a number",
        ),
        (
            Tar::new().pax("mtime", "noon").file("a", ""),
            "its mtime is not a number",
        ),
        (
            Tar::new().pax("uid", "4294967296").file("a", ""),
            "a: its owner needs over 32 bits",
        ),
        (
            Tar::new()
                .pax("SCHILY.xattr.user.big", [1; 5000])
                .file("a", ""),
            "ext4 cannot hold it",
        ),
        (
            Tar::new().entry(EntryType::new(b'M'), "a", b"", |_| ()),
            "a: its type, 'M', is not a known file type",
        ),
        (
            Tar::new().pax("GNU.sparse.map", "2,1,0,1").file("a", "xy"),
            "its sparse map is wrong",
        ),
        (Tar::new().folder(".", 0o755), "it holds no files"),
    ] {
        refused(&tar.bytes(), phrase);
    }
    let layer = Tar::new().file("../.wh.escape", "");
    refused(
        &Container::of([layer]).docker(),
        "layer.tar): ../.wh.escape: it points outside",
    );
}

#[test]
fn a_bomb_is_refused_at_its_header() {
    refused(
        &zstd(
            &Tar::new()
                .pax("size", "5000000000000")
                .file("a", "")
                .bytes(),
        ),
        "more than 64 GiB",
    );
    refused(
        &Tar::new()
            .pax("size", u64::MAX.to_string())
            .file("a", "")
            .bytes(),
        "which is the limit",
    );
    refused(
        &gzip(
            &Tar::new()
                .pax("comment", vec![b'x'; 2 << 20])
                .file("a", "")
                .bytes(),
        ),
        "limit",
    );
    let deep = |number| format!("{number}/{}", "d/".repeat(2000));
    refused(
        &(0..200)
            .fold(Tar::new(), |tar, number| tar.folder(&deep(number), 0o755))
            .bytes(),
        "too many entries",
    );
}

#[test]
fn a_cut_is_noticed_wherever_it_falls() {
    let tar = Tar::new().file("a", [1; 600]).symlink("b", "a").bytes();
    (512..tar.len())
        .step_by(256)
        .for_each(|length| refused(&tar[..length], "it is cut off"));
    for packed in [gzip(&tar), zstd(&tar)] {
        [packed.len() / 2, packed.len() - 1]
            .into_iter()
            .for_each(|length| refused(&packed[..length], "it is cut off"));
    }
}

#[test]
fn other_formats_get_advice() {
    let mut partitioned = vec![0; 4096];
    partitioned[510..512].copy_from_slice(b"\x55\xaa");
    refused(
        &partitioned,
        "a partition table; find its root partition with `fdisk -l IMAGE`",
    );
    refused(
        b"QFI\xfb\0\0\0\x03",
        "a qcow2 image; convert it with `qemu-img convert",
    );
    refused(&gzip(b"07070100000000"), "give it to --initrd");
    refused(
        b"FROM debian\n",
        "not an ext4 image, a tar archive or a container image",
    );
    refused(b"", "it holds no files");
    let arm_shell = [&b"\x7fELF"[..], &[0; 14], &[183, 0]].concat();
    refused(
        &Tar::new()
            .symlink("bin", "usr/bin")
            .file("bin/sh", arm_shell)
            .bytes(),
        "it is for ARM",
    );
    assert!(
        Bench::new()
            .import("absent")
            .unwrap_err()
            .to_string()
            .contains("absent as a root disk: No such file")
    );
}
