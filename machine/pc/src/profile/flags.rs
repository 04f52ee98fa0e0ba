//! Not written yet.

use reprise_schema::Setting;

use super::ProfileError;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FlagRules {}

impl FlagRules {
    pub(super) fn settings(&self) -> Vec<Setting> {
        Vec::new()
    }

    pub(super) fn from_settings(_: &[Setting]) -> Result<Self, ProfileError> {
        Ok(Self {})
    }
}
