//! Flags that leave in every way, and among decoys.

use super::truth::Said;
use crate::rotation::assert_rotation_changes_nothing;
use crate::support::cli::User;
use crate::support::guests::program;
use crate::support::kernels::KERNELS;

const PATTERN: [&str; 3] = ["run.trace", "--flag-pattern", r"FLAG\{\w+\}"];

impl User {
    /// Records `run.trace`, in which `leaker.c` does these things.
    pub fn record_leaks(&self, options: &[&str], ways: &[&str]) {
        self.record(options, &[&[&*program("leaker")], ways].concat())
            .expect(0);
    }
}

impl Said {
    pub fn flags(&self) -> Vec<&str> {
        self.all("leak")
            .iter()
            .map(|leak| leak["flag"].as_str().unwrap())
            .collect()
    }
}

#[test]
fn each_flag_is_reported_once_however_it_is_sent() {
    let mut expected =
        Vec::from(["write", "writev", "sendmsg", "sendfile", "sendmmsg"].map(String::from));
    expected.extend(["0".repeat(394), "bytes".into()]);
    expected.extend((0..50).map(|number| number.to_string()));
    let expected = Vec::from_iter(expected.iter().map(|text| format!("FLAG{{{text}}}")));
    for kernel in &*KERNELS {
        let user = User::new();
        user.record_leaks(
            &["--kernel", &kernel.image()],
            &["far", "batch", "split", "many"],
        );
        let said = user.classify(&PATTERN, 1);
        assert_eq!(said.flags(), expected, "{}", kernel.series);
        assert!(
            said.0.iter().all(|finding| finding["unchecked"].is_null()),
            "{:#?}",
            said.0
        );
    }
}

#[test]
fn every_value_of_the_file_is_a_flag_and_no_half_written_one_is() {
    let user = User::new();
    user.record_leaks(&[], &["old", "mapped"]);
    let said = user.classify(&["run.trace", "--flag", "/tmp/flag"], 1);
    assert_eq!(said.flags(), [format!("old{}", "0".repeat(253))]);
    assert!(said.all("flag-unseen").is_empty());
    assert_eq!(
        user.classify(&["run.trace", "--flag", "/tmp/mapped"], 1)
            .flags(),
        ["stored to memory"]
    );
}

#[test]
fn a_send_that_cannot_be_searched_is_unchecked() {
    for kernel in &*KERNELS {
        let user = User::new();
        user.record_leaks(
            &["--kernel", &kernel.image()],
            &["spliced", "ring", "blocked"],
        );
        let said = user.classify(&PATTERN, 3);
        assert_eq!(said.0.len(), 3, "{:#?}", said.0);
        for (finding, how) in
            said.all("send-unseen")
                .iter()
                .zip(["splice", "io_uring", "trace ends in a call"])
        {
            assert!(
                finding["message"].as_str().unwrap().contains(how),
                "{finding}"
            );
        }
    }
}

#[test]
fn a_flag_in_a_raw_frame_is_a_leak() {
    let user = User::new();
    user.shell("udhcpc -n -q -t 1 -T 1 -s /bin/true -x hostname:FLAG{framed}; true")
        .expect(0);
    assert_eq!(user.classify(&PATTERN, 1).flags()[0], "FLAG{framed}");
}

#[test]
fn rotation_anywhere_changes_no_leak() {
    let user = User::new();
    user.record_leaks(&[], &["batch", "split", "old", "many", "astray", "spliced"]);
    assert_rotation_changes_nothing(
        &user,
        &[&PATTERN[1..], &["--flag", "/tmp/flag"]].concat(),
        2,
    );
}

#[test]
fn a_theft_among_decoys_is_explained() {
    let user = User::new();
    user.record_leaks(&[], &["decoys"]);
    let said = user.classify(&PATTERN, 1);
    let theft = said.all("leak")[201];
    assert_eq!(
        (said.flags().len(), &theft["flag"]),
        (300, &"FLAG{real}".into())
    );
    let causes = said.all("root-cause");
    assert_eq!(
        causes
            .iter()
            .find(|cause| cause["explains"] == theft["at"])
            .unwrap()["flaw"],
        "path"
    );
    // One explanation is the theft's, and the other does for all the decoys.
    assert_eq!(said.all("inquest").len(), 2);
    assert_eq!(said.one("unexplained")["count"], 298);
}

#[test]
fn many_stray_returns_hide_no_other() {
    let user = User::new();
    user.record_leaks(&[], &["astray"]);
    let said = user.classify(&PATTERN, 0);
    let returns = said.all("stray-return");
    assert_eq!(
        (returns.len(), &said.one("repeats")["count"]),
        (33, &8.into())
    );
    assert_ne!(returns[32]["pc"], returns[0]["pc"]);
}
