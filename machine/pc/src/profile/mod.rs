//! Where CPUs differ. The recorder measures its CPU once, and the emulator follows the result.

pub mod flags;
pub mod float;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;

use reprise_schema::Setting;
use strum::IntoEnumIterator;

use crate::cpu::Vendor;

/// The rules that a CPU follows. One that a stored profile lacks means what the emulator did before
/// there was such a rule.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub vendor: Vendor,
    /// The recording CPU has these, so they run even where CPUID hides them.
    pub extras: BTreeSet<Extra>,
    /// Loading a null selector into FS or GS clears its base.
    pub null_selector_clears_base: bool,
    /// Faults are those of QEMU's software CPU, which no silicon's are: the flags are pushed
    /// without RF, and an update of an absent page faults as a read. Only tests choose this.
    pub software_faults: bool,
    /// SYSENTER's two addresses have only 32 bits.
    pub narrow_sysenter: bool,
    /// A REPE or REPNE CMPS or SCAS that is stopped halfway has the flags that it began with, and
    /// not those of its last iteration.
    pub compare_restores_flags: bool,
    /// A return to a lower privilege zeroes a null selector that has a privilege level, such as 3.
    pub return_zeroes_null_selectors: bool,
    pub flags: flags::FlagRules,
    pub float: float::FloatRules,
}

/// Deterministic instructions that no control register can turn off.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter, strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum Extra {
    Adx,
    Aes,
    Bmi1,
    Bmi2,
    Lzcnt,
    Movbe,
    Pclmulqdq,
    Sha,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProfileError {
    #[error("the CPU profile lacks `{0}`")]
    Missing(String),
    #[error(
        "the CPU profile's `{name}` is `{}`, a rule that this version does not know",
        rule.escape_debug()
    )]
    UnknownRule { name: String, rule: String },
    #[error("the CPU profile's measurements for `{0}` are malformed")]
    BadData(String),
}

impl Profile {
    /// The profile as a trace's header holds it.
    pub fn settings(&self) -> Vec<Setting> {
        let mut settings = vec![
            setting("vendor", self.vendor),
            setting("null-selector-clears-base", self.null_selector_clears_base),
            setting("software-faults", self.software_faults),
            setting("narrow-sysenter", self.narrow_sysenter),
            setting("compare-restores-flags", self.compare_restores_flags),
            setting(
                "return-zeroes-null-selectors",
                self.return_zeroes_null_selectors,
            ),
        ];
        settings
            .extend(Extra::iter().map(|extra| setting(extra.into(), self.extras.contains(&extra))));
        settings.extend(self.flags.settings());
        settings.extend(self.float.settings());
        settings
    }

    /// The settings that a guest's kernel may adapt itself to as it boots.
    pub fn boot_settings(&self) -> Vec<Setting> {
        self.settings()
            .into_iter()
            .filter(is_seen_at_boot)
            .collect()
    }

    /// Whether a guest that booted under these settings can go on under this profile. They may be
    /// from before some rule was known.
    pub fn continues(&self, settings: &[Setting]) -> bool {
        let own = self.settings();
        let holds = |setting| !is_seen_at_boot(setting) || own.contains(setting);
        settings.iter().all(holds)
    }

    pub fn from_settings(settings: &[Setting]) -> Result<Self, ProfileError> {
        let mut extras = BTreeSet::new();
        for extra in Extra::iter() {
            if rule(settings, extra.into())? {
                extras.insert(extra);
            }
        }
        Ok(Self {
            vendor: rule(settings, "vendor")?,
            extras,
            null_selector_clears_base: rule(settings, "null-selector-clears-base")?,
            software_faults: rule(settings, "software-faults")?,
            narrow_sysenter: rule_or(settings, "narrow-sysenter", false)?,
            compare_restores_flags: rule_or(settings, "compare-restores-flags", false)?,
            return_zeroes_null_selectors: rule_or(settings, "return-zeroes-null-selectors", false)?,
            flags: flags::FlagRules::from_settings(settings)?,
            float: float::FloatRules::from_settings(settings)?,
        })
    }
}

fn is_seen_at_boot(setting: &Setting) -> bool {
    !float::UNSEEN_AT_BOOT.contains(&setting.name.as_str())
}

fn setting(name: &str, rule: impl Display) -> Setting {
    Setting {
        name: name.into(),
        rule: rule.to_string(),
        data: Vec::new(),
    }
}

fn find<'a>(settings: &'a [Setting], name: &str) -> Result<&'a Setting, ProfileError> {
    settings
        .iter()
        .find(|setting| setting.name == name)
        .ok_or_else(|| ProfileError::Missing(name.into()))
}

fn rule<T: FromStr>(settings: &[Setting], name: &str) -> Result<T, ProfileError> {
    let Setting { rule, .. } = find(settings, name)?;
    rule.parse().map_err(|_| ProfileError::UnknownRule {
        name: name.into(),
        rule: rule.clone(),
    })
}

fn rule_or<T: FromStr>(settings: &[Setting], name: &str, absent: T) -> Result<T, ProfileError> {
    match rule(settings, name) {
        Err(ProfileError::Missing(_)) => Ok(absent),
        found => found,
    }
}

#[test]
fn a_profile_from_before_a_rule_was_known_does_not_follow_it() {
    let profile = Profile {
        narrow_sysenter: true,
        compare_restores_flags: true,
        return_zeroes_null_selectors: true,
        ..Profile::default()
    };
    let mut settings = profile.settings();
    assert_eq!(Profile::from_settings(&settings).unwrap(), profile);
    assert!(!Profile::default().continues(&settings));

    let added = [
        "narrow-sysenter",
        "compare-restores-flags",
        "return-zeroes-null-selectors",
    ];
    settings.retain(|setting| !added.contains(&&*setting.name));
    assert_eq!(Profile::from_settings(&settings), Ok(Profile::default()));
    assert!(profile.continues(&settings));
}
