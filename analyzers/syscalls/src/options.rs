//! What the user may choose.

use reprise_pass::ProcessFilter;
use reprise_pass::syscalls::Detail;
use reprise_pass::syscalls::table::operations::OPCODES;
use reprise_pass::syscalls::table::{self, FAMILIES};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub processes: ProcessFilter,
    #[command(flatten)]
    pub calls: CallFilter,
    /// Show up to this many bytes of each buffer and items of each list (lists show at least 32)
    #[arg(short, long, value_name = "BYTES", default_value_t = 32)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=1 << 20))]
    string_limit: u32,
    /// Show the file, pipe or socket behind each descriptor
    #[arg(short = 'y', long)]
    descriptors: bool,
    /// Show each new program's environment in full, instead of only its size
    #[arg(long)]
    environment: bool,
    /// Show the session number of each call on a connection, as used by `export listfile`
    #[arg(long)]
    pub sessions: bool,
    /// Count the calls and their errors by name, instead of listing them
    #[arg(long)]
    pub summary: bool,
}

impl Options {
    pub fn detail(&self) -> Detail {
        Detail {
            string_limit: self.string_limit,
            descriptors: self.descriptors,
            environment: self.environment,
        }
    }
}

#[derive(clap::Args)]
pub struct CallFilter {
    #[arg(long, value_name = "NAME|%CLASS,...", value_delimiter = ',', value_parser = selector)]
    #[arg(help = format!("Only these calls, and those of these classes: {}", classes()))]
    calls: Vec<String>,
    /// Leave out these calls and classes
    #[arg(long, value_name = "NAME|%CLASS,...", value_delimiter = ',', value_parser = selector)]
    skip_calls: Vec<String>,
}

impl CallFilter {
    /// `names` are a call's own, and its class.
    pub fn admits(&self, names: &[&str]) -> bool {
        let among =
            |chosen: &[String]| chosen.iter().any(|chosen| names.contains(&chosen.as_str()));
        (self.calls.is_empty() || among(&self.calls)) && !among(&self.skip_calls)
    }
}

fn classes() -> String {
    FAMILIES.map(|(class, _)| class).join(", ")
}

fn selector(text: &str) -> Result<String, String> {
    let text = text.trim();
    let is_operation = OPCODES.iter().any(|opcode| opcode.name == text);
    match is_operation
        || FAMILIES.iter().any(|&(class, _)| class == text)
        || table::named(text).is_some()
    {
        true => Ok(text.into()),
        false => Err(format!(
            "it is neither a system call nor one of these classes: {}",
            classes()
        )),
    }
}
