//! `reprise branch`

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use crate::support::cli::{Ran, User};

fn first_call(user: &User, name: &str) -> Value {
    let calls = user
        .run(&[
            "analyze",
            "run.trace",
            "--json",
            "-a",
            "syscalls",
            "-p",
            "sh",
        ])
        .json_lines();
    calls.into_iter().find(|call| call["name"] == name).unwrap()
}

#[test]
fn a_branch_takes_new_input_and_names_its_parent() {
    let user = User::new();
    let mut silent = user.recorder(
        &["--timeout", "1"],
        &["sh", "-c", "echo who; read name; echo hello $name; exit 7"],
    );
    let mut recorder = silent
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let _open = recorder.stdin.take();
    assert_eq!(recorder.wait().unwrap().code(), Some(124));
    let parent = user.read("run.trace");

    let mut command = user.command(&[
        "branch",
        "run.trace",
        "--at",
        "0.9s",
        "-o",
        "new.trace",
        "--timeout",
        "60",
    ]);
    let mut live = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    live.stdin.take().unwrap().write_all(b"world\n").unwrap();
    let branched = Ran::from(live.wait_with_output().unwrap()).expect(7);
    assert!(branched.text().ends_with("hello world\n"));
    assert_eq!(
        user.run(&["replay", "new.trace"])
            .expect(0)
            .says("verified")
            .text(),
        branched.text()
    );
    assert_eq!(
        user.run(&["info", "--json", "new.trace"]).json()["metadata"]["parent"],
        "run.trace"
    );
    assert!(user.read("run.trace") == parent);
}

#[test]
fn memory_and_registers_can_be_changed_first() {
    let user = User::new();
    user.shell("echo original").expect(0);
    let write = first_call(&user, "write");
    let parent = user.read("run.trace");
    let at = write["at"].to_string();
    let memory = format!("{:#x}=4f52", write["args"][1].as_u64().unwrap());
    let branch = |words: &[&str]| user.run(&[&["branch", "run.trace", "--force"], words].concat());
    assert_eq!(
        branch(&["--at", &at, "-o", "new.trace", "--set", &memory])
            .expect(0)
            .text(),
        "ORiginal\n"
    );
    assert_eq!(
        user.run(&["replay", "new.trace"]).expect(0).text(),
        "ORiginal\n"
    );
    let moved = branch(&["--at", &at, "-o", "new.trace", "--set", "RDI=2"])
        .expect(0)
        .says("original");
    assert_eq!(moved.text(), "");

    branch(&["--at", "9000000000", "-o", "bad.trace"])
        .expect(2)
        .says("instruction 9000000000 is not in the trace, which ends at");
    branch(&["--at", &at, "-o", "bad.trace", "--set", "0x10=00"])
        .expect(2)
        .says("nothing is mapped at");
    branch(&["--at", &at, "-o", "bad.trace", "--set", "xyz=0"])
        .expect(2)
        .says("`xyz` is neither an address");
    branch(&["--at", &at, "-o", "./run.trace"])
        .expect(2)
        .says("would overwrite its own input");
    assert!(user.read("run.trace") == parent && !user.path("bad.trace").exists());
}
