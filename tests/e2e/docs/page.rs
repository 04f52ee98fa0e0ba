//! Typing a page's commands into a shell, block by block.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::process::{Command, Stdio};

use super::blocks;
use crate::support::cli::{REPRISE, User};
use crate::support::service::{client, ports};
use crate::support::{project, text};

/// Any failure ends the script, but a verdict is none.
const BEFORE: &str = r#"
exec >>printed 2>&1; echo; set -E; shopt -s extglob
trap 'status=$?; [[ $status = 1 && $BASH_COMMAND = "reprise "@(analyze|diff)\ * ]] || exit $status' ERR
trap 'for job in $(jobs -pr | tac); do kill $job; wait $job; done 2>/dev/null || true' EXIT
"#;
const AFTER: &str = r#"
until grep -qF -- "$0" printed; do [[ $(jobs -pr) ]] || grep -qF -- "$0" printed; sleep 0.1; done
"#;

/// The commands of each block that has some.
pub fn scripts(page: &str) -> VecDeque<String> {
    let script = |(kind, block): (&str, &str)| match kind {
        "sh" => Some(block.into()),
        "console" => Some(
            block
                .split_inclusive('\n')
                .filter_map(|line| line.strip_prefix("$ "))
                .collect(),
        ),
        _ => None,
    };
    blocks(page).filter_map(script).collect()
}

/// A reader who is part of the way through a page.
pub struct Page {
    pub user: User,
    pub text: String,
    pub unread: VecDeque<String>,
}

impl Deref for Page {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}

impl Page {
    pub fn open(path: &str) -> Self {
        let text = fs::read_to_string(project(path)).unwrap();
        let mut page = Self {
            user: User::new(),
            unread: scripts(&text),
            text,
        };
        let free =
            HashMap::<_, _>::from_iter(["8080", "1234", "4222"].into_iter().zip(ports::<3>()));
        let moved = |piece: &str| {
            let number = piece.trim_end_matches(|letter: char| !letter.is_ascii_digit());
            free.get(number).map_or(piece.into(), |port| {
                format!("{port}{}", &piece[number.len()..])
            })
        };
        for script in &mut page.unread {
            *script = script
                .split_inclusive(|letter: char| !letter.is_ascii_digit())
                .map(moved)
                .collect();
        }
        page
    }

    /// For what each reader has a value of their own.
    pub fn instead(&mut self, shown: &str, ours: &str) {
        self.unread
            .iter_mut()
            .for_each(|script| *script = script.replace(shown, ours));
    }

    /// Runs the next block, which must print `phrase`.
    #[track_caller]
    pub fn prints(&mut self, phrase: &str) -> String {
        self.together(1, phrase)
    }

    /// Runs the rest of the page in one shell. It must print each line of the page's `text` blocks,
    /// in order, where `...` stands for anything.
    #[track_caller]
    pub fn prints_what_it_shows(&mut self) {
        let printed = self.together(self.unread.len(), "");
        let mut lines = printed.lines();
        let outputs = blocks(&self.text).filter(|(kind, _)| *kind == "text");
        for shown in outputs.flat_map(|(_, block)| block.lines()) {
            let fits = |line: &str| {
                shown
                    .split("...")
                    .try_fold(line, |rest, part| Some(rest.split_once(part)?.1))
                    .is_some()
            };
            assert!(lines.any(fits), "no {shown:?} in:\n{printed}");
        }
    }

    /// What goes on in the background is ended once `phrase` has been printed.
    #[track_caller]
    pub fn together(&mut self, count: usize, phrase: &str) -> String {
        self.under(&[], count, phrase)
    }

    #[track_caller]
    pub fn under(&mut self, wrapper: &[&str], count: usize, phrase: &str) -> String {
        let typed = String::from_iter(self.unread.drain(..count));
        let line = |line: &str| match line.strip_suffix("until Ctrl-C") {
            Some(endless) => format!("{} &\n", endless.split('#').next().unwrap()),
            None => format!("{line}\n"),
        };
        let script = [BEFORE, &String::from_iter(typed.lines().map(line)), AFTER].concat();
        let path = [
            Path::new(REPRISE).parent().unwrap(),
            &self.path("bin"),
            Path::new("/usr/sbin"),
        ];
        let path = format!(
            "{}:{}",
            std::env::join_paths(path).unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        self.write("printed", "");
        let mut shell = Command::new("timeout");
        shell
            .arg("300")
            .args(wrapper)
            .args(["bash", "-c", &script, phrase])
            .current_dir(self.path(""));
        shell
            .env("PATH", path)
            .env("REPRISE_HOME", &self.home)
            .envs(["HOME", "TMPDIR"].map(|it| (it, self.path(""))));
        let status = shell.stdin(Stdio::null()).status().unwrap();
        let printed = text(&fs::read(self.path("printed")).unwrap());
        assert!(
            status.success(),
            "{status}, waiting for {phrase:?} from:\n{typed}\n{printed}"
        );
        printed
    }

    /// The next block builds this project, which a test of it cannot do. Any test that it names
    /// must exist.
    #[track_caller]
    pub fn builds(&mut self) {
        for line in self.unread.pop_front().unwrap().lines() {
            let words = Vec::from_iter(line.split(' ').skip_while(|word| word.contains('=')));
            assert!(["cargo", "cd", "pip"].contains(&words[0]), "{line}");
            if let [_, "xtask", "test", "--test", "e2e", name, ..] = words[..] {
                let tests = client(
                    std::env::current_exe().unwrap().to_str().unwrap(),
                    &["--list", name],
                );
                assert!(tests.text().contains(": test"), "{line}");
            }
        }
    }

    pub fn copy(&self, from: impl AsRef<Path>, to: &str) {
        fs::create_dir_all(self.path(to).parent().unwrap()).unwrap();
        fs::copy(self.path("").join(from), self.path(to)).unwrap();
    }
}
