//! Measuring the CPU that this process runs on.

mod cores;
mod flags;
mod float;
mod in_use;
mod segments;
mod signal;
mod strings;

use std::arch::x86_64::__cpuid;
use std::sync::LazyLock;

pub use cores::keep_to_one_kind_of_core;
use reprise_pc::cpu::Vendor;
use reprise_pc::model::Level;
use reprise_pc::profile::flags::FlagRules;
use reprise_pc::profile::float::{FloatRules, Function};
use reprise_pc::profile::{Extra, Profile};
pub use strings::inexact_strings;

/// The known behaviour that is closest to the host's.
pub struct Measurement {
    pub profile: Profile,
    /// The matters in which no known rule fits. Unless this is empty, the host cannot record on
    /// KVM.
    pub misfits: Vec<&'static str>,
    /// This process may be moved between two kinds of core at any time, so that no measurement of
    /// undefined flags holds. The host then cannot record on KVM either.
    pub has_mixed_cores: bool,
}

impl Measurement {
    /// Whether the host's RCPPS and RSQRTPS give what these rules do.
    pub(crate) fn has_estimates_of(&self, rules: &FloatRules) -> bool {
        let fits = |function: Function| !self.misfits.contains(&function.instruction());
        fits(Function::Reciprocal)
            && fits(Function::ReciprocalRoot)
            && rules.same_estimates(&self.profile.float)
    }
}

/// The highest level that the host can run.
#[inline]
pub fn level() -> Level {
    static LEVEL: LazyLock<Level> = LazyLock::new(|| {
        let has_v3 = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("f16c")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("lzcnt")
            && is_x86_feature_detected!("movbe");
        if has_v3 { Level::V3 } else { Level::V2 }
    });
    *LEVEL
}

/// Measures the host on first use.
pub fn measurement() -> &'static Measurement {
    static HOST: LazyLock<Measurement> = LazyLock::new(measure);
    &HOST
}

fn measure() -> Measurement {
    tracing::debug!("measuring the host's CPU");
    let mut misfits = Vec::new();
    let vendor = match &__cpuid(0).ebx.to_le_bytes() {
        b"Genu" => Vendor::Intel,
        b"Auth" | b"Hygo" => Vendor::Amd,
        _ => {
            misfits.push("vendor");
            Vendor::Intel
        }
    };
    let extras = [
        (Extra::Adx, is_x86_feature_detected!("adx")),
        (Extra::Aes, is_x86_feature_detected!("aes")),
        (Extra::Bmi1, is_x86_feature_detected!("bmi1")),
        (Extra::Bmi2, is_x86_feature_detected!("bmi2")),
        (Extra::Lzcnt, is_x86_feature_detected!("lzcnt")),
        (Extra::Movbe, is_x86_feature_detected!("movbe")),
        (Extra::Pclmulqdq, is_x86_feature_detected!("pclmulqdq")),
        (Extra::Sha, is_x86_feature_detected!("sha")),
    ];
    let has_mixed_cores = cores::are_mixed();
    let flags = if has_mixed_cores {
        FlagRules::intel()
    } else {
        flags::measure(&mut misfits)
    };
    let restores_flags = strings::compare_restores_flags();
    misfits.extend(restores_flags.is_none().then_some("REPE CMPS at a fault"));
    let profile = Profile {
        vendor,
        extras: extras
            .into_iter()
            .filter_map(|(extra, present)| present.then_some(extra))
            .collect(),
        null_selector_clears_base: segments::null_selector_clears_base(),
        software_faults: false,
        narrow_sysenter: vendor == Vendor::Amd,
        compare_restores_flags: restores_flags == Some(true),
        // All silicon does. It cannot be measured on a host whose kernel returns with FRED.
        return_zeroes_null_selectors: true,
        flags,
        float: float::measure(&mut misfits),
    };
    Measurement {
        profile,
        misfits,
        has_mixed_cores,
    }
}
