//! `reprise doctor --thorough`: every workload on the host's KVM, and what recording costs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reprise_emulator::Backend;
use reprise_guest::workloads::{self, Workload};
use reprise_recorder::Guest;
use reprise_schema::{Ending, Engine};
use reprise_store::Store;
use rustix::fs::{MemfdFlags, memfd_create};
use schemars::JsonSchema;
use serde::Serialize;

use crate::cli::print;
use crate::cli::table::{Table, row};
use crate::record::engine;
use crate::record::trial::Trials;
use crate::status::Status;

/// Timed work is doubled until it takes this long on the host.
const LONG_ENOUGH: Duration = Duration::from_millis(200);
/// The fields of /proc/cpuinfo that say which CPU this is.
const CPU_FIELDS: [&str; 6] = [
    "model name",
    "cpu family",
    "model",
    "stepping",
    "microcode",
    "flags",
];

/// What `--thorough` found.
#[derive(Serialize, JsonSchema)]
pub struct Findings {
    /// The engine that was tested: `kvm`, unless it cannot be opened.
    #[schemars(with = "String")]
    tested: Engine,
    /// The version of Reprise, and the release of the host's kernel.
    version: &'static str,
    host_kernel: String,
    /// Some fields of /proc/cpuinfo.
    cpu: BTreeMap<String, String>,
    /// The parameters of KVM's modules.
    parameters: BTreeMap<String, String>,
    /// The rules that the CPU was measured to follow.
    profile: BTreeMap<String, String>,
    workloads: Vec<WorkloadResult>,
    timings: Vec<Timing>,
}

#[derive(Serialize, JsonSchema)]
struct WorkloadResult {
    name: &'static str,
    /// Why it failed, if it did.
    failure: Option<String>,
    /// The interrupts of its trace, and the landmarks among its points.
    interrupts: u64,
    landmarks: u64,
}

/// The seconds that the same work takes in each way. Those in a guest include starting it.
#[derive(Serialize, JsonSchema)]
struct Timing {
    name: &'static str,
    host: f64,
    unrecorded: f64,
    recorded: f64,
    replayed: f64,
}

impl Findings {
    /// It tries KVM even where `auto` refuses it, since that is what a bug report needs.
    pub fn gather(store: &Store, guest: &Guest) -> Result<Self> {
        let tested = match reprise_kvm::host::open() {
            Ok(_) => Engine::Kvm,
            Err(_) => Engine::Emu,
        };
        let recorder = &engine::recorder(store, tested, Backend::Jit);
        let settings = recorder.profile.settings().into_iter();
        let mut findings = Self {
            tested,
            version: env!("CARGO_PKG_VERSION"),
            host_kernel: rustix::system::uname().release().to_string_lossy().into(),
            cpu: cpu_fields(),
            parameters: kvm_parameters(),
            profile: settings.map(|it| (it.name, it.rule)).collect(),
            workloads: Vec::new(),
            timings: Vec::new(),
        };
        // A guest that cannot even boot is a finding too.
        let base = &match recorder.base(guest, false, &print::note) {
            Ok(base) => base,
            Err(error) => {
                findings.workloads.push(failed("boot", error.to_string()));
                return Ok(findings);
            }
        };
        let trials = Trials { recorder, base };
        print::note(&format!(
            "recording and replaying each workload on {tested}"
        ));
        for workload in &workloads::ALL {
            findings.workloads.push(try_workload(&trials, workload)?);
        }
        print::note("timing the same work on the host and in the guest");
        for name in workloads::TIMED {
            match time(&trials, name)? {
                Ok(timing) => findings.timings.push(timing),
                Err(why) => findings.workloads.push(failed(name, why)),
            }
        }
        Ok(findings)
    }

    fn failures(&self) -> impl Iterator<Item = (&str, &str)> {
        let results = self.workloads.iter();
        results.filter_map(|result| Some((result.name, result.failure.as_deref()?)))
    }

    pub fn status(&self) -> Status {
        match self.tested {
            _ if self.failures().next().is_some() => Status::ALERT,
            Engine::Kvm => Status::SUCCESS,
            Engine::Emu => Status::NOT_REPLAYED,
        }
    }

    pub fn print(&self) {
        print::line("");
        let results = self.workloads.iter().map(|it| match it.failure {
            None => row![it.name, "replayed", it.interrupts, it.landmarks],
            Some(_) => row![it.name, "FAILED", (), ()],
        });
        Table::new(["workload", "result", "interrupts", "landmarks"], results).print(false);

        print::line("");
        let timings = self.timings.iter().map(|it| {
            let seconds = |time: f64| format!("{time:.2} s");
            row![
                it.name,
                seconds(it.host),
                seconds(it.unrecorded),
                seconds(it.recorded),
                format!(
                    "{:+}%",
                    ((it.recorded / it.unrecorded - 1.0) * 100.0).round() as i64
                ),
                seconds(it.replayed),
            ]
        });
        let titles = ["work", "host", "guest", "recorded", "overhead", "replayed"];
        Table::new(titles, timings).print(false);
        print::line("Each time is measured once, so keep the host idle.");

        print::line("");
        for (name, why) in self.failures() {
            print::line(&format!("{name}: {why}"));
        }
        print::line(&match (self.failures().count(), self.tested) {
            (0, Engine::Kvm) => {
                "Everything that KVM recorded on this host replayed correctly.".into()
            }
            (0, Engine::Emu) => "KVM was not tested, since this host cannot use it. Everything \
                 that the emu engine recorded replayed correctly."
                .into(),
            (count, engine) => format!("Failures on the {engine} engine: {count}."),
        });
    }
}

fn failed(name: &'static str, why: String) -> WorkloadResult {
    WorkloadResult {
        name,
        failure: Some(why),
        interrupts: 0,
        landmarks: 0,
    }
}

fn try_workload(trials: &Trials, workload: &Workload) -> Result<WorkloadResult> {
    let name = workload.name;
    let job = match workload.job(trials.recorder.store) {
        Ok(job) => job,
        Err(why) => return Ok(failed(name, format!("it could not be run: {why}"))),
    };
    let trial = match trials.run(job)? {
        Ok(trial) => trial,
        Err(why) => return Ok(failed(name, why)),
    };
    let output = String::from_utf8_lossy(&trial.output);
    let worked = trial.ending == Ending::Exited(0) && output.contains(workload.prints);
    let why = || format!("it replayed, but printed {output:?}, and {}", trial.ending);
    Ok(WorkloadResult {
        name,
        failure: (!worked).then(why),
        interrupts: trial.tally.interrupts,
        landmarks: trial.tally.landmarks,
    })
}

/// The inner error says how the engine failed.
fn time(trials: &Trials, name: &'static str) -> Result<Result<Timing, String>> {
    let (rounds, host) = time_on_host(name).context("cannot time a program on the host")?;
    let job = workloads::own_job(trials.recorder.store, &format!("{rounds} {name}"))?;
    let trial = match trials.run(job.clone())? {
        Ok(trial) if trial.ending == Ending::Exited(0) => trial,
        Ok(trial) => return Ok(Err(format!("it replayed, but {}", trial.ending))),
        Err(why) => return Ok(Err(why)),
    };
    Ok(Ok(Timing {
        name,
        host: host.as_secs_f64(),
        unrecorded: trials.time_unrecorded(job)?.as_secs_f64(),
        recorded: trial.recording.as_secs_f64(),
        replayed: trial.replay.as_secs_f64(),
    }))
}

/// Finds how many rounds of some work take long enough, and how long that is.
fn time_on_host(name: &str) -> Result<(u64, Duration)> {
    let mut program = File::from(memfd_create("workloads", MemfdFlags::CLOEXEC)?);
    program.write_all(workloads::PROGRAM)?;
    let mut rounds = 1u64;
    loop {
        let began = Instant::now();
        let status = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()))
            .args([&rounds.to_string(), name])
            .stdout(Stdio::null())
            .status()?;
        let time = began.elapsed();
        ensure!(status.success(), "{name} ended with {status}");
        if time >= LONG_ENOUGH {
            return Ok((rounds, time));
        }
        rounds *= 2;
    }
}

/// Of the first CPU.
fn cpu_fields() -> BTreeMap<String, String> {
    let text = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    text.lines()
        .map_while(|line| line.split_once(':'))
        .map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
        .filter(|(name, _)| CPU_FIELDS.contains(&name.as_str()))
        .collect()
}

fn kvm_parameters() -> BTreeMap<String, String> {
    let mut parameters = BTreeMap::new();
    for module in ["kvm", "kvm_intel", "kvm_amd"] {
        let folder = Path::new(reprise_kvm::host::MODULES).join(module);
        let entries = folder.join("parameters").read_dir();
        for entry in entries.into_iter().flatten().flatten() {
            if let Ok(value) = fs::read_to_string(entry.path()) {
                let name = format!("{module}.{}", entry.file_name().display());
                parameters.insert(name, value.trim().into());
            }
        }
    }
    parameters
}
