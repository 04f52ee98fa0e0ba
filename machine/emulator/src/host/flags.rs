//! Not written yet.

use reprise_pc::profile::flags::FlagRules;

pub(super) fn measure(_misfits: &mut Vec<&'static str>) -> FlagRules {
    FlagRules::default()
}
