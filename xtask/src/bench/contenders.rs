//! How each contender is started.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::timing::Timing;
use crate::initrd::{self, BUSYBOX};
use crate::process::Run;
use crate::rig::libraries;

/// Scripts of workloads. Each is a recording of its own.
const SUITES: [&str; 2] = ["work", "debian"];
/// redis-server is a link to that program, which comes without a service.
const PROGRAMS: [(&str, &str); 4] = [
    ("perl", "/usr/bin/perl"),
    ("redis-server", "/usr/bin/redis-check-rdb"),
    ("redis-cli", "/usr/bin/redis-cli"),
    ("redis-benchmark", "/usr/bin/redis-benchmark"),
];

/// A replay comes after the recording that it plays.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    Native,
    QemuRecord,
    QemuReplay,
    Record,
    Replay,
}

impl Contender {
    pub const ALL: [Self; 5] = [Self::Native, Self::QemuRecord, Self::QemuReplay, Self::Record, Self::Replay];

    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "Native",
            Self::QemuRecord => "QEMU, recording",
            Self::QemuReplay => "QEMU, replaying",
            Self::Record => "Reprise, recording (`emu`)",
            Self::Replay => "Reprise, replaying",
        }
    }
}

/// The rest of what a round measures, in seconds and bytes.
#[derive(Clone, Copy, Default)]
pub struct Costs {
    pub qemu_boot: f64,
    /// Of `record -- true`.
    pub start: f64,
    pub start_bytes: f64,
    /// Of all the suites' traces, by `replay` and by `analyze`.
    pub plain: f64,
    pub vetted: f64,
    /// Of `onebyte`, with every call listed and every check of the kernel on.
    pub listed: f64,
    /// Of the first suite. QEMU's is after `zstd -19`.
    pub trace_bytes: f64,
    pub qemu_log_bytes: f64,
}

/// A folder with the workloads and all that the contenders need to run them.
pub struct Arena {
    folder: TempDir,
    reprise: PathBuf,
    /// Options of `record` that put the programs in the guest.
    copies: String,
}

impl Arena {
    pub fn prepare(reprise: PathBuf, other_work: Option<&Path>) -> Result<Self> {
        let sources = crate::workspace().join("xtask/bench");
        let folder = tempfile::Builder::new().prefix("reprise-bench-").tempdir()?;
        let at = |name: &str| folder.path().join(name);

        let other_work = other_work.map_or_else(|| sources.join(SUITES[1]), Path::to_owned);
        for (suite, script) in SUITES.iter().zip([sources.join(SUITES[0]), other_work]) {
            fs::copy(&script, at(suite)).with_context(|| format!("cannot read {}", script.display()))?;
        }
        fs::create_dir(at("bin"))?;
        Command::new(BUSYBOX).args(["--install", "-s"]).arg(at("bin")).run()?;
        let onebyte = sources.join("onebyte.c");
        Command::new("gcc").args(["-O2", "-static", "-o"]).arg(at("bin/onebyte")).arg(onebyte).run()?;
        for (name, path) in PROGRAMS {
            fs::copy(path, at(&format!("bin/{name}"))).with_context(|| format!("cannot read {path}"))?;
        }

        let programs =
            PROGRAMS.iter().map(|(name, _)| *name).chain(["onebyte"]).map(|name| format!("bin/{name}"));
        let copies = programs.clone().map(|path| format!("--copy {path}:/{path} ")).collect();
        let ours = programs.chain(SUITES.map(String::from)).map(|name| (at(&name), name));
        let shared = libraries(&PROGRAMS.map(|(_, path)| path.into()))?.into_iter();
        let files: Vec<_> =
            ours.chain(shared.map(|path| (path.clone(), format!(".{}", path.display())))).collect();
        fs::write(at("initrd.cpio"), initrd::build(include_str!("../../bench/init"), &files)?)?;
        fs::copy(crate::kernel::fetch()?.join("vmlinuz"), at("vmlinuz"))?;

        let arena = Self { folder, reprise, copies };
        eprintln!("Filling the store");
        arena.seconds(&arena.record("onebyte", "onebyte"))?;
        Ok(arena)
    }

    pub fn time(&self, contender: Contender) -> Result<Timing> {
        let mut all = Timing::default();
        for suite in SUITES {
            let mut command = match contender {
                Contender::Native => self.native(suite),
                Contender::QemuRecord => qemu_with_log(suite, "record"),
                Contender::QemuReplay => qemu_with_log(suite, "replay"),
                Contender::Record => self.reprise(&self.record(suite, &format!("sh {suite}"))),
                Contender::Replay => self.reprise(&format!("replay {suite}.trace")),
            };
            // QEMU's replay may wait for ever at the end of its log.
            let timing = Timing::take(command.current_dir(&self.folder), contender == Contender::QemuReplay)?;
            all.workloads.extend(timing.workloads);
            all.output.extend(timing.output);
        }
        Ok(all)
    }

    /// Comes after the contenders, whose recordings it uses.
    pub fn costs(&self) -> Result<Costs> {
        let each = |verb| {
            SUITES.iter().map(|suite| self.seconds(&format!("{verb} {suite}.trace"))).sum::<Result<_>>()
        };
        let size = |name: &str| anyhow::Ok(self.folder.path().join(name).metadata()?.len() as f64);
        let first = SUITES[0];
        let log =
            Command::new("zstd").args(["-19c", &format!("{first}.log")]).current_dir(&self.folder).read()?;
        Ok(Costs {
            // Without recording, which would slow the boot and so flatter us.
            qemu_boot: Timing::take(qemu("only_boot=1").current_dir(&self.folder), true)?.boot,
            start: self.seconds("record --force -o true.trace -- true")?,
            start_bytes: size("true.trace")?,
            plain: each("replay")?,
            vetted: each("analyze")?,
            listed: self.seconds("analyze onebyte.trace -a syscalls,kernel-integrity")?,
            trace_bytes: size(&format!("{first}.trace"))?,
            qemu_log_bytes: log.len() as f64,
        })
    }

    fn record(&self, name: &str, command: &str) -> String {
        let script = if SUITES.contains(&name) { format!("--copy {name} ") } else { String::new() };
        format!("record --engine emu --force -o {name}.trace {script}{}-- {command}", self.copies)
    }

    fn seconds(&self, arguments: &str) -> Result<f64> {
        let start = Instant::now();
        self.reprise(arguments).current_dir(&self.folder).stdout(Stdio::null()).read()?;
        Ok(start.elapsed().as_secs_f64())
    }

    fn native(&self, suite: &str) -> Command {
        let (bin, core) = (self.folder.path().join("bin"), rustix::thread::sched_getcpu());
        let mut command = Command::new(BUSYBOX);
        command
            .args(["taskset", "-c", &core.to_string(), "sh", suite])
            .env_clear()
            .env("PATH", &bin)
            .env("BIN", &bin);
        command
    }

    fn reprise(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.reprise);
        command.args(arguments.split(' ')).env("REPRISE_HOME", crate::target().join("bench-store"));
        command
    }
}

fn qemu(variable: &str) -> Command {
    let mut command = Command::new("qemu-system-x86_64");
    command.args(
        "-accel tcg -m 256 -nographic -no-reboot -nic none -kernel vmlinuz -initrd initrd.cpio".split(' '),
    );
    command.args(["-append", &format!("console=ttyS0 quiet panic=-1 mitigations=off nokaslr {variable}")]);
    command
}

fn qemu_with_log(suite: &str, mode: &str) -> Command {
    let mut command = qemu(&format!("suite={suite}"));
    command.args(["-icount", &format!("shift=auto,rr={mode},rrfile={suite}.log")]);
    command
}
