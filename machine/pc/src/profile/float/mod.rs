//! Where x87 and SSE units differ.

mod estimate;

use std::ops::RangeInclusive;

pub use estimate::{Estimate, Function};
use reprise_schema::Setting;

use super::{ProfileError, find, rule, setting};
use crate::cpu::Fpu;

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
    /// How many bits it keeps of the instruction's address and of the operand's, from 48 to 64.
    pub pointer_bits: [u32; 2],
    /// FXSAVE writes neither the opcode nor the six bytes after each x87 register, as in QEMU.
    pub fxsave_skips_gaps: bool,
    /// FNSTENV fills the unused halves of its fields with ones, as all silicon does, and not zeros.
    pub fstenv_pads_with_ones: bool,
    /// A fingerprint of FSIN and its kin, which fit no rule and so run on the replaying host.
    pub transcendentals: u64,
}

/// What FXSAVE does with the x87's last opcode and its two pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum SavedPointers {
    /// Intel.
    Always,
    /// AMD since Zen: zeros, unless an exception is pending.
    ZeroUnlessPending,
    /// Earlier AMD: neither stored nor loaded, unless an exception is pending.
    SkippedUnlessPending,
    /// QEMU: zeros are stored, and nothing is loaded.
    Zero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Tracked {
    Always,
    /// Only for an instruction that raises an unmasked exception.
    OnException,
    Never,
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
            pointer_bits: [48, 64],
            fxsave_skips_gaps: false,
            fstenv_pads_with_ones: true,
            transcendentals: 0,
        }
    }
}

impl FloatRules {
    /// Without and with AMD's bit for misaligned operands.
    pub const MXCSR_MASKS: [u32; 2] = [0xffff, 0x2_ffff];
    pub const POINTER_BITS: RangeInclusive<u32> = 48..=64;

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

    /// Whether FXSAVE would show the last opcode and the pointers of `fpu`.
    pub fn saves_pointers(&self, fpu: &Fpu) -> bool {
        const ERROR_SUMMARY: u16 = 1 << 7;
        match self.saved_pointers {
            SavedPointers::Always => true,
            SavedPointers::Zero => false,
            _ => fpu.status & ERROR_SUMMARY != 0,
        }
    }

    /// As much of `fpu` as FXSAVE64 shows, and so as much as KVM can report. The emulator knows more,
    /// so its state must pass through here before it is compared with hardware's.
    pub fn as_saved(&self, fpu: &Fpu) -> Fpu {
        let mut saved = Fpu { mxcsr_mask: 0, ..*fpu };
        if !self.saves_pointers(fpu) {
            (saved.last_opcode, saved.last_instruction, saved.last_operand) = (0, 0, 0);
        }
        saved
    }

    pub(super) fn settings(&self) -> Vec<Setting> {
        vec![
            self.reciprocal.setting(Function::Reciprocal),
            self.reciprocal_root.setting(Function::ReciprocalRoot),
            setting("mxcsr-mask", self.mxcsr_mask),
            setting("fxsave-pointers", self.saved_pointers),
            setting("fxsave-skips-gaps", self.fxsave_skips_gaps),
            setting("fstenv-pads-with-ones", self.fstenv_pads_with_ones),
            setting("x87-last-opcode", self.last_opcode),
            setting("x87-last-operand", self.last_operand),
            setting("x87-keeps-selectors", self.keeps_selectors),
            setting("x87-instruction-pointer-bits", self.pointer_bits[0]),
            setting("x87-operand-pointer-bits", self.pointer_bits[1]),
            setting("x87-transcendentals", self.transcendentals),
        ]
    }

    pub(super) fn from_settings(settings: &[Setting]) -> Result<Self, ProfileError> {
        let estimate =
            |function: Function| Estimate::from_setting(function, find(settings, function.into())?);
        let number = |name: &str, is_valid: fn(&u32) -> bool| {
            Some(rule(settings, name)?).filter(is_valid).ok_or_else(|| ProfileError::BadData(name.into()))
        };
        let bits = |name| number(name, |bits| Self::POINTER_BITS.contains(bits));
        Ok(Self {
            reciprocal: estimate(Function::Reciprocal)?,
            reciprocal_root: estimate(Function::ReciprocalRoot)?,
            mxcsr_mask: number("mxcsr-mask", |mask| Self::MXCSR_MASKS.contains(mask))?,
            saved_pointers: rule(settings, "fxsave-pointers")?,
            fxsave_skips_gaps: rule(settings, "fxsave-skips-gaps")?,
            fstenv_pads_with_ones: rule(settings, "fstenv-pads-with-ones")?,
            last_opcode: rule(settings, "x87-last-opcode")?,
            last_operand: rule(settings, "x87-last-operand")?,
            keeps_selectors: rule(settings, "x87-keeps-selectors")?,
            pointer_bits: [bits("x87-instruction-pointer-bits")?, bits("x87-operand-pointer-bits")?],
            transcendentals: rule(settings, "x87-transcendentals")?,
        })
    }
}
