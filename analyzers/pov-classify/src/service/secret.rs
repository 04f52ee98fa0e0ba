//! What counts as the flag of an ordinary service.

use std::path::PathBuf;

use super::pattern::Pattern;

#[derive(Clone, Debug, clap::Args)]
pub struct Secret {
    /// Look for leaks in ordinary Linux services; the secret is what this file of the guest holds
    #[arg(long = "flag", id = "flag", value_name = "PATH", value_parser = reprise_pass::guest_path)]
    pub(super) path: Option<PathBuf>,
    /// The same; the secret is whatever matches this regular expression
    #[arg(long = "flag-pattern", id = "flag_pattern", value_name = "REGEX")]
    #[arg(value_parser = Pattern::parse)]
    pub(super) pattern: Option<Pattern>,
}

impl Secret {
    pub fn is_marked(&self) -> bool {
        self.path.is_some() || self.pattern.is_some()
    }
}
