//! Running the `reprise` program as a user does.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::{Arc, LazyLock, Once};

use reprise_schema::Trace;
use reprise_store::Store;
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::flag::register_conditional_default;
use tempfile::TempDir;

use super::{lasting, schema, text};

pub const REPRISE: &str = env!("CARGO_BIN_EXE_reprise");

/// A store that holds the default guest and its snapshot.
pub static HOME: LazyLock<PathBuf> = LazyLock::new(|| {
    let home = lasting("store");
    let folder = TempDir::new().unwrap();
    let mut first = Command::new(REPRISE);
    first
        .args(["record", "--engine", "emu", "-o", "first.trace", "true"])
        .current_dir(&folder)
        .env("REPRISE_HOME", &home);
    Ran::from(first.output().unwrap()).expect(0);
    home
});

/// A shell starts a background job with some signals ignored, and children would inherit that. They
/// inherit no handler, so this installs one that does the default.
fn restore_signals() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
            register_conditional_default(signal, Arc::new(true.into())).unwrap();
        }
    });
}

/// A user in a folder of their own.
pub struct User {
    folder: TempDir,
    pub home: PathBuf,
    /// The `reprise` that they run.
    pub program: PathBuf,
}

pub struct Ran {
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl User {
    pub fn new() -> Self {
        Self::with_store(&HOME)
    }

    /// One whose store is empty.
    pub fn stranger() -> Self {
        Self::stranger_in(&std::env::temp_dir())
    }

    pub fn stranger_in(parent: &Path) -> Self {
        let folder = TempDir::new_in(parent).unwrap();
        Self {
            home: folder.path().join("store"),
            folder,
            program: REPRISE.into(),
        }
    }

    /// One who has the images of another's store, and a cache of their own.
    pub fn with_images(home: &Path) -> Self {
        let user = Self::stranger();
        fs::create_dir(&user.home).unwrap();
        std::os::unix::fs::symlink(home.join("images"), user.home.join("images")).unwrap();
        user
    }

    /// One with a store of their own, to spoil. It has the default guest and its snapshot.
    pub fn with_own_store() -> Self {
        let user = Self::stranger();
        let lender = Self::new();
        lender.record(&[], &["true"]).expect(0);
        let snapshot = Trace::open(&lender.path("run.trace"))
            .unwrap()
            .header
            .snapshot;
        let ours = Store::at(&user.home);
        let theirs = Store::at(&*HOME);
        for image in theirs.list().unwrap() {
            let is_default = |name: &String| name.starts_with("default-") || name == "busybox";
            if image.id == snapshot || image.names.iter().any(is_default) {
                ours.put(&theirs.get(image.id).unwrap()).unwrap();
                image
                    .names
                    .iter()
                    .for_each(|name| ours.set_name(name, image.id).unwrap());
            }
        }
        user
    }

    pub fn with_store(home: &Path) -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            home: home.into(),
            program: REPRISE.into(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// It inherits none of the product's settings, and no ignored signal.
    pub fn command(&self, args: &[&str]) -> Command {
        restore_signals();
        let mut command = Command::new(&self.program);
        for setting in [
            "REPRISE_CONFINE",
            "REPRISE_INDEX_BUDGET",
            "REPRISE_LIMITS",
            "REPRISE_TEMP_BUDGET",
        ] {
            command.env_remove(setting);
        }
        command
            .args(args)
            .current_dir(&self.folder)
            .env("REPRISE_HOME", &self.home)
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.command(args).output().unwrap().into()
    }

    /// The command that records `run.trace` on the emu engine.
    pub fn recorder(&self, options: &[&str], command: &[&str]) -> Command {
        self.command(
            &[
                &["record", "--engine", "emu", "--force", "-o", "run.trace"],
                options,
                &["--"],
                command,
            ]
            .concat(),
        )
    }

    pub fn record(&self, options: &[&str], command: &[&str]) -> Ran {
        self.recorder(options, command).output().unwrap().into()
    }

    pub fn shell(&self, script: &str) -> Ran {
        self.record(&[], &["sh", "-c", script])
    }

    /// Checks that `run.trace` replays to its end, with this output.
    #[track_caller]
    pub fn replays_as(&self, recorded: &Ran) {
        let replayed = self
            .run(&["replay", "run.trace"])
            .expect(0)
            .says("verified");
        assert!(
            replayed.stdout == recorded.stdout,
            "replayed:\n{}\nrecorded:\n{}",
            replayed.text(),
            recorded.text()
        );
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code(),
            stdout: output.stdout,
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "it said:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, phrase: &str) -> Self {
        assert!(
            self.stderr.contains(phrase),
            "no {phrase:?} in:\n{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn omits(self, phrase: &str) -> Self {
        assert!(
            !self.stderr.contains(phrase),
            "{phrase:?} is in:\n{}",
            self.stderr
        );
        self
    }

    pub fn text(&self) -> String {
        text(&self.stdout)
    }

    /// Its one JSON object, which must be as the published schema says.
    #[track_caller]
    pub fn json(&self) -> Value {
        let value = serde_json::from_slice(&self.stdout).unwrap();
        schema::check(&value);
        value
    }

    /// Likewise, for one object a line.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap();
        let values = Vec::from_iter(self.text().lines().map(parse));
        for value in &values {
            schema::check(value);
        }
        values
    }
}
