//! A folder with the workloads and all that the contenders need to run them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::initrd::{self, BUSYBOX};
use crate::process::Run;
use crate::rig::libraries;

/// Scripts of workloads, and our own programs that they run.
const SCRIPTS: [&str; 4] = ["work", "debian", "loops", "long"];
const OURS: [&str; 3] = ["onebyte", "loop", "kinds"];
/// redis-server is a link to that program, which comes without a service.
const PROGRAMS: [(&str, &str); 4] = [
    ("perl", "/usr/bin/perl"),
    ("redis-server", "/usr/bin/redis-check-rdb"),
    ("redis-cli", "/usr/bin/redis-cli"),
    ("redis-benchmark", "/usr/bin/redis-benchmark"),
];

pub struct Workdir {
    folder: TempDir,
    pub reprise: PathBuf,
}

/// Where they are, in the workdir and in a guest.
fn programs() -> impl Iterator<Item = String> {
    PROGRAMS
        .into_iter()
        .map(|(name, _)| name)
        .chain(OURS)
        .map(|name| format!("bin/{name}"))
}

impl Workdir {
    pub fn prepare(reprise: PathBuf, other_work: Option<&Path>) -> Result<Self> {
        let sources = crate::workspace().join("xtask/bench");
        let workdir = Self {
            folder: tempfile::Builder::new()
                .prefix("reprise-bench-")
                .tempdir()?,
            reprise,
        };
        for name in SCRIPTS {
            let script = other_work
                .filter(|_| name == "debian")
                .map_or_else(|| sources.join(name), Path::to_owned);
            fs::copy(&script, workdir.path(name))
                .with_context(|| format!("cannot read {}", script.display()))?;
        }
        let bin = workdir.path("bin");
        fs::create_dir(&bin)?;
        Command::new(BUSYBOX)
            .args(["--install", "-s"])
            .arg(&bin)
            .run()?;
        for name in OURS {
            let source = sources.join(name).with_extension("c");
            Command::new("gcc")
                .args(["-O2", "-fno-math-errno", "-static", "-o"])
                .arg(bin.join(name))
                .arg(source)
                .run()?;
        }
        for (name, path) in PROGRAMS {
            fs::copy(path, bin.join(name)).with_context(|| format!("cannot read {path}"))?;
        }

        let ours = programs()
            .chain(SCRIPTS.map(String::from))
            .map(|name| (workdir.path(&name), name));
        let shared = libraries(&PROGRAMS.map(|(_, path)| path.into()))?.into_iter();
        let files: Vec<_> = ours
            .chain(shared.map(|path| (path.clone(), format!(".{}", path.display()))))
            .collect();
        fs::write(
            workdir.path("initrd.cpio"),
            initrd::build(include_str!("../../bench/init"), &files)?,
        )?;
        fs::copy(
            crate::rig::kernel::fetch()?.join("vmlinuz"),
            workdir.path("vmlinuz"),
        )?;

        eprintln!("Filling the store");
        workdir.seconds(&record("onebyte", "onebyte"))?;
        Ok(workdir)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn size(&self, name: &str) -> Result<f64> {
        Ok(self.path(name).metadata()?.len() as f64)
    }

    pub fn reprise(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.reprise);
        command
            .args(arguments.split(' '))
            .current_dir(&self.folder)
            .env("REPRISE_HOME", self.path("store"));
        command
    }

    pub fn seconds(&self, arguments: &str) -> Result<f64> {
        let start = Instant::now();
        self.reprise(arguments).stdout(Stdio::null()).read()?;
        Ok(start.elapsed().as_secs_f64())
    }

    pub fn json(&self, arguments: &str) -> Result<serde_json::Value> {
        Ok(serde_json::from_slice(&self.reprise(arguments).read()?)?)
    }
}

/// The arguments that record a command into NAME.trace, on the `emu` engine.
pub fn record(name: &str, command: &str) -> String {
    let programs = programs().map(|path| format!("{path}:/{path}"));
    let copies: String = programs
        .chain(SCRIPTS.map(String::from))
        .map(|copy| format!("--copy {copy} "))
        .collect();
    format!("record --engine emu --force -o {name}.trace {copies}-- {command}")
}

/// It is to run in the workdir. The guest's first process reads `variable`.
pub fn qemu(accelerator: &str, variable: &str) -> Command {
    let mut command = Command::new("qemu-system-x86_64");
    command.args(["-accel", accelerator]);
    command.args(
        "-m 256 -nographic -no-reboot -nic none -kernel vmlinuz -initrd initrd.cpio".split(' '),
    );
    command.args([
        "-append",
        &format!("console=ttyS0 quiet panic=-1 mitigations=off nokaslr {variable}"),
    ]);
    command
}
