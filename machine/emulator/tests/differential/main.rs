//! The real CPU is the oracle: generated code runs natively, in the interpreter and in the JIT, and
//! all that it leaves behind must be equal, undefined flags included.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `REPRISE_DIFF_CASES` | Cases for each instruction in each mode; the rest scales with it | 100 |
//! | `REPRISE_DIFF_SEED` | Another seed gives other cases | 0 |
//! | `REPRISE_DIFF_FILTER` | Parts of iced's `Code` names, separated by commas: `Shld,Fadd_` | all |
//!
//! An instruction's cases do not depend on the filter, so a failure can be run again alone.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod catalog;
mod emulated;
mod machine;
mod native;
mod operands;
mod program;
mod report;
mod setup;
mod values;

use std::str::FromStr;

use emulated::Emulated;
use fastrand::Rng;
use iced_x86::Code;
use machine::{Case, Mode};
use native::Native;
use program::Generator;
use report::Report;
use reprise_emulator::{Backend, host};
use reprise_pc::cpu::bits::rflags;
use reprise_pc::profile::Profile;
use reprise_pc::profile::flags::{FlagRules, Rule, Source};
use reprise_pc::profile::float::{C1Rule, SavedPointers, Tracked};

const SEQUENCES_PER_CASE: usize = 200;

fn option<T: FromStr>(name: &str, default: T) -> T {
    match std::env::var(name) {
        Ok(text) => text
            .parse()
            .unwrap_or_else(|_| panic!("{name} cannot be `{text}`")),
        Err(_) => default,
    }
}

fn cases() -> usize {
    option("REPRISE_DIFF_CASES", 100)
}

fn generator(profile: &Profile, mode: Mode, stream: u64) -> Generator {
    let seed: u64 = option("REPRISE_DIFF_SEED", 0);
    Generator::new(
        Rng::with_seed(seed << 32 | stream << 1 | mode as u64),
        mode,
        profile.vendor,
    )
}

fn selected(profile: &Profile, mode: Mode) -> Vec<Code> {
    let filter = option("REPRISE_DIFF_FILTER", String::new());
    let wanted = |code: &Code| {
        filter
            .split(',')
            .any(|part| format!("{code:?}").contains(part))
    };
    catalog::comparable(profile, mode).filter(wanted).collect()
}

/// Runs cases on both back ends, and on the host too if the profile is its own.
struct Bench {
    native: Option<Native>,
    interpreter: Emulated,
    jit: Emulated,
    report: Report,
}

impl Bench {
    fn new(profile: &Profile) -> Self {
        Self {
            native: (*profile == host::measurement().profile).then(Native::claim),
            interpreter: Emulated::new(profile, Backend::Interpreter),
            jit: Emulated::new(profile, Backend::Jit),
            report: Report::default(),
        }
    }

    /// Says whether the case could be judged. One that loops for ever or single-steps cannot.
    fn judge(&mut self, case: &Case) -> bool {
        let Some(interpreted) = self.interpreter.run(case) else {
            return false;
        };
        if let Some(native) = &mut self.native {
            let expected = native.run_beside(case, &interpreted);
            if expected.context.rflags & rflags::TF != 0 {
                return false;
            }
            self.report
                .compare(case, ("host", &expected), ("interpreter", &interpreted));
        }
        for name in ["JIT", "warm JIT"] {
            let translated = self
                .jit
                .run(case)
                .unwrap_or_else(|| panic!("the {name} never ends:\n{case}"));
            self.report
                .compare(case, ("interpreter", &interpreted), (name, &translated));
        }
        true
    }

    fn each_instruction(&mut self, profile: &Profile, cases: usize) {
        let mut unexercised = Vec::new();
        for mode in Mode::ALL {
            for code in selected(profile, mode) {
                let mut generator = generator(profile, mode, code as u64);
                let cases = (0..cases).filter_map(|_| generator.single(code));
                if cases.filter(|case| self.judge(case)).count() == 0 {
                    unexercised.push((mode, code));
                }
            }
        }
        assert!(
            unexercised.is_empty(),
            "offered but never exercised: {unexercised:?}"
        );
    }

    fn sequences(&mut self, profile: &Profile, count: usize) {
        for mode in Mode::ALL {
            let pools = catalog::pools(&selected(profile, mode));
            if pools.is_empty() {
                continue;
            }
            let mut generator = generator(profile, mode, 0);
            let judged = (0..count)
                .filter(|_| self.judge(&generator.sequence(&pools)))
                .count();
            assert!(
                2 * judged >= count,
                "only {judged} of {count} sequences could be judged"
            );
        }
    }
}

#[test]
fn each_instruction_matches_the_host() {
    let profile = &host::measurement().profile;
    let mut bench = Bench::new(profile);
    bench.each_instruction(profile, cases());
    bench.report.conclude();
}

#[test]
fn sequences_match_the_host() {
    let profile = &host::measurement().profile;
    let mut bench = Bench::new(profile);
    bench.sequences(profile, cases() * SEQUENCES_PER_CASE);
    bench.report.conclude();
}

/// The JIT must not run as itself an instruction that the host would finish differently.
#[test]
fn the_back_ends_agree_on_foreign_flags() {
    let host = &host::measurement().profile;
    // No CPU follows these, but between them they have the JIT correct each flag in each way.
    let uniform = [Source::Cleared, Source::Set, Source::Kept, Source::Result]
        .map(|source| FlagRules::new(|case| Rule::new(case, |_| source), |_| false));
    for flags in [FlagRules::intel(), FlagRules::amd()]
        .into_iter()
        .chain(uniform)
        .filter(|flags| *flags != host.flags)
    {
        let profile = Profile {
            flags,
            ..host.clone()
        };
        let mut bench = Bench::new(&profile);
        bench.each_instruction(&profile, cases().div_ceil(8));
        bench.sequences(&profile, cases() * SEQUENCES_PER_CASE / 8);
        bench.report.conclude();
    }
}

/// The JIT keeps the x87's pointers itself, by the profile's rules.
#[test]
fn the_back_ends_agree_on_foreign_x87_rules() {
    for (tracked, c1) in [
        (Tracked::Always, C1Rule::KeptByFcomi),
        (Tracked::OnException, C1Rule::IgnoresRounding),
        (Tracked::OnException, C1Rule::KeptByFcomi),
    ] {
        let mut profile = host::measurement().profile.clone();
        profile.float.last_opcode = tracked;
        profile.float.last_operand = tracked;
        profile.float.keeps_selectors = tracked == Tracked::Always;
        profile.float.saved_pointers = SavedPointers::Always;
        profile.float.c1 = c1;
        let mut bench = Bench::new(&profile);
        bench.native = None;
        bench.sequences(&profile, cases() * SEQUENCES_PER_CASE / 8);
        bench.report.conclude();
    }
}

#[test]
fn the_back_ends_agree_where_the_host_has_mixed_cores() {
    let profile = &Profile {
        flags: FlagRules::intel(),
        ..host::measurement().profile.clone()
    };
    let mut bench = Bench::new(profile);
    bench.jit.emulator.assume_mixed_cores();
    bench.each_instruction(profile, cases().div_ceil(8));
    bench.sequences(profile, cases() * SEQUENCES_PER_CASE / 8);
    bench.report.conclude();
}

#[test]
fn the_host_follows_known_rules() {
    let host::Measurement {
        profile, misfits, ..
    } = host::measurement();
    for setting in profile.settings() {
        println!("{} = {}", setting.name, setting.rule);
    }
    assert!(misfits.is_empty(), "no rule fits {misfits:?}");
    println!("not exact: {:?}", host::inexact_strings());
}
