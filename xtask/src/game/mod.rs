//! Recording the attack-defence games of tests/game, for the tests and the benchmark.

mod first;
pub mod root;
mod second;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

pub use self::first::FIRST;
use self::root::Root;
pub use self::second::SECOND;
use crate::process::Run;
use crate::python::python;
use crate::workspace;

/// What a game leaves in its folder.
pub const TRACE: &str = "game.trace";
pub const TRUTH: &str = "truth.json";

/// With these, the compiler does not guard against the planted bugs.
const VULNERABLE_BUILD: [&str; 6] = [
    "-O1",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-U_FORTIFY_SOURCE",
    "-fno-stack-protector",
];

/// What sets one game's guest apart from another's.
pub struct Edition {
    /// Its folder in tests/game, which is also its driver's package.
    pub name: &'static str,
    root: Root,
    /// Makes what the guest's /game needs beside the files that are copied there.
    build: fn(sources: &Path, folder: &Path) -> Result<()>,
}

pub struct Game<'a> {
    pub edition: &'a Edition,
    pub reprise: &'a Path,
    pub store: &'a Path,
    pub folder: &'a Path,
    /// Each has new flags, a theft by every route, and innocent requests.
    pub rounds: usize,
}

impl Game<'_> {
    /// An earlier game of this edition and as many rounds, in the same store, will no longer replay.
    pub fn record(&self) -> Result<()> {
        let files = tempfile::Builder::new().prefix("reprise-game-").tempdir()?;
        let services = files.path().join("game");
        self.edition.fill(&services)?;

        let guest = format!("{}-game-{}", self.edition.name, self.rounds);
        self.prepare(&guest, &services)?;

        fs::create_dir_all(self.folder)?;
        Command::new(python())
            .args(["-B", "-m", &format!("{}.play", self.edition.name)])
            .arg("--reprise")
            .arg(self.reprise)
            .args(["--guest", &guest, "--rounds", &self.rounds.to_string()])
            .arg("--keys")
            .arg(&services)
            .arg("--output")
            .arg(self.folder)
            .env("PYTHONPATH", games())
            .env("REPRISE_HOME", self.store)
            .read()?;
        Ok(())
    }

    fn prepare(&self, guest: &str, services: &Path) -> Result<()> {
        // Each snapshot takes hundreds of megabytes. This fails if there is none.
        let _ = self.reprise().args(["store", "remove", guest]).read();
        self.reprise()
            .args(["prepare", guest, "--force", "--engine", "emu"])
            .args(["--memory", "768M", "--timeout", "1200", "--workdir", "/"])
            .arg("--rootfs")
            .arg(self.edition.root.tar()?)
            .arg(format!("--copy={}:/game", services.display()))
            .args(["--", "/game/start"])
            .read()?;
        Ok(())
    }

    fn reprise(&self) -> Command {
        let mut command = Command::new(self.reprise);
        command.env("REPRISE_HOME", self.store);
        command
    }
}

impl Edition {
    /// Fills the folder that the guest has as /game.
    fn fill(&self, folder: &Path) -> Result<()> {
        let sources = games().join(self.name);
        Command::new("cp")
            .arg("-R")
            .arg(sources.join("guest"))
            .arg(folder)
            .run()?;
        fs::copy(games().join("common/setup.sh"), folder.join("setup.sh"))?;
        make_certificate(folder)?;
        (self.build)(&sources, folder)?;
        // The servers do not run as root, whatever the umask is here. ssh refuses a key that others can read.
        Command::new("find")
            .arg(folder)
            .args(["!", "-name", "ssh_key", "-exec", "chmod", "a+rX", "{}", "+"])
            .run()
    }
}

fn games() -> PathBuf {
    workspace().join("tests/game")
}

/// Makes the servers' certificate and key, which serve for this game only.
fn make_certificate(folder: &Path) -> Result<()> {
    Command::new("openssl")
        .args(["req", "-x509", "-nodes", "-newkey", "ec"])
        .args(["-pkeyopt", "ec_paramgen_curve:P-256"])
        .args(["-subj", "/CN=game.test"])
        .args(["-addext", "subjectAltName=DNS:game.test"])
        .args(["-keyout", "tls.key", "-out", "tls.crt"])
        .current_dir(folder)
        .read()?;
    Ok(())
}
