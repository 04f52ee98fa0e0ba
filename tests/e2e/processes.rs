//! The `processes` pass: parents, credentials and open files.

use serde_json::{Value, json};

use crate::support::cli::User;
use crate::support::guests::program;

fn events(user: &User, trace: &str, options: &[&str]) -> Vec<Value> {
    user.run(&[&["analyze", trace, "-a", "processes", "--json"], options].concat())
        .expect(0)
        .json_lines()
}

#[test]
fn follows_each_fork_exec_change_of_user_and_exit() {
    let user = User::new();
    let path = program("family");
    let links = user.record(&[], &[&path]).expect(0).text();
    let found = events(&user, "run.trace", &[]);
    let start = found
        .iter()
        .position(|event| event["path"] == path)
        .unwrap();
    let head = &found[start];
    let found = &found[start + 1..];
    assert!(head["kind"] == "exec" && head["parent"] == 1, "{head}");
    let pid = &head["pid"];
    let children: Vec<_> = found
        .iter()
        .filter(|event| event["parent"] == *pid)
        .collect();
    let kinds: Vec<_> = children
        .iter()
        .map(|event| event["kind"].as_str().unwrap())
        .collect();
    // The exec drops the saved ID.
    assert_eq!(
        kinds,
        [
            "fork",
            "credentials",
            "credentials",
            "exec",
            "exit",
            "fork",
            "exit"
        ]
    );
    assert_eq!(children[0]["message"], format!("    fork, child of {pid}"));
    assert_eq!(
        [
            &children[1]["old"]["uids"],
            &children[1]["credentials"]["uids"]
        ],
        [&json!([0, 0, 0]), &json!([1000, 1000, 1001])]
    );
    assert_eq!(
        children[3]["arguments"],
        json!(["sh", "-c", "exit 7", "", "a b"])
    );
    assert_eq!(children[3]["credentials"]["capabilities"], 0);
    assert!(
        children[4]["status"] == 7 && children[6]["signal"] == "SIGTERM",
        "{children:?}"
    );

    let files: Vec<_> = (3..=10)
        .map(|number| children[3]["files"][number.to_string()].as_str().unwrap())
        .collect();
    let names: Vec<_> = files
        .iter()
        .map(|file| file.split(' ').next().unwrap())
        .collect();
    assert_eq!(names, links.lines().collect::<Vec<_>>());
    let ends = [
        "] TCP 127.0.0.1:7000",
        " to 127.0.0.1:7000",
        "] UDP [::]:7001",
        "] UNIX /tmp/door",
    ];
    assert!(
        files[4..]
            .iter()
            .zip(ends)
            .all(|(file, end)| file.ends_with(end)),
        "{files:?}"
    );

    let chosen = events(
        &user,
        "run.trace",
        &["--process", &children[5]["pid"].to_string()],
    );
    assert_eq!(chosen.iter().collect::<Vec<_>>(), children[5..]);
}

#[test]
fn knows_those_that_were_running_when_the_trace_began() {
    let user = User::new();
    user.shell("sleep 0.3 </dev/zero & sleep 0.1; /bin/true; wait")
        .expect(0);
    let whole = events(&user, "run.trace", &[]);
    let with = |found: &[Value], arguments: Value| {
        found
            .iter()
            .find(|event| event["arguments"] == arguments)
            .unwrap()
            .clone()
    };
    let from = with(&whole, json!(["/bin/true"]))["at"].to_string();
    user.run(&["pack", "run.trace", "-o", "late.trace", "--from", &from])
        .expect(0);
    let late = events(&user, "late.trace", &[]);
    let [born, running] = [&whole, &late].map(|found| with(found, json!(["sleep", "0.3"])));
    assert!(
        running["kind"] == "running" && running["files"]["0"] == "/dev/zero",
        "{running}"
    );
    for field in ["pid", "parent", "path", "credentials", "files"] {
        assert_eq!(born[field], running[field]);
    }
    assert!(
        late.iter()
            .any(|event| event["kind"] == "exit" && event["pid"] == born["pid"])
    );
}
