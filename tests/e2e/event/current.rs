//! The database says what is true now.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::browser::Browser;
use super::event;
use crate::rotation::{PATTERN, SEND};
use crate::support::cli::{Ran, User};
use crate::support::service::under;
use crate::support::traces;

const COUNTS: &str = "SELECT verdict, count(*) FROM verdicts GROUP BY 1";
pub(super) const THEFT: &str =
    r"echo FLAG{taken} >/tmp/flag; (cat /tmp/flag; printf '\r\n\r\n') | send";

impl User {
    pub(super) fn vet(&self, more: &[&str]) -> Ran {
        self.run(&[&["analyze", "--db", "e.db"], more].concat())
    }

    pub(super) fn report(&self) -> Ran {
        self.run(&["report", "--db", "e.db", "--force", "-o", "e.html"])
            .expect(0)
    }

    pub(super) fn page(&self) -> Browser {
        self.report();
        Browser::open(&self.path("e.html"))
    }

    /// A throw that works and a poll that passes, in the folder `in`.
    pub(super) fn copy_small_event(&self) {
        self.write(
            "in/throw.trace",
            fs::read(event("mixed/povs/red.trace")).unwrap(),
        );
        self.write("in/poll.trace", fs::read(event("polls/1.trace")).unwrap());
    }
}

#[test]
fn fewer_checks_clear_no_alert_unless_asked_to() {
    let user = User::new();
    user.shell(&format!("{SEND}; {THEFT}")).expect(0);
    let flag = ["run.trace", "--flag", "/tmp/flag"];
    user.vet(&["run.trace", "--flag", "/tmp/flga"])
        .expect(3)
        .says("1 unchecked");
    let reason = user.query("e.db", "SELECT reason FROM verdicts");
    assert!(
        reason.starts_with("pov-classify: ") && reason.contains("/tmp/flga"),
        "{reason}"
    );
    user.vet(&flag)
        .expect(1)
        .says("pov-classify --flag /tmp/flag");

    let leaks = || user.query("e.db", "SELECT count(*) FROM findings WHERE kind = 'leak'");
    for fewer in [
        &["run.trace"][..],
        &["run.trace", "-a", "processes"],
        &["run.trace", "--flag-pattern", "other"],
    ] {
        let rerun = user
            .vet(fewer)
            .expect(1)
            .says("`pov-classify --flag /tmp/flag` still count; --forget");
        assert_eq!(
            rerun.says("1 alert").text().matches("ALERT: leak").count(),
            1
        );
        assert_eq!([user.query("e.db", COUNTS), leaks()], ["alert|1", "1"]);
    }
    assert!(
        user.query("e.db", "SELECT checks FROM verdicts")
            .contains("--flag /tmp/flag (in an earlier run)")
    );
    // A result that has the same alert takes its place.
    user.vet(&[&flag[..], &PATTERN].concat())
        .expect(1)
        .omits("still count");
    assert_eq!(
        [user.query("e.db", "SELECT count(*) FROM kept"), leaks()],
        ["0", "1"]
    );

    // Another version does not, if it gets less far.
    user.query("e.db", "UPDATE passes SET version = 'old'");
    user.vet(&[&flag[..], &PATTERN, &["--max-instructions", "1K"]].concat())
        .expect(3)
        .says("1 alert");

    user.vet(&["run.trace", "--forget"])
        .expect(0)
        .says("1 clean");
    assert_eq!([user.query("e.db", COUNTS), leaks()], ["clean|1", "0"]);
    user.vet(&flag).expect(1);
}

#[test]
fn an_alert_counts_though_its_trace_is_over_budget_or_cut_short() {
    let user = User::new();
    user.shell(&format!(
        "{SEND}; {THEFT}; awk 'BEGIN {{ while (i++ < 400000); }}'"
    ))
    .expect(0);
    traces::rewrite(
        &user.path("run.trace"),
        &user.path("cut.trace"),
        |entries| _ = entries.pop(),
    );
    let words = [&["run.trace", "--max-instructions", "50M"][..], &PATTERN].concat();
    user.vet(&words).expect(3).says("1 alert");
    user.run(&[&["analyze"], &words[..]].concat())
        .expect(3)
        .says("verdict: alert, and some checks were incomplete");
    user.vet(&[&["cut.trace"][..], &PATTERN].concat())
        .expect(3)
        .says("1 alert");
    assert_eq!(
        user.query(
            "e.db",
            "SELECT verdict, coverage FROM verdicts ORDER BY path"
        ),
        "alert|diverged\nalert|over-budget"
    );
    let mut page = user.page();
    assert!(
        page.text("nav")
            .starts_with("2 alert 0 unchecked 0 diverged"),
        "{}",
        page.text("nav")
    );
    page.click("summary");
    assert!(
        page.text(".story")
            .contains("Incomplete checks: the trace stops before"),
        "{}",
        page.text(".story")
    );
}

#[test]
fn a_throws_crash_counts_though_the_rest_is_over_budget() {
    let user = User::new();
    let throw = event("mixed/povs/red.trace");
    let found = user
        .run(&["analyze", "--json", &throw])
        .expect(1)
        .json_lines();
    let at = |kind| {
        found
            .iter()
            .find(|finding| finding["kind"] == kind)
            .unwrap()["at"]
            .as_u64()
            .unwrap()
    };
    // Before the crash, the replay has seen nothing to set against the live verdict.
    user.vet(&[&throw, "--max-instructions", &(at("fault") / 2).to_string()])
        .expect(3)
        .says("1 over budget");
    let budget = at("fault").midpoint(at("verdict")).to_string();
    let said = user
        .vet(&[&throw, "--max-instructions", &budget])
        .expect(3)
        .says("1 alert")
        .text();
    assert!(
        said.contains("crash without control") && !said.contains("the replay contradicts"),
        "{said}"
    );
}

#[test]
fn results_are_keyed_by_all_that_they_depend_on() {
    let user = User::new();
    user.record(&[], &["cat", "/etc/hosts"]).expect(0);
    user.vet(&["run.trace"]).expect(0);
    let version = user.query(
        "e.db",
        "SELECT version FROM passes WHERE name = 'pov-classify'",
    );
    assert!(
        version.starts_with(concat!(env!("CARGO_PKG_VERSION"), "+")) && version.len() > 20,
        "{version}"
    );
    user.report().omits("another version");

    let mut limited = user.command(&["analyze", "--db", "e.db", "run.trace"]);
    Ran::from(limited.env("REPRISE_LIMITS", "gaps=5").output().unwrap())
        .expect(0)
        .omits("already vetted");
    user.query("e.db", "UPDATE passes SET version = 'old ' || version");
    user.report().says("another version of Reprise vetted: 1");

    user.write("model.toml", MODEL);
    let vet_with = |good: &str| {
        user.write("hosts", good);
        user.vet(&["run.trace", "-a", "behavior", "--model", "model.toml"])
    };
    vet_with("one").omits("already vetted");
    vet_with("one").says("1 already vetted");
    vet_with("another").omits("already vetted");
}

const MODEL: &str = r#"
program = "/bin/busybox"

[[component]]
name = "all"

[[resource]]
name = "hosts"
kind = "file"
path = "/etc/hosts"
good = "hosts"
"#;

#[test]
fn a_run_counts_once_however_it_is_reached() {
    let user = User::new();
    user.copy_small_event();
    symlink("in", user.path("link")).unwrap();
    for folder in [&["in"][..], &["in/../in"], &["link"], &["link", "./in"]] {
        user.vet(folder).expect(1).says("1 clean, 1 alert");
        assert_eq!(user.query("e.db", "SELECT count(*) FROM files"), "2");
    }
    user.write("in/copy.trace", user.read("in/throw.trace"));
    for pack in ["in/a-pack.trace", "in/b-pack.trace"] {
        user.run(&["pack", "in/throw.trace", "-o", pack]).expect(0);
    }
    user.run(&[
        "pack",
        "in/throw.trace",
        "--from",
        "1000",
        "-o",
        "in/window.trace",
    ])
    .expect(0);
    let said = user
        .vet(&["in"])
        .expect(1)
        .says("1 clean, 1 alert; 2 already vetted; 4 copies or packs not counted")
        .text();
    let alone = user.run(&["analyze", "in/throw.trace"]).expect(1).text();
    let alerts = |text: &str| text.matches("ALERT: ").count();
    assert_eq!(alerts(&said), alerts(&alone), "{said}");
    // The pack comes first by name, and is not the one that is counted.
    let again = user.vet(&["in"]).expect(1).text();
    assert!(again.contains(": 1 in in/copy.trace"), "{again}");
    let plain = user.run(&["analyze", "in"]).expect(1).text();
    assert!(
        said.contains(": 1 in in/") && plain.contains(": 1 in in/"),
        "{said}{plain}"
    );
    assert_eq!(user.query("e.db", COUNTS), "alert|1\nclean|1");
    assert_eq!(
        user.query("e.db", "SELECT count(*) FROM file_verdicts"),
        "6"
    );
    let mut page = user.page();
    assert!(
        page.text("#causes").ends_with("overflow 1 2 red"),
        "{}",
        page.text("#causes")
    );
    page.click("summary");
    assert!(page.text(".story").contains(
        "Parts, copies and packs: a-pack.trace, b-pack.trace, throw.trace, window.trace"
    ));

    // With only packs left, one of them stands for the run.
    ["in/copy.trace", "in/throw.trace"]
        .iter()
        .for_each(|name| fs::remove_file(user.path(name)).unwrap());
    user.report().says("covers 2 traces");
}

#[test]
fn what_is_gone_stops_counting_and_keeps_its_results() {
    let user = User::new();
    user.copy_small_event();
    user.vet(&["in"]).expect(1);
    fs::rename(user.path("in/throw.trace"), user.path("aside.trace")).unwrap();
    let before = user.read("e.db");
    user.report()
        .says("covers 1 trace;")
        .says("deleted or moved since they were vetted are left out: 1");
    assert!(user.read("e.db") == before);

    // A file that holds another trace has no verdict yet. One that was only touched keeps its own.
    fs::set_permissions(user.path("in/poll.trace"), Permissions::from_mode(0o640)).unwrap();
    assert!(user.page().text("nav").ends_with("1 clean"));
    user.write("in/poll.trace", user.read("aside.trace"));
    assert!(user.page().text("nav").ends_with("1 pending 0 clean"));

    fs::rename(user.path("in"), user.path("moved")).unwrap();
    user.report()
        .says("covers 2 traces")
        .says("none of the database's trace directories is on this machine");
    user.vet(&["moved"])
        .expect(1)
        .says("1 alert; 1 already vetted");
    assert_eq!(user.query("e.db", COUNTS), "alert|1");
}

#[test]
fn names_that_are_not_utf_8_stay_apart() {
    let user = User::new();
    user.copy_small_event();
    for (old, new) in [
        ("in/throw.trace", b"caf\xe8.trace"),
        ("in/poll.trace", b"caf\xe9.trace"),
    ] {
        fs::rename(user.path(old), user.path("in").join(OsStr::from_bytes(new))).unwrap();
    }
    assert!(
        user.vet(&["in"])
            .expect(1)
            .says("1 clean, 1 alert")
            .text()
            .starts_with(r"in/caf\xe8.trace: ")
    );
    let rows = user.query(
        "e.db",
        "SELECT substr(path, -13), verdict FROM verdicts ORDER BY 1",
    );
    assert_eq!(rows, "caf\\xe8.trace|alert\ncaf\\xe9.trace|clean");
    let mut page = user.page();
    page.click("summary");
    let command = page
        .text(".command code")
        .replace("reprise debug", "test -f")
        .replace(" --at", " #");
    crate::support::service::client("bash", &["-c", &command]);
}

#[test]
fn a_clean_traces_warnings_are_shown() {
    let user = User::new();
    user.shell("poweroff -f");
    assert!(
        user.vet(&["run.trace"])
            .expect(0)
            .says("1 clean")
            .text()
            .contains("warning: ")
    );
    let mut page = user.page();
    assert!(
        page.text("#about").contains("Checks: kernel-"),
        "{}",
        page.text("#about")
    );
    assert!(
        page.text("summary").contains("warning: "),
        "{}",
        page.text("summary")
    );
    page.click("summary");
    assert!(
        page.text(".story").contains("pov-classify")
            && page.text(".command").contains("reprise debug")
    );
}

#[test]
fn decoys_crowd_nothing_out_of_the_report() {
    let user = User::new();
    user.record_leaks(&[], &["repeats"]);
    user.vet(&[&["run.trace"][..], &PATTERN].concat()).expect(1);
    let mut page = user.page();
    page.click("summary");
    let story = page.text(".story");
    assert!(
        story.contains("FLAG{real}") && story.contains("501 of them alerts"),
        "{story}"
    );
}

#[test]
fn a_database_in_a_read_only_folder_is_read() {
    let user = User::new();
    user.copy_small_event();
    user.write("sealed/note", "");
    user.run(&["analyze", "in", "--db", "sealed/e.db"])
        .expect(1);
    fs::set_permissions(user.path("sealed/e.db"), Permissions::from_mode(0o400)).unwrap();
    fs::set_permissions(user.path("sealed"), Permissions::from_mode(0o500)).unwrap();
    let report = user.command(&["report", "--db", "sealed/e.db", "-o", "e.html"]);
    // Root may write anywhere, unless it gives that up.
    let is_root = rustix::process::geteuid().is_root();
    let wrapper: &[&str] = if is_root {
        &["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"]
    } else {
        &["env"]
    };
    let ran = Ran::from(under(wrapper, &report).output().unwrap());
    fs::set_permissions(user.path("sealed"), Permissions::from_mode(0o700)).unwrap();
    ran.expect(0).says("covers 2 traces");
    assert_eq!(user.path("sealed").read_dir().unwrap().count(), 2);
}

#[test]
fn a_rotated_recording_has_one_row() {
    let user = User::new();
    let parts = user.record_slow_theft();
    let vet = || user.vet(&["game", "--flag", "/tmp/flag"]);
    let last = parts.last().unwrap();
    fs::rename(user.path(last), user.path("later.trace")).unwrap();
    vet();
    assert_eq!(
        user.query("e.db", "SELECT coverage FROM verdicts"),
        "unchecked"
    );
    fs::rename(user.path("later.trace"), user.path(last)).unwrap();
    vet().expect(1).says("1 alert");
    assert_eq!(
        user.query("e.db", "SELECT verdict, coverage FROM verdicts"),
        "alert|full"
    );

    let mut page = user.page();
    page.click("summary");
    let command = shlex::split(&page.text(".command code")).unwrap();
    let words = command[1..].iter().map(String::as_str).chain([
        "--",
        "-nx",
        "-batch",
        "-ex",
        "monitor when",
    ]);
    assert_eq!(
        command
            .iter()
            .filter(|word| word.ends_with(".trace"))
            .count(),
        parts.len()
    );
    user.run(&Vec::from_iter(words)).expect(0);

    // Its alert needed the first part, and outlives it.
    fs::remove_file(user.path(&parts[0])).unwrap();
    vet().expect(1).says("1 alert; 1 already vetted");
}

#[test]
fn what_is_left_of_a_recording_takes_over_its_alerts() {
    let user = User::new();
    let parts = user.record_slow_theft();
    let flag = ["game", "--flag", "/tmp/flag"];

    // It comes first by name, and must not split the recording.
    user.write("game/copy/part.trace", user.read(&parts[2]));
    user.vet(&flag).expect(1).says("1 alert").omits("unchecked");
    fs::remove_dir_all(user.path("game/copy")).unwrap();

    // The last part by itself cannot show the leak, under any checks.
    let earlier = &parts[..parts.len() - 1];
    let contents = Vec::from_iter(earlier.iter().map(|part| user.read(part)));
    for part in earlier {
        fs::remove_file(user.path(part)).unwrap();
    }
    for words in [&["game"][..], &flag] {
        let rerun = user.vet(words).expect(1).says("still count");
        assert_eq!(rerun.text().matches("ALERT: leak").count(), 1);
        assert_eq!(user.query("e.db", COUNTS), "alert|1");
    }
    for (part, bytes) in earlier.iter().zip(contents) {
        user.write(part, bytes);
    }
    user.vet(&flag).expect(1).omits("still count");
    assert_eq!(user.query("e.db", "SELECT count(*) FROM kept"), "0");
}

#[test]
fn a_pack_takes_over_the_alerts_of_its_trace() {
    let user = User::new();
    user.shell(&format!("{SEND}; {THEFT}")).expect(0);
    user.run(&["pack", "run.trace", "-o", "pack.trace"])
        .expect(0);
    user.vet(&["run.trace", "--flag", "/tmp/flag"]).expect(1);
    user.vet(&["pack.trace"]).expect(0);

    fs::remove_file(user.path("run.trace")).unwrap();
    assert!(user.page().text("nav").starts_with("1 alert"));
    user.vet(&["pack.trace"]).expect(1).says("still count");
    user.vet(&["pack.trace", "--forget"]).expect(0);
    user.vet(&["pack.trace"]).expect(0);
}
