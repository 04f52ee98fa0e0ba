//! The limits of the passes that run only when they are named.

use serde_json::{Value, json};

use crate::pov_classify::truth::Said;
use crate::support::cli::User;
use crate::support::guests::program;
use crate::support::text;

/// A model of `excess` that allows all that it does.
const MODEL: &str =
    "program = '/excess'\n[[component]]\nname = 'all'\nallow = ['read **', 'write **']\n";

/// One who has recorded a script, in a guest that has `/excess` and `/flag`.
fn recorded(script: &str) -> User {
    let user = User::new();
    user.write("flag", "FLAG{0123456789abcdef}");
    let excess = format!("{}:/excess", program("excess"));
    user.record(
        &["--copy", &excess, "--copy", "flag:/flag"],
        &["sh", "-c", script],
    )
    .expect(0);
    user
}

#[track_caller]
fn analyze(user: &User, options: &[&str], status: i32) -> Said {
    Said(
        user.run(&[&["analyze", "run.trace", "--json", "-a"], options].concat())
            .expect(status)
            .json_lines(),
    )
}

#[test]
fn the_passes_that_list_say_what_they_leave_out() {
    let user = recorded("/excess interrupted; true");
    let exceeds = |settings, options: &[&str]| {
        user.exceeds(settings, &[&["run.trace", "-a"], options].concat())
    };
    exceeds(
        &[
            "program-size=1000",
            "program-bytes=1000",
            "call-sites=1",
            "return-sites=1",
            "call-depth=1",
        ],
        &["calls", "-p", "excess", "--function", "main,sig*"],
    );
    exceeds(
        &["covered-modules=1"],
        &["coverage", "-o", "out", "--force"],
    );
    exceeds(&["open-spans=1"], &["timeline"]);
    exceeds(&["interrupted-calls=0"], &["syscalls"]);
    exceeds(
        &["partial-strings=0"],
        &[
            "strings",
            "--find",
            "interrupted",
            "-p",
            "excess",
            "--mode",
            "user",
        ],
    );
}

#[test]
fn an_option_that_matches_nothing_is_not_clean() {
    let user = recorded("/excess interrupted; true");
    for pass in [
        &["syscalls"][..],
        &["processes"],
        &["calls"],
        &["coverage", "-o", "out", "--force"],
    ] {
        let mistyped = analyze(&user, &[pass, &["-p", "exces"]].concat(), 3);
        assert_eq!(mistyped.one("out-of-scope")["unchecked"], true, "{pass:?}");
        analyze(&user, &[pass, &["-p", "excess"]].concat(), 0);
    }
    // This thread of the kernel's exists, and makes no call.
    assert!(
        analyze(&user, &["syscalls", "-p", "kthreadd"], 0)
            .0
            .is_empty()
    );
    // Busybox is static.
    assert_eq!(
        analyze(&user, &["calls", "-p", "sh"], 3).one("out-of-scope")["unchecked"],
        true
    );
}

#[test]
fn taint_says_when_labels_are_lost() {
    let user = recorded("cat /flag | base64 >/tmp/encoded");
    let args = ["run.trace", "-a", "taint", "--source", "file:/flag"];
    user.exceeds(
        &[
            "taint-bytes=4",
            "taint-pieces=0",
            "taint-memory=4096",
            "taint-file=4",
            "taint-routes=1",
        ],
        &args,
    );
    let lost = user
        .run_limited(
            "taint-bytes=4",
            &[&["analyze", "--json"], &args[..]].concat(),
        )
        .expect(3);
    assert_eq!(
        Said(lost.json_lines()).one("labels-lost")["unchecked"],
        true
    );
}

#[test]
fn taint_reads_every_word_of_a_command_to_its_end() {
    let user = recorded(
        "/bin/true $(seq 300) $(head -c5 /flag) $(printf %5000s | tr ' ' x)$(tail -c4 /flag); true",
    );
    let said = analyze(&user, &["taint", "--source", "file:/flag"], 0);
    let words = said
        .all("argument")
        .into_iter()
        .filter(|finding| finding["name"] == "execve");
    let offsets = Value::from_iter(words.map(|word| word["sources"][0]["offsets"].clone()));
    assert_eq!(offsets, json!([[[0, 4]], [[18, 21]]]));
}

#[test]
fn taint_names_a_splice_that_it_cannot_follow_and_counts_repeats() {
    let user = recorded("/excess spliced");
    let args = ["run.trace", "-a", "taint", "--source", "file:/flag"];
    assert_eq!(analyze(&user, &args[2..], 0).all("socket").len(), 3);
    user.exceeds(&["taint-splices=0"], &args);
    let limited = user.run_limited(
        "taint-splices=0",
        &[&["analyze", "--json"], &args[..]].concat(),
    );
    let said = Said(limited.expect(3).json_lines());
    assert_eq!(said.one("spliced")["unchecked"], true);
    assert_eq!(said.one("repeats")["count"], 2);
}

#[test]
fn operations_and_globs_have_limits() {
    let user = User::new();
    user.write("flag", "FLAG{0123456789abcdef}");
    let movers = format!("{}:/movers", program("movers"));
    user.record(
        &["--copy", &movers, "--copy", "flag:/flag"],
        &["/movers", "inline"],
    )
    .expect(0);
    user.exceeds(&["open-operations=0"], &["run.trace", "-a", "syscalls"]);
    user.exceeds(
        &["glob-paths=0", "glob-files=0"],
        &["run.trace", "-a", "taint", "--source", "file:/*"],
    );
}

#[test]
fn behavior_says_what_it_did_not_watch() {
    let user = recorded("/excess interrupted; true");
    user.write("model.toml", format!("{MODEL}[[data]]\nat = 'table'"));
    let options = ["behavior", "--model", "model.toml"];
    analyze(&user, &options, 0);
    user.exceeds(
        &["modelled-processes=0", "critical-data=8"],
        &[&["run.trace", "-a"], &options[..]].concat(),
    );

    user.write(
        "model.toml",
        format!("{MODEL}[[data]]\nat = 'u64(0)'\nsize = 8"),
    );
    let message = analyze(&user, &options, 3).one("unchecked")["message"].to_string();
    assert!(message.contains("`u64(0)` was never watched"), "{message}");

    let learn = [
        "model",
        "learn",
        "run.trace",
        "-o",
        "draft.toml",
        "--force",
        "--program",
        "agent",
    ];
    user.run(&learn).expect(0);
    user.run_limited("learned-events=2", &learn)
        .expect(3)
        .says("learned-events");
}

#[test]
fn behavior_compares_every_version_of_a_file() {
    let user = recorded("/excess versions; true");
    user.write("config", "good");
    let resource =
        "[[resource]]\nname = 'config'\nkind = 'file'\npath = '/tmp/config'\ngood = 'config'";
    user.write("model.toml", [MODEL, resource].concat());
    let said = analyze(&user, &["behavior", "--model", "model.toml"], 0);
    let differs = Vec::from_iter(
        said.all("resource")
            .iter()
            .map(|finding| finding["differs"] == true),
    );
    assert_eq!(differs, [vec![false; 4200], vec![true]].concat());
}

#[test]
fn sessions_that_are_not_judged_in_full_are_not_clean() {
    let serve = |port| {
        format!(
            "httpd -p {port} -h /etc; ping -c1 127.0.0.1; wget -O /dev/null 127.0.0.1:{port}/hosts"
        )
    };
    let user = recorded(&serve(81));
    let learn = [
        "model",
        "baseline",
        "run.trace",
        "-o",
        "normal.json",
        "--force",
    ];
    user.run_limited("baseline-services=1", &learn)
        .expect(2)
        .says("baseline-services");
    user.run_limited("baseline-words=1", &learn)
        .expect(3)
        .says("baseline-words");
    user.run(&learn).expect(0);
    let options = ["intrusion", "--baseline", "normal.json"];
    analyze(&user, &options, 0);
    user.exceeds(
        &["open-sessions=1", "working-threads=0", "session-words=1"],
        &[&["run.trace", "-a"], &options[..]].concat(),
    );
    user.exceeds(&["working-threads=0"], &["run.trace", "-a", "requests"]);

    let list = [
        "export",
        "listfile",
        "run.trace",
        "-o",
        "run.list",
        "--force",
        "--json",
    ];
    assert_eq!(user.run(&list).expect(0).json()["complete"], true);
    assert_eq!(
        user.run_limited("open-sessions=1", &list)
            .expect(3)
            .says("open-sessions")
            .json()["complete"],
        false
    );

    user.shell(&serve(82)).expect(0);
    assert_eq!(
        analyze(&user, &options, 3).one("unknown-service")["service"],
        "TCP port 82"
    );
}

#[test]
fn an_export_of_files_that_reaches_a_limit_is_not_complete() {
    let user = User::new();
    user.record(&["--workdir", "/tmp"], &[&program("writer")])
        .expect(0);
    let export = [
        "export",
        "files",
        "run.trace",
        "-o",
        "out",
        "--force",
        "--json",
    ];
    assert_eq!(user.run(&export).expect(0).json()["complete"], true);
    for setting in [
        "written-files=2",
        "recovered-files=2",
        "recovered-bytes=10",
        "recovered-size=4",
        "overwritten-versions=2",
        "overwritten-bytes=2",
        "file-versions=2",
        "file-version-bytes=2",
        "code-pieces=1",
        "code-bytes=10",
        "code-pages=1",
    ] {
        let (name, _) = setting.split_once('=').unwrap();
        assert_eq!(
            user.run_limited(setting, &export)
                .expect(1)
                .says(name)
                .json()["complete"],
            false
        );
        assert!(
            text(&user.read("out/run/index.jsonl")).contains(&format!(r#""limit":"{name}""#)),
            "{name}"
        );
    }
}

#[test]
fn advice_on_missing_files_says_if_it_forgot_some() {
    let user = User::new();
    user.write("first", "");
    user.write("second", "");
    let paths = ["first", "second"].map(|name| user.path(name).display().to_string());
    let record = [
        "record",
        "--engine",
        "emu",
        "--force",
        "-o",
        "run.trace",
        "cat",
        &paths[0],
        &paths[1],
    ];
    user.run(&record)
        .expect(1)
        .says(&format!("`--copy {} --copy {}`", paths[0], paths[1]))
        .omits("limit");
    user.run_limited("missed-paths=1", &record)
        .expect(1)
        .says(&format!("`--copy {}`", paths[1]))
        .says("missed-paths");
}
