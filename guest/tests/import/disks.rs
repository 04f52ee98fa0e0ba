//! The user's own file systems, and remembering conversions.

use std::cell::Cell;
use std::time::Duration;
use std::{fs, thread};

use reprise_guest::rootfs::Rootfs;

use crate::Bench;
use crate::archives::Tar;
use crate::bad_input::refused;

fn formatted(options: &str, size: &str) -> Bench {
    let bench = Bench::new();
    bench.shell(&format!(
        "mkdir -p root/bin; echo hello > root/bin/sh; mke2fs -q {options} -d root image {size}"
    ));
    bench
}

#[test]
fn a_file_system_is_copied_without_its_zeros() {
    for options in [
        "-t ext2 -b 1024",
        "-t ext3",
        "-t ext4 -b 4096",
        "-t ext4 -O inline_data,bigalloc",
    ] {
        let bench = formatted(options, "30001k");
        bench.shell("gzip -1k image");
        let rootfs = bench.import("image").unwrap();
        let original = fs::read(bench.path("image")).unwrap();
        assert_eq!(bench.import("image.gz").unwrap().image, rootfs.image);
        assert!(rootfs.size.is_multiple_of(4096) && bench.store.list().unwrap()[0].size < 1 << 20);

        let stored = bench.store.get(rootfs.image).unwrap();
        let (head, tail) = original.split_at(stored.len());
        assert!(*stored == *head && !tail.is_empty() && tail.iter().all(|&byte| byte == 0));
        assert_eq!(
            bench
                .disk("image")
                .debugfs("cat /bin/sh")
                .trim_end_matches('\0'),
            "hello\n"
        );
    }
}

#[test]
fn a_broken_file_system_is_refused() {
    let image = fs::read(formatted("-t ext4 -b 4096", "8M").path("image")).unwrap();
    refused(&image[..image.len() - 1], "it is cut off");
    for (at, byte, phrase) in [
        (1024 + 0x78, 1, "try `e2fsck -f`"),
        (4096, 9, "try `e2fsck -f`"),
        (1024 + 0x18, 200, "blocks over 4096 bytes"),
        (1024 + 0x153, 255, "more than 64 GiB"),
    ] {
        let mut broken = image.clone();
        broken[at] ^= byte;
        refused(&broken, phrase);
    }
}

#[test]
fn a_conversion_is_remembered_until_either_end_changes() {
    let bench = Bench::holding(&Tar::new().file("file", "old").bytes());
    bench.shell("mkdir -p root/deep; echo old > root/deep/file; touch -r image stamp");
    let converts = |name| {
        let converted = Cell::new(false);
        Rootfs::import(&bench.store, &bench.path(name), &|_| converted.set(true)).unwrap();
        converted.get()
    };
    // Until then, a change could go unnoticed.
    thread::sleep(Duration::from_secs(2));
    assert_eq!(
        ["image", "root", "image", "root"].map(converts),
        [true, true, false, false]
    );

    bench
        .store
        .list()
        .unwrap()
        .iter()
        .for_each(|image| bench.store.remove(image).unwrap());
    assert_eq!(
        ["image", "root", "image", "root"].map(converts),
        [true, true, false, false]
    );

    fs::write(bench.path("image"), Tar::new().file("file", "new").bytes()).unwrap();
    bench.shell("touch -r stamp image; echo new > root/deep/file");
    thread::sleep(Duration::from_secs(2));
    assert_eq!(["image", "root"].map(converts), [true, true]);
}
