//! Running the tests, each within a time limit.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::process::{Run, cargo};
use crate::{codegen, packages, python, workspace};

/// The slowest tests are those of the rigs, which take a quarter of this on two busy cores.
const USUAL_LIMIT_MINUTES: u64 = 30;
/// The test harness names each test that has run for this long.
const SLOW: Duration = Duration::from_secs(60);

/// Runs `cargo test` with these arguments. Unless they name tests, it also runs the ignored tests
/// that this host has the means for, and Python's.
pub fn run(arguments: &[OsString]) -> Result<()> {
    packages::install_for_tests(&[])?;
    codegen::check()?;
    run_within_limit(cargo().args(["test", "--workspace"]).args(arguments))?;

    let is_option = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
    if !arguments.iter().all(is_option) {
        return Ok(());
    }
    let needs = [
        ("with_namespaces", may_make_namespaces()),
        (
            "with_public_data",
            workspace().join("../shared/data").is_dir(),
        ),
    ];
    for (suffix, is_met) in needs {
        match is_met {
            true => run_within_limit(&mut ignored_tests(suffix))?,
            false => {
                eprintln!("This host cannot run the tests named *_{suffix}; they stay ignored.")
            }
        }
    }
    python::test()
}

/// Runs the ignored end-to-end tests that have `filter` in their names.
pub(crate) fn ignored_tests(filter: &str) -> Command {
    let mut tests = cargo();
    tests.args([
        "test",
        "--workspace",
        "--test",
        "e2e",
        "--",
        "--ignored",
        filter,
    ]);
    tests
}

fn may_make_namespaces() -> bool {
    let mut probe = Command::new("unshare");
    probe.args(["-rmn", "test", "-w", "/dev/net/tun"]);
    probe.read().is_ok()
}

/// `REPRISE_TEST_MINUTES` changes the limit, for the large runs.
pub(crate) fn run_within_limit(tests: &mut Command) -> Result<()> {
    let minutes = match std::env::var("REPRISE_TEST_MINUTES") {
        Ok(minutes) => minutes.parse()?,
        Err(_) => USUAL_LIMIT_MINUTES,
    };
    // On one thread, the harness would not name the slow tests.
    let threads = thread::available_parallelism()?.get().max(2);
    tests.env("RUST_TEST_THREADS", threads.to_string());
    supervise(
        tests,
        Duration::from_secs(60 * minutes).saturating_sub(SLOW),
    )
}

/// Passes the harness's output on. If a test that it has called slow is still running after
/// `grace`, it kills all that the tests have started.
fn supervise(tests: &mut Command, grace: Duration) -> Result<()> {
    tests.stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = tests.process_group(0).spawn()?;
    let group = Pid::from_child(&child);

    // The tests are in a group of their own, which the terminal's signals do not reach.
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    thread::spawn(move || {
        for signal in &mut signals {
            let _ = kill_process_group(group, Signal::KILL);
            let _ = emulate_default_handler(signal);
        }
    });

    let output = BufReader::new(child.stdout.take().expect("it is piped"));
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        output
            .split(b'\n')
            .map_while(Result::ok)
            .try_for_each(|line| sender.send(line))
    });

    let mut slow_tests = HashMap::new();
    loop {
        match lines.recv_timeout(Duration::from_millis(100)) {
            Ok(line) => {
                let line = String::from_utf8_lossy(&line);
                println!("{line}");
                note_progress(&line, &mut slow_tests);
            }
            Err(RecvTimeoutError::Timeout) if child.try_wait()?.is_none() => {}
            Err(_) => break,
        }
        if let Some((name, _)) = slow_tests.iter().find(|(_, since)| since.elapsed() > grace) {
            kill_process_group(group, Signal::KILL)?;
            child.wait()?;
            bail!("the test {name} has run out of time");
        }
    }
    ensure!(child.wait()?.success(), "some tests failed");
    Ok(())
}

/// Keeps the tests that the harness has called slow, and that have not ended.
fn note_progress(line: &str, slow_tests: &mut HashMap<String, Instant>) {
    match line
        .strip_prefix("test ")
        .and_then(|rest| rest.split_once(' '))
    {
        Some((name, news)) if news.starts_with("has been running") => {
            slow_tests.insert(name.into(), Instant::now());
        }
        Some((name, _)) => {
            slow_tests.remove(name);
        }
        None => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IS_SLOW: &str = "echo test a has been running for over 60 seconds";

    fn supervise_script(script: &str, grace: Duration) -> Result<()> {
        supervise(Command::new("sh").args(["-c", script]), grace)
    }

    #[test]
    fn a_test_that_hangs_is_named_and_killed() {
        let hang = format!("{IS_SLOW}; sleep 1000");
        let error = supervise_script(&hang, Duration::ZERO).unwrap_err();
        assert_eq!(error.to_string(), "the test a has run out of time");
    }

    #[test]
    fn otherwise_the_harness_decides() {
        supervise_script(IS_SLOW, Duration::MAX).unwrap();
        supervise_script("exit 1", Duration::MAX).unwrap_err();
    }

    #[test]
    fn a_slow_test_that_ends_is_forgotten() {
        let mut slow_tests = HashMap::new();
        note_progress(
            "test a has been running for over 60 seconds",
            &mut slow_tests,
        );
        note_progress("test b ... ok", &mut slow_tests);
        assert!(slow_tests.contains_key("a"));
        note_progress("test a ... ok", &mut slow_tests);
        assert!(slow_tests.is_empty());
    }
}
