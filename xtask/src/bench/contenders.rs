//! How each contender is started.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::timing::Timing;
use crate::initrd::{self, BUSYBOX};
use crate::process::Run;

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
            Self::Native => "native",
            Self::QemuRecord => "QEMU record",
            Self::QemuReplay => "QEMU replay",
            Self::Record => "Reprise record (emu)",
            Self::Replay => "Reprise replay",
        }
    }
}

/// What the smallest recording costs.
pub struct Start {
    pub seconds: f64,
    pub trace_bytes: u64,
}

/// A folder with the workloads and all that the contenders need to run them.
pub struct Arena {
    folder: TempDir,
    reprise: PathBuf,
}

impl Arena {
    pub fn prepare(reprise: PathBuf, work: Option<&Path>) -> Result<Self> {
        let sources = crate::workspace().join("xtask/bench");
        let folder = tempfile::Builder::new().prefix("reprise-bench-").tempdir()?;
        let at = |name| folder.path().join(name);

        let work = work.map_or_else(|| sources.join("work"), Path::to_owned);
        fs::copy(&work, at("work")).with_context(|| format!("cannot read {}", work.display()))?;
        fs::create_dir(at("bin"))?;
        Command::new(BUSYBOX).args(["--install", "-s"]).arg(at("bin")).run()?;
        Command::new("gcc")
            .args(["-O2", "-static", "-o"])
            .arg(at("bin/onebyte"))
            .arg(sources.join("onebyte.c"))
            .run()?;

        let files = ["work", "bin/onebyte"].map(|name| (at(name), name.to_owned()));
        fs::write(at("initrd.cpio"), initrd::build(include_str!("../../bench/init"), &files)?)?;
        fs::copy(crate::kernel::fetch()?.join("vmlinuz"), at("vmlinuz"))?;
        Ok(Self { folder, reprise })
    }

    pub fn time(&self, contender: Contender) -> Result<Timing> {
        let mut command = match contender {
            Contender::Native => self.native(),
            Contender::QemuRecord => qemu_with_log("record"),
            Contender::QemuReplay => qemu_with_log("replay"),
            Contender::Record => self.reprise(
                "record --engine emu --force -o work.trace --copy work --copy bin/onebyte:/bin/onebyte -- sh work",
            ),
            Contender::Replay => self.reprise("replay work.trace"),
        };
        // QEMU's replay may wait for ever at the end of its log.
        Timing::take(command.current_dir(&self.folder), contender == Contender::QemuReplay)
    }

    /// Without recording, which would slow the boot and so flatter us.
    pub fn boot_qemu(&self) -> Result<f64> {
        Ok(Timing::take(qemu(" only_boot=1").current_dir(&self.folder), true)?.boot)
    }

    pub fn record_true(&self) -> Result<Start> {
        let start = Instant::now();
        self.reprise("record --force -o true.trace -- true").current_dir(&self.folder).read()?;
        let seconds = start.elapsed().as_secs_f64();
        Ok(Start { seconds, trace_bytes: self.folder.path().join("true.trace").metadata()?.len() })
    }

    fn native(&self) -> Command {
        let (bin, core) = (self.folder.path().join("bin"), rustix::thread::sched_getcpu());
        let mut command = Command::new(BUSYBOX);
        command
            .args(["taskset", "-c", &core.to_string(), "sh", "work"])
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

fn qemu(kernel_arguments: &str) -> Command {
    let mut command = Command::new("qemu-system-x86_64");
    command.args(
        "-accel tcg -m 256 -nographic -no-reboot -nic none -kernel vmlinuz -initrd initrd.cpio".split(' '),
    );
    command.args([
        "-append",
        &format!("console=ttyS0 quiet panic=-1 mitigations=off nokaslr{kernel_arguments}"),
    ]);
    command
}

fn qemu_with_log(mode: &str) -> Command {
    let mut command = qemu("");
    command.args(["-icount", &format!("shift=auto,rr={mode},rrfile=log")]);
    command
}
