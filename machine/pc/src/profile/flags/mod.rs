//! What a CPU does with the flags and results that the manuals leave undefined.

mod case;

pub use case::{Case, Quirk};
use reprise_schema::Setting;

use super::ProfileError;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FlagRules {}

impl FlagRules {
    pub fn flags(&self, _case: Case, _old: u64, result: u64, _inner: u64) -> u64 {
        result
    }

    pub fn has(&self, _: Quirk) -> bool {
        false
    }

    pub(super) fn settings(&self) -> Vec<Setting> {
        Vec::new()
    }

    pub(super) fn from_settings(_: &[Setting]) -> Result<Self, ProfileError> {
        Ok(Self {})
    }
}
