//! Each limit of an analysis is passed here, and what comes of that is never called clean.
//!
//! Most are far too generous to reach in a quick test, so a test lowers them as a user can.

mod investigation;
mod kernel;
mod passes;
mod services;

use std::fs;

use reprise_base::Limit;
use walkdir::WalkDir;

use crate::support::cli::{Ran, User};
use crate::support::{assert_generated, project};

impl User {
    /// Runs a command with a setting such as `open-calls=2`.
    fn run_limited(&self, setting: &str, args: &[&str]) -> Ran {
        self.command(args)
            .env(Limit::VARIABLE, setting)
            .output()
            .unwrap()
            .into()
    }

    /// Checks that `analyze` with these arguments reaches none of these limits at their defaults,
    /// and that it reports each when it is lowered to this setting.
    #[track_caller]
    fn exceeds(&self, settings: &[&str], args: &[&str]) {
        let args = [&["analyze", "--json"], args].concat();
        let reports = |ran: &Ran, name: &str| {
            ran.json_lines()
                .iter()
                .any(|finding| finding["limit"] == name)
        };
        let usual = self.run(&args);
        for setting in settings {
            let (name, _) = setting.split_once('=').unwrap();
            let limited = self.run_limited(setting, &args);
            assert!(!reports(&usual, name), "{name} is reached at its default");
            assert!(
                reports(&limited, name),
                "{setting} is not reported:\n{}",
                limited.stderr
            );
            assert!(
                matches!(limited.status, Some(1 | 3)),
                "{setting}: {}",
                limited.stderr
            );
        }
    }
}

fn sources(folder: &str) -> impl Iterator<Item = (String, String)> {
    let files = WalkDir::new(project(folder))
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    files
        .filter(|path| path.extension().is_some_and(|extension| extension == "rs"))
        .map(|path| {
            (
                path.display().to_string(),
                fs::read_to_string(path).unwrap(),
            )
        })
}

#[test]
fn each_limit_has_a_test() {
    let tests = String::from_iter(sources("tests/e2e/analysis_limits").map(|(_, text)| text));
    let limits = User::stranger()
        .run(&["limits", "--json"])
        .expect(0)
        .json_lines();
    let names = limits.iter().map(|limit| limit["name"].as_str().unwrap());
    let untested = Vec::from_iter(names.filter(|name| !tests.contains(&format!("\"{name}="))));
    assert!(!limits.is_empty() && untested.is_empty(), "{untested:?}");
}

/// A bound that only shortens a message is `*_SHOWN`, and the size of a cache is `*_CACHED`.
#[test]
fn no_analysis_has_a_cap_of_its_own() {
    let mut caps = Vec::new();
    for (path, text) in ["analyzers", "replayer", "investigator"]
        .into_iter()
        .flat_map(sources)
    {
        let lines = text
            .lines()
            .filter(|line| line.contains("const MAX_") || line.contains("const MOST"));
        caps.extend(lines.map(|line| format!("{path}: {line}")));
    }
    assert!(
        caps.is_empty(),
        "declare these with `limit!`, or name them for what they are:\n{}",
        caps.join("\n")
    );
}

/// REPRISE_BLESS=1 writes the table.
#[test]
fn the_table_in_the_docs_comes_from_the_limits() {
    let mut table = String::from("| Name | Limit | Beyond that |\n| --- | --- | --- |\n");
    for limit in User::stranger()
        .run(&["limits", "--json"])
        .expect(0)
        .json_lines()
    {
        let [name, most, beyond] =
            ["name", "limit", "beyond"].map(|field| limit[field].as_str().unwrap());
        table += &format!("| `{name}` | {most} | {beyond} |\n");
    }
    let path = project("docs/reference/limits.md");
    let page = fs::read_to_string(&path).unwrap();
    let (before, _) = page.split_once("| Name | Limit |").unwrap();
    assert_generated(&path, &format!("{before}{table}"));
}

#[test]
fn a_mistyped_setting_is_refused() {
    let user = User::stranger();
    user.run_limited("open-call=5", &["limits"])
        .expect(2)
        .says("no limit has that name");
    user.run_limited("5", &["limits"])
        .expect(2)
        .says("give NAME=N");
}
