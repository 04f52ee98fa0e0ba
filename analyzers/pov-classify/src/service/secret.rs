//! What counts as the flag of an ordinary service, and who may have it.

use std::net::IpAddr;

use ipnet::IpNet;
use reprise_pass::files::FileGlob;

use super::pattern::Pattern;

#[derive(Clone, Debug, clap::Args)]
pub struct Secret {
    /// Look for leaks in ordinary Linux services; the secret is what this file of the guest holds.
    /// It may be a glob, and may be repeated
    #[arg(long = "flag", id = "flag", value_name = "PATH", value_parser = FileGlob::parse)]
    pub(super) paths: Vec<FileGlob>,
    /// The same; the secret is whatever matches this regular expression
    #[arg(long = "flag-pattern", id = "flag_pattern", value_name = "REGEX")]
    #[arg(value_parser = Pattern::parse)]
    pub(super) pattern: Option<Pattern>,
    /// A flag that goes to this address or network is no alert. It may be repeated
    #[arg(long = "checker", id = "checker", value_name = "ADDR[/N]", value_parser = network)]
    pub(super) checkers: Vec<IpNet>,
    /// Nor is a reply that takes this route, as a `route` finding names it. It may be repeated
    #[arg(long = "benign-route", id = "benign_route", value_name = "ROUTE")]
    pub(super) benign_routes: Vec<String>,
}

impl Secret {
    pub fn is_marked(&self) -> bool {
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
