//! The rules of two kinds of silicon, for when there is no CPU to measure.

use super::{Case, FlagRules, Quirk, Rule};

impl FlagRules {
    /// Intel's Core, as of Skylake. These come from others' published measurements.
    pub fn intel() -> Self {
        Self::preset(|[intel, _]| intel, &[])
    }

    /// AMD's Zen 3, as measured.
    pub fn amd() -> Self {
        Self::preset(|[_, amd]| amd, &[Quirk::DoubleRepeatsSource])
    }

    fn preset(column: fn([&str; 2]) -> &str, quirks: &[Quirk]) -> Self {
        let rule =
            |case| Rule::parse(case, column(names(case))).expect("a preset's rule suits its case");
        Self::new(rule, |quirk| quirks.contains(&quirk))
    }
}

impl Default for FlagRules {
    fn default() -> Self {
        Self::intel()
    }
}

/// Intel's rule and AMD's. The letters are for OF, SF, ZF, AF, PF and CF.
fn names(case: Case) -> [&'static str; 2] {
    use Case::*;
    match case {
        Logic => ["---0--", "---0--"],
        Mul | Imul => ["-r00r-", "-kkkk-"],
        Div | Idiv => ["kkkkkk", "k0010k"],
        ShiftOnce | DoubleOnce => ["---0--", "---1--"],
        Shl | Shld | Shrd | ShrdQuad | ShrdWhole => ["i--0--", "r--1--"],
        ShldWhole => ["i--0--", "c--1--"],
        Shr => ["i--0--", "0--1--"],
        Sar => ["0--0--", "0--1--"],
        ShlOut => ["i--0-r", "r--1-r"],
        ShrOut => ["i--0-r", "0--1-r"],
        Rotate | RotateMemory | RotateCarry => ["i-----", "r-----"],
        RotateRegister | RotateCarryAround => ["k-----", "r-----"],
        ShldOut => ["irr0rr", "0rr1r0"],
        ShrdOut => ["irr0rr", "rrr1r0"],
        BitTest => ["kk-kk-", "kk-kk-"],
        Scan => ["00-0r0", "kk-kkk"],
        ScanZero => ["00-010", "kk-kkk"],
        Lzcnt | Tzcnt => ["00-0r-", "k0-00-"],
        Andn | LowestBit | Bzhi => ["---00-", "---0r-"],
        Bextr => ["-0-00-", "-0-1r-"],
        Aaa | Aas => ["00r-r-", "iii-i-"],
        Aad => ["i--i-i", "i--i-i"],
        Aam => ["0--0-0", "0--0-0"],
        Daa | Das => ["0-----", "i-----"],
    }
}
