//! Finding the rules that the host follows for undefined flags and results.
//!
//! Each probe runs one instruction natively, on fixed samples, beside the interpreter's function
//! for it. Each undefined flag then gets the source that was wrong least often.

mod compat;
mod native;
mod probes;
mod quirks;
mod samples;

use std::arch::x86_64::__cpuid;

use reprise_pc::cpu::bits::rflags::ARITHMETIC;
use reprise_pc::profile::flags::{Case, FLAGS, FlagRules, Rule, Source};

use crate::interpreter::integer::flags::Effect;

const SOURCES: usize = Source::ALL.len();

/// One run of one instruction.
struct Observation {
    predicted: Effect,
    old_flags: u64,
    flags: u64,
    value: u64,
}

/// How the observations of one case bear on each source.
#[derive(Clone, Copy, Default)]
struct Tally {
    seen: bool,
    /// The result or a defined flag was not as predicted, which no rule can mend.
    broken: bool,
    /// For each source and each of [`FLAGS`].
    errors: [[u32; FLAGS.len()]; SOURCES],
}

impl Observation {
    /// What each of [`Source::ALL`] would give.
    fn candidates(&self) -> [u64; SOURCES] {
        Source::ALL.map(|source| self.predicted.evidence(self.old_flags).according_to(source))
    }
}

impl Tally {
    fn add(&mut self, case: Case, observation: &Observation) {
        let Observation {
            predicted,
            flags,
            value,
            ..
        } = *observation;
        self.seen = true;
        self.broken |= value != predicted.value
            || (flags ^ predicted.flags) & ARITHMETIC & !case.undefined() != 0;
        for (index, flag) in FLAGS
            .into_iter()
            .enumerate()
            .filter(|(_, flag)| case.undefined() & flag != 0)
        {
            for (errors, candidate) in self.errors.iter_mut().zip(observation.candidates()) {
                errors[index] += u32::from((candidate ^ flags) & flag != 0);
            }
        }
    }

    /// The closest rule, and whether it fits exactly.
    fn fit(&self, case: Case) -> (Rule, bool) {
        let mut exact = !self.broken;
        let rule = Rule::new(case, |index| {
            let errors = |source: &Source| self.errors[*source as usize][index];
            let best = Source::ALL
                .into_iter()
                .min_by_key(errors)
                .expect("there are sources");
            exact &= errors(&best) == 0;
            best
        });
        (rule, exact)
    }
}

pub(super) fn measure(misfits: &mut Vec<&'static str>) -> FlagRules {
    let mut tallies = [Tally::default(); Case::ALL.len()];
    observe(1, &mut |case, observation| {
        tallies[case as usize].add(case, observation)
    });

    // The host may lack an instruction, or refuse us 32-bit code.
    let usual = if __cpuid(0).ebx.to_le_bytes() == *b"Genu" {
        FlagRules::intel()
    } else {
        FlagRules::amd()
    };
    let rule = |case: Case| {
        let tally = &tallies[case as usize];
        let (rule, exact) = if tally.seen {
            tally.fit(case)
        } else {
            (usual.rule(case), true)
        };
        misfits.extend((!exact).then(|| <&str>::from(case)));
        rule
    };
    FlagRules::new(rule, quirks::holds)
}

/// Runs every probe on `rounds` times its usual number of samples.
fn observe(rounds: usize, report: &mut dyn FnMut(Case, &Observation)) {
    let mut report = |observation: Observation| {
        if let Some(case) = observation.predicted.case {
            report(case, &observation);
        }
    };
    probes::observe(rounds, &mut report);
    compat::observe(rounds, &mut report);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each case and each two sources, the undefined flags in which some sample tells them
    /// apart.
    fn distinctions(rounds: usize) -> Vec<[[u64; SOURCES]; SOURCES]> {
        let mut all = vec![[[0; SOURCES]; SOURCES]; Case::ALL.len()];
        observe(rounds, &mut |case, observation| {
            let candidates = observation.candidates();
            for (row, one) in all[case as usize].iter_mut().zip(candidates) {
                for (cell, other) in row.iter_mut().zip(candidates) {
                    *cell |= (one ^ other) & case.undefined();
                }
            }
        });
        all
    }

    /// Otherwise a CPU that we have never met could be given a wrong rule with no misfit.
    #[test]
    fn the_samples_tell_apart_all_that_many_more_would() {
        let few = distinctions(1);
        let many = distinctions(100);
        let blurred: Vec<_> = Case::ALL
            .iter()
            .filter(|&&case| few[case as usize] != many[case as usize])
            .collect();
        assert!(blurred.is_empty(), "too few samples for {blurred:?}");
    }

    #[test]
    fn a_flag_that_follows_no_source_is_a_misfit() {
        let mut honest = Tally::default();
        let mut erratic = Tally::default();
        let mut count = 0;
        observe(1, &mut |case, observation| {
            if case == Case::Logic {
                count += 1;
                let stray = if count == 3 {
                    Case::Logic.undefined()
                } else {
                    0
                };
                honest.add(case, observation);
                erratic.add(
                    case,
                    &Observation {
                        flags: observation.flags ^ stray,
                        ..*observation
                    },
                );
            }
        });
        let (rule, exact) = honest.fit(Case::Logic);
        assert!(exact);
        assert_eq!(erratic.fit(Case::Logic), (rule, false));
    }
}
