//! Computing and testing the arithmetic flags, and the instructions that do nothing else.

use iced_x86::{Code, ConditionCode, Register};
use reprise_pc::cpu::bits::rflags::{ARITHMETIC, CF, DF, OF, PF, SF, ZF};
use reprise_pc::profile::flags::{Case, Evidence};

use crate::interpreter::{Handler, Step, mask};
use crate::trap::Outcome;

/// What an operation computes, before the CPU profile settles its undefined flags.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Effect {
    pub value: u64,
    /// All six flags. The undefined ones follow the formula that would define them.
    pub flags: u64,
    /// The flags of a step on the way to the result, which some CPUs show instead.
    pub inner: u64,
    /// Whether a shift changed the sign.
    pub flipped: bool,
    /// `None` if every flag is defined.
    pub case: Option<Case>,
}

impl Effect {
    pub(super) fn defined(value: u64, flags: u64) -> Self {
        Self {
            value,
            flags,
            inner: flags,
            flipped: false,
            case: None,
        }
    }

    pub(super) fn new(case: Case, value: u64, flags: u64) -> Self {
        Self {
            value,
            flags,
            inner: flags,
            flipped: false,
            case: Some(case),
        }
    }

    pub fn evidence(self, old: u64) -> Evidence {
        Evidence {
            old,
            result: self.flags,
            inner: self.inner,
            flipped: self.flipped,
        }
    }
}

pub(super) fn flag_if(flag: u64, condition: bool) -> u64 {
    if condition { flag } else { 0 }
}

pub(super) fn sign(value: u64, size: usize) -> bool {
    value >> (8 * size - 1) & 1 != 0
}

/// PF, ZF and SF, which describe a result alone.
pub(super) fn describe(value: u64, size: usize) -> u64 {
    flag_if(PF, (value as u8).count_ones().is_multiple_of(2))
        | flag_if(ZF, value & mask(size) == 0)
        | flag_if(SF, sign(value, size))
}

impl Step<'_> {
    /// The six arithmetic flags.
    pub(super) fn arithmetic_flags(&self) -> u64 {
        self.core.state.rflags & ARITHMETIC
    }

    #[inline(always)]
    pub(super) fn take_flags(&mut self, effect: Effect) {
        let flags = match effect.case {
            Some(case) => self
                .profile
                .flags
                .rule(case)
                .apply(effect.evidence(self.core.state.rflags)),
            None => effect.flags,
        };
        self.core.state.set_flags(ARITHMETIC, flags);
    }

    /// Completes an instruction whose first operand is its destination.
    #[inline]
    pub(super) fn take_effect(&mut self, effect: Effect) -> Outcome {
        self.set(0, effect.value)?;
        self.take_flags(effect);
        Ok(())
    }

    /// Whether the instruction's condition holds. One that has none always does.
    pub(super) fn condition_holds(&self) -> bool {
        let flag = |mask| self.core.state.flag(mask);
        match self.insn.condition_code() {
            ConditionCode::None => true,
            ConditionCode::o => flag(OF),
            ConditionCode::no => !flag(OF),
            ConditionCode::b => flag(CF),
            ConditionCode::ae => !flag(CF),
            ConditionCode::e => flag(ZF),
            ConditionCode::ne => !flag(ZF),
            ConditionCode::be => flag(CF | ZF),
            ConditionCode::a => !flag(CF | ZF),
            ConditionCode::s => flag(SF),
            ConditionCode::ns => !flag(SF),
            ConditionCode::p => flag(PF),
            ConditionCode::np => !flag(PF),
            ConditionCode::l => flag(SF) != flag(OF),
            ConditionCode::ge => flag(SF) == flag(OF),
            ConditionCode::le => flag(ZF) || flag(SF) != flag(OF),
            ConditionCode::g => !flag(ZF) && flag(SF) == flag(OF),
        }
    }
}

pub(super) fn handler(code: Code) -> Option<Handler> {
    Some(match code {
        Code::Clc => |step| assign(step, CF, 0),
        Code::Stc => |step| assign(step, CF, CF),
        Code::Cmc => |step| assign(step, CF, !step.core.state.rflags),
        Code::Cld => |step| assign(step, DF, 0),
        Code::Std => |step| assign(step, DF, DF),
        Code::Sahf => |step| assign(step, ARITHMETIC & !OF, step.register(Register::AH)),
        Code::Lahf => |step| load(step, Register::AH, step.core.state.rflags),
        Code::Salc => |step| {
            load(
                step,
                Register::AL,
                (step.core.state.rflags & CF).wrapping_neg(),
            )
        },
        _ => return None,
    })
}

fn assign(step: &mut Step, mask: u64, bits: u64) -> Outcome {
    step.core.state.set_flags(mask, bits);
    Ok(())
}

fn load(step: &mut Step, register: Register, value: u64) -> Outcome {
    step.set_register(register, value);
    Ok(())
}
