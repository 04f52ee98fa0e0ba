//! A program that works on the host works in the guest, or `record` says what it lacks.

use reprise_schema::Trace;

use crate::support::cli::{Ran, User};
use crate::support::guests;
use crate::support::service::client;

#[test]
fn a_program_does_what_it_does_under_a_shell() {
    let user = User::new();
    let program = guests::program("ordinary");
    let service = user.idle("-o live.trace", "live.trace");
    for (action, expected) in [
        ("thread", "joined\n"),
        ("iconv", "日本\n"),
        ("setsid", "leads\n"),
        ("pty", "not taken\n"),
    ] {
        assert_eq!(client(&program, &[action]).text(), expected);
        assert_eq!(
            user.record(&[], &[&program, action]).expect(0).text(),
            expected
        );
        assert_eq!(
            user.run(&["exec", "live.trace", "--", &program, action])
                .expect(0)
                .text(),
            expected
        );
    }
    service.stop();

    user.write("nsswitch.conf", "passwd: compat\n");
    let looked_up = user.record(
        &["--copy", "nsswitch.conf:/etc/nsswitch.conf"],
        &[&program, "user"],
    );
    assert_eq!(looked_up.expect(0).text(), "root\n");
}

#[test]
fn a_program_that_needs_none_of_that_is_not_given_it() {
    let user = User::new();
    user.record(&[], &["/usr/bin/true"]).expect(0);
    let archives = Trace::open(&user.path("run.trace"))
        .unwrap()
        .header
        .archives;
    assert_eq!(archives.len(), 3, "{archives:?}");
}

#[test]
fn a_signal_is_named_and_a_status_is_not_taken_for_one() {
    let user = User::new();
    user.shell("kill -SEGV $$")
        .expect(139)
        .says("the command was killed by SIGSEGV");
    user.shell("exit 139").expect(139).omits("killed");
}

/// The options that `record` advises.
fn advice(ran: &Ran) -> Vec<String> {
    let advice = ran
        .stderr
        .split_once("not in the guest; add `")
        .unwrap_or_else(|| panic!("no advice in:\n{}", ran.stderr))
        .1;
    shlex::split(advice.split('`').next().unwrap()).unwrap()
}

#[test]
fn the_copy_that_is_advised_mends_the_command() {
    let user = User::new();
    let program = guests::program("ordinary");
    user.write("data/input.txt", "text");
    user.write("my settings", "text");
    for command in [
        &["cat", "data/input.txt"][..],
        &[&program, "need", "my settings"],
        &[&program, "load", "libz.so.1"],
        &["sh", "-c", "sqlite3 -version || exit"],
        &["/usr/bin/perl", "-Mstrict", "-e", "1"],
        &["/usr/bin/python3", "-c", "import json"],
    ] {
        let failed = user.record(&[], command);
        assert_ne!(failed.status, Some(0), "{command:?}");
        let options = advice(&failed);
        assert!(options.len() <= 4, "{}", failed.stderr);
        user.record(&Vec::from_iter(options.iter().map(String::as_str)), command)
            .expect(0)
            .omits("--copy");
    }
}

#[test]
fn a_failure_with_another_cause_gets_no_advice() {
    let user = User::new();
    for command in [
        &["false"][..],
        &["cat", "/on/neither/side"],
        &["/usr/bin/grep", "absent", "/etc/hosts"],
        &["/usr/bin/date", "--date", "nonsense"],
        &["/usr/bin/id", "nobody-at-all"],
        // It does without the file, and fails later.
        &[
            "sh",
            "-c",
            "test -e /etc/debian_version; for i in 1 2 3 4 5 6 7 8 9; do echo; done; exit 1",
        ],
    ] {
        user.record(&[], command).expect(1).omits("--copy");
    }
}

#[test]
fn a_guest_can_be_given_a_name() {
    let user = User::new();
    let named = user.record(
        &["--hostname", "db.example"],
        &["sh", "-c", "hostname; hostname -i; cat /etc/hostname"],
    );
    assert_eq!(
        named.expect(0).text(),
        "db.example\n127.0.1.1\ndb.example\n"
    );
    user.record(&["--hostname", "two words"], &["true"])
        .expect(125)
        .says("letters, digits");
}
