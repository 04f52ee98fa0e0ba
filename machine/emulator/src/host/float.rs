//! Not written yet.

use reprise_pc::profile::float::FloatRules;

pub(super) fn measure(_misfits: &mut Vec<&'static str>) -> FloatRules {
    FloatRules::default()
}
