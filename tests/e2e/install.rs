//! What is shipped, and how it confines itself.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use xtask::dist;

use crate::support::cli::{REPRISE, Ran, User};
use crate::support::service::client;

#[test]
fn the_package_and_the_archive_hold_the_same_working_program() {
    let user = User::new();
    let [archive, package] = dist::run(&dist::Options {
        reprise: Some(REPRISE.into()),
        output: Some(user.path("dist")),
    })
    .unwrap();
    let [archive, package, root, local] = [archive, package, user.path("root"), user.path("dist")]
        .map(|path| path.display().to_string());
    client("dpkg-deb", &["-x", &package, &root]);
    client("tar", &["--no-same-owner", "-xf", &archive, "-C", &local]).expect(0);
    client(
        "diff",
        &[
            "-r",
            "--exclude=reprise[-_]0*",
            &local,
            &format!("{root}/usr"),
        ],
    )
    .expect(0);
    assert!(
        client("dpkg-deb", &["-f", &package, "Depends"])
            .text()
            .starts_with("libc6 (>= 2.")
    );
    let page = client(
        "zcat",
        &[&format!("{root}/usr/share/man/man1/reprise-cgc-throw.1.gz")],
    )
    .text();
    assert!(page.contains(r"\-\-pov"), "{page}");
    assert!(
        fs::read_to_string(format!(
            "{root}/usr/share/bash-completion/completions/reprise"
        ))
        .unwrap()
        .contains("--source")
    );

    let mut installed = Command::new(format!("{root}/usr/bin/reprise"));
    installed
        .args(["record", "--engine=emu", "-o", "run.trace", "echo", "hi"])
        .env_clear()
        .env("REPRISE_HOME", &user.home);
    assert_eq!(
        Ran::from(
            installed
                .current_dir(local)
                .stdin(Stdio::null())
                .output()
                .unwrap()
        )
        .expect(0)
        .text(),
        "hi\n"
    );
}

#[test]
fn every_thread_that_records_or_replays_is_confined() {
    let user = User::new();
    let filters = |status: String| {
        status.lines().find_map(|line| {
            line.strip_prefix("Seccomp_filters:")?
                .trim()
                .parse::<u32>()
                .ok()
        })
    };
    let inherited = filters(fs::read_to_string("/proc/self/status").unwrap());
    // Each stays for as long as nobody reads the rest of its output.
    for mut command in [
        user.recorder(&[], &["seq", "200000"]),
        user.command(&["replay", "run.trace"]),
    ] {
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        lines.next().unwrap().unwrap();
        let threads = fs::read_dir(format!("/proc/{}/task", child.id())).unwrap();
        let counts = Vec::from_iter(
            threads
                .filter_map(|it| fs::read_to_string(it.ok()?.path().join("status")).ok())
                .map(filters),
        );
        assert!(
            !counts.is_empty()
                && counts
                    .iter()
                    .all(|&count| count == inherited.map(|count| count + 1)),
            "{counts:?}"
        );
        assert_eq!(
            (lines.count(), child.wait().unwrap().code()),
            (199_999, Some(0))
        );
    }
}

/// A call that is refused may fail no test, and yet cost speed or accuracy.
#[test]
fn confinement_refuses_nothing_that_is_needed() {
    let user = User::new();
    for words in [
        "record --engine=emu -p 0:80 -o run.trace true",
        "replay run.trace",
        "analyze run.trace --db e.db",
    ] {
        let mut strace = Command::new("strace");
        strace
            .args(["-f", "--failed-only", "-o", "log", REPRISE])
            .args(words.split(' '))
            .stdin(Stdio::null());
        Ran::from(
            strace
                .current_dir(user.path(""))
                .env("REPRISE_HOME", &user.home)
                .output()
                .unwrap(),
        )
        .expect(0);
        let log = String::from_utf8(user.read("log")).unwrap();
        let refused = Vec::from_iter(
            log.lines()
                .filter(|line| line.contains("ENOSYS") && !line.contains("clone3")),
        );
        assert!(
            log.contains("ENOENT") && refused.is_empty(),
            "{words}: {refused:?}"
        );
    }
}
