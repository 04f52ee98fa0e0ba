//! How each contender is started.

use std::process::Command;

use anyhow::Result;

use super::timing::Timing;
use super::workdir::{Workdir, qemu, record};
use crate::initrd::BUSYBOX;
use crate::process::Run;

/// Scripts of workloads. Each is a recording of its own.
const SUITES: [&str; 2] = ["work", "debian"];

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
    pub const ALL: [Self; 5] = [
        Self::Native,
        Self::QemuRecord,
        Self::QemuReplay,
        Self::Record,
        Self::Replay,
    ];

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
    pub listed_as_json: f64,
    /// Of the first suite, once it has an index: on one core, and on two.
    pub whole: f64,
    pub in_segments: f64,
    /// Of the same. QEMU's is after `zstd -19`.
    pub trace_bytes: f64,
    pub qemu_log_bytes: f64,
}

impl Workdir {
    pub fn time(&self, contender: Contender) -> Result<Timing> {
        let mut all = Timing::default();
        for suite in SUITES {
            let mut command = match contender {
                Contender::Native => self.native(suite),
                Contender::QemuRecord => qemu_with_log(suite, "record"),
                Contender::QemuReplay => qemu_with_log(suite, "replay"),
                Contender::Record => self.reprise(&record(suite, &format!("sh {suite}"))),
                Contender::Replay => self.reprise(&format!("replay --no-index {suite}.trace")),
            };
            // QEMU's replay may wait for ever at the end of its log.
            all.extend(Timing::take(
                command.current_dir(self.path("")),
                contender == Contender::QemuReplay,
            )?);
        }
        Ok(all)
    }

    /// Comes after the contenders, whose recordings it uses.
    pub fn costs(&self) -> Result<Costs> {
        let each = |verb| {
            SUITES
                .iter()
                .map(|suite| self.seconds(&format!("{verb} {suite}.trace")))
                .sum::<Result<_>>()
        };
        let list = "analyze onebyte.trace -a syscalls,kernel-integrity";
        let log = Command::new("zstd")
            .arg("-19c")
            .arg(self.path("work.log"))
            .read()?;
        if !self.path("long.trace").exists() {
            self.seconds(&record("long", "sh long"))?;
            self.seconds("replay long.trace")?;
        }
        Ok(Costs {
            // Without recording, which would slow the boot and so flatter us.
            qemu_boot: Timing::take(qemu("tcg", "only_boot=1").current_dir(self.path("")), true)?
                .boot,
            start: self.seconds("record --engine emu --force -o true.trace -- true")?,
            start_bytes: self.size("true.trace")?,
            plain: each("replay --no-index")?,
            vetted: each("analyze")?,
            listed: self.seconds(list)?,
            listed_as_json: self.seconds(&format!("{list} --json"))?,
            whole: self.seconds("replay -j1 long.trace")?,
            in_segments: self.seconds("replay -j2 long.trace")?,
            trace_bytes: self.size("work.trace")?,
            qemu_log_bytes: log.len() as f64,
        })
    }

    fn native(&self, suite: &str) -> Command {
        let bin = self.path("bin");
        let core = rustix::thread::sched_getcpu();
        let mut command = Command::new(BUSYBOX);
        command
            .args(["taskset", "-c", &core.to_string(), "sh", suite])
            .env_clear()
            .env("PATH", &bin)
            .env("BIN", &bin);
        command
    }
}

fn qemu_with_log(suite: &str, mode: &str) -> Command {
    let mut command = qemu("tcg", &format!("suite={suite}"));
    command.args([
        "-icount",
        &format!("shift=auto,rr={mode},rrfile={suite}.log"),
    ]);
    command
}
