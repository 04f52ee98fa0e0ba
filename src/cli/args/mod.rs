//! Flags that several commands share, and how they become the library's options.

mod network;
mod run;

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::PossibleValue;
use clap::{ArgMatches, Command};
pub use network::NetworkArgs;
use reprise_emulator::Backend;
pub use run::RunArgs;

use crate::cli::print;
use crate::handle::Reprise;
use crate::output::Output;
use crate::record::{EngineChoice, Labels};

#[derive(clap::Args)]
pub struct Emulation {
    /// Emulate with the reference interpreter, which is far slower than the JIT
    #[arg(long)]
    interpreter: bool,
}

impl Emulation {
    pub fn backend(&self) -> Backend {
        if self.interpreter {
            Backend::Interpreter
        } else {
            Backend::Jit
        }
    }

    /// The library, with the default store and its progress on standard error.
    pub fn open(&self) -> Result<Reprise<'static>> {
        self.open_quietly_if(false)
    }

    pub fn open_quietly_if(&self, quiet: bool) -> Result<Reprise<'static>> {
        let reprise = Reprise::open()?.with_backend(self.backend());
        Ok(if quiet {
            reprise
        } else {
            reprise.on_progress(&print::note)
        })
    }
}

/// Where a trace belongs in an event.
#[derive(clap::Args)]
pub struct LabelArgs {
    /// Label the trace with the defending team
    #[arg(long)]
    team: Option<String>,
    /// Label the trace with its round
    #[arg(long)]
    round: Option<u32>,
    /// Label the trace with its challenge or service [default: the first program's name]
    #[arg(long, visible_alias = "service")]
    challenge: Option<String>,
}

impl LabelArgs {
    pub fn labels(&self) -> Labels {
        Labels {
            team: self.team.clone(),
            round: self.round,
            challenge: self.challenge.clone(),
        }
    }
}

// The flags of an `Output`, which commands flatten into their own.
#[derive(clap::Args)]
struct OutputArgs {
    /// The file to write
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    path: PathBuf,
    /// Replace the output file if it exists
    #[arg(long)]
    force: bool,
}

impl clap::Args for Output {
    fn augment_args(command: Command) -> Command {
        OutputArgs::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        OutputArgs::augment_args_for_update(command)
    }
}

impl clap::FromArgMatches for Output {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let OutputArgs { path, force } = OutputArgs::from_arg_matches(matches)?;
        Ok(Self { path, force })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

impl clap::ValueEnum for EngineChoice {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Auto, Self::Kvm, Self::Emu]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, help) = match self {
            Self::Auto => (
                "auto",
                "KVM if this host has hardware virtualization and passes a self-test, else emu",
            ),
            Self::Kvm => ("kvm", "The host's CPU, at full speed"),
            Self::Emu => ("emu", "The emulator, on any host"),
        };
        Some(PossibleValue::new(name).help(help))
    }
}
