//! `reprise demo`

use std::fs;

use crate::pov_classify::truth::Toy;
use crate::support::cli::{Ran, User};

#[test]
fn the_demo_shows_one_run_twice_and_finds_both_bugs() {
    let user = User::new();
    // It needs no other program.
    let demo = user
        .command(&["demo"])
        .env("TMPDIR", user.path(""))
        .env("PATH", "")
        .output()
        .unwrap();
    let output = Ran::from(demo).expect(0).text();
    let leaks: Vec<_> = output
        .lines()
        .filter(|line| line.starts_with("note 3") && line.contains("FLAG{"))
        .collect();
    assert!(leaks.len() == 2 && leaks[0] == leaks[1], "{output}");

    let toy = fs::read_dir(user.path(""))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path()
        .join("toy");
    let script = fs::read_to_string(toy.join("session.sh")).unwrap();
    let toy = Toy::at(toy.join("notes").to_str().unwrap().into());
    let cause = |function, comment| {
        let offset = toy.instruction(comment, "call") - toy.symbol(function);
        let start = format!("  root cause: notes!{function}+{offset:#x} ");
        output
            .lines()
            .find(|line| line.contains(&start))
            .unwrap_or_else(|| panic!("{start}\n{output}"))
    };
    let (_, connection) = output
        .lines()
        .find_map(|line| line.split_once("} on "))
        .unwrap();
    let (connection, _) = connection.split_once(';').unwrap();
    let input = format!("from byte {} of {connection}", "note ".len());
    assert!(
        cause("show_note", "BUG: any number").ends_with(&input),
        "{output}"
    );
    assert!(
        cause("greet", "BUG: any length").contains("overflows"),
        "{output}"
    );
    let start = script
        .rsplit_once("ask '")
        .unwrap()
        .1
        .find("BBBBBBBB")
        .unwrap();
    assert!(
        output.contains(&format!(
            "address is a copy of bytes {start}-{} of TCP",
            start + 7
        )),
        "{output}"
    );
    assert_eq!(output.matches("ALERT").count(), 2, "{output}");

    let last_line = output.lines().last().unwrap();
    let report = last_line.strip_prefix("  xdg-open ").unwrap();
    let flag = leaks[0].rsplit(' ').next().unwrap();
    assert!(fs::read_to_string(report).unwrap().contains(flag));
}
