//! The manual: its examples run, its commands exist, and its links lead somewhere.

mod commands;
mod examples;
mod page;

use std::fs;
use std::path::PathBuf;

use walkdir::WalkDir;

use crate::support::cli::User;
use crate::support::project;

fn pages() -> Vec<(PathBuf, String)> {
    let top = project("").read_dir().unwrap();
    let manual = WalkDir::new(project("docs")).into_iter();
    top.map(|entry| entry.unwrap().path())
        .chain(manual.map(|entry| entry.unwrap().into_path()))
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// Each fenced block, after its kind.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.split_once('\n'))
}

#[test]
fn each_command_in_the_docs_has_those_options() {
    let user = User::stranger();
    let mut count = 0;
    for (path, page) in pages() {
        let lines = blocks(&page).flat_map(|(_, block)| block.lines());
        for line in lines.filter_map(|line| line.trim_start_matches("$ ").strip_prefix("reprise "))
        {
            let words = Vec::from_iter(
                line.split_whitespace()
                    .take_while(|word| !["--", "|", "||", "&", "#"].contains(word)),
            );
            let commands = Vec::from_iter(words.iter().copied().take(
                if ["cgc", "export", "model", "score"].contains(&words[0]) {
                    2
                } else {
                    1
                },
            ));
            let verbs = Vec::from_iter(
                commands.into_iter().chain(
                    words
                        .get(1)
                        .copied()
                        .filter(|it| words[0] == "store" && !it.starts_with('-')),
                ),
            );
            let help = user
                .run(&[&verbs[..], &["--help"]].concat())
                .expect(0)
                .text();
            for option in words
                .iter()
                .map(|word| word.trim_matches(['[', ']']))
                .filter(|word| word.starts_with("--"))
            {
                let name = option.split('=').next().unwrap();
                assert!(
                    help.split([' ', ',', ']', '\n']).any(|word| word == name),
                    "{}: no {name} for `{line}`",
                    path.display()
                );
            }
            count += 1;
        }
    }
    assert!(count > 50, "{count}");
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let anchor = |line: &str| {
        let title = line
            .strip_prefix('#')?
            .trim_start_matches('#')
            .trim()
            .to_lowercase();
        Some(title.replace(' ', "-").replace(
            |letter: char| !letter.is_alphanumeric() && !"-_".contains(letter),
            "",
        ))
    };
    for (path, page) in pages() {
        let prose = String::from_iter(page.split("```").step_by(2));
        for link in prose
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.starts_with("http"))
        {
            let (file, heading) = link
                .split_once('#')
                .map_or((link, None), |(file, heading)| (file, Some(heading)));
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            let has = |heading| {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .filter_map(anchor)
                    .any(|it| it == heading)
            };
            assert!(
                target.exists() && heading.is_none_or(has),
                "{}: {link}",
                path.display()
            );
        }
    }
}
