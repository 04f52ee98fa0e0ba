//! The names of teams and challenges.

use std::fmt;
use std::rc::Rc;

/// The team that fields each challenge as it came, and throws nothing.
pub const DO_NOTHING: &str = "do_nothing";
/// The imaginary team that gets the highest possible score.
pub const PERFECT: &str = "perfect";
/// The challenge's author, whose patched binary and PoVs are the measure of others.
pub const REFERENCE: &str = "reference";

/// The name of a team or a challenge. Names that are numbers sort first, by their values.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(u64, Rc<str>);

impl Name {
    pub fn text(&self) -> &str {
        &self.1
    }

    /// Whether it is a real team, and none of the three reserved names.
    pub(crate) fn is_competitor(&self) -> bool {
        ![DO_NOTHING, PERFECT, REFERENCE].contains(&self.text())
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self(text.parse().unwrap_or(u64::MAX), text.into())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}
