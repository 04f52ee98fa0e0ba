//! What users stored with the last release opens whole, and its commands still answer as they did.
//!
//! These need that release's build, so only `cargo xtask release` runs them.

mod stored;

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value;
use stored::{STORED, Stored};

use crate::score::handing_on;
use crate::support::cli::{Ran, User};
use crate::support::project;
use crate::support::service::{Service, client};

/// The folder that `cargo xtask release` has filled.
fn release() -> PathBuf {
    std::env::var_os("REPRISE_RELEASE")
        .expect("`cargo xtask release` runs this test")
        .into()
}

/// Fails unless `new` has all that `old` has. It may have more fields.
#[track_caller]
fn assert_within(old: &Value, new: &Value, place: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().for_each(|(name, value)| {
            let place = format!("{place}.{name}");
            assert_within(
                value,
                new.get(name).unwrap_or_else(|| panic!("{place} is gone")),
                &place,
            );
        }),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter()
                .zip(new)
                .for_each(|(old, new)| assert_within(old, new, place));
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}

/// The path of each field in these values, at any depth.
fn fields(values: &[Value]) -> BTreeSet<String> {
    let within = |(name, value): (&String, &Value)| {
        let deeper = fields(std::slice::from_ref(value))
            .into_iter()
            .map(|rest| format!("{name}.{rest}"));
        Vec::from_iter(deeper.chain([name.clone()]))
    };
    let each = |value: &Value| match value {
        Value::Object(object) => object.iter().flat_map(within).collect(),
        Value::Array(array) => fields(array),
        _ => BTreeSet::new(),
    };
    values.iter().flat_map(each).collect()
}

/// The same command, run by the release on what it stored and by today's build on a copy of that.
fn both(stored: &Stored, command: &str) -> [Ran; 2] {
    let words = Vec::from_iter(command.split(' '));
    let [old, new] = [&stored.then, &stored.now].map(|user| user.run(&words));
    assert_eq!(
        old.status, new.status,
        "{command}\nsaid then:\n{}\nand now:\n{}",
        old.stderr, new.stderr
    );
    [old, new]
}

/// What both print. Only today's output is held to today's schema, which has more fields.
fn json_of_both(stored: &Stored, command: &str) -> [Vec<Value>; 2] {
    let [old, new] = both(stored, command);
    let old = serde_json::Deserializer::from_slice(&old.stdout).into_iter();
    [old.map(Result::unwrap).collect(), new.json_lines()]
}

fn assert_same_values(stored: &Stored, command: &str) -> Value {
    let [old, new] = json_of_both(stored, command).map(Value::from);
    assert!(old[0].is_object(), "{command} printed nothing");
    assert_within(&old, &new, command);
    new[0].clone()
}

/// Replays to the same digest, with the same output, and is described alike.
fn assert_opens_whole(stored: &Stored, trace: &str) -> Value {
    let [old, new] = both(stored, &format!("replay --no-index {trace}"));
    assert!(
        old.stdout == new.stdout,
        "{trace} printed:\n{}\nand now:\n{}",
        old.text(),
        new.text()
    );
    assert_same_values(stored, &format!("info --json {trace}"));
    assert_same_values(stored, &format!("verify --json {trace}"));
    assert_same_values(stored, &format!("replay --no-index --json {trace}"))
}

fn traces_in(user: &User) -> Vec<String> {
    let names = user
        .path("")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.ends_with(".trace")).collect()
}

#[test]
#[ignore = "it needs the release's build"]
fn its_traces_and_packs_replay_to_the_same_digests() {
    let traces = traces_in(&STORED.then);
    for trace in &traces {
        assert_eq!(
            assert_opens_whole(&STORED, trace)["verdict"],
            "verified",
            "{trace}"
        );
    }
    let mut parts = Vec::from_iter(traces.into_iter().filter(|name| name.starts_with("game.0")));
    parts.sort();
    assert!(parts.len() > 1);
    assert_same_values(&STORED, &format!("verify --json {}", parts.join(" ")));
    assert!(
        STORED
            .now
            .run(&["info", "--json", "keyframes.trace"])
            .json()["keyframes"]
            .as_u64()
            > Some(1)
    );
    assert_eq!(
        assert_same_values(&STORED, "verify --json --key key.pub signed.trace")["verified"],
        true
    );

    let stranger = User::stranger();
    stranger
        .run(&["replay", STORED.now.path("signed.trace").to_str().unwrap()])
        .expect(0);
    // Its key still signs.
    STORED
        .now
        .run(&["pack", "signed.trace", "--sign", "key", "-o", "again.pack"])
        .expect(0);
    STORED
        .now
        .run(&["verify", "--key", "key.pub", "again.pack"])
        .expect(0);
}

#[test]
#[ignore = "it needs the release's build"]
fn what_it_recorded_in_each_rig_replays_to_the_same_digests() {
    for rig in ["intel", "amd"] {
        let stored = Stored::of_rig(rig);
        let traces = traces_in(&stored.then);
        assert!(traces.contains(&"nginx.trace".into()));
        for trace in traces {
            // Some of these were made to diverge, and must do so at the same instruction.
            let verdict = &assert_opens_whole(&stored, &trace)["verdict"];
            assert!(
                verdict == "verified" || trace.contains("rdtsc") || trace == "rdrand.trace",
                "{trace}"
            );
            assert_eq!(
                stored.now.run(&["info", "--json", &trace]).json()["engine"],
                "kvm"
            );
        }
    }
}

#[test]
#[ignore = "it needs the release's build"]
fn its_prepared_guests_do_todays_jobs() {
    let user = &STORED.now;
    let record = |name: &str, options: &[&str], command: &[&str]| {
        user.command(
            &[
                &["record", "--engine", "emu", "-o", name],
                options,
                &["--"],
                command,
            ]
            .concat(),
        )
    };
    user.write("note", "copied in\n");
    let options = "--from web --copy note:/note --env NEW=2 --user www --workdir /var/www";
    let script =
        "cat /note /written; echo $OLD $NEW; id -u; pwd; wget -qO- 127.0.0.1/index.html; exit 3";
    let options = Vec::from_iter(options.split(' '));
    let ran = Ran::from(
        record("job.new", &options, &["sh", "-c", script])
            .output()
            .unwrap(),
    )
    .expect(3);
    assert_eq!(ran.text(), "copied in\nbefore\n1 2\n33\n/var/www\na page\n");
    assert_eq!(
        user.run(&["replay", "job.new"]).expect(0).text(),
        ran.text()
    );

    let service = Service::start(record(
        "service.new",
        &["--from", "web", "--publish", "0:80/tcp"],
        &[],
    ));
    user.run(&["exec", "service.new", "--copy", "note:/var/www/index.html"])
        .expect(0);
    assert_eq!(
        user.run(&["exec", "service.new", "--", "cat", "/written"])
            .expect(0)
            .text(),
        "before\n"
    );
    assert_eq!(
        client("curl", &["-s", &service.url("/")]).text(),
        "copied in\n"
    );
    service.stop();
    user.run(&["replay", "service.new"]).expect(0);

    // A guest that is prepared from an old one keeps its agent.
    user.run(&[
        "prepare", "later", "--engine", "emu", "--from", "plain", "--", "touch", "/later",
    ])
    .expect(0);
    Ran::from(
        record(
            "later.new",
            &["--from", "later"],
            &["ls", "/later", "/earlier"],
        )
        .output()
        .unwrap(),
    )
    .expect(0);
    for guest in ["plain", "later"] {
        let refused = record(
            "named.new",
            &["--from", guest, "--hostname", "db"],
            &["true"],
        )
        .output()
        .unwrap();
        Ran::from(refused)
            .expect(125)
            .says("--hostname needs a newer agent");
    }
}

#[test]
#[ignore = "it needs the release's build"]
fn its_database_bookmarks_model_and_baseline_are_read() {
    let [old, new] = both(&STORED, "report --db event.db -o event.html");
    assert!(
        old.stderr.contains("covers 2 traces") && new.stderr.contains("covers 2 traces"),
        "{}",
        new.stderr
    );
    let [old, mut new] =
        json_of_both(&STORED, "score cfe --db event.db --json").map(|mut values| values.remove(0));
    let first_note = new["notes"].as_array_mut().unwrap().remove(0);
    assert!(
        first_note.as_str().unwrap().contains("another version"),
        "{first_note}"
    );
    assert_within(&old, &new, "the scores");
    let rows = |user: &User| {
        let query =
            "SELECT count(*) FROM traces; SELECT kind, at, message FROM findings ORDER BY 1, 2, 3";
        client("sqlite3", &[user.path("event.db").to_str().unwrap(), query]).text()
    };
    assert!(rows(&STORED.then).lines().count() > 3);
    assert_eq!(rows(&STORED.now), rows(&STORED.then));
    // It can be added to.
    STORED
        .now
        .run(&["analyze", "keyframes.trace", "--db", "event.db"])
        .expect(0);
    let kept = "SELECT kind, at, message FROM findings WHERE trace <= 2 ORDER BY 1, 2, 3;
                SELECT hash, verdict, reason, instructions FROM verdicts WHERE trace <= 2 ORDER BY 1";
    assert_eq!(
        STORED.now.query("event.db", kept),
        STORED.then.query("event.db", kept)
    );
    STORED
        .now
        .run(&["analyze", "throw.trace", "--db", "event.db"])
        .expect(1);

    for trace in ["throw.trace", "marked.trace"] {
        let listed = STORED
            .now
            .run(&["debug", trace, "--", "-batch", "-ex", "monitor bookmarks"])
            .expect(0);
        assert!(
            (listed.text() + &listed.stderr).contains("kept from the release"),
            "{}",
            listed.stderr
        );
    }

    for (trace, status) in [("benign.trace", 0), ("attack.trace", 1)] {
        STORED
            .now
            .run(&[
                "analyze",
                "-a",
                "behavior",
                "--model",
                "learned.toml",
                trace,
            ])
            .expect(status);
    }
    let scored = STORED.now.run(&[
        "analyze",
        "--json",
        "-a",
        "intrusion",
        "--baseline",
        "normal.json",
        "attack.trace",
    ]);
    assert!(
        scored
            .json_lines()
            .iter()
            .any(|finding| finding["score"].is_number()),
        "{}",
        scored.stderr
    );
}

/// The release did not count what a daemon does for a request, nor which files are opened.
#[test]
#[ignore = "it needs the release's build"]
fn its_baseline_raises_no_alarm_over_what_it_never_counted() {
    let then = stored::user_of_release("baseline");
    handing_on::record(&then, "benign.trace", &handing_on::USUAL);
    handing_on::record(&then, "fresh.trace", &["page", "page"]);
    handing_on::record(&then, "odd.trace", &["page", "own"]);
    then.run(&["model", "baseline", "benign.trace", "-o", "normal.json"])
        .expect(0);
    let Stored { now, .. } = Stored::upgrade(then, "baseline");
    let notes = handing_on::findings(&now, "fresh.trace", 0, "old-baseline");
    assert_eq!(notes.len(), 1);
    let mut alerts = handing_on::findings(&now, "odd.trace", 1, "session-score");
    alerts.retain(|it| it["severity"] == "alert");
    assert_eq!(alerts.len(), 1, "{alerts:?}");
    assert!(
        alerts[0]["reasons"]
            .to_string()
            .contains("the program `ls` is new"),
        "{alerts:?}"
    );
}

#[test]
#[ignore = "it needs the release's build"]
fn a_crash_that_it_called_clean_is_an_alert_on_the_first_rerun() {
    let user = &STORED.now;
    let verdicts = || user.query("crash.db", "SELECT verdict FROM verdicts");
    assert_eq!(verdicts(), "clean");
    user.run(&["report", "--db", "crash.db", "-o", "crash.html"])
        .expect(0)
        .says("another version");
    assert_eq!(user.query("crash.db", "PRAGMA user_version"), "1");
    let rerun = user
        .run(&["analyze", "crash.trace", "--db", "crash.db"])
        .expect(1)
        .says("1 alert");
    assert!(rerun.omits("already vetted").text().contains("SIGSEGV"));
    assert_eq!(verdicts(), "alert");
}

#[test]
#[ignore = "it needs the release's build"]
fn each_command_prints_at_least_the_same_fields() {
    let passes = "syscalls,processes,programs,connections";
    for command in [
        "store --json",
        "doctor --json",
        "analyze --list --json",
        "analyze --json throw.trace",
        "analyze --json --db more.db throw.trace",
        &format!("analyze --json -a {passes} attack.trace"),
        "analyze --json -a coverage -o coverage attack.trace",
        "analyze --json -a strings --find coast attack.trace",
        "analyze --json -a taint --source file:/srv/images/coast attack.trace",
        "analyze --json -a behavior --model model.toml attack.trace",
        // Scores are not promised, and one connection is too few for the usual threshold.
        "analyze --json -a intrusion --baseline normal.json --threshold 1 attack.trace",
        "diagnose --json --model model.toml attack.trace",
        "recover --json --model model.toml attack.trace",
        "diff --json benign.trace attack.trace",
        "keygen --json -o other.key",
        "pack --json throw.trace -o throw.pack",
        "export pcap --json attack.trace -o attack.pcapng",
        "export listfile --json attack.trace -o attack.list",
        "export memory --json throw.trace -o throw.core",
        "export symbols --json throw.trace -o kernel.json",
        "export files --json keyframes.trace -o files",
        &format!(
            "cgc throw --json --engine emu {} -o again.throw",
            stored::throw()
        ),
        "cgc rethrow --json --engine emu --cb target -- throw.trace",
        "cgc poll --json --engine emu --cb echo --xml poll.xml",
    ] {
        let [old, new] = json_of_both(&STORED, command).map(|values| fields(&values));
        assert!(!old.is_empty(), "{command} printed nothing");
        assert!(
            old.is_subset(&new),
            "{command} no longer prints {:?}",
            Vec::from_iter(old.difference(&new))
        );
    }
}

#[test]
#[ignore = "it needs the release's build"]
fn its_samples_are_unchanged() {
    let samples = release().join("source/traces");
    let files = walkdir::WalkDir::new(&samples)
        .into_iter()
        .map(Result::unwrap);
    let paths = Vec::from_iter(
        files
            .filter(|file| file.file_type().is_file())
            .map(|file| file.into_path()),
    );
    assert!(paths.len() >= 8);
    for path in paths {
        let ours = project("traces").join(path.strip_prefix(&samples).unwrap());
        assert!(
            std::fs::read(&ours).ok() == std::fs::read(&path).ok(),
            "{ours:?} has changed"
        );
    }
}
