//! What a tar or a folder can hold.

use std::cell::RefCell;
use std::fs;

use reprise_guest::rootfs::Rootfs;
use tar::{EntryType, Header};

use crate::archives::Tar;
use crate::{Bench, Disk, gzip, zstd};

fn device<const MAJOR: u32, const MINOR: u32>(header: &mut Header) {
    header
        .set_device_major(MAJOR)
        .and(header.set_device_minor(MINOR))
        .unwrap();
}

#[test]
fn a_time_before_1970_is_kept_if_ext4_can_hold_it() {
    let bench = Bench::new();
    bench.shell(
        "mkdir root; touch -d @-100 root/whole; touch -d @-1.25 root/part
         tar cf pax.tar -H pax -C root .; tar cf gnu.tar -H gnu -C root .",
    );
    let of = |name| Disk::of(&fs::read(bench.path(name)).unwrap());
    let mtime =
        |seconds: i32, nanoseconds: u32| format!("mtime: {seconds:#010x}:{:08x}", nanoseconds << 2);
    of("gnu.tar").has("/whole", &[&mtime(-100, 0)]);
    of("pax.tar").has("/whole", &[&mtime(-100, 0)]);
    of("pax.tar").has("/part", &[&mtime(-2, 750_000_000)]);
    let year_1 = Tar::new().pax("mtime", "-62135596800").file("a", "");
    Disk::of(&year_1.bytes()).has("/a", &[&mtime(0, 0)]);
}

#[test]
fn owners_modes_times_and_devices_are_kept() {
    let tar = Tar::new()
        .folder("./", 0o750)
        .pax("mtime", "4000000000.25")
        .entry(EntryType::Regular, "./bin/su", b"su", |header| {
            header.set_mode(0o104711);
            header.set_uid(100_000);
            header.set_gid(7);
        })
        .hard_link("bin/sudo", "./bin/su")
        .folder("/tmp/", 0o1777)
        .folder("lost+found", 0o700)
        .entry(EntryType::Char, "dev/null", b"", device::<1, 3>)
        .entry(EntryType::Block, "dev/nvme", b"", device::<259, 300>)
        .entry(EntryType::Fifo, "fifo", b"", |_| ());
    let disk = Disk::of(&tar.bytes());
    disk.has("/", &["Mode: 0750"]);
    // The low two bits beside the nanoseconds carry the seconds past 2038.
    let mtime = format!(
        "mtime: {:#x}:{:08x}",
        4_000_000_000u32,
        250_000_000 << 2 | 1
    );
    disk.has(
        "/bin/sudo",
        &["Mode: 04711", "User: 100000 Group: 7", "Links: 2", &mtime],
    );
    disk.has("/bin", &["Mode: 0755", "User: 0"]);
    disk.has("/tmp", &["Mode: 01777"]);
    disk.has("/dev/null", &["character special", "number: 01:03"]);
    disk.has("/dev/nvme", &["block special", "number: 259:300"]);
    disk.has("/fifo", &["FIFO"]);
}

#[test]
fn attributes_are_kept_as_ext4_stores_them() {
    let acl = b"\x02\0\0\0\x01\0\x06\0\xff\xff\xff\xff\x02\0\x04\0\x21\0\0\0";
    let tar = Tar::new()
        .pax("SCHILY.xattr.security.capability", b"\x01\0\0\x02\n\x20")
        .file("ping", "")
        .pax("SCHILY.xattr.user.long", "x".repeat(2000))
        .folder("long", 0o755)
        .pax("SCHILY.xattr.system.posix_acl_access", acl)
        .file("shared", "")
        .pax("SCHILY.xattr.com.apple.provenance", "mac")
        .file("foreign", "");
    let disk = Disk::of(&tar.bytes());
    disk.has("/ping", &["security.capability (6) = 01 00 00 02 0a 20"]);
    disk.has("/long", &["user.long (2000)"]);
    disk.has(
        "/shared",
        &["system.posix_acl_access (16) = 01 00 00 00 01 00 06 00 02 00 04 00 21 00 00 00"],
    );
    assert_eq!(disk.debugfs("ea_list /foreign"), "");
}

#[test]
fn names_may_be_long_or_latin_1() {
    let long = "n".repeat(255);
    let far = "t/".repeat(1000);
    let tar = Tar::new()
        .file(&format!("{long}/{long}"), "long")
        .symlink("far", &far);
    let bench = Bench::holding(&tar.pax("path", b"bokm\xe5l").file("x", "pax").bytes());
    let said = RefCell::new(String::new());
    Rootfs::import(&bench.store, &bench.path("image"), &|note| {
        said.borrow_mut().push_str(note)
    })
    .unwrap();
    assert!(said.borrow().contains("read as Latin-1, such as bokmål"));
    let expected = [
        "bokmål=pax".into(),
        format!("far -> {far}"),
        format!("{long}/"),
        format!("{long}/{long}=long"),
    ];
    assert_eq!(bench.disk("image").listing(), expected);
}

#[test]
fn symlinked_folders_resolve_inside_the_image() {
    let tar = Tar::new()
        .symlink("lib", "usr/lib")
        .file("lib/libc", "c")
        .symlink("usr/up", "../../../..")
        .file("usr/up/top", "t")
        .symlink("usr/lib/root", "/etc")
        .file("lib/root/passwd", "p")
        .hard_link("usr/../same", "lib/root/passwd");
    let expected = "etc/ etc/passwd=p lib -> usr/lib same=p top=t usr/ usr/lib/ usr/lib/libc=c \
                    usr/lib/root -> /etc usr/up -> ../../../..";
    assert_eq!(Disk::of(&tar.bytes()).listing().join(" "), expected);
}

#[test]
fn a_huge_folder_is_indexed() {
    let tar = (0..20_000).fold(Tar::new(), |tar, number| {
        tar.file(&format!("many/file-{number}"), "")
    });
    let disk = Disk::of(&tar.file("many/last", "here").bytes());
    disk.has("/many", &["Flags: 0x81000"]);
    assert_eq!(disk.open().read("/many/last").unwrap(), b"here");
    assert_eq!(disk.open().read_dir("/many").unwrap().count(), 20_003);
}

#[test]
fn sparse_files_over_4_gb_come_in_each_of_gnu_tars_formats() {
    let islands = (0..400).map(|island| island * 25_000_003);
    for format in [
        "-H gnu",
        "-H pax --sparse-version=0.0",
        "-H pax --sparse-version=0.1",
        "-H pax",
    ] {
        let bench = Bench::new();
        let file = fs::File::create(bench.path("sparse")).unwrap();
        for at in islands.clone() {
            std::os::unix::fs::FileExt::write_all_at(&file, &u64::to_be_bytes(!at), at).unwrap();
        }
        bench.shell(&format!(
            "truncate -s 10000000001 sparse; echo next > next; tar cSf image {format} sparse next"
        ));
        let disk = bench.disk("image").open();
        assert_eq!(disk.read("/next").unwrap(), b"next\n");
        let mut file = disk.open("/sparse").unwrap();
        assert_eq!(file.metadata().len(), 10_000_000_001);
        for at in islands.clone().step_by(57) {
            let mut bytes = [0; 8];
            file.seek_to(at).unwrap();
            std::io::Read::read_exact(&mut file, &mut bytes).unwrap();
            assert_eq!(u64::from_be_bytes(bytes), !at, "{format}");
        }
    }
}

#[test]
fn contents_survive_whatever_their_holes() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut stretch = || vec![random.u8(0..2); random.usize(..10_000)];
    let files: Vec<Vec<u8>> = (0..200)
        .map(|parts| (0..parts % 10).flat_map(|_| stretch()).collect())
        .collect();
    let tar = files
        .iter()
        .enumerate()
        .fold(Tar::new(), |tar, (name, file)| {
            tar.file(&name.to_string(), file)
        });
    let disk = Disk::of(&tar.bytes()).open();
    for (name, file) in files.iter().enumerate() {
        assert!(
            disk.read(&*format!("/{name}")).unwrap() == *file,
            "file {name}"
        );
    }
}

#[test]
fn the_same_files_give_the_same_short_image() {
    let bench = Bench::new();
    bench.shell(
        "mkdir -p root/etc; cd root; echo a > etc/a; ln etc/a b; ln -s etc c; mkfifo d
         tar cf ../pax.tar -H pax .; cd ..; xz -k pax.tar; ln -s root link",
    );
    let tar = fs::read(bench.path("pax.tar")).unwrap();
    let (front, back) = tar.split_at(1000);
    fs::write(bench.path("gzip"), [gzip(front), gzip(back)].concat()).unwrap();
    fs::write(bench.path("zstd"), [zstd(front), zstd(back)].concat()).unwrap();

    let first = bench.import("root").unwrap();
    for name in ["link", "pax.tar", "pax.tar.xz", "gzip", "zstd"] {
        assert_eq!(
            bench.import(name).unwrap(),
            Rootfs {
                name: name.into(),
                ..first.clone()
            }
        );
    }
    assert!(first.size > 4 << 30 && bench.store.get(first.image).unwrap().len() < 5 << 20);
    assert!(bench.store.list().unwrap()[0].size < 100 << 10);
    assert!(
        !bench
            .disk("root")
            .debugfs("features")
            .contains("has_journal")
    );
}
