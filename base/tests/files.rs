use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use reprise_base::fs::{Existing, Staged, access};
use tempfile::TempDir;

fn folder_with_mode(mode: u32) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(mode)).unwrap();
    folder
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o7777
}

fn publish(path: &Path, contents: &str, existing: Existing) -> std::io::Result<()> {
    let staged = Staged::new(path.parent().unwrap())?;
    staged.file().write_all(contents.as_bytes())?;
    staged.publish(path, existing)
}

#[test]
fn only_a_teams_folder_shares_what_is_made_in_it() {
    for (outer, inner, file) in [
        (0o777, 0o700, 0o600),
        (0o770, 0o700, 0o600),
        (0o2775, 0o700, 0o600),
        (0o2750, 0o2750, 0o640),
        (0o2770, 0o2770, 0o660),
    ] {
        let folder = folder_with_mode(outer);
        let deep = folder.path().join("one/two");
        access::create_dir_all(&deep).unwrap();
        reprise_base::fs::create(&deep.join("growing"), Existing::Keep).unwrap();
        publish(&deep.join("whole"), "", Existing::Keep).unwrap();
        // The kernel hands the setgid bit down by itself.
        assert_eq!(mode(&deep) | 0o2000, inner | 0o2000, "{outer:o}");
        assert_eq!(
            ["growing", "whole"].map(|name| mode(&deep.join(name))),
            [file; 2],
            "{outer:o}"
        );
        assert!(!access::is_open(&deep));
    }
}

#[test]
fn closing_keeps_a_team_and_what_is_read_only() {
    for (outer, inner, file) in [(0o755, 0o700, 0o400), (0o2770, 0o2770, 0o440)] {
        let folder = folder_with_mode(outer);
        let images = folder.path().join("images");
        fs::create_dir(&images).unwrap();
        fs::set_permissions(&images, Permissions::from_mode(0o755)).unwrap();
        fs::write(images.join("image"), "").unwrap();
        fs::set_permissions(images.join("image"), Permissions::from_mode(0o444)).unwrap();
        assert!(access::is_open(&images));
        access::close_all(&images);
        assert_eq!([mode(&images), mode(&images.join("image"))], [inner, file]);
    }
}

#[test]
fn a_file_is_replaced_only_on_request_and_never_while_it_is_written() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("trace");
    let mut writer = reprise_base::fs::create(&path, Existing::Replace).unwrap();
    writer.write_all(b"first").unwrap();
    let attempts = [
        reprise_base::fs::create(&path, Existing::Replace).map(drop),
        publish(&path, "second", Existing::Replace),
        reprise_base::fs::remove(&path),
    ];
    assert_eq!(
        attempts.map(|attempt| attempt.unwrap_err().kind()),
        [ErrorKind::ResourceBusy; 3]
    );
    drop(writer);
    assert_eq!(
        publish(&path, "second", Existing::Keep).unwrap_err().kind(),
        ErrorKind::AlreadyExists
    );
    assert_eq!(fs::read(&path).unwrap(), b"first");

    publish(&path, "second", Existing::Replace).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"second");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn of_writers_that_race_for_a_name_one_gets_it() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("trace");
    for _ in 0..50 {
        let writers = std::thread::scope(|scope| {
            let threads = [(); 4]
                .map(|()| scope.spawn(|| reprise_base::fs::create(&path, Existing::Replace)));
            threads.map(|thread| thread.join().unwrap())
        });
        let inodes = Vec::from_iter(
            writers
                .iter()
                .flatten()
                .map(|file| file.metadata().unwrap().ino()),
        );
        assert_eq!(inodes, [path.metadata().unwrap().ino()]);
    }
}

#[test]
fn a_staged_file_has_no_name() {
    let folder = TempDir::new().unwrap();
    let _staged = Staged::new(folder.path()).unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
