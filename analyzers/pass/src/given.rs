//! Options as text that means the same later, and on another machine.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, Command};

use crate::options::declared;
use crate::{Options, PassInfo};

const FILE_MIB: u64 = 256;

/// The values of each flag that the user gave. A `FILE` is there as its contents.
pub type Given = BTreeMap<String, Vec<String>>;

fn takes(option: &Arg, value_name: &str) -> bool {
    option
        .get_value_names()
        .is_some_and(|names| names == [value_name])
}

fn flag(option: &Arg) -> String {
    option.get_long().map_or_else(
        || format!("-{}", option.get_short().unwrap_or('-')),
        |long| format!("--{long}"),
    )
}

/// Single quotes leave a regular expression as it is, where `shlex` would double its backslashes.
fn quoted(word: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "/._-+:,=@".contains(letter);
    if word.chars().all(is_plain) && !word.is_empty() {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

fn text(option: &Arg, value: &OsStr) -> io::Result<String> {
    match value.to_str() {
        _ if takes(option, "DIR") => Err(io::Error::other(
            "a database stores findings, not output files",
        )),
        // Its parser has had all that a pipe held.
        _ if takes(option, "FILE") && !Path::new(value).is_file() => {
            Err(io::Error::other("it is not a regular file"))
        }
        _ if takes(option, "FILE") => reprise_base::text(value, FILE_MIB),
        text => text
            .map(String::from)
            .ok_or(io::Error::other("it is not UTF-8")),
    }
}

impl Options {
    /// The options that the user gave to one pass.
    pub fn given(&self, pass: &PassInfo) -> Result<Given, String> {
        let mut given = Given::new();
        for (option, values) in self.raw(pass) {
            let values = values
                .into_iter()
                .map(|value| text(&option, value))
                .collect::<io::Result<_>>();
            let refuse = |why| {
                format!(
                    "{} cannot be used with --db or --queue: {why}",
                    flag(&option)
                )
            };
            given.insert(flag(&option), values.map_err(refuse)?);
        }
        Ok(given)
    }

    /// The pass's name and its options, as they would be typed.
    pub fn typed(&self, pass: &PassInfo) -> String {
        let mut words = vec![pass.name.to_string()];
        for (option, values) in self.raw(pass) {
            for value in values {
                words.push(flag(&option));
                if option.get_action().takes_values() {
                    words.push(quoted(&value.to_string_lossy()));
                }
            }
        }
        words.join(" ")
    }

    /// Whether the user gave this option of a pass, such as `--flag`.
    pub fn has(&self, pass: &PassInfo, name: &str) -> bool {
        self.raw(pass)
            .iter()
            .any(|(option, _)| flag(option) == name)
    }

    /// The same options of these passes, with more values for the one called `name`. Each file that
    /// they name is read again.
    pub fn with_more(
        &self,
        passes: &[PassInfo],
        name: &str,
        more: impl IntoIterator<Item = String>,
    ) -> Result<Self, String> {
        if let Some(pipe) = self.files(passes).iter().find(|path| !path.is_file()) {
            return Err(format!("{} is not a regular file", pipe.display()));
        }
        // Passes may share an option.
        let given = passes.iter().flat_map(|pass| self.raw(pass));
        let given = BTreeMap::from_iter(given.map(|given| (flag(&given.0), given)));
        let mut words = Vec::new();
        for (name, (option, values)) in given {
            for value in values {
                words.push(match option.get_action().takes_values() {
                    true => OsString::from_iter([name.as_ref(), "=".as_ref(), value]),
                    false => name.as_str().into(),
                });
            }
        }
        words.extend(
            more.into_iter()
                .map(|value| format!("{name}={value}").into()),
        );
        let matches = Self::declare(passes, Command::new("analyze").no_binary_name(true))
            .try_get_matches_from(words)
            .map_err(|error| error.to_string())?;
        Ok(Self::new(matches).terse(self.is_terse()))
    }

    /// Each option of the pass that the user gave, with its values.
    fn raw(&self, pass: &PassInfo) -> Vec<(Arg, Vec<&OsStr>)> {
        let Some(matches) = &self.matches else {
            return Vec::new();
        };
        let with_values = |option: &Arg| {
            let id = option.get_id().as_str();
            let values = matches
                .get_raw(id)
                .filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine))?;
            Some((option.clone(), values.collect()))
        };
        declared(pass)
            .get_arguments()
            .filter_map(with_values)
            .collect()
    }

    /// The files that these passes' options name.
    pub fn files(&self, passes: &[PassInfo]) -> Vec<PathBuf> {
        let Some(matches) = &self.matches else {
            return Vec::new();
        };
        let command = Self::declare(passes, Command::new("analyze"));
        let options = command
            .get_arguments()
            .filter(|option| takes(option, "FILE"));
        options
            .filter_map(|option| matches.get_raw(option.get_id().as_str()))
            .flatten()
            .map(Into::into)
            .collect()
    }

    /// The options that [`Options::given`] returned, perhaps on another machine. They cannot name a
    /// file of this one.
    pub fn from_given(passes: &[PassInfo], given: &Given) -> Result<Self, String> {
        let command = Self::declare(passes, Command::new("analyze").no_binary_name(true));
        let mut words = Vec::new();
        let mut files = Vec::new();
        for (name, value) in given
            .iter()
            .flat_map(|(name, values)| values.iter().map(move |value| (name, value)))
        {
            let option = command
                .get_arguments()
                .find(|option| flag(option) == *name && !takes(option, "DIR"));
            words.push(match option.ok_or(format!("it has no option {name}"))? {
                switch if !switch.get_action().takes_values() => name.clone(),
                option if takes(option, "FILE") => {
                    let file = tempfile::NamedTempFile::new()
                        .and_then(|mut file| write!(file, "{value}").map(|()| file));
                    format!(
                        "{name}={}",
                        files
                            .push_mut(file.map_err(|error| error.to_string())?)
                            .path()
                            .display()
                    )
                }
                _ => format!("{name}={value}"),
            });
        }
        command
            .try_get_matches_from(words)
            .map(Self::new)
            .map_err(|error| error.to_string())
    }
}
