//! Shifts and rotates.
//!
//! OF is defined for a count of one, where it says that the sign changed. For larger counts some
//! CPUs report that of the last one-bit step, which is in [`Effect::flags`], and some that of the
//! first, which is in [`Effect::inner`].

use iced_x86::{Code, Mnemonic, OpKind};
use reprise_pc::cpu::bits::rflags::{CF, OF};
use reprise_pc::profile::flags::{Case, Quirk};

use super::flags::{Effect, describe, flag_if, sign};
use crate::interpreter::operands::sign_extend;
use crate::interpreter::{Handler, Step, mask};
use crate::trap::Outcome;

pub(super) fn handler(code: Code) -> Option<Handler> {
    Some(match code.mnemonic() {
        Mnemonic::Shl | Mnemonic::Sal => |step| run(step, Quirk::IdleShiftKeeps, Shift::shl),
        Mnemonic::Shr => |step| run(step, Quirk::IdleShiftKeeps, Shift::shr),
        Mnemonic::Sar => |step| run(step, Quirk::IdleShiftKeeps, Shift::sar),
        Mnemonic::Rol => |step| rotate(step, Shift::rol),
        Mnemonic::Ror => |step| rotate(step, Shift::ror),
        Mnemonic::Rcl => |step| run(step, Quirk::IdleRotateCarryKeeps, Shift::rcl),
        Mnemonic::Rcr => |step| run(step, Quirk::IdleRotateCarryKeeps, Shift::rcr),
        Mnemonic::Shld => |step| double(step, Shift::shld),
        Mnemonic::Shrd => |step| double(step, Shift::shrd),
        _ => return None,
    })
}

/// The bits of a count that the CPU looks at.
pub(crate) fn masked_count(count: u64, size: usize) -> u32 {
    count as u32 & if size == 8 { 63 } else { 31 }
}

/// The inputs of a shift or a rotate.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shift {
    pub value: u64,
    pub size: usize,
    /// Masked, and not zero.
    pub count: u32,
    pub flags: u64,
}

impl Shift {
    pub fn shl(self) -> Effect {
        let wide = u128::from(self.value) << self.count;
        let case = self.case(Case::ShiftOnce, Case::Shl, Case::ShlOut);
        self.went_left(case, wide as u64, wide >> self.bits() & 1 != 0)
    }

    pub fn shr(self) -> Effect {
        let case = self.case(Case::ShiftOnce, Case::Shr, Case::ShrOut);
        self.went_right(
            case,
            self.value >> self.count,
            self.value >> (self.count - 1) & 1 != 0,
            false,
        )
    }

    pub fn sar(self) -> Effect {
        let case = self.case(Case::ShiftOnce, Case::Sar, Case::Sar);
        let signed = sign_extend(self.value, self.size);
        let negative = sign(self.value, self.size);
        self.went_right(
            case,
            (signed >> self.count) as u64,
            signed >> (self.count - 1) & 1 != 0,
            negative,
        )
    }

    /// `case` tells the forms of the instruction apart.
    pub fn rol(self, case: Case) -> Effect {
        let value = rotate_left(self.value.into(), self.count % self.bits(), self.bits()) as u64;
        self.rotated(self.went_left(case, value, value & 1 != 0))
    }

    pub fn ror(self, case: Case) -> Effect {
        let by = self.bits() - self.count % self.bits();
        let value = rotate_left(self.value.into(), by, self.bits()) as u64;
        self.rotated(self.went_right(case, value, sign(value, self.size), self.value & 1 != 0))
    }

    pub fn rcl(self) -> Effect {
        let (case, value, carry) = self.through_carry(self.count % (self.bits() + 1));
        self.rotated(self.went_left(case, value, carry))
    }

    pub fn rcr(self) -> Effect {
        let ring = self.bits() + 1;
        let (case, value, carry) = self.through_carry((ring - self.count % ring) % ring);
        self.rotated(self.went_right(case, value, carry, self.flags & CF != 0))
    }

    /// Shifts in `source`, and then `refill` if a word's count is over 16.
    pub fn shld(self, source: u64, refill: u64) -> Effect {
        let bits = self.bits();
        let top = 128 - self.bits();
        let mut wide = u128::from(self.value) << top | u128::from(source) << (top - bits);
        if self.size == 2 {
            wide |= u128::from(refill) << (top - 2 * bits);
        }
        let case = self.double_case(Case::Shld, Case::ShldWhole, Case::ShldOut);
        self.went_left(
            case,
            (wide << self.count >> top) as u64,
            wide << (self.count - 1) >> 127 != 0,
        )
    }

    pub fn shrd(self, source: u64, refill: u64) -> Effect {
        let mut wide = u128::from(source) << self.bits() | u128::from(self.value);
        if self.size == 2 {
            wide |= u128::from(refill) << 32;
        }
        let within = if self.size == 8 {
            Case::ShrdQuad
        } else {
            Case::Shrd
        };
        let case = self.double_case(within, Case::ShrdWhole, Case::ShrdOut);
        self.went_right(
            case,
            (wide >> self.count) as u64,
            wide >> (self.count - 1) & 1 != 0,
            source & 1 != 0,
        )
    }

    fn bits(self) -> u32 {
        8 * self.size as u32
    }

    fn case(self, once: Case, within: Case, beyond: Case) -> Case {
        match self.count {
            1 => once,
            count if count < self.bits() => within,
            _ => beyond,
        }
    }

    fn double_case(self, within: Case, whole: Case, beyond: Case) -> Case {
        if self.count == self.bits() {
            whole
        } else {
            self.case(Case::DoubleOnce, within, beyond)
        }
    }

    /// Rotates left through CF.
    fn through_carry(self, by: u32) -> (Case, u64, bool) {
        let ring = u128::from(self.flags & CF) << self.bits() | u128::from(self.value);
        let ring = rotate_left(ring, by, self.bits() + 1);
        let case = if by == 0 {
            Case::RotateCarryAround
        } else {
            Case::RotateCarry
        };
        (case, ring as u64, ring >> self.bits() != 0)
    }

    fn went_left(self, case: Case, value: u64, carry: bool) -> Effect {
        let first = sign(self.value ^ self.value << 1, self.size);
        self.effect(case, value, carry, first, sign(value, self.size) != carry)
    }

    /// `entered` is the first bit that came in at the top.
    fn went_right(self, case: Case, value: u64, carry: bool, entered: bool) -> Effect {
        let first = sign(self.value, self.size) != entered;
        self.effect(
            case,
            value,
            carry,
            first,
            sign(value ^ value << 1, self.size),
        )
    }

    fn effect(self, case: Case, value: u64, carry: bool, first: bool, last: bool) -> Effect {
        let flags = describe(value, self.size) | flag_if(CF, carry);
        Effect {
            value: value & mask(self.size),
            flags: flags | flag_if(OF, last),
            inner: flags | flag_if(OF, first),
            flipped: sign(self.value ^ value, self.size),
            case: Some(case),
        }
    }

    /// A rotate changes only CF and OF, and by one it leaves nothing undefined.
    fn rotated(self, effect: Effect) -> Effect {
        let flags = effect.flags & (CF | OF) | self.flags & !(CF | OF);
        Effect {
            flags,
            case: effect.case.filter(|_| self.count > 1),
            ..effect
        }
    }
}

fn rotate_left(value: u128, by: u32, bits: u32) -> u128 {
    (value << by | value >> (bits - by)) & ((1 << bits) - 1)
}

/// Runs an instruction whose last operand is the count. `idle` is its quirk for a count of zero.
fn run(step: &mut Step, idle: Quirk, operation: impl Fn(Shift) -> Effect) -> Outcome {
    let value = step.get_for_update(0)?;
    let size = step.size(0);
    match masked_count(step.get(step.insn.op_count() - 1)?, size) {
        0 if step.profile.flags.has(idle) => Ok(()),
        0 => step.set(0, value),
        count => step.take_effect(operation(Shift {
            value,
            size,
            count,
            flags: step.arithmetic_flags(),
        })),
    }
}

fn rotate(step: &mut Step, operation: impl Fn(Shift, Case) -> Effect) -> Outcome {
    let case = match (step.insn.op0_kind(), step.insn.op1_kind()) {
        (_, OpKind::Register) => Case::Rotate,
        (OpKind::Register, _) => Case::RotateRegister,
        _ => Case::RotateMemory,
    };
    run(step, Quirk::IdleRotateKeeps, |shift| operation(shift, case))
}

fn double(step: &mut Step, operation: impl Fn(Shift, u64, u64) -> Effect) -> Outcome {
    let source = step.get(1)?;
    let repeats = step.profile.flags.has(Quirk::DoubleRepeatsSource);
    run(step, Quirk::IdleDoubleKeeps, |shift| {
        operation(shift, source, if repeats { source } else { shift.value })
    })
}
