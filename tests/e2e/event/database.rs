//! `analyze --db` on one machine.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::{BUDGET, POLLS, Running, event};
use crate::support::cli::User;

const VERDICTS: &str = "SELECT replace(path, rtrim(path, replace(path, '/', '')), ''), verdict FROM verdicts ORDER BY 1";

#[test]
fn each_trace_gets_a_verdict_and_the_longest_goes_last() {
    let user = User::new();
    let mixed = event("mixed");
    let analyze = |more: &[&str]| {
        user.run(&[&["analyze", &mixed, "--db", "e.db", "--json", "-j1"], more].concat())
    };
    let first = analyze(&BUDGET)
        .expect(3)
        .says("not named *.trace: ")
        .says("notes.txt");
    let first = first
        .says("junk.trace: unreadable: this is not a Reprise trace")
        .says("is corrupt in the frame");
    assert_eq!(
        user.query("e.db", VERDICTS).replace('\n', " "),
        "a-spinner.trace|over-budget altered.trace|diverged blue.trace|alert cut.trace|diverged \
         damaged.trace|unreadable junk.trace|unreadable poll.trace|clean red.trace|alert"
    );
    let last = first
        .json_lines()
        .into_iter()
        .rfind(|finding| finding["kind"] == "outcome")
        .unwrap();
    assert_eq!(
        [&last["verdict"], &last["at"]],
        [&"over-budget".into(), &serde_json::json!(100_000_000)]
    );
    let causes =
        "SELECT team, round, service, details ->> 'flaw' FROM findings JOIN traces ON id = trace
                  WHERE kind = 'root-cause' ORDER BY round";
    assert_eq!(
        user.query("e.db", causes),
        "red|2|loop|overflow\nblue|10|loop|overflow"
    );
    assert_eq!(
        user.query(
            "e.db",
            "SELECT count(*) FROM findings WHERE kind = 'incomplete'"
        ),
        "1"
    );

    let sorted = |text: String| {
        Vec::from_iter(std::collections::BTreeSet::from_iter(
            text.lines().map(String::from),
        ))
    };
    let again = analyze(&BUDGET).expect(3).says("6 already vetted");
    assert_eq!(sorted(again.text()), sorted(first.text()));
    let direct = user
        .run(&["analyze", "--json", &event("mixed/povs/red.trace")])
        .expect(1)
        .text();
    assert!(
        direct.lines().all(|line| first.text().contains(line)),
        "{direct}\n{}",
        first.text()
    );

    analyze(&["--max-instructions", "1G", "--max-time", "0.02"])
        .expect(3)
        .says("5 already vetted");
    let reason = "SELECT reason FROM verdicts WHERE path LIKE '%spinner%'";
    assert!(user.query("e.db", reason).contains("0.02 s of CPU time"));
    user.run(&["analyze", &event("mixed/a-spinner.trace"), "--db", "e.db"])
        .expect(0)
        .says("1 clean");
    user.run(&[
        "analyze",
        &event("mixed/a-spinner.trace"),
        BUDGET[0],
        BUDGET[1],
    ])
    .expect(3);
}

#[test]
fn only_what_is_new_is_done() {
    let user = User::new();
    user.write("in/a.trace", fs::read(event("polls/1.trace")).unwrap());
    user.write("in/twin.TRACE", user.read("in/a.trace"));
    let analyze = |more: &[&str]| {
        user.run(&[&["analyze", "in", "--db", "in/e.db"], more].concat())
            .expect(0)
            .stderr
    };
    // One for each pass that vets, and for the two that a database adds.
    let usual = reprise::PASSES.iter().filter(|pass| pass.vets).count() + 2;
    let more_results = || {
        user.query("in/e.db", "SELECT count(*) FROM results")
            .parse::<usize>()
            .unwrap()
            - usual
    };
    let summary = analyze(&[]);
    assert!(
        summary.ends_with(
            "pov-classify\nreprise: traces by verdict: 1 clean; 1 copy or pack not counted\n"
        ),
        "{summary}"
    );
    assert_eq!(more_results(), 0);

    fs::rename(user.path("in/a.trace"), user.path("in/b.trace")).unwrap();
    assert!(analyze(&[]).contains("1 clean; 1 already vetted"));
    let files = VERDICTS.replace("FROM verdicts", "FROM file_verdicts");
    assert_eq!(
        user.query("in/e.db", &files),
        "b.trace|clean\ntwin.TRACE|clean"
    );
    for (policy, count) in [
        ("forbid = ['path_mount']", 1),
        ("forbid = ['path_mount']", 1),
        ("forbid = []", 2),
    ] {
        user.write("policy.toml", policy);
        analyze(&["--policy", "policy.toml"]);
        assert_eq!(more_results(), count);
    }
    user.query(
        "in/e.db",
        "UPDATE passes SET version = 'old' WHERE name = 'pov-classify'",
    );
    assert!(!analyze(&[]).contains("already") && more_results() == 3);

    user.write(
        "in/b.trace",
        fs::read(event("mixed/povs/red.trace")).unwrap(),
    );
    let changed = user
        .run(&["analyze", "in", "--db", "in/e.db"])
        .expect(1)
        .says("1 clean, 1 alert; 1 already vetted");
    assert!(changed.text().contains("in/b.trace: ") && changed.text().contains("ALERT: crash"));
}

#[test]
fn a_missing_image_is_no_lasting_verdict() {
    let user = User::new();
    let stranger = User::stranger();
    let database = stranger.path("e.db");
    let words = [
        "analyze",
        &event("polls/1.trace"),
        "--db",
        database.to_str().unwrap(),
    ];
    stranger.run(&words).expect(2).says("1 unreadable");
    user.run(&words).expect(0).says("1 clean");
}

#[test]
fn an_interrupted_run_resumes() {
    let user = User::new();
    let polls = event("polls");
    let spinner = event("mixed/a-spinner.trace");
    // The list of calls fills the pipe, which holds it up until it is killed.
    let words = [
        "analyze", &polls, &spinner, "--db", "e.db", "-a", "syscalls",
    ];
    let mut killed = Running::start(user.command(&[&words[..], &["--json"]].concat()));
    killed.says("outcome");
    killed.signal(Signal::KILL);
    drop(killed);
    let done: usize = user
        .query(
            "e.db",
            "SELECT count(*) FROM verdicts WHERE verdict <> 'pending'",
        )
        .parse()
        .unwrap();
    assert!((1..POLLS).contains(&done), "{done}");
    user.run(&words)
        .expect(0)
        .says(&format!("{} clean; {done} already vetted", POLLS + 1));
}

#[test]
fn a_database_that_cannot_be_used_is_left_as_it_is() {
    let user = User::new();
    let trace = event("polls/1.trace");
    let refuses = |database: &str, why: &str| {
        let before = user.read(database);
        user.run(&["analyze", &trace, "--db", database])
            .expect(2)
            .says(database)
            .says(why);
        assert!(user.read(database) == before, "{database}");
    };
    user.write(
        "text.db",
        "words, and enough of them to be taken for a header ".repeat(9),
    );
    refuses("text.db", "is not a database from");
    user.query("other.db", "CREATE TABLE theirs (x)");
    refuses("other.db", "is not a database from");
    user.run(&["analyze", &trace, "--db", "e.db"]).expect(0);

    let mut holder = Command::new("sqlite3");
    let mut holder = holder
        .arg(user.path("e.db"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    writeln!(holder.stdin.as_ref().unwrap(), "BEGIN EXCLUSIVE; SELECT 1;").unwrap();
    BufReader::new(holder.stdout.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    refuses("e.db", "locked");
    holder.wait().unwrap();

    user.query("e.db", "PRAGMA user_version = 99");
    refuses("e.db", "version 99");
    user.run(&["report", "--db", "e.db", "-o", "e.html"])
        .expect(2)
        .says("upgrade Reprise");
    user.run(&["report", "--db", "absent.db", "-o", "e.html"])
        .expect(2)
        .says("No such file");
    user.run(&[
        "analyze", &trace, "--db", "new.db", "-a", "coverage", "-o", "out",
    ])
    .expect(2)
    .says("not output files");
    assert!(
        ["absent.db", "e.html", "new.db"]
            .iter()
            .all(|name| !user.path(name).exists())
    );
}
