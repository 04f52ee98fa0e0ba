//! Recording the attack-defence game of tests/game, for the tests and the benchmark.

pub mod root;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::process::Run;
use crate::python::python;
use crate::workspace;

/// What a game leaves in its folder.
pub const TRACE: &str = "game.trace";
pub const TRUTH: &str = "truth.json";

pub struct Game<'a> {
    pub reprise: &'a Path,
    pub store: &'a Path,
    pub folder: &'a Path,
    /// Each has 50 flags, a theft by every route, and 1,000 innocent requests.
    pub rounds: usize,
}

impl Game<'_> {
    /// An earlier game of as many rounds, in the same store, will no longer replay.
    pub fn record(&self) -> Result<()> {
        let files = tempfile::Builder::new().prefix("reprise-game-").tempdir()?;
        let services = files.path().join("game");
        build_services(&services)?;
        make_keys(&services)?;

        let guest = format!("game-{}", self.rounds);
        self.prepare(&guest, &services)?;

        fs::create_dir_all(self.folder)?;
        Command::new(python())
            .arg("-B")
            .arg(workspace().join("tests/game/driver/play.py"))
            .arg("--reprise")
            .arg(self.reprise)
            .args(["--guest", &guest, "--rounds", &self.rounds.to_string()])
            .arg("--keys")
            .arg(&services)
            .arg("--output")
            .arg(self.folder)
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
            .arg(root::tar()?)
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

/// Fills the folder that the guest has as /game.
fn build_services(folder: &Path) -> Result<()> {
    let sources = workspace().join("tests/game");
    Command::new("cp")
        .arg("-R")
        .arg(sources.join("guest"))
        .arg(folder)
        .run()?;
    Command::new("gcc")
        .args(["-O1", "-Wall", "-Wextra", "-Werror", "-U_FORTIFY_SOURCE"])
        .args([
            "-fno-inline",
            "-fno-stack-protector",
            "-fno-toplevel-reorder",
        ])
        .arg(sources.join("vault.c"))
        .arg("-o")
        .arg(folder.join("vault"))
        .run()?;
    Command::new("javac")
        .args(["--release", "17", "-d"])
        .arg(folder.join("classes"))
        .arg(sources.join("Ledger.java"))
        .run()?;
    // The servers do not run as root, whatever the umask is here.
    Command::new("chmod").args(["-R", "a+rX"]).arg(folder).run()
}

/// Makes a certificate for nginx and caddy, and a key for ssh, which serve for this game only.
fn make_keys(folder: &Path) -> Result<()> {
    Command::new("openssl")
        .args(["req", "-x509", "-nodes", "-newkey", "ec"])
        .args(["-pkeyopt", "ec_paramgen_curve:P-256"])
        .args(["-subj", "/CN=game.test"])
        .args(["-addext", "subjectAltName=DNS:game.test"])
        .args(["-keyout", "tls.key", "-out", "tls.crt"])
        .current_dir(folder)
        .read()?;
    Command::new("ssh-keygen")
        .args(["-t", "ed25519", "-N", "", "-C", "game", "-f", "ssh_key"])
        .current_dir(folder)
        .read()?;
    for name in ["tls.key", "tls.crt", "ssh_key.pub"] {
        fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o644))?;
    }
    Ok(())
}
