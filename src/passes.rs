//! The passes that the command knows.

use std::sync::OnceLock;

use reprise_pass::PassInfo;

pub const BUILT_IN: &[PassInfo] = &[
    reprise_syscalls::PASS,
    reprise_listings::processes::PASS,
    reprise_listings::timeline::PASS,
    reprise_listings::connections::PASS,
    reprise_listings::cost::PASS,
    reprise_listings::programs::PASS,
    reprise_listings::instructions::PASS,
    reprise_listings::coverage::PASS,
    reprise_listings::strings::PASS,
    reprise_listings::calls::PASS,
    reprise_taint::PASS,
    reprise_kernel_integrity::PASS,
    reprise_pov_classify::PASS,
    reprise_anomaly::intrusion::PASS,
    reprise_anomaly::behavior::PASS,
];

/// A static, because clap asks types and not values for their options.
static ADDED: OnceLock<Vec<PassInfo>> = OnceLock::new();

/// One that has the name of a built-in pass takes its place.
pub(crate) fn add(own: &[PassInfo]) {
    let kept = BUILT_IN
        .iter()
        .filter(|pass| own.iter().all(|own| own.name != pass.name));
    ADDED.get_or_init(|| kept.chain(own).copied().collect());
}

pub(crate) fn all() -> &'static [PassInfo] {
    ADDED.get().map_or(BUILT_IN, Vec::as_slice)
}
