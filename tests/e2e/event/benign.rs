//! `analyze --benign`

use super::event;
use crate::support::cli::User;

const FETCH: (&str, &str) = ("127.0.0.2", "/flag");
const STEAL: (&str, &str) = ("127.0.0.2", "/cgi-bin/encode");
const CRASH: (&str, &str) = ("127.0.0.2", "/cgi-bin/die");
const FLAG: [&str; 2] = ["--flag", "/tmp/www/flag"];

#[test]
fn only_the_routes_of_a_benign_trace_are_excused() {
    let user = User::new();
    user.serve_flag("rehearsal.trace", "FLAG{rehearsal}", &[FETCH]);
    user.serve_flag("quiet.trace", "FLAG{quiet}", &[FETCH]);
    user.serve_flag("game.trace", "FLAG{game}", &[FETCH, STEAL]);
    let benign = ["--benign", "rehearsal.trace"];
    let analyze = |trace, more: &[&str]| user.run(&[&["analyze", trace][..], &FLAG, more].concat());
    analyze("quiet.trace", &[]).expect(1);
    analyze("quiet.trace", &benign)
        .expect(0)
        .says("rehearsal.trace marks 1 route as benign");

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
        .says("1 already vetted");
}

#[test]
fn a_benign_trace_that_is_of_no_use_is_named() {
    let user = User::new();
    user.shell("mkdir /tmp/www; echo FLAG{idle} >/tmp/www/flag")
        .expect(0);
    user.write("idle.trace", user.read("run.trace"));
    user.serve_flag("crash.trace", "FLAG{crash}", &[CRASH]);
    let analyze = |benign: &str, more: &[&str]| {
        user.run(&[&["analyze", "idle.trace", "--benign", benign], more].concat())
    };
    analyze("idle.trace", &FLAG)
        .expect(0)
        .says("no flag is sent in the benign trace idle.trace");
    analyze("crash.trace", &FLAG)
        .expect(0)
        .says("may not be benign");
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
