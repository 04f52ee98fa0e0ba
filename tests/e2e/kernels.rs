//! The passes on the oldest and the newest of Debian's kernels.

use serde_json::{Value, json};

use crate::support::cli::User;
use crate::support::kernels::{OLDEST_AND_NEWEST, Unpacked};

const SCRIPT: &str = "
    echo FLAG{abc} >/tmp/flag; echo first >/tmp/note; echo second >/tmp/note
    nc -l -p 9 -e wc & until base64 /tmp/flag | nc 127.0.0.1 9; do sleep 0.1; done
    /bin/sleep 100 & until grep -q 'sleep) S' /proc/$!/stat; do sleep 0.1; done
    kill -USR1 $!; wait
    /usr/bin/sort /tmp/note";

/// The findings of one analysis, which must have made every check.
#[track_caller]
fn analyze(user: &User, options: &str, status: i32) -> Vec<Value> {
    let words = ["analyze", "--json", "run.trace"].into_iter();
    let words = Vec::from_iter(words.chain(options.split(' ')));
    let findings = user.run(&words).expect(status).json_lines();
    assert!(
        findings.iter().all(|it| it["unchecked"] != true),
        "{findings:#?}"
    );
    findings
}

#[test]
fn the_passes_understand_the_oldest_and_newest_kernels() {
    for release in OLDEST_AND_NEWEST {
        let user = User::new();
        let kernel = Unpacked::of(release).image();
        let options = ["--kernel", &kernel, "--copy", "/usr/bin/sort"];
        user.record(&options, &["sh", "-c", SCRIPT]).expect(0);

        let vetted = analyze(&user, "--flag /tmp/flag", 1);
        let alerts = vetted.iter().filter(|it| it["severity"] == "alert");
        let alerts = alerts.map(|it| json!([it["kind"], it["flag"]]));
        assert_eq!(
            Value::from_iter(alerts),
            json!([["leak", "FLAG{abc}"]]),
            "{release}"
        );

        for (options, phrase) in [
            // One result is read before a signal's delivery, and the other with none to deliver.
            ("-a syscalls -p sleep", "ERESTART_RESTARTBLOCK"),
            ("-a syscalls -p sort --calls write", r#""second\n", 7) = 7"#),
            ("-a processes", "killed by SIGUSR1"),
            ("-a connections", "127.0.0.1:9"),
            ("-a requests", "RkxBR3thYmN9"),
            ("-a programs", "libc.so.6"),
            ("-a calls -p sort --function malloc", "malloc("),
            ("-a taint --source file:/tmp/flag", "goes to TCP"),
            ("-a coverage -p sort -o coverage", "sort"),
        ] {
            let findings = analyze(&user, options, 0);
            let says = |it: &Value| it["message"].as_str().unwrap().contains(phrase);
            assert!(
                findings.iter().any(says),
                "{release} {options}: {findings:#?}"
            );
        }

        // The first version survives only if the truncation is seen.
        user.run(&["export", "files", "run.trace", "-o", "files"])
            .expect(0);
        let files = walkdir::WalkDir::new(user.path("files")).into_iter();
        let mut contents = files.filter_map(|it| std::fs::read(it.unwrap().path()).ok());
        assert!(contents.any(|it| it == b"first\n"), "{release}");
    }
}
