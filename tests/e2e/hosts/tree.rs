//! A host's files in a folder, and an ordinary user who runs `reprise` with that as the root.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::geteuid;
use tempfile::TempDir;

use crate::support::cli::{REPRISE, Ran};
use crate::support::service::client;

const USER: u32 = 1000;
const PROGRAM: &str = "/usr/local/bin/reprise";

/// Run in the tree, in a mount namespace. Its /dev has no kvm, so `auto` chooses the emulator.
const MOUNT: &str = r#"
    set -e
    mount --rbind /proc proc
    mount -t tmpfs -o mode=755 none dev
    for device in null zero urandom; do
        touch dev/$device
        mount --bind /dev/$device dev/$device
    done
    mount --bind usr usr
    mount -o remount,bind,ro usr
    exec "$@""#;

pub struct Tree(TempDir);

impl Tree {
    pub fn empty() -> Self {
        let tree = Self(TempDir::new().unwrap());
        tree.set_mode("/", 0o755);
        tree
    }

    /// One with a merged /usr, and every library in /usr/lib.
    pub fn merged() -> Self {
        let tree = Self::empty();
        for (link, target) in [
            ("/bin", "usr/bin"),
            ("/lib", "usr/lib"),
            ("/lib64", "usr/lib"),
            ("/usr/lib64", "lib"),
            ("/usr/sbin", "bin"),
        ] {
            tree.link(link, target);
        }
        tree.add_libraries(&[REPRISE]);
        tree
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path.trim_start_matches('/'))
    }

    /// Like `path`, and makes the folder that it is in.
    pub fn place(&self, path: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.place(path), contents).unwrap();
    }

    pub fn copy(&self, from: impl AsRef<Path>, to: &str) {
        fs::copy(from, self.place(to)).unwrap();
    }

    pub fn link(&self, path: &str, target: &str) {
        symlink(target, self.place(path)).unwrap();
    }

    pub fn set_mode(&self, path: &str, mode: u32) {
        fs::set_permissions(self.path(path), Permissions::from_mode(mode)).unwrap();
    }

    /// Copies programs of the real host to the same paths, with their libraries.
    pub fn add_programs(&self, paths: &[&str]) {
        for path in paths {
            self.copy(path, path);
        }
        self.add_libraries(paths);
    }

    fn add_libraries(&self, programs: &[&str]) {
        let listing = client("ldd", programs).text();
        let is_library = |word: &&str| word.starts_with('/') && !word.ends_with(':');
        for library in listing.split_whitespace().filter(is_library) {
            let (_, name) = library.rsplit_once('/').unwrap();
            let path = format!("/usr/lib/{name}");
            if !self.path(&path).exists() {
                self.copy(library, &path);
            }
        }
    }

    /// Installs `reprise`, and gives the user an empty home.
    pub fn move_in(&self) {
        self.copy(REPRISE, PROGRAM);
        for folder in ["/dev", "/proc", "/tmp", "/home/user"] {
            fs::create_dir_all(self.path(folder)).unwrap();
        }
        self.set_mode("/tmp", 0o1777);
        if geteuid().is_root() {
            chown(self.path("/home/user"), Some(USER), Some(USER)).unwrap();
        }
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        // Root can become another user. Anyone else can only seem to, in a user namespace.
        let (namespaces, change_user) = match geteuid().is_root() {
            true => ("-m", ["--setuid", "--setgid"]),
            false => ("-rm", ["--map-user", "--map-group"]),
        };
        let mut command = Command::new("unshare");
        command
            .args([namespaces, "sh", "-c", MOUNT, "sh"])
            .args(["unshare", "--root=.", "--wd=/home/user"])
            .args(change_user.map(|option| format!("{option}={USER}")))
            .arg(PROGRAM)
            .args(args)
            .current_dir(&self.0)
            .env_clear()
            .env("HOME", "/home/user")
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .stdin(Stdio::null());
        command.output().unwrap().into()
    }

    pub fn record(&self, options: &[&str], command: &[&str]) -> Ran {
        let record = ["record", "--force", "-o", "run.trace"];
        self.run(&[&record, options, &["--"], command].concat())
    }
}
