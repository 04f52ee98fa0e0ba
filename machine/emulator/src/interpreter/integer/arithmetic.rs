//! Addition, subtraction and bitwise logic, and the atomic exchanges built on them.

use iced_x86::{Code, Mnemonic, OpKind};
use reprise_pc::cpu::bits::gpr::{RAX, RBX, RCX, RDX};
use reprise_pc::cpu::bits::rflags::{AF, CF, OF, ZF};
use reprise_pc::profile::flags::{Case, Quirk};

use super::flags::{Effect, describe, flag_if, sign};
use crate::interpreter::operands::sign_extend;
use crate::interpreter::{Handler, Step, mask};
use crate::mmu::Access;
use crate::trap::{Outcome, Trap};

pub(super) fn handler(code: Code) -> Option<Handler> {
    Some(match code.mnemonic() {
        Mnemonic::Add => |step| update(step, |a, b, _, size| add(a, b, false, size)),
        Mnemonic::Adc => |step| update(step, add),
        Mnemonic::Sub => |step| update(step, |a, b, _, size| subtract(a, b, false, size)),
        Mnemonic::Sbb => |step| update(step, subtract),
        Mnemonic::And => |step| update(step, |a, b, _, size| logic(a & b, size)),
        Mnemonic::Or => |step| update(step, |a, b, _, size| logic(a | b, size)),
        Mnemonic::Xor => |step| update(step, |a, b, _, size| logic(a ^ b, size)),
        Mnemonic::Cmp => |step| compare(step, |a, b, size| subtract(a, b, false, size)),
        Mnemonic::Test => |step| compare(step, |a, b, size| logic(a & b, size)),
        Mnemonic::Inc => |step| count(step, add),
        Mnemonic::Dec => |step| count(step, subtract),
        Mnemonic::Neg => neg,
        Mnemonic::Not => not,
        Mnemonic::Adcx => |step| add_through(step, CF),
        Mnemonic::Adox => |step| add_through(step, OF),
        Mnemonic::Xadd => xadd,
        Mnemonic::Cmpxchg => cmpxchg,
        Mnemonic::Cmpxchg8b | Mnemonic::Cmpxchg16b => cmpxchg_pair,
        Mnemonic::Bound => bound,
        _ => return None,
    })
}

#[inline]
pub(crate) fn add(a: u64, b: u64, carry: bool, size: usize) -> Effect {
    let sum = a.wrapping_add(b).wrapping_add(carry.into());
    with_carries(sum, a & b | (a | b) & !sum, size)
}

#[inline]
pub(crate) fn subtract(a: u64, b: u64, borrow: bool, size: usize) -> Effect {
    let difference = a.wrapping_sub(b).wrapping_sub(borrow.into());
    with_carries(difference, !a & b | (!a | b) & difference, size)
}

/// `carries` has the carry or borrow out of each bit.
#[inline]
fn with_carries(value: u64, carries: u64, size: usize) -> Effect {
    let flags = flag_if(CF, sign(carries, size))
        | flag_if(OF, sign(carries ^ carries << 1, size))
        | carries << 1 & AF
        | describe(value, size);
    Effect::defined(value & mask(size), flags)
}

#[inline]
pub(crate) fn logic(value: u64, size: usize) -> Effect {
    Effect::new(Case::Logic, value & mask(size), describe(value, size))
}

fn update(step: &mut Step, operation: impl Fn(u64, u64, bool, usize) -> Effect) -> Outcome {
    let a = step.get_for_update(0)?;
    let b = step.get(1)?;
    step.take_effect(operation(a, b, step.core.state.flag(CF), step.size(0)))
}

fn compare(step: &mut Step, operation: impl Fn(u64, u64, usize) -> Effect) -> Outcome {
    let a = step.get(0)?;
    let b = step.get(1)?;
    step.take_flags(operation(a, b, step.size(0)));
    Ok(())
}

/// INC and DEC, which leave CF alone.
fn count(step: &mut Step, operation: impl Fn(u64, u64, bool, usize) -> Effect) -> Outcome {
    let Effect { value, flags, .. } = operation(step.get_for_update(0)?, 1, false, step.size(0));
    step.take_effect(Effect::defined(
        value,
        flags & !CF | step.arithmetic_flags() & CF,
    ))
}

fn neg(step: &mut Step) -> Outcome {
    let value = step.get_for_update(0)?;
    step.take_effect(subtract(0, value, false, step.size(0)))
}

fn not(step: &mut Step) -> Outcome {
    let value = step.get_for_update(0)?;
    step.set(0, !value)
}

/// ADCX and ADOX, which carry through one flag and touch no other.
fn add_through(step: &mut Step, flag: u64) -> Outcome {
    let sum = add(
        step.get(0)?,
        step.get(1)?,
        step.core.state.flag(flag),
        step.size(0),
    );
    step.core
        .state
        .set_flags(flag, flag_if(flag, sum.flags & CF != 0));
    step.set(0, sum.value)
}

fn xadd(step: &mut Step) -> Outcome {
    let old = step.get_for_update(0)?;
    let sum = add(old, step.get(1)?, false, step.size(0));
    // The store goes first, since the source may be part of its address. Of two registers, the
    // destination goes last, since they may be the same.
    if step.insn.op0_kind() == OpKind::Register {
        step.set(1, old)?;
        step.take_effect(sum)
    } else {
        step.take_effect(sum)?;
        step.set(1, old)
    }
}

fn cmpxchg(step: &mut Step) -> Outcome {
    let size = step.size(0);
    let found = step.get_for_update(0)?;
    let expected = step.gpr(RAX, size);
    let new = step.get(1)?;
    if found == expected {
        if step.profile.flags.has(Quirk::ExchangeExtendsAccumulator)
            && step.insn.op0_kind() == OpKind::Register
        {
            step.set_gpr(RAX, size, found);
        }
        step.set(0, new)?;
    } else {
        // Memory is written either way.
        if step.insn.op0_kind() != OpKind::Register
            || step.profile.flags.has(Quirk::FailedExchangeExtends)
        {
            step.set(0, found)?;
        }
        step.set_gpr(RAX, size, found);
    }
    step.take_flags(subtract(expected, found, false, size));
    Ok(())
}

fn cmpxchg_pair(step: &mut Step) -> Outcome {
    let at = step.pointer(0);
    let size = step.size(0);
    if size == 16 {
        step.require_alignment(at, 16)?;
    }
    let located = step.locate(at, size, Access::Write)?;
    let mut bytes = [0; 16];
    step.read_located(&located, &mut bytes[..size]);

    let half = size / 2;
    let pair = |high, low| {
        u128::from(step.gpr(high, half)) << (8 * half) | u128::from(step.gpr(low, half))
    };
    let found = u128::from_le_bytes(bytes);
    let equal = found == pair(RDX, RAX);
    let new = if equal { pair(RCX, RBX) } else { found };
    step.write_located(&located, &new.to_le_bytes()[..size]);
    if !equal {
        step.set_gpr(RAX, half, found as u64);
        step.set_gpr(RDX, half, (found >> (8 * half)) as u64);
    }
    step.core.state.set_flags(ZF, flag_if(ZF, equal));
    Ok(())
}

fn bound(step: &mut Step) -> Outcome {
    let at = step.pointer(1);
    let size = step.size(0);
    let values = [
        step.load(at, size)?,
        step.load(at.plus(size as u64), size)?,
        step.get(0)?,
    ];
    let [low, high, index] = values.map(|value| sign_extend(value, size));
    if (low..=high).contains(&index) {
        Ok(())
    } else {
        Err(Trap::BoundRange)
    }
}
