//! The parts of a rotated recording are vetted as the one run that they are.

use std::fs;

use reprise_store::Store;
use serde_json::Value;

use crate::pov_classify::script::{ALL, Script};
use crate::pov_classify::truth::Toy;
use crate::support::cli::{Ran, User};
use crate::support::decree::{build, program};
use crate::support::traces;

pub const PATTERN: [&str; 2] = ["--flag-pattern", r"FLAG\{\w+\}"];
/// Defines `send`, which gives its input to a server of the guest's own. That has all of it when
/// `send` returns.
pub const SEND: &str = "httpd -p 81 -h /etc; send() { nc 127.0.0.1 81 >/dev/null; }";

/// A shell reads the flag, and sends it once the file is gone. Another takes a new name, and then
/// runs a program.
const SLOW_THEFT: &str = r#"
    echo FLAG{first} >/tmp/flag; read flag </tmp/flag; rm /tmp/flag
    printf '#!/bin/sh\necho -n other >/proc/self/comm; read -t 0.6 line; exec /bin/true' >/tmp/watched; chmod +x /tmp/watched
    mkfifo /tmp/never; /tmp/watched <>/tmp/never
    sleep 0.3; printf "$flag\r\n\r\n" | send; sleep 0.3"#;

impl User {
    /// Records it in parts, in the folder `game`, and returns their names.
    pub fn record_parts(&self, script: &str) -> Vec<String> {
        fs::create_dir_all(self.path("game")).unwrap();
        let words = "record --engine emu --rotate-every 0.15 -o game/run.trace -- sh -c";
        self.run(&Vec::from_iter(words.split(' ').chain([script])))
            .expect(0);
        let names = (1..).map(|part| format!("game/run.{part:04}.trace"));
        names.take_while(|name| self.path(name).exists()).collect()
    }

    /// The parts of a run in which `/tmp/flag` leaks, and the process `watched` runs a program.
    pub fn record_slow_theft(&self) -> Vec<String> {
        self.write("policy.toml", "watch = ['watched']");
        let parts = self.record_parts(&format!("{SEND}; {SLOW_THEFT}"));
        assert!(parts.len() > 3, "{parts:?}");
        parts
    }
}

fn kinds(ran: &Ran, severity: &str) -> Vec<String> {
    let findings = ran
        .json_lines()
        .into_iter()
        .filter(|finding| finding["severity"] == severity);
    let mut kinds =
        Vec::from_iter(findings.map(|finding| finding["kind"].as_str().unwrap().to_string()));
    kinds.dedup();
    kinds
}

#[test]
fn what_is_learned_in_one_part_is_known_in_the_next() {
    let user = User::new();
    let parts = user.record_slow_theft();
    let analyze = |traces: &[&str]| {
        user.run(
            &[
                &[
                    "analyze",
                    "--json",
                    "--flag",
                    "/tmp/flag",
                    "--policy",
                    "policy.toml",
                ],
                traces,
            ]
            .concat(),
        )
    };
    let whole = analyze(&["game"])
        .expect(1)
        .says(&format!("one recording of {} parts", parts.len()));
    assert_eq!(kinds(&whole, "alert"), ["forbidden-function", "leak"]);
    assert_eq!(kinds(&whole, "warning"), [""; 0]);

    // Neither their names nor their order matters, and joined in one file they are a trace like any
    // other.
    for (part, name) in parts.iter().zip((0..parts.len()).rev()) {
        user.write(&format!("renamed/{name}.trace"), user.read(part));
    }
    assert_eq!(
        kinds(&analyze(&["renamed"]).expect(1), "alert"),
        kinds(&whole, "alert")
    );
    user.write(
        "joined.trace",
        Vec::from_iter(parts.iter().flat_map(|part| user.read(part))),
    );
    assert_eq!(
        kinds(&analyze(&["joined.trace"]).expect(1), "alert"),
        kinds(&whole, "alert")
    );
    user.run(&["pack", "joined.trace", "-o", "pack.trace"])
        .expect(0);
    assert_eq!(
        kinds(&analyze(&["pack.trace"]).expect(1), "alert"),
        kinds(&whole, "alert")
    );

    user.write(
        "skips.trace",
        [user.read(&parts[0]), user.read(&parts[2])].concat(),
    );
    user.run(&["replay", "skips.trace"])
        .expect(2)
        .says("does not continue");
    user.write(
        "cut.trace",
        [&user.read(&parts[0])[..], &user.read(&parts[1])[..40]].concat(),
    );
    user.run(&["replay", "cut.trace"])
        .expect(3)
        .says("incomplete");
}

#[test]
fn a_write_that_blocks_across_a_rotation_is_seen() {
    let user = User::new();
    // The write is larger than the sockets and the pipe hold, and its reader waits for several
    // parts.
    let script = "echo FLAG{blocked} >/tmp/flag; (head -c 12000000 /dev/zero; cat /tmp/flag) >/tmp/large
                  nc -l -p 9 -e sh -c 'sleep 0.6; cat >/dev/null' &
                  until nc 127.0.0.1 9 -e dd if=/tmp/large bs=16M status=none 2>/dev/null; do :; done; wait";
    assert!(user.record_parts(script).len() > 2);
    let found = user
        .run(&["analyze", "--json", "game", "--flag", "/tmp/flag"])
        .expect(1);
    assert_eq!(kinds(&found, "alert"), ["leak"]);
}

#[test]
fn a_recording_that_lacks_any_part_is_not_clean() {
    let user = User::new();
    let parts = user.record_parts("echo FLAG{kept} >/tmp/flag; sleep 0.8");
    let analyze = |more: &[&str]| user.run(&[&["analyze"], more, &PATTERN].concat());
    analyze(&["game"])
        .expect(0)
        .says("verdict: clean; checks: ")
        .says(r"pov-classify --flag-pattern 'FLAG\{\w+\}'");
    let last = parts.len() - 1;
    for missing in [0, 1, last] {
        let others = parts.iter().filter(|&part| *part != parts[missing]);
        let said = analyze(&Vec::from_iter(others.map(String::as_str)))
            .expect(3)
            .says("verdict: unchecked")
            .text();
        assert_eq!(
            said.contains("so pov-classify cannot know"),
            missing < last,
            "{said}"
        );
        assert_eq!(
            said.contains("so pov-classify has not vetted the rest"),
            missing > 0,
            "{said}"
        );
    }
    // A list is whole, whatever came before it.
    user.run(&["analyze", &parts[1], "-a", "syscalls"])
        .expect(0)
        .omits("verdict");

    let mut damaged = user.read(&parts[1]);
    *damaged.last_mut().unwrap() ^= 1;
    user.write(&parts[1], damaged);
    analyze(&["game"])
        .expect(3)
        .says("run.0002.trace: the trace is corrupt")
        .says("run.0003.trace: verdict: unchecked");
}

#[test]
fn a_window_is_not_clean() {
    let user = User::new();
    user.shell("sleep 0.2; true; sleep 0.2").expect(0);
    for (window, status, words) in [
        ("--from=0", 0, ""),
        ("--from=0.1s", 3, "starts partway through"),
        ("--to=0.1s", 3, "ends before"),
    ] {
        user.run(&["pack", "run.trace", window, "--force", "-o", "pack.trace"])
            .expect(0);
        assert!(
            user.run(&["analyze", "pack.trace"])
                .expect(status)
                .text()
                .contains(words)
        );
    }
}

/// Rotates `run.trace` at seeded points, some of them just before a finding. The passes that vet
/// must find the same.
#[track_caller]
pub fn assert_rotation_changes_nothing(user: &User, options: &[&str], seed: u64) {
    let analyze = |trace: &str| {
        let mut findings = user
            .run(&[&["analyze", "--json", trace], options].concat())
            .expect(1)
            .json_lines();
        findings.retain(|finding| finding["kind"] != "group");
        findings
            .iter_mut()
            .for_each(|finding| finding["trace"] = Value::Null);
        findings
    };
    let unrotated = analyze("run.trace");
    let end = user.run(&["replay", "--json", "run.trace"]).json()["instructions"]
        .as_u64()
        .unwrap();
    let rounds = std::env::var("REPRISE_CASES").map_or(2, |count| count.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    for round in 0..rounds {
        let mut points = Vec::from_iter((0..random.u8(1..4)).map(|_| random.u64(1..end)));
        for _ in 0..3 {
            let at = random.choice(&unrotated).unwrap()["at"].as_u64().unwrap();
            let reach = 10u64.pow(random.u32(1..6));
            points.push(at.saturating_sub(random.u64(..reach)));
        }
        points.retain(|&point| point < end - 100);
        points.sort();
        let folder = format!("rotated-{round}");
        fs::create_dir(user.path(&folder)).unwrap();
        let parts = traces::rotate(
            &Store::at(&user.home),
            &user.path("run.trace"),
            &points,
            &user.path(&folder),
        );
        user.run(&["replay", random.choice(&parts).unwrap().to_str().unwrap()])
            .expect(0);
        assert_eq!(analyze(&folder), unrotated, "rotated at {points:?}");
    }
}

#[test]
fn rotation_anywhere_changes_no_finding_of_a_service() {
    let user = User::new();
    user.write("policy.toml", "watch = ['watched']");
    let script =
        format!("{SEND}; {SLOW_THEFT}; sh -c 'kill -SEGV $$'; echo c >/proc/sysrq-trigger");
    user.shell(&script).expect(125);
    let options = [
        &["--flag", "/tmp/flag", "--policy", "policy.toml"][..],
        &PATTERN,
    ]
    .concat();
    assert_rotation_changes_nothing(&user, &options, 1);
}

#[test]
fn rotation_anywhere_changes_no_finding_of_a_throw() {
    let user = User::new();
    let toy = Toy::new("stack");
    user.write(
        "type1.xml",
        Script::type1("ebp", ALL).smash(&toy, "// BUG").xml(),
    );
    let type2 = build("tests/guests/decree/pov.c", &["-DTYPE=2"]);
    for (seed, (binary, pov)) in [
        (toy.path, user.path("type1.xml")),
        (program("target"), type2.into()),
    ]
    .iter()
    .enumerate()
    {
        let user = User::new();
        user.run(&[
            "cgc",
            "throw",
            "--engine",
            "emu",
            "--cb",
            binary,
            "--pov",
            pov.to_str().unwrap(),
            "-o",
            "run.trace",
        ])
        .expect(0);
        assert_rotation_changes_nothing(&user, &[], seed as u64);
    }
}
