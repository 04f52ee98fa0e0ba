//! What the 1998 evaluation has a site hand in: a results file, and what it took to make.

use std::collections::BTreeMap;
use std::time::Duration;

use reprise_pass::{Finding, Severity, cpu_time};

use super::details::CpuTimeDetails;

/// The score of each session, and the CPU time at the start.
pub struct Results {
    lines: BTreeMap<u64, String>,
    began: Duration,
}

/// The value that follows this name in a file of the host's.
fn host_value(path: &str, name: &str) -> String {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(name)?.split_once(':'));
    value.map_or("unknown", |(_, value)| value.trim()).into()
}

impl Results {
    pub fn new() -> Self {
        Self {
            lines: BTreeMap::new(),
            began: cpu_time(),
        }
    }

    pub fn add(&mut self, session: u64, score: f64, attack: Option<&str>) {
        self.lines.insert(
            session,
            format!("{session} {score} {}\n", attack.unwrap_or("-")),
        );
    }

    pub fn files(self, at: u64) -> [Finding; 2] {
        let count = self.lines.len();
        let seconds = (cpu_time() - self.began).as_secs_f64();
        let cpu = host_value("/proc/cpuinfo", "model name");
        let memory = host_value("/proc/self/status", "VmHWM");
        let execution =
            format!("CPU time: {seconds:.2} s, with the replay\nCPU: {cpu}\nMemory: {memory}\n");
        [
            Finding::new(
                "results",
                Severity::Info,
                at,
                format!("the scores of {count} sessions"),
            )
            .attach(
                "results.txt".into(),
                String::from_iter(self.lines.into_values()).into(),
            ),
            Finding::new(
                "cpu-time",
                Severity::Info,
                at,
                format!("they took {seconds:.2} s of CPU time"),
            )
            .with_details(CpuTimeDetails { seconds })
            .attach("cpu-time.txt".into(), execution.into()),
        ]
    }
}
