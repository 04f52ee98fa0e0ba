//! The options of passes.
//!
//! A pass declares its own as a `clap::Args`, with a default for each. A value is checked, and a file
//! that it names is read, by its `value_parser`: once, and before any trace is replayed.

use clap::{ArgMatches, Args, Command};

use crate::PassInfo;

/// What the user chose for all the passes. The default leaves each pass its defaults.
#[derive(Clone, Debug, Default)]
pub struct Options(Option<ArgMatches>);

impl Options {
    /// Adds the options of these passes to a command. Passes that flatten the same `Args` share them.
    pub fn declare(passes: &[PassInfo], mut command: Command) -> Command {
        for (option, owners) in passes.iter().flat_map(|pass| owned(pass, passes)) {
            if command.get_arguments().all(|known| known.get_id() != option.get_id()) {
                command = command.arg(option.help_heading(format!("Options of {}", owners.join(" and "))));
            }
        }
        command
    }

    /// `matches` are those of a command that went through [`Options::declare`].
    pub fn new(matches: ArgMatches) -> Self {
        Self(Some(matches))
    }

    /// Refuses an option that was given though none of the `chosen` passes takes it.
    pub fn check(&self, passes: &[PassInfo], chosen: &[PassInfo]) -> Result<(), String> {
        let Some(matches) = &self.0 else { return Ok(()) };
        for (option, owners) in passes.iter().flat_map(|pass| owned(pass, passes)) {
            let source = matches.value_source(option.get_id().as_str());
            let given = source == Some(clap::parser::ValueSource::CommandLine);
            if given && !chosen.iter().any(|pass| owners.contains(&pass.name)) {
                let name = option.get_long().unwrap_or_default();
                return Err(format!("--{name} does nothing without -a {}", owners.join(" or -a ")));
            }
        }
        Ok(())
    }

    /// `T` is what the pass declared in [`PassInfo::options`].
    pub fn get<T: Args>(&self) -> T {
        let defaults = || T::augment_args(Command::new("pass")).try_get_matches_from(["pass"]);
        let matches = self.0.clone().map_or_else(defaults, Ok);
        matches.and_then(|matches| T::from_arg_matches(&matches)).expect("each option has a default")
    }
}

/// Each option of a pass, and the names of all the passes that take it.
fn owned(pass: &PassInfo, passes: &[PassInfo]) -> Vec<(clap::Arg, Vec<&'static str>)> {
    let declared = |pass: &PassInfo| (pass.options)(Command::new(pass.name));
    let owners = |option: &clap::Arg| {
        let takes =
            |pass: &&PassInfo| declared(pass).get_arguments().any(|own| own.get_id() == option.get_id());
        passes.iter().filter(takes).map(|pass| pass.name).collect()
    };
    declared(pass).get_arguments().map(|option| (option.clone(), owners(option))).collect()
}
