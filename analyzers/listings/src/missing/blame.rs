//! Choosing which files to advise copying in, of those that a failed command did not find.
//!
//! A *miss* is a path whose lookup failed with ENOENT. Only misses that exist on the host count.
//! Three rules are tried in order, until one blames something:
//!
//! 1. Standard error names the path.
//! 2. Its last line quotes the name of a module, and a missed folder holds that module.
//! 3. The command gave up right after its last miss.
//!
//! A blamed path in a program's own folder, such as `/usr/share/perl`, is widened to that folder.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::missing::Lookups;

/// The guest mounts its own, so these are never copied.
const VIRTUAL: [&str; 3] = ["/proc", "/sys", "/dev"];
/// The C library looks for these but works without them, so rule 3 ignores them.
const OPTIONAL: [&str; 8] = [
    "/etc/ld.so.cache",
    "/etc/ld.so.preload",
    "/etc/localtime",
    "/etc/nsswitch.conf",
    "/etc/gai.conf",
    "/etc/host.conf",
    "/usr/lib/locale",
    "/usr/share/locale",
];
/// A program keeps its modules and data in a folder of its own directly in one of these, and needs
/// much of that. `/etc` is not listed, since a folder there may hold the host's keys.
const PREFIXES: [&str; 7] = [
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/share",
    "/usr/local/lib",
    "/usr/local/share",
];
/// A folder of this many components or fewer, counting the root, is too broad to stand for a file
/// in it. An error about a file in `/usr/lib` is no reason to copy all of that.
const BROAD_FOLDER_DEPTH: usize = 3;
/// A command that ends within this many system calls of a miss is taken to have failed because of
/// it. Printing an error and aborting takes six.
const CALLS_TO_GIVE_UP: u32 = 8;

impl Lookups {
    /// The host's files and folders to copy in. A guest with a root disk is meant to differ from
    /// the host, so there only an error message counts.
    pub fn blame(&self, has_disk: bool) -> Vec<PathBuf> {
        let stderr = String::from_utf8_lossy(&Vec::from(self.stderr.clone())).into_owned();
        let is_on_host = |path: &&Path| !is_beneath(path, &VIRTUAL) && path.exists();
        let mut misses =
            Vec::from_iter(self.misses.iter().map(PathBuf::as_path).filter(is_on_host));
        misses.retain(|path| !may_hold_keys(path));

        let mentioned = words(&stderr);
        let mut blamed = Vec::from_iter(misses.iter().filter_map(|path| named(path, &mentioned)));
        if blamed.is_empty() {
            let modules = quoted(stderr.lines().last().unwrap_or_default());
            blamed.extend(
                misses
                    .iter()
                    .filter(|folder| modules.iter().any(|name| holds_module(folder, name))),
            );
        }
        if blamed.is_empty()
            && !has_disk
            && self
                .since_miss
                .is_some_and(|calls| calls <= CALLS_TO_GIVE_UP)
        {
            let last = self.misses.back().map(PathBuf::as_path).filter(is_on_host);
            blamed.extend(last.filter(|path| {
                !is_beneath(path, &OPTIONAL) && (path.is_file() || own_folder(path).is_some())
            }));
        }

        // A program may have a second folder of the same name under another prefix, for its
        // compiled modules. If that was missed too, it is advised too.
        let names = HashSet::<_>::from_iter(
            blamed
                .iter()
                .filter_map(|path| own_folder(path)?.file_name()),
        );
        let namesakes = misses
            .iter()
            .filter_map(|path| own_folder(path))
            .filter(|it| it.file_name().is_some_and(|name| names.contains(name)));
        distinct(&Vec::from_iter(
            blamed
                .iter()
                .map(|path| own_folder(path).unwrap_or(path))
                .chain(namesakes),
        ))
    }
}

/// The program's own folder that this path is, or is in.
fn own_folder(path: &Path) -> Option<&Path> {
    let prefix = PREFIXES
        .iter()
        .map(Path::new)
        .find(|prefix| path.starts_with(prefix))?;
    path.ancestors()
        .find(|folder| folder.parent() == Some(prefix))
        .filter(|folder| folder.is_dir())
}

/// Such a folder is never advised as a whole.
fn may_hold_keys(path: &Path) -> bool {
    path.starts_with("/etc") && path.is_dir()
}

fn is_beneath(path: &Path, folders: &[&str]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// Splits a text into words, any of which could be a path.
fn words(text: &str) -> HashSet<&Path> {
    let words =
        text.split(|letter: char| letter.is_whitespace() || "'\"`‘’“”:;,=()[]<>".contains(letter));
    words
        .map(|word| word.trim_end_matches('.'))
        .filter(|word| !word.is_empty())
        .map(Path::new)
        .collect()
}

/// Returns `path` if one of `words` names it: a folder in full, or a file by its last components.
/// An interpreter also lists the folders that it searched, so if `words` has folders above `path`,
/// this returns the outermost of those instead.
fn named<'a>(path: &'a Path, words: &HashSet<&Path>) -> Option<&'a Path> {
    let is_named = |word: &&Path| match path.is_dir() {
        true => path == *word,
        // An interpreter names a module without its extension.
        false if own_folder(path).is_some() && path.file_stem() == Some(word.as_os_str()) => true,
        false => {
            word.file_name().is_some() && path.ends_with(word.strip_prefix(".").unwrap_or(word))
        }
    };
    let folders = path.ancestors().filter(|folder| {
        folder.components().count() > BROAD_FOLDER_DEPTH
            && words.contains(folder)
            && !may_hold_keys(folder)
    });
    words
        .iter()
        .any(is_named)
        .then(|| folders.last().unwrap_or(path))
}

/// The names between single quotes, as in `No module named 'yaml'`. Paths are left out.
fn quoted(line: &str) -> Vec<&str> {
    line.split('\'')
        .skip(1)
        .step_by(2)
        .filter(|name| !name.is_empty() && !name.contains('/'))
        .collect()
}

/// Whether the host's `folder` has the module `name`. An interpreter that finds a whole folder
/// absent never looks up the module's own path, so only the folder is among the misses.
fn holds_module(folder: &Path, name: &str) -> bool {
    let module = folder.join(name);
    folder.components().count() > BROAD_FOLDER_DEPTH
        && ["", "py", "js", "rb"]
            .map(OsStr::new)
            .iter()
            .any(|kind| module.with_extension(kind).exists())
}

/// Sorts the paths, and drops each that is inside another or resolves to the same file as another.
fn distinct(paths: &[&Path]) -> Vec<PathBuf> {
    let paths = Vec::from_iter(BTreeSet::from_iter(paths.iter().copied()));
    let mut seen = HashSet::new();
    let outermost = paths.iter().filter(|path| {
        !paths
            .iter()
            .any(|outer| outer != *path && path.starts_with(outer))
    });
    let first = outermost.filter(|path| seen.insert(path.canonicalize().ok()));
    first.map(|&path| path.into()).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// `@` stands for a folder that holds `lib/util.pm`, `lib/yaml.py`, `data` and `other`.
    fn blamed(
        missed: &[&str],
        then_opened: Option<&str>,
        stderr: &str,
        has_disk: bool,
    ) -> Vec<String> {
        let host = tempfile::tempdir().unwrap();
        let root = host.path().to_str().unwrap();
        fs::create_dir(host.path().join("lib")).unwrap();
        for file in ["lib/util.pm", "lib/yaml.py", "data", "other"] {
            fs::write(host.path().join(file), "").unwrap();
        }
        let mut lookups = Lookups::default();
        missed.iter().for_each(|path| {
            lookups.ended(
                Some(path.replace('@', root).into()),
                Some(crate::missing::ENOENT),
            )
        });
        then_opened
            .iter()
            .for_each(|path| lookups.ended(Some(path.into()), Some(3)));
        lookups.stderr.extend(stderr.replace('@', root).bytes());
        lookups
            .blame(has_disk)
            .iter()
            .map(|path| path.to_str().unwrap().replace(root, "@"))
            .collect()
    }

    #[test]
    fn an_error_message_picks_its_file_or_folder() {
        let missed = ["@/other", "@/data", "@/absent", "@/lib/util.pm", "@/lib"];
        let blame = |stderr| blamed(&missed, Some("/script"), stderr, true);
        assert_eq!(blame("cat: can't open './data': No such file"), ["@/data"]);
        assert_eq!(
            blame("Can't locate util.pm in (@/lib /etc/perl)."),
            ["@/lib"]
        );
        assert_eq!(blame("No module named 'yaml'"), ["@/lib"]);
        assert_eq!(blame("absent: not found; lib is bad"), [""; 0]);
        assert_eq!(blame("nothing in ./ works"), [""; 0]);
    }

    #[test]
    fn no_folder_of_the_hosts_settings_is_advised() {
        assert_eq!(blamed(&["/etc"], None, "cannot read /etc", true), [""; 0]);
    }

    #[test]
    fn in_silence_only_the_last_miss_counts() {
        assert_eq!(
            blamed(
                &["/etc/ld.so.cache", "/proc/version", "@/data"],
                None,
                "",
                false
            ),
            ["@/data"]
        );
        assert_eq!(blamed(&["@/data", "@/absent"], None, "", false), [""; 0]);
        assert_eq!(blamed(&["@/data"], None, "", true), [""; 0]);
        assert_eq!(blamed(&["@/data"], Some("/next"), "", false), [""; 0]);
    }

    #[test]
    fn a_file_that_was_found_elsewhere_is_not_missed() {
        assert_eq!(
            blamed(
                &["@/data"],
                Some("/usr/share/data"),
                "data is corrupt",
                false
            ),
            [""; 0]
        );
    }
}
