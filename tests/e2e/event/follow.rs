//! `analyze --follow`

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use super::{Running, event};
use crate::rotation::SEND;
use crate::support::cli::User;
use crate::support::until;

#[test]
fn an_alert_comes_while_its_service_still_runs() {
    let user = User::new();
    let script = "exec 2>&-; read go; sh -c 'kill -SEGV $$'; read end";
    let mut recorder = user
        .recorder(&[], &["sh", "-c", script])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut follower =
        Running::start(user.command(&["analyze", ".", "--follow", "--db", "e.db", "--explain"]));
    assert!(
        follower
            .says("run.trace is being recorded")
            .ends_with("s behind")
    );
    let alone =
        Running::start(user.command(&["analyze", "run.trace", "--follow", "-a", "processes"]));
    writeln!(recorder.stdin.as_ref().unwrap(), "go").unwrap();
    assert!(follower.says("ALERT").contains("SIGSEGV"));

    fs::copy(event("mixed/povs/red.trace"), user.path("late.trace")).unwrap();
    assert!(follower.says("ALERT").contains("late.trace"));
    assert!(recorder.try_wait().unwrap().is_none());
    recorder.wait().unwrap();
    let listed = alone.ends_with(0);
    assert!(
        listed.contains("killed by SIGSEGV") && listed.contains("verified"),
        "{listed}"
    );

    let finished = "SELECT count(*) FROM verdicts WHERE verdict = 'alert' AND coverage = 'full'";
    until(|| user.query("e.db", finished) == "2");
    follower.signal(Signal::INT);
    let rest = follower.ends_with(1);
    assert!(
        rest.ends_with("reprise: traces by verdict: 2 alert\n") && !rest.contains("ALERT"),
        "{rest}"
    );
    user.run(&["analyze", ".", "--db", "e.db", "--explain"])
        .expect(1)
        .says("2 already vetted");
}

#[test]
fn a_killed_recorder_leaves_no_clean_run() {
    let user = User::new();
    let recorder = Running::start(user.recorder(&[], &["sleep", "600"]));
    let mut follower = Running::start(user.command(&["analyze", ".", "--follow"]));
    follower.says("is being recorded");
    drop(recorder);
    follower.says("ALERT: the trace stops before the run's end");
    follower.says("incomplete");
    follower.signal(Signal::TERM);
    follower.ends_with(3);
}

#[test]
fn a_copy_that_pauses_gets_the_verdict_of_the_whole() {
    let user = User::new();
    let whole = fs::read(event("polls/1.trace")).unwrap();
    // One has paused for a moment, and the other for so long that it is vetted as it is.
    for (name, seconds) in [("in/brief.trace", 3), ("in/long.trace", 3600)] {
        user.write(name, &whole[..whole.len() / 2]);
        let file = fs::File::options()
            .write(true)
            .open(user.path(name))
            .unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(seconds))
            .unwrap();
    }
    let mut follower =
        Running::start(user.command(&["analyze", "in", "--follow", "--db", "e.db", "--json"]));
    follower.says("long.trace");
    user.write("in/long.trace", &whole);
    user.write("in/brief.trace", fs::read(event("polls/2.trace")).unwrap());
    follower.says(r#""verdict":"clean""#);
    follower.says(r#""verdict":"clean""#);
    follower.signal(Signal::INT);
    assert!(
        follower
            .ends_with(0)
            .ends_with("reprise: traces by verdict: 2 clean\n")
    );
}

#[test]
fn a_recording_is_trailed_through_its_rotations() {
    let user = User::new();
    let script = format!(
        r#"{SEND}; echo FLAG{{early}} >/tmp/flag; read flag </tmp/flag; rm /tmp/flag
           read go; printf "$flag\r\n\r\n" | send; read end; true"#
    );
    let mut recorder = user.recorder(&["--rotate-every", "0.2"], &["sh", "-c", &script]);
    let mut recorder = recorder.stdin(Stdio::piped()).spawn().unwrap();
    let mut follower = Running::start(user.command(&[
        "analyze",
        ".",
        "--follow",
        "--db",
        "e.db",
        "--flag",
        "/tmp/flag",
    ]));
    follower.says("run.0001.trace is being recorded");
    let parts = || user.path("").read_dir().unwrap().count();
    let before = parts();
    until(|| parts() > before + 2);
    writeln!(recorder.stdin.as_ref().unwrap(), "go").unwrap();
    assert!(follower.says("ALERT").contains("FLAG{early}"));
    let verdicts = || user.query("e.db", "SELECT verdict, coverage FROM verdicts");
    assert!(verdicts().starts_with("alert|"), "{}", verdicts());

    recorder.wait().unwrap();
    follower.says("vetted as one recording");
    follower.signal(Signal::INT);
    assert!(
        follower
            .ends_with(1)
            .ends_with("reprise: traces by verdict: 1 alert\n")
    );
    assert_eq!(
        [
            verdicts(),
            user.query("e.db", "SELECT count(*) FROM traces")
        ],
        ["alert|full", "1"]
    );
    user.run(&["analyze", ".", "--db", "e.db", "--flag", "/tmp/flag"])
        .expect(1)
        .says("1 already vetted");
}
