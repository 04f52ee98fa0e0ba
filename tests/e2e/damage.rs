//! A damaged image is never used. It is made again if it can be, and is otherwise refused by name.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};

use reprise_schema::{Header, ImageId, Trace};
use reprise_store::Store;

use crate::support::cli::User;
use crate::support::{images, until};

const MARK: &str = "the one true line of this file\n";

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Write,
    /// This leaves the file's times as they were.
    Decay,
}

impl User {
    fn header(&self) -> Header {
        Trace::open(&self.path("run.trace")).unwrap().header
    }

    /// Flips one bit wherever the image holds `text`.
    fn damage(&self, image: ImageId, text: &str, cause: Cause) {
        let path = Store::at(&self.home).path(image);
        let before = path.metadata().unwrap();
        let contents = fs::read(&path).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        let file = File::options().write(true).open(&path).unwrap();
        let places = Vec::from_iter(memchr::memmem::find_iter(&contents, text));
        assert!(!places.is_empty(), "the image lacks {text:?}");
        places
            .iter()
            .for_each(|&at| file.write_all_at(&[contents[at] ^ 1], at as u64).unwrap());
        if cause == Cause::Decay {
            file.set_modified(before.modified().unwrap()).unwrap();
        }
        file.set_permissions(before.permissions()).unwrap();
    }
}

#[test]
fn a_root_disk_is_made_again() {
    let user = User::with_own_store();
    user.write("root.tar", images::busybox().file("line", MARK).bytes());
    // A conversion is remembered only for a file that is at rest.
    until(|| {
        user.path("root.tar")
            .metadata()
            .unwrap()
            .modified()
            .unwrap()
            .elapsed()
            .unwrap()
            .as_secs()
            > 2
    });
    let cat = || user.record(&["--rootfs", "root.tar"], &["cat", "/line"]);
    let sound = cat().expect(0);
    let disk = user.header().disks[0].image.hash;
    fs::copy(user.path("run.trace"), user.path("sound.trace")).unwrap();

    for cause in [Cause::Write, Cause::Decay] {
        user.damage(disk, MARK, cause);
        if cause == Cause::Decay {
            // Only reading the block shows it.
            let stopped = cat()
                .expect(125)
                .says("the root disk root.tar")
                .says("is damaged");
            assert_eq!(stopped.text(), "");
        }
        for reader in [
            &["replay"][..],
            &["analyze"],
            &["pack", "-o", "packed"],
            &["export", "files", "-o", "files", "--force"],
        ] {
            user.run(&[reader, &["sound.trace"]].concat())
                .expect(2)
                .says(&disk.to_string())
                .says("is damaged");
        }
        let mended = cat().expect(0).says("making a root disk");
        assert_eq!(mended.text(), MARK);
        user.replays_as(&mended);
        assert_eq!(
            user.run(&["replay", "sound.trace"]).expect(0).stdout,
            sound.stdout
        );
    }
}

#[test]
fn a_snapshot_is_booted_again_and_its_traces_are_refused() {
    let user = User::with_own_store();
    let version = || user.record(&[], &["cat", "/proc/version"]).expect(0);
    let sound = version();
    let snapshot = user.header().snapshot;
    fs::rename(user.path("run.trace"), user.path("sound.trace")).unwrap();
    user.damage(snapshot, "version %s (", Cause::Decay);
    // The first finds it by the manifest, which is then gone, and the second by its name.
    for _ in 0..2 {
        user.run(&["replay", "sound.trace"])
            .expect(2)
            .says(&snapshot.to_string())
            .says("is damaged");
    }
    let again = version().says("is damaged").says("booting");
    assert_eq!(again.text(), sound.text());
    assert_ne!(user.header().snapshot, snapshot);
    user.replays_as(&again);
}

#[test]
fn a_prepared_guest_is_refused_by_name() {
    let user = User::with_own_store();
    user.run(&[
        "prepare",
        "web",
        "--engine",
        "emu",
        "--",
        "sh",
        "-c",
        &format!("echo -n '{MARK}' >/line"),
    ])
    .expect(0);
    assert_eq!(
        user.record(&["--from", "web"], &["cat", "/line"])
            .expect(0)
            .text(),
        MARK
    );
    user.damage(user.header().snapshot, MARK, Cause::Decay);
    user.record(&["--from", "web"], &["cat", "/line"])
        .expect(125)
        .says("prepared guest web")
        .says("is damaged");
    // It can still be listed, and removed.
    user.run(&["store", "remove", "web"]).expect(0);
}

#[test]
fn a_copy_is_stored_again_and_a_damaged_cache_is_passed_over() {
    let user = User::with_own_store();
    user.write("file", [MARK.as_bytes(), &[7; 2 << 20]].concat());
    let head = || {
        user.record(&["--copy", "file:/file"], &["head", "-n1", "/file"])
            .expect(0)
    };
    head();
    user.damage(user.header().archives[0].hash, MARK, Cause::Decay);
    user.run(&["replay", "run.trace"])
        .expect(2)
        .says("is damaged");
    assert_eq!(head().text(), MARK);

    let calls = || {
        user.run(&["analyze", "run.trace", "-a", "syscalls"])
            .expect(0)
            .text()
    };
    let sound = calls();
    for entry in user
        .home
        .join("cache/entries")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let mut contents = fs::read(&entry).unwrap();
        contents
            .iter_mut()
            .skip(40)
            .step_by(997)
            .for_each(|byte| *byte ^= 1);
        fs::remove_file(&entry)
            .and_then(|()| fs::write(&entry, contents))
            .unwrap();
    }
    assert_eq!(calls(), sound);
}
