//! The list of passes. To build one in, add it to [`BUILT_IN`].

use std::sync::OnceLock;

use reprise_pass::PassInfo;

/// The built-in passes.
pub const BUILT_IN: &[PassInfo] = &[
    reprise_syscalls::PASS,
    reprise_listings::processes::PASS,
    reprise_listings::timeline::PASS,
    reprise_listings::connections::PASS,
    reprise_listings::requests::PASS,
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

/// The built-in passes with those given to `main_with`. It is a static because clap asks types,
/// and not values, for their options.
static ADDED: OnceLock<Vec<PassInfo>> = OnceLock::new();

/// Adds a user's passes. One that has the name of a built-in pass takes its place.
pub(crate) fn add(own: &[PassInfo]) {
    let kept = BUILT_IN
        .iter()
        .filter(|pass| own.iter().all(|own| own.name != pass.name));
    ADDED.get_or_init(|| kept.chain(own).copied().collect());
}

pub(crate) fn all() -> &'static [PassInfo] {
    ADDED.get().map_or(BUILT_IN, Vec::as_slice)
}

/// Those that judge a run, and so run when none is named.
pub(crate) fn vetting() -> Vec<PassInfo> {
    all().iter().filter(|pass| pass.vets).copied().collect()
}

/// The pass of this name, or a phrase that lists all the names.
pub(crate) fn find(name: &str) -> Result<PassInfo, String> {
    let found = all().iter().find(|pass| pass.name == name.trim());
    found.copied().ok_or_else(|| {
        let names = Vec::from_iter(all().iter().map(|pass| pass.name));
        format!("the passes are: {}", names.join(", "))
    })
}
