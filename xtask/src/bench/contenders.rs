//! Timing the workloads natively, under QEMU and under Reprise, and measuring other costs, such as
//! start-up, analysis and the size of a trace.

use std::process::Command;

use anyhow::Result;

use super::timing::Timing;
use super::workdir::{Workdir, qemu, record};
use crate::initrd::BUSYBOX;
use crate::process::Run;

/// Scripts in `xtask/bench`. Each runs several workloads, and is recorded separately.
const SUITES: [&str; 2] = ["work", "debian"];

/// One way to run the workloads. `Record` and `Replay` are Reprise's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    Native,
    QemuRecord,
    QemuReplay,
    Record,
    Replay,
}

impl Contender {
    /// In the order that they must run: each replay reads the recording made before it.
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

/// What a round measures besides the times of the workloads.
#[derive(Clone, Copy, Default)]
pub struct Costs {
    /// Seconds for QEMU to boot the guest.
    pub qemu_boot: f64,
    /// Seconds to record `true`.
    pub start: f64,
    /// The size of the trace of `true`.
    pub start_bytes: f64,
    /// Seconds to replay every suite's trace, with no passes.
    pub replay_all: f64,
    /// Seconds to analyze every suite's trace, with the default passes.
    pub analyze_all: f64,
    /// Seconds to analyze the `onebyte` workload with `syscalls` and `kernel-integrity`.
    pub list_calls: f64,
    /// Like `list_calls`, with `--json`.
    pub list_calls_as_json: f64,
    /// Seconds to replay `long`, which runs the `work` suite three times, on one thread.
    pub replay_on_one_thread: f64,
    /// Like `replay_on_one_thread`, on two threads that share the segments between indexed checkpoints.
    pub replay_on_two_threads: f64,
    /// The size of the `work` suite's trace.
    pub trace_bytes: f64,
    /// The size of QEMU's log of the `work` suite, after `zstd -19`.
    pub qemu_log_bytes: f64,
}

impl Workdir {
    /// Runs every suite under `contender`, and times each workload.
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
            let stop_at_end = contender == Contender::QemuReplay;
            all.extend(Timing::take(
                command.current_dir(self.path("")),
                stop_at_end,
            )?);
        }
        Ok(all)
    }

    /// Call this after [`time`](Self::time) has run every contender, since it reads their logs.
    pub fn costs(&self) -> Result<Costs> {
        let seconds_for_all_suites = |verb| {
            SUITES
                .iter()
                .map(|suite| self.seconds(&format!("{verb} {suite}.trace")))
                .sum::<Result<_>>()
        };
        let list_calls = "analyze onebyte.trace -a syscalls,kernel-integrity";
        let qemu_log = Command::new("zstd")
            .arg("-19c")
            .arg(self.path("work.log"))
            .read()?;
        if !self.path("long.trace").exists() {
            self.seconds(&record("long", "sh long"))?;
            // The first replay writes the index that `-j2` needs.
            self.seconds("replay long.trace")?;
        }
        Ok(Costs {
            // Without recording, which would slow the boot and so flatter us.
            qemu_boot: Timing::take(qemu("tcg", "only_boot=1").current_dir(self.path("")), true)?
                .boot,
            start: self.seconds("record --engine emu --force -o true.trace -- true")?,
            start_bytes: self.size("true.trace")?,
            replay_all: seconds_for_all_suites("replay --no-index")?,
            analyze_all: seconds_for_all_suites("analyze")?,
            list_calls: self.seconds(list_calls)?,
            list_calls_as_json: self.seconds(&format!("{list_calls} --json"))?,
            replay_on_one_thread: self.seconds("replay -j1 long.trace")?,
            replay_on_two_threads: self.seconds("replay -j2 long.trace")?,
            trace_bytes: self.size("work.trace")?,
            qemu_log_bytes: qemu_log.len() as f64,
        })
    }

    /// Runs a suite on the host, pinned to one core since a guest has only one.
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

/// Runs a suite under QEMU. `mode` is `record` or `replay`.
fn qemu_with_log(suite: &str, mode: &str) -> Command {
    let mut command = qemu("tcg", &format!("suite={suite}"));
    command.args([
        "-icount",
        &format!("shift=auto,rr={mode},rrfile={suite}.log"),
    ]);
    command
}
