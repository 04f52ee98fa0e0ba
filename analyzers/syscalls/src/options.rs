//! What the user may choose.

use reprise_pass::ProcessFilter;

use reprise_pass::syscalls::Detail;
use reprise_pass::syscalls::table::{self, FAMILIES};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub processes: ProcessFilter,
    #[command(flatten)]
    pub calls: CallFilter,
    #[command(flatten)]
    pub detail: Detail,
    /// Show the session of each call on a connection, as `export listfile` numbers them
    #[arg(long)]
    pub sessions: bool,
    /// Count the calls and their errors by name, and list none
    #[arg(long)]
    pub summary: bool,
}

#[derive(clap::Args)]
pub struct CallFilter {
    #[arg(long, value_name = "NAME|%CLASS,...", value_delimiter = ',', value_parser = selector)]
    #[arg(help = format!("Only these calls, and those of these classes: {}", classes()))]
    calls: Vec<String>,
    /// All but these calls and classes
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
    match FAMILIES.iter().any(|&(class, _)| class == text) || table::named(text).is_some() {
        true => Ok(text.into()),
        false => Err(format!(
            "it is no system call, and none of the classes: {}",
            classes()
        )),
    }
}
