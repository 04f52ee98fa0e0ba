//! Importing each kind of image. e2fsprogs judges the disks.

mod archives;
mod bad_input;
mod containers;
mod disks;
mod files;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use reprise_guest::rootfs::{Rootfs, RootfsError};
use reprise_store::Store;
use tempfile::TempDir;

/// A folder with a store in it.
struct Bench {
    folder: TempDir,
    store: Store,
}

/// An imported disk that e2fsck found clean.
struct Disk {
    path: PathBuf,
    _bench: Bench,
}

impl Bench {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            store: Store::at(folder.path().join("store")),
            folder,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn import(&self, name: &str) -> Result<Rootfs, RootfsError> {
        Rootfs::import(&self.store, &self.path(name), &|_| ())
    }

    fn holding(image: &[u8]) -> Self {
        let bench = Self::new();
        fs::write(bench.path("image"), image).unwrap();
        bench
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        shell(self.folder.path(), script)
    }

    /// Imports a file, and then gives the stored image its whole length, as the machine does.
    #[track_caller]
    fn disk(self, name: &str) -> Disk {
        let rootfs = self.import(name).unwrap();
        let path = self.store.path(rootfs.image);
        self.shell(&format!("chmod u+w {}", path.display()));
        File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .set_len(rootfs.size)
            .unwrap();
        let report = self.shell(&format!("e2fsck -fn {}", path.display()));
        assert!(!report.contains("? no"), "{report}");
        Disk { path, _bench: self }
    }
}

impl Disk {
    #[track_caller]
    fn of(image: &[u8]) -> Self {
        Bench::holding(image).disk("image")
    }

    fn debugfs(&self, request: &str) -> String {
        shell(
            Path::new("/"),
            &format!("debugfs -R '{request}' {}", self.path.display()),
        )
    }

    fn open(&self) -> ext4_view::Ext4 {
        ext4_view::Ext4::load_from_path(&self.path).unwrap()
    }

    /// Every path, as `folder/`, `symlink -> target` or `file=contents`.
    fn listing(&self) -> Vec<String> {
        let disk = self.open();
        let mut pending = vec![String::new()];
        let mut lines = Vec::new();
        while let Some(folder) = pending.pop() {
            for entry in disk
                .read_dir(&*format!("/{folder}"))
                .unwrap()
                .map(Result::unwrap)
            {
                let name = entry.file_name().display().to_string();
                let kind = entry.file_type().unwrap();
                if [".", "..", "lost+found"].contains(&&*name) {
                } else if kind.is_dir() {
                    pending.push(format!("{folder}{name}/"));
                    lines.push(format!("{folder}{name}/"));
                } else if kind.is_symlink() {
                    lines.push(format!(
                        "{folder}{name} -> {}",
                        disk.read_link(&entry.path()).unwrap().display()
                    ));
                } else {
                    lines.push(format!(
                        "{folder}{name}={}",
                        disk.read_to_string(&entry.path()).unwrap()
                    ));
                }
            }
        }
        lines.sort();
        lines
    }

    /// Checks that debugfs says each phrase of an inode, give or take spaces.
    #[track_caller]
    fn has(&self, path: &str, phrases: &[&str]) {
        let stat = self
            .debugfs(&format!("stat {path}"))
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        phrases
            .iter()
            .for_each(|phrase| assert!(stat.contains(phrase), "no {phrase:?} in {stat}"));
    }
}

#[track_caller]
fn shell(folder: &Path, script: &str) -> String {
    let script = format!("PATH=$PATH:/usr/sbin; {script}");
    let output = Command::new("sh")
        .args(["-ec", &script])
        .current_dir(folder)
        .output()
        .unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{script}\n{stdout}{stderr}");
    stdout.into()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}
