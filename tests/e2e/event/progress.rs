//! The progress bar of `analyze`.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use super::current::THEFT;
use super::event;
use crate::rotation::SEND;
use crate::support::cli::User;
use crate::support::terminal::{self, shown_by};

fn on_terminal(user: &User, words: &[&str]) -> String {
    let mut command = user.command(&[&["analyze"], words].concat());
    command.env("TERM", "xterm");
    let (status, shown) = shown_by(command);
    assert_eq!(status, Some(1), "{shown}");
    shown
}

/// Whether the phrases come in this order.
fn are_in_order(shown: &str, phrases: &[&str]) -> bool {
    let rest = phrases
        .iter()
        .try_fold(shown, |rest, phrase| Some(rest.split_once(phrase)?.1));
    rest.is_some()
}

#[test]
fn an_alert_appears_while_the_bar_still_shows_its_replay() {
    let user = User::new();
    user.shell(&format!("{SEND}; {THEFT}")).expect(0);
    let words = ["run.trace", "--flag", "/tmp/flag"];
    for more in [&[][..], &["--db", "e.db"]] {
        let shown = on_terminal(&user, &[&words[..], more].concat());
        let order = [
            "replaying",
            "ALERT: leak",
            "replaying",
            "Leaks and crashes in",
        ];
        assert!(are_in_order(&shown, &order), "{shown}");
        assert_eq!(shown.matches("ALERT: leak").count(), 1, "{shown}");
        let (_, table) = shown.split_once("Leaks and crashes in").unwrap();
        assert!(!table.contains('\x1b'), "{table:?}");
    }
}

#[test]
fn it_counts_traces_and_shows_that_explaining_goes_on() {
    let user = User::new();
    user.copy_small_event();
    let shown = on_terminal(&user, &["in", "-j1"]);
    assert!(
        are_in_order(&shown, &["0 of 2 traces", "1 of 2 traces"]),
        "{shown}"
    );
    assert!(
        are_in_order(&shown, &["explaining", "root cause"]),
        "{shown}"
    );
}

#[test]
fn it_is_only_on_standard_error_and_only_if_that_is_a_terminal() {
    let user = User::new();
    let mut command = user.command(&["analyze", "--json", &event("mixed/povs/red.trace")]);
    let piped = command.env("TERM", "xterm").output().unwrap();
    assert!(!piped.stderr.contains(&0x1b) && !piped.stderr.contains(&b'\r'));

    let (mut master, slave) = terminal::open();
    let output = File::create(user.path("out")).unwrap();
    let mut child = command
        .stdout(output)
        .stderr(Stdio::from(slave))
        .spawn()
        .unwrap();
    drop(command);
    let mut shown = Vec::new();
    // A terminal ends in an error.
    let _ = master.read_to_end(&mut shown);
    child.wait().unwrap();
    assert!(crate::support::text(&shown).contains("replaying"));
    assert!(user.read("out") == piped.stdout);
}
