//! `reprise demo`, and what `pov-classify` makes of its trace.

use std::fs;

use serde_json::Value;

use crate::pov_classify::truth::{Said, Toy, offsets};
use crate::support::cli::{Ran, User};

#[test]
fn the_demo_shows_one_run_twice_and_finds_both_bugs() {
    let user = User::new();
    // It needs no other program.
    let demo = user.command(&["demo"]).env("TMPDIR", user.path("")).env("PATH", "").output().unwrap();
    let output = Ran::from(demo).expect(0).text();
    let leaks: Vec<_> =
        output.lines().filter(|line| line.starts_with("note 3") && line.contains("FLAG{")).collect();
    assert!(leaks.len() == 2 && leaks[0] == leaks[1], "{output}");
    for function in ["show_note", "greet"] {
        assert!(output.contains(&format!("root cause: notes!{function}+")), "{output}");
    }

    let folder = fs::read_dir(user.path("")).unwrap().next().unwrap().unwrap().path();
    let [trace, toy] = ["demo.trace", "toy/notes"].map(|name| folder.join(name).to_str().unwrap().to_owned());
    let said = Said(
        user.run(&["analyze", "--json", &trace, "--flag-pattern", r"FLAG\{\w+\}"]).expect(1).json_lines(),
    );
    let (toy, causes) = (Toy::at(toy), said.all("root-cause"));
    let call = |function, comment| {
        Value::from(format!(
            "notes!{function}+{:#x}",
            toy.instruction(comment, "call") - toy.symbol(function)
        ))
    };
    let keys: Vec<_> = causes.iter().map(|cause| cause["key"].clone()).collect();
    assert_eq!(keys, [call("show_note", "BUG: any number"), call("greet", "BUG: any length")]);

    assert_eq!(offsets(causes[0]), [["note ".len(); 2]]);
    assert_eq!(causes[0]["inputs"][0]["connection"], said.one("leak")["connection"]);
    let script = fs::read_to_string(folder.join("toy/session.sh")).unwrap();
    let start = script.rsplit_once("ask '").unwrap().1.find("BBBBBBBB").unwrap();
    assert_eq!(offsets(said.track("address")), [[start, start + 7]]);
    assert_eq!(said.one("crash")["signal"], "SIGSEGV");
}
