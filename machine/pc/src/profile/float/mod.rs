//! Where x87 and SSE units differ.

mod estimate;
#[cfg(test)]
mod tests;
mod x87;

use std::fmt;
use std::str::FromStr;

pub use estimate::{Estimate, Function};
use reprise_schema::Setting;
pub use x87::{C1Rule, PointerWidth, SavedPointers, Tracked};

use super::{ProfileError, find, rule, rule_or, setting};

const TRANSCENDENTALS: &str = "x87-transcendentals";
const IN_USE: &str = "xsave-in-use";
/// The rules that no kernel adapts itself to as it boots.
pub(super) const UNSEEN_AT_BOOT: [&str; 2] = [TRANSCENDENTALS, IN_USE];

/// How one CPU's x87 and SSE units behave where the architecture lets them choose.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FloatRules {
    /// What RCPPS returns.
    pub reciprocal: Estimate,
    /// What RSQRTPS returns.
    pub reciprocal_root: Estimate,
    /// The bits of MXCSR that exist.
    pub mxcsr_mask: u32,
    pub saved_pointers: SavedPointers,
    /// When the x87 notes an instruction's opcode.
    pub last_opcode: Tracked,
    /// When it notes the address of a memory operand.
    pub last_operand: Tracked,
    /// It notes selectors along with offsets. Intel's CPUs have not since Haswell.
    pub keeps_selectors: bool,
    /// Of the pointers to the instruction and to the operand.
    pub pointer_widths: [PointerWidth; 2],
    pub c1: C1Rule,
    /// The offset that FXSAVE and FXRSTOR touch first, which a page fault reports. Zen checks the
    /// ends of a state area before it starts; Bochs and QEMU do not, and have zero here.
    pub fxsave_first_touch: u16,
    /// FXSAVE writes neither the opcode nor the six bytes after each x87 register, as in QEMU.
    pub fxsave_skips_gaps: bool,
    /// FNSTENV fills the unused halves of its fields with ones, as all silicon does, and not zeros.
    pub fstenv_pads_with_ones: bool,
    pub transcendentals: Transcendentals,
    pub in_use: InUse,
}

/// What computes FSIN and its kin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transcendentals {
    /// The emulator's own code.
    Portable,
    /// A CPU whose results have this fingerprint. They fit no rule, and so the replaying host
    /// computes them.
    Native(u64),
}

impl fmt::Display for Transcendentals {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Portable => f.write_str("portable"),
            Self::Native(fingerprint) => fingerprint.fmt(f),
        }
    }
}

impl FromStr for Transcendentals {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "portable" => Ok(Self::Portable),
            _ => text.parse().map(Self::Native),
        }
    }
}

/// Which components XSAVE's header says are in use. A CPU may say so of one that has its initial
/// values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum InUse {
    /// QEMU.
    Always,
    /// Bochs: those that differ from their initial values.
    WhenChanged,
    /// No rule fits, so KVM cannot offer XSAVE. Zen 3 answers from how it has renamed registers,
    /// which a context switch changes. The emulator does as for `Always`.
    Unknown,
}

impl Default for FloatRules {
    /// A recent Intel CPU, but one whose estimates are exact.
    fn default() -> Self {
        Self {
            reciprocal: Estimate::default(),
            reciprocal_root: Estimate::default(),
            mxcsr_mask: 0xffff,
            saved_pointers: SavedPointers::Always,
            last_opcode: Tracked::OnException,
            last_operand: Tracked::OnException,
            keeps_selectors: false,
            pointer_widths: [PointerWidth::CANONICAL, PointerWidth::FULL],
            c1: C1Rule::ClearedByFcomi,
            fxsave_first_touch: Self::FXSAVE_SIZE - 1,
            fxsave_skips_gaps: false,
            fstenv_pads_with_ones: true,
            transcendentals: Transcendentals::Native(0),
            in_use: InUse::Unknown,
        }
    }
}

impl FloatRules {
    /// Without and with AMD's bit for misaligned operands.
    pub const MXCSR_MASKS: [u32; 2] = [0xffff, 0x2_ffff];
    pub const FXSAVE_SIZE: u16 = 512;

    /// One lane of RCPPS.
    pub fn reciprocal(&self, bits: u32) -> u32 {
        self.reciprocal.of(Function::Reciprocal, bits)
    }

    /// One lane of RSQRTPS.
    pub fn reciprocal_root(&self, bits: u32) -> u32 {
        self.reciprocal_root.of(Function::ReciprocalRoot, bits)
    }

    /// Whether RCPPS, RSQRTPS and their scalar forms give the same results on both CPUs.
    pub fn same_estimates(&self, other: &Self) -> bool {
        self.reciprocal == other.reciprocal && self.reciprocal_root == other.reciprocal_root
    }

    pub(super) fn settings(&self) -> Vec<Setting> {
        vec![
            self.reciprocal.setting(Function::Reciprocal),
            self.reciprocal_root.setting(Function::ReciprocalRoot),
            setting("mxcsr-mask", self.mxcsr_mask),
            setting("fxsave-pointers", self.saved_pointers),
            setting("fxsave-first-touch", self.fxsave_first_touch),
            setting("fxsave-skips-gaps", self.fxsave_skips_gaps),
            setting("fstenv-pads-with-ones", self.fstenv_pads_with_ones),
            setting("x87-last-opcode", self.last_opcode),
            setting("x87-last-operand", self.last_operand),
            setting("x87-keeps-selectors", self.keeps_selectors),
            setting("x87-instruction-pointer-width", self.pointer_widths[0]),
            setting("x87-operand-pointer-width", self.pointer_widths[1]),
            setting("x87-c1", self.c1),
            setting(TRANSCENDENTALS, self.transcendentals),
            setting(IN_USE, self.in_use),
        ]
    }

    pub(super) fn from_settings(settings: &[Setting]) -> Result<Self, ProfileError> {
        let estimate =
            |function: Function| Estimate::from_setting(function, find(settings, function.into())?);
        Ok(Self {
            reciprocal: estimate(Function::Reciprocal)?,
            reciprocal_root: estimate(Function::ReciprocalRoot)?,
            mxcsr_mask: number(settings, "mxcsr-mask", |mask| {
                Self::MXCSR_MASKS.contains(mask)
            })?,
            fxsave_first_touch: number(settings, "fxsave-first-touch", |&offset| {
                offset < Self::FXSAVE_SIZE
            })?,
            saved_pointers: rule(settings, "fxsave-pointers")?,
            fxsave_skips_gaps: rule(settings, "fxsave-skips-gaps")?,
            fstenv_pads_with_ones: rule(settings, "fstenv-pads-with-ones")?,
            last_opcode: rule(settings, "x87-last-opcode")?,
            last_operand: rule(settings, "x87-last-operand")?,
            keeps_selectors: rule(settings, "x87-keeps-selectors")?,
            pointer_widths: [
                rule(settings, "x87-instruction-pointer-width")?,
                rule(settings, "x87-operand-pointer-width")?,
            ],
            c1: rule(settings, "x87-c1")?,
            transcendentals: rule(settings, TRANSCENDENTALS)?,
            in_use: rule_or(settings, IN_USE, InUse::Unknown)?,
        })
    }
}

fn number<T: FromStr>(
    settings: &[Setting],
    name: &str,
    is_valid: fn(&T) -> bool,
) -> Result<T, ProfileError> {
    Some(rule(settings, name)?)
        .filter(is_valid)
        .ok_or_else(|| ProfileError::BadData(name.into()))
}
