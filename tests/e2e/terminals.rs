//! Neither a guest's output nor a file's name can drive a terminal, or forge a line.

use crate::support::cli::User;
use crate::support::terminal::shown_by;

const SCRIPT: &str = r"printf 'a\033]0;title\007\303\251\n'; printf 'b\033[2J\n' >&2";

#[test]
fn a_command_that_has_no_terminal_cannot_drive_ours() {
    let user = User::with_own_store();
    let service = user.idle("-o live.trace", "live.trace");
    for words in [
        &[
            "record",
            "--engine",
            "emu",
            "-q",
            "-o",
            "run.trace",
            "--",
            "sh",
            "-c",
            SCRIPT,
        ][..],
        &[
            "prepare", "mine", "--engine", "emu", "--", "sh", "-c", SCRIPT,
        ],
        &["exec", "live.trace", "--", "sh", "-c", SCRIPT],
        &["branch", "run.trace", "--at", "1000", "-o", "branch.trace"],
        &["replay", "run.trace"],
    ] {
        let (status, shown) = shown_by(user.command(words));
        assert_eq!(status, Some(0), "{shown}");
        assert!(
            shown.contains(r"a\u{1b}]0;title\u{7}é") && shown.contains(r"b\u{1b}[2J"),
            "{words:?}: {shown:?}"
        );
    }
    service.stop();
    assert_eq!(user.shell(SCRIPT).expect(0).text(), "a\x1b]0;title\x07é\n");
}

#[test]
fn a_files_name_stays_on_its_line() {
    let user = User::new();
    let name = |kind: &str| format!("{kind}\n  FORGED\x1b[2J.trace");
    user.shell("echo x >/tmp/x").expect(0);
    let trace = user.read("run.trace");
    let mut damaged = trace.clone();
    *damaged.last_mut().unwrap() ^= 1;
    for (kind, contents) in [
        ("sound", &trace[..]),
        ("cut", &trace[..trace.len() - 1]),
        ("damaged", &damaged),
        ("other", b"text"),
    ] {
        user.write(&name(kind), contents);
    }
    for kind in ["sound", "cut", "damaged", "other", "absent"] {
        let output = name("output");
        let name = name(kind);
        for words in [
            &["verify", &name][..],
            &["info", &name],
            &["replay", &name],
            &["replay", "run.trace", &name],
            &["analyze", "run.trace", &name],
            &["analyze", "--db", "event.db", "run.trace", &name],
            &["diff", "run.trace", &name],
            &["export", "pcap", &name, "--force", "-o", &output],
            &["export", "listfile", &name, "--force", "-o", &output],
            &["export", "files", &name, "--force", "-o", "files"],
            &["model", "baseline", &name, "-o", "baseline"],
            &["store", "remove", &name],
        ] {
            let ran = user.run(words);
            let said = ran.text() + &ran.stderr;
            assert!(
                !said.contains("\n  FORGED") && !said.contains('\x1b'),
                "{words:?}:\n{said}"
            );
        }
    }
    user.run(&["verify", &name("cut")])
        .expect(1)
        .says(r"cut\n  FORGED\u{1b}[2J.trace fails verification");
}

#[test]
fn a_line_break_in_a_guests_path_hides_nothing() {
    let user = User::new();
    user.shell("d='/tmp/sh\nx'; mkdir \"$d\"; cp /bin/busybox \"$d/echo\"; \"$d/echo\" hidden")
        .expect(0);
    for words in [
        &["analyze", "-a", "processes"],
        &["analyze", "-a", "programs"],
        &["export", "files", "-oout"],
    ] {
        let shown = user
            .run(&[&words[..], &["run.trace"]].concat())
            .expect(0)
            .text();
        assert!(shown.contains(r"/tmp/sh\nx/echo"), "{shown}");
    }
}
