//! `analyze --benign`

use std::fs;

use super::event;
use crate::rotation::SEND;
use crate::support::cli::User;

/// How the checker gets its flag.
const FETCH: &str = r"(cat /tmp/flag; printf '\r\n\r\n') | send";
const STEAL: &str = r"(cut -c2- /tmp/flag; printf '\r\n\r\n') | send";
const FLAG: [&str; 2] = ["--flag", "/tmp/flag"];

fn record(user: &User, name: &str, flag: &str, script: &str) {
    user.shell(&format!("{SEND}; echo {flag} >/tmp/flag; {script}"))
        .expect(0);
    fs::rename(user.path("run.trace"), user.path(name)).unwrap();
}

#[test]
fn only_the_routes_of_a_benign_trace_are_excused() {
    let user = User::new();
    record(&user, "rehearsal.trace", "FLAG{rehearsal}", FETCH);
    record(&user, "quiet.trace", "FLAG{quiet}", FETCH);
    record(
        &user,
        "game.trace",
        "FLAG{game}",
        &format!("{FETCH}; {STEAL}"),
    );
    let benign = ["--benign", "rehearsal.trace"];
    let analyze = |trace, more: &[&str]| user.run(&[&["analyze", trace][..], &FLAG, more].concat());
    analyze("quiet.trace", &[]).expect(1);
    analyze("quiet.trace", &benign)
        .expect(0)
        .says("rehearsal.trace excuses 1 route");

    let words = [&benign[..], &["--db", "e.db"]].concat();
    analyze("game.trace", &words)
        .expect(1)
        .says("--benign-route");
    let leaks =
        "SELECT severity, details ->> 'excused' FROM findings WHERE kind = 'leak' ORDER BY at";
    assert_eq!(user.query("e.db", leaks), "info|benign\nalert|");
    assert_eq!(user.query("e.db", "SELECT count(*) FROM incidents"), "1");
    analyze("game.trace", &words)
        .expect(1)
        .says("1 known before");
}

#[test]
fn a_benign_trace_that_is_of_no_use_is_named() {
    let user = User::new();
    record(&user, "idle.trace", "FLAG{idle}", "true");
    let analyze = |benign: &str, more: &[&str]| {
        user.run(&[&["analyze", "idle.trace", "--benign", benign], more].concat())
    };
    analyze("idle.trace", &FLAG)
        .expect(0)
        .says("no flag leaves in the benign trace idle.trace");
    analyze(&event("polls/1.trace"), &FLAG)
        .expect(0)
        .says("not checked in full, so routes may be missing");
    analyze(&event("mixed/cut.trace"), &FLAG)
        .expect(2)
        .says("cut.trace does not replay to its end");
    analyze("absent.trace", &FLAG)
        .expect(2)
        .says("cannot vet the benign trace absent.trace");
    analyze("idle.trace", &[]).expect(2).says("without --flag");
    analyze("idle.trace", &["-a", "processes"])
        .expect(2)
        .says("without -a pov-classify");
}
