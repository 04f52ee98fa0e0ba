//! What a CPU does with the flags and results that the manuals leave undefined.
//!
//! They matter because they reach memory, through PUSHF and the frames of faults and interrupts.
//! The names of cases, rules and quirks are part of the trace format.

mod case;
mod family;
mod presets;
mod rule;

pub use case::{Case, Quirk};
pub use family::Family;
use reprise_schema::Setting;
pub use rule::{Evidence, FLAGS, Rule, Source};

use super::{ProfileError, find, setting};

const QUIRKS: &str = "flags.quirks";

/// A [`Rule`] for each [`Case`], and the [`Quirk`]s that hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlagRules {
    rules: [Rule; Case::ALL.len()],
    quirks: [bool; Quirk::ALL.len()],
}

impl FlagRules {
    pub fn new(mut rule: impl FnMut(Case) -> Rule, mut holds: impl FnMut(Quirk) -> bool) -> Self {
        Self {
            rules: std::array::from_fn(|index| rule(Case::ALL[index])),
            quirks: std::array::from_fn(|index| holds(Quirk::ALL[index])),
        }
    }

    #[inline]
    pub fn rule(&self, case: Case) -> Rule {
        self.rules[case as usize]
    }

    #[inline]
    pub fn has(&self, quirk: Quirk) -> bool {
        self.quirks[quirk as usize]
    }

    /// Whether every instruction of `family` gives the same flags and results under both.
    pub fn agree(&self, other: &Self, family: Family) -> bool {
        family
            .cases()
            .iter()
            .all(|&case| self.rule(case) == other.rule(case))
            && family
                .quirks()
                .iter()
                .all(|&quirk| self.has(quirk) == other.has(quirk))
    }

    /// The RFLAGS bits, among the family's undefined ones, whose new value may depend on the old
    /// flags.
    pub fn kept(&self, family: Family) -> u64 {
        let kept = |&case: &Case| match family.passes_flags() {
            true => case.undefined(),
            false => self.rule(case).supplied_by(Source::Kept),
        };
        family
            .cases()
            .iter()
            .map(kept)
            .fold(0, |all, flags| all | flags)
    }

    pub(super) fn settings(&self) -> Vec<Setting> {
        let quirks: Vec<&str> = Quirk::ALL
            .iter()
            .filter(|&&quirk| self.has(quirk))
            .map(Into::into)
            .collect();
        let rules = Case::ALL
            .iter()
            .map(|&case| setting(&setting_name(case), self.rule(case)));
        rules.chain([setting(QUIRKS, quirks.join(" "))]).collect()
    }

    pub(super) fn from_settings(settings: &[Setting]) -> Result<Self, ProfileError> {
        let unknown = |name: &str, rule: &str| ProfileError::UnknownRule {
            name: name.into(),
            rule: rule.into(),
        };
        let mut flags = Self {
            quirks: [false; Quirk::ALL.len()],
            ..Self::default()
        };
        for &case in Case::ALL {
            let Setting { name, rule, .. } = find(settings, &setting_name(case))?;
            flags.rules[case as usize] =
                Rule::parse(case, rule).ok_or_else(|| unknown(name, rule))?;
        }
        for name in find(settings, QUIRKS)?.rule.split_whitespace() {
            let quirk: Quirk = name.parse().map_err(|_| unknown(QUIRKS, name))?;
            flags.quirks[quirk as usize] = true;
        }
        Ok(flags)
    }
}

fn setting_name(case: Case) -> String {
    format!("flags.{}", <&str>::from(case))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::bits::rflags::{AF, OF, PF, SF, ZF};

    #[test]
    fn settings_round_trip() {
        for rules in [FlagRules::intel(), FlagRules::amd()] {
            assert_eq!(FlagRules::from_settings(&rules.settings()), Ok(rules));
        }
    }

    #[test]
    fn unknown_rules_are_refused() {
        let bad = [
            ("flags.logic", "---x--"),
            ("flags.logic", "0--0--"),
            ("flags.mul", "-kk"),
            (QUIRKS, "new"),
        ];
        for (name, rule) in bad {
            let mut settings = FlagRules::amd().settings();
            settings.insert(0, setting(name, rule));
            let error = ProfileError::UnknownRule {
                name: name.into(),
                rule: rule.into(),
            };
            assert_eq!(FlagRules::from_settings(&settings), Err(error));
        }
    }

    #[test]
    fn every_case_and_quirk_has_a_family() {
        for case in Case::ALL {
            assert!(
                Family::ALL
                    .iter()
                    .any(|family| family.cases().contains(case)),
                "{case:?}"
            );
        }
        for quirk in Quirk::ALL {
            assert!(
                Family::ALL
                    .iter()
                    .any(|family| family.quirks().contains(quirk)),
                "{quirk:?}"
            );
        }
    }

    #[test]
    fn families_tell_the_vendors_apart() {
        let intel = FlagRules::intel();
        let amd = FlagRules::amd();
        assert!(intel.agree(&amd, Family::Logic));
        assert!(!intel.agree(&amd, Family::Multiply));
        assert_eq!(
            (intel.kept(Family::Multiply), amd.kept(Family::Multiply)),
            (0, SF | ZF | AF | PF)
        );
        assert_eq!(
            (intel.kept(Family::Rotate), amd.kept(Family::Rotate)),
            (OF, 0)
        );
    }
}
