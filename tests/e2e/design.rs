//! The crates are as the table in docs/internals/architecture.md says.

use std::fs;
use std::path::Path;

use serde_json::Value;
use xtask::process::{Run, cargo};

use crate::support::project;

#[test]
fn imports_point_up_the_table_and_unsafe_is_only_where_it_says() {
    let page = fs::read_to_string(project("docs/internals/architecture.md")).unwrap();
    let table = page
        .split("## Crates")
        .nth(1)
        .unwrap()
        .split("\n## ")
        .next()
        .unwrap();
    let cells =
        |row| Vec::from_iter(str::split(row, '|').map(|cell| cell.trim_matches([' ', '`'])));
    let rows = Vec::from_iter(
        table
            .lines()
            .filter(|line| line.starts_with("| `"))
            .map(cells),
    );
    let row_of = |folder: &Path| {
        let folder = if folder == project("") {
            &project("src")
        } else {
            folder
        };
        let named = |name: &Path| rows.iter().position(|row| project(row[1]) == name);
        named(folder)
            .or(named(&folder.with_file_name("*")))
            .unwrap_or_else(|| panic!("{folder:?} has no row"))
    };

    let listing = cargo()
        .args(["metadata", "--no-deps", "--format-version=1"])
        .read()
        .unwrap();
    let workspace: Value = serde_json::from_slice(&listing).unwrap();
    for package in workspace["packages"].as_array().unwrap() {
        let name = &package["name"];
        let manifest = Path::new(package["manifest_path"].as_str().unwrap());
        let folder = manifest.parent().unwrap();
        let row = row_of(folder);
        for import in package["dependencies"].as_array().unwrap() {
            let is_above = import["path"]
                .as_str()
                .is_none_or(|path| row_of(path.as_ref()) <= row);
            let is_recorder = name == "reprise-replayer" && import["name"] == "reprise-recorder";
            assert!(
                is_above && !is_recorder,
                "{name} imports {}",
                import["name"]
            );
        }
        let root = package["targets"][0]["src_path"].as_str().unwrap();
        let forbids = fs::read_to_string(root)
            .unwrap()
            .contains("#![forbid(unsafe_code)]");
        assert!(
            forbids || !rows[row][3].is_empty(),
            "{name} allows unsafe code"
        );
    }
}
