//! The options of passes.
//!
//! A pass declares its own as a `clap::Args`, with a default for each. A value is checked, and a
//! file that it names is read, by its `value_parser`: once, and before any trace is replayed.
//!
//! A pass that is of no use without one of some options puts them in a required `ArgGroup`. It must
//! still start without them, and then do nothing: that is how it runs while a trace is packed.

use std::borrow::Borrow;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command};

use crate::{Folder, PassInfo};

/// What the user chose for all the passes. The default leaves each pass its defaults.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) matches: Option<ArgMatches>,
    terse: bool,
    packing: bool,
}

impl Options {
    /// Adds the options of these passes to a command. Passes that flatten the same `Args` share
    /// them.
    pub fn declare(passes: &[PassInfo], mut command: Command) -> Command {
        for (option, owners) in passes.iter().flat_map(|pass| owned(pass, passes)) {
            if command
                .get_arguments()
                .all(|known| known.get_id() != option.get_id())
            {
                command = command
                    .arg(option.help_heading(format!("Options of {}", list(&owners, "and"))));
            }
        }
        command
    }

    /// `matches` are those of a command that went through [`Options::declare`].
    pub fn new(matches: ArgMatches) -> Self {
        Self {
            matches: Some(matches),
            ..Self::default()
        }
    }

    /// The defaults, for passes that run only so that a pack holds what they read.
    pub fn packing() -> Self {
        Self {
            packing: true,
            ..Self::default()
        }
    }

    pub fn is_packing(&self) -> bool {
        self.packing
    }

    /// Says whether findings are only shown to people, who read their messages and not their
    /// details.
    pub fn terse(self, terse: bool) -> Self {
        Self { terse, ..self }
    }

    /// If so, a pass with millions of findings may leave their details out.
    pub fn is_terse(&self) -> bool {
        self.terse
    }

    /// Refuses an option that was given though none of the `chosen` passes takes it, and a pass
    /// that lacks what it needs.
    pub fn check(&self, passes: &[PassInfo], chosen: &[PassInfo]) -> Result<(), String> {
        let Some(matches) = &self.matches else {
            return Ok(());
        };
        let given =
            |id: &clap::Id| matches.value_source(id.as_str()) == Some(ValueSource::CommandLine);
        let name = |option: &clap::Arg| format!("--{}", option.get_long().unwrap_or_default());
        for (option, owners) in passes.iter().flat_map(|pass| owned(pass, passes)) {
            if given(option.get_id()) && !chosen.iter().any(|pass| owners.contains(&pass.name)) {
                return Err(format!(
                    "{} does nothing without -a {}",
                    name(&option),
                    list(&owners, "or")
                ));
            }
        }
        for command in chosen.iter().map(declared) {
            let mut needs = command.get_groups().filter(|group| group.is_required_set());
            if let Some(need) = needs.find(|need| !need.get_args().any(given)) {
                let meets = |option: &&clap::Arg| need.get_args().any(|id| id == option.get_id());
                let names: Vec<_> = command.get_arguments().filter(meets).map(name).collect();
                return Err(format!(
                    "-a {} needs {}",
                    command.get_name(),
                    list(&names, "or")
                ));
            }
        }
        Ok(())
    }

    /// Where files go, whether or not any pass takes these options.
    pub fn folder(&self) -> Folder {
        let named = self
            .matches
            .as_ref()
            .is_some_and(|matches| matches.try_contains_id("output").unwrap_or(false));
        if named {
            self.get()
        } else {
            Self::default().get()
        }
    }

    /// `T` is what the pass declared in [`PassInfo::options`].
    pub fn get<T: Args>(&self) -> T {
        let defaults = || {
            T::augment_args(Command::new("pass"))
                .ignore_errors(true)
                .try_get_matches_from(["pass"])
        };
        let matches = self.matches.clone().map_or_else(defaults, Ok);
        matches
            .and_then(|matches| T::from_arg_matches(&matches))
            .expect("each option has a default")
    }
}

fn list(words: &[impl Borrow<str>], conjunction: &str) -> String {
    match words {
        [most @ .., last] if !most.is_empty() => {
            format!("{} {conjunction} {}", most.join(", "), last.borrow())
        }
        _ => words.concat(),
    }
}

pub(crate) fn declared(pass: &PassInfo) -> Command {
    (pass.options)(Command::new(pass.name))
}

/// Each option of a pass, and the names of all the passes that take it.
fn owned(pass: &PassInfo, passes: &[PassInfo]) -> Vec<(clap::Arg, Vec<&'static str>)> {
    let owners = |option: &clap::Arg| {
        let takes = |pass: &&PassInfo| {
            declared(pass)
                .get_arguments()
                .any(|own| own.get_id() == option.get_id())
        };
        passes.iter().filter(takes).map(|pass| pass.name).collect()
    };
    declared(pass)
        .get_arguments()
        .map(|option| (option.clone(), owners(option)))
        .collect()
}
