//! The limits of `pov-classify`.

use crate::support::cli::User;
use crate::support::guests::variant;
use crate::support::images::busybox;

#[test]
fn the_limits_on_leaks_are_reported() {
    let user = User::new();
    user.record_leaks(&[], &["split", "old", "astray", "overrun"]);
    let settings = [
        "control-sites=1",
        "explained-routes=0",
        "flag-values=256",
        "queued-sends=1",
        "kept-transfers=2",
        "open-connections=1",
        "path-lookup=2",
        "pattern-states=100",
        "repeated-incidents=0",
        "whole-buffer=2",
    ];
    user.exceeds(
        &settings,
        &[
            "run.trace",
            "-a",
            "pov-classify",
            "--flag",
            "/tmp/flag",
            "--flag-pattern",
            r"FLAG\{\w+\}",
        ],
    );
}

#[test]
fn a_heap_with_too_many_blocks_is_reported() {
    let user = User::new();
    let program = variant("blocks.cpp", "static", "g++", &["-static"]);
    user.record(&[], &[&program]).expect(0);
    user.exceeds(&["heap-blocks=1"], &["run.trace", "--flag-pattern", "FLAG"]);
}

#[test]
fn a_closed_connection_counts_against_no_limit() {
    let user = User::new();
    let script =
        "httpd -p 8000 -h /etc; for n in $(seq 20); do wget -qO- 127.0.0.1:8000/group; done";
    user.shell(script).expect(0);
    user.run_limited(
        "open-connections=20",
        &["analyze", "run.trace", "--explain"],
    )
    .expect(0);
}

#[test]
fn a_flag_file_that_is_too_long_is_reported() {
    let user = User::new();
    user.shell("seq 5000 >/flag").expect(0);
    user.exceeds(&["flag-file=5000"], &["run.trace", "--flag", "/flag"]);
}

#[test]
fn segments_that_find_no_room_to_wait_are_reported() {
    let user = User::new();
    user.record_leaks(&[], &["early"]);
    user.exceeds(
        &["early-segments=1"],
        &["run.trace", "--flag-pattern", "FLAG"],
    );
}

#[test]
fn the_limits_on_labels_are_reported() {
    let user = User::new();
    user.write("root.tar", busybox().bytes());
    let script = "nc -ll -p 9 -e dd of=/dev/null 2>/dev/null &
        until nc 127.0.0.1 9 </dev/null 2>/dev/null; do sleep 0.1; done
        for n in 1 2; do echo FLAG{0123456789abcdef$n} >/flag$n; done
        cat /flag1 | nc 127.0.0.1 9
        busybox cut -c1-9 /flag2 | nc 127.0.0.1 9
        /usr/bin/xz -0 </flag1 >/copy; sync";
    let options = ["--rootfs", "root.tar", "--copy", "/usr/bin/xz"];
    user.record(&options, &["sh", "-ec", script]).expect(0);
    let settings = [
        "compressed-streams=0",
        "decompressed-bytes=0",
        "flag-hops=1",
        "known-flags=1",
        "labelled-disk=0",
        "leak-routes=0",
        "partial-leaks=0",
        "xz-memory=1024",
    ];
    user.exceeds(&settings, &["run.trace", "--flag", "/flag*"]);
}
