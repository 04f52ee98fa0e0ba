//! Recording from a guest whose set-up has already been run.

use crate::support::cli::{Ran, User};

/// The store is shared between tests and lasts, so each test has names of its own.
fn prepare(user: &User, name: &str, options: &[&str], script: &str) -> Ran {
    user.run(
        &[
            &["prepare", name, "--engine", "emu", "--force"],
            options,
            &["--", "sh", "-c", script],
        ]
        .concat(),
    )
}

#[test]
fn daemons_variables_and_files_outlast_the_set_up() {
    let user = User::new();
    let daemon =
        "mkfifo /ask /done; while cat /ask; do echo noted >&2; : >/done; done & echo set up";
    assert_eq!(
        prepare(&user, "daemon", &["--env", "A=1", "--env", "B=1"], daemon)
            .expect(0)
            .text(),
        "set up\n"
    );
    let again = prepare(
        &user,
        "daemon-2",
        &["--from", "daemon"],
        "echo one >/ask; cat /done; echo kept >/file",
    );
    assert_eq!(again.expect(0).text(), "one\n");

    // The daemon is given far more than its pipe holds.
    let script = "echo $A $B $(cat /file) >&2; head -c 300000 /dev/urandom >/ask; cat /done";
    let [first, second] = [(); 2].map(|()| {
        let options = ["--from", "daemon-2", "--env", "B=2"];
        user.record(&options, &["sh", "-c", script])
            .expect(0)
            .says("1 2 kept")
            .says("noted")
    });
    assert_eq!(second.stdout.len(), 300_000);
    assert!(first.stdout != second.stdout, "each run is seeded afresh");
    user.replays_as(&second);
}

#[test]
fn without_a_command_the_guest_runs_until_it_is_ended() {
    let user = User::new();
    let daemon = "{ until [ -e /go ]; do sleep 0.05; done; echo serving; } &";
    user.write("go", "");
    prepare(&user, "idle", &[], daemon).expect(0);
    let recorded = user
        .record(
            &["--from", "idle", "--copy", "go:/go", "--timeout", "3"],
            &[],
        )
        .expect(124);
    assert_eq!(recorded.text(), "serving\n");
    user.replays_as(&recorded);
}

#[test]
fn the_guests_own_program_wins_and_the_hosts_fills_in() {
    let user = User::new();
    prepare(
        &user,
        "own",
        &[],
        r"rm /bin/echo; printf '#!/bin/sh\nprintf own' >/bin/echo; chmod +x /bin/echo",
    )
    .expect(0);
    assert_eq!(
        user.record(&["--from", "own"], &["/bin/echo", "host"])
            .expect(0)
            .text(),
        "own"
    );
    let recorded = user
        .record(
            &["--from", "own"],
            &["bash", "-c", "echo ${BASH_VERSION:+bash}"],
        )
        .expect(0);
    assert_eq!(recorded.text(), "bash\n");
    user.replays_as(&recorded);
}

#[test]
fn a_failed_set_up_stores_nothing() {
    let user = User::new();
    prepare(&user, "failed", &[], "exit 3")
        .expect(3)
        .says("nothing was stored");
    user.record(&["--from", "failed"], &["true"])
        .expect(125)
        .says("no prepared guest named failed");
}
