//! Timing a run by its `@` lines.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::process::absent;

/// All in seconds.
#[derive(Debug, Default, PartialEq)]
pub struct Timing {
    /// Until the first workload.
    pub boot: f64,
    pub workloads: Vec<(String, f64)>,
    /// What the workloads printed.
    pub output: Vec<String>,
}

impl Timing {
    pub fn take(command: &mut Command, stop_at_end: bool) -> Result<Self> {
        let start = Instant::now();
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| absent(command))?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped"))
            .split(b'\n')
            .map_while(Result::ok);
        let mut lines = lines.map(|line| {
            (
                String::from_utf8_lossy(&line).trim().into(),
                start.elapsed().as_secs_f64(),
            )
        });
        let timing = Self::from_lines(&mut lines);
        if stop_at_end {
            child.kill()?;
        }
        lines.for_each(drop);
        let status = child.wait()?;
        ensure!(stop_at_end || status.success(), "it failed ({status})");
        timing.context("it ended before the line @end")
    }

    pub fn extend(&mut self, later: Self) {
        self.workloads.extend(later.workloads);
        self.output.extend(later.output);
    }

    /// Takes lines and the times at which they came, up to `@end`.
    pub fn from_lines(lines: impl Iterator<Item = (String, f64)>) -> Option<Self> {
        let mut timing = Self::default();
        let mut current: Option<(String, f64)> = None;
        for (line, now) in lines {
            let Some(name) = line.strip_prefix('@') else {
                timing.output.extend(current.is_some().then_some(line));
                continue;
            };
            match current.replace((name.into(), now)) {
                Some((finished, began)) => timing.workloads.push((finished, now - began)),
                None => timing.boot = now,
            }
            if name == "end" {
                return Some(timing);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_lasts_until_the_next_mark() {
        let lines = [
            ("BIOS", 1.0),
            ("@a", 2.0),
            ("42", 3.0),
            ("@b", 5.0),
            ("@end", 9.0),
        ]
        .map(|(l, t)| (l.into(), t));
        let workloads = vec![("a".into(), 3.0), ("b".into(), 4.0)];
        let expected = Timing {
            boot: 2.0,
            workloads,
            output: vec!["42".into()],
        };
        assert_eq!(Timing::from_lines(lines.iter().cloned()), Some(expected));
        assert_eq!(Timing::from_lines(lines.into_iter().take(4)), None);
    }
}
