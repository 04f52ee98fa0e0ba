//! The reference of commands, which is made from their `--help`.

use std::fmt::Write;

use crate::support::cli::{Ran, User};
use crate::support::{assert_generated, project};

const PAGE: &str = "docs/reference/commands.md";
const PREFACE: &str = "# Commands

This page is generated from `reprise --help`. [The command line](command-line.md) explains exit
statuses and what else all commands share.
";

fn help(command: &[&str]) -> String {
    let words = [command, &["-h"]].concat();
    let user = User::stranger();
    let output = user.command(&words).env_remove("COLUMNS").output();
    Ran::from(output.unwrap()).expect(0).text()
}

/// The names that a page of help lists under its headings of commands.
fn subcommands(help: &str) -> impl Iterator<Item = &str> {
    help.lines()
        .filter_map(|line| line.strip_prefix("  "))
        .filter(|line| line.starts_with(char::is_lowercase))
        .filter_map(|line| line.split(' ').next())
        .filter(|&name| name != "help")
}

fn describe(command: &[&str], page: &mut String) {
    let help = help(command);
    let title = [&["reprise"], command].concat().join(" ");
    writeln!(page, "\n## {title}\n\n```text").unwrap();
    for line in help.lines() {
        writeln!(page, "{}", line.trim_end()).unwrap();
    }
    page.push_str("```\n");
    for name in subcommands(&help) {
        describe(&[command, &[name]].concat(), page);
    }
}

#[test]
fn the_reference_is_current() {
    let mut page = String::from(PREFACE);
    describe(&[], &mut page);
    assert_generated(&project(PAGE), &page);
}

#[test]
fn help_lists_each_command_under_one_job() {
    let user = User::stranger();
    let script = user.run(&["completions", "fish"]).expect(0).text();
    let mut all = Vec::from_iter(
        script
            .lines()
            .filter_map(|line| line.split_once("needs_command\" -f -a \""))
            .filter_map(|(_, rest)| rest.split('"').next())
            .filter(|&name| name != "help"),
    );
    let help = help(&[]);
    let mut listed = Vec::from_iter(subcommands(&help));
    all.sort();
    listed.sort();
    assert_eq!(listed, all);
    assert!(help.contains("Debug backwards:\n  debug "), "{help}");
}
