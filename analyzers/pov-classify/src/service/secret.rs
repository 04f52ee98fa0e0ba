//! What counts as the flag of an ordinary service, and who may have it.

use std::net::IpAddr;

use ipnet::IpNet;
use reprise_pass::files::FileGlob;

use super::pattern::Pattern;

#[derive(Clone, Debug, clap::Args)]
pub struct Secret {
    /// Report leaks of the flag that this file in the guest holds. It may be a glob, and may be
    /// repeated
    #[arg(long = "flag", id = "flag", value_name = "PATH", value_parser = FileGlob::parse)]
    pub(super) paths: Vec<FileGlob>,
    /// Report leaks of any text that matches this regular expression
    #[arg(long = "flag-pattern", id = "flag_pattern", value_name = "REGEX")]
    #[arg(value_parser = Pattern::parse)]
    pub(super) pattern: Option<Pattern>,
    /// Raise no alert for flags sent to this address or network. It may be repeated
    #[arg(long = "checker", id = "checker", value_name = "ADDR[/N]", value_parser = network)]
    pub(super) checkers: Vec<IpNet>,
    /// Raise no alert for flags sent by this route, written as in a `route` finding. It may be
    /// repeated
    #[arg(long = "benign-route", id = "benign_route", value_name = "ROUTE")]
    pub(super) benign_routes: Vec<String>,
    /// Find the client, request and root cause of each crash. --flag and --flag-pattern imply it
    #[arg(long)]
    explain: bool,
}

impl Secret {
    /// Whether requests are followed, and incidents explained.
    pub fn explains(&self) -> bool {
        self.explain || self.is_marked()
    }

    fn is_marked(&self) -> bool {
        !self.paths.is_empty() || self.pattern.is_some()
    }

    /// Whether it says who may have the flag, and not what the flag is.
    pub fn is_incomplete(&self) -> bool {
        let excuses = !self.checkers.is_empty() || !self.benign_routes.is_empty();
        excuses && !self.is_marked()
    }
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let single = || {
        text.parse()
            .map(|address: IpAddr| address.to_canonical().into())
    };
    text.parse()
        .or_else(|_| single())
        .map_err(|_| "give an IP address with no port, or a network such as 10.0.0.0/24")
}
