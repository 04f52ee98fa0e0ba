//! Testing, finding and counting bits.

use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};
use reprise_pc::cpu::bits::rflags::{CF, ZF};
use reprise_pc::profile::flags::{Case, Quirk};

use super::flags::{Effect, describe, flag_if};
use crate::interpreter::operands::sign_extend;
use crate::interpreter::{Handler, Step, mask};
use crate::mmu::Access;
use crate::trap::Outcome;

pub(super) fn handler(code: Code) -> Option<Handler> {
    Some(match code.mnemonic() {
        Mnemonic::Bt => |step| test(step, None),
        Mnemonic::Bts => |step| test(step, Some(|word, bit| word | bit)),
        Mnemonic::Btr => |step| test(step, Some(|word, bit| word & !bit)),
        Mnemonic::Btc => |step| test(step, Some(|word, bit| word ^ bit)),
        Mnemonic::Bsf => |step| scan(step, bsf),
        Mnemonic::Bsr => |step| scan(step, bsr),
        Mnemonic::Lzcnt => |step| count(step, lzcnt),
        Mnemonic::Tzcnt => |step| count(step, tzcnt),
        Mnemonic::Popcnt => |step| count(step, popcnt),
        _ => return None,
    })
}

/// The value is the mask of the bit that `index` selects.
pub(crate) fn bt(word: u64, index: u64, size: usize, flags: u64) -> Effect {
    let bit = 1 << (index & (8 * size as u64 - 1));
    Effect::new(
        Case::BitTest,
        bit,
        flags & ZF | flag_if(CF, word & bit != 0),
    )
}

pub(crate) fn bsf(source: u64, size: usize) -> Effect {
    found((source != 0).then(|| source.trailing_zeros()), source, size)
}

pub(crate) fn bsr(source: u64, size: usize) -> Effect {
    found(source.checked_ilog2(), source, size)
}

fn found(index: Option<u32>, source: u64, size: usize) -> Effect {
    let effect = match index.map(u64::from) {
        Some(index) => Effect::new(Case::Scan, index, describe(index, size) & !ZF),
        None => Effect::new(Case::ScanZero, 0, describe(0, size)),
    };
    Effect {
        inner: describe(source, size),
        ..effect
    }
}

pub(crate) fn lzcnt(source: u64, size: usize) -> Effect {
    zeros(
        Case::Lzcnt,
        source.leading_zeros() - (64 - 8 * size as u32),
        size,
    )
}

pub(crate) fn tzcnt(source: u64, size: usize) -> Effect {
    zeros(
        Case::Tzcnt,
        source.trailing_zeros().min(8 * size as u32),
        size,
    )
}

fn zeros(case: Case, count: u32, size: usize) -> Effect {
    Effect::new(
        case,
        count.into(),
        describe(count.into(), size) | flag_if(CF, count as usize == 8 * size),
    )
}

fn popcnt(source: u64, _size: usize) -> Effect {
    Effect::defined(source.count_ones().into(), flag_if(ZF, source == 0))
}

fn count(step: &mut Step, operation: impl Fn(u64, usize) -> Effect) -> Outcome {
    let effect = operation(step.get(1)?, step.size(0));
    step.take_effect(effect)
}

fn scan(step: &mut Step, operation: impl Fn(u64, usize) -> Effect) -> Outcome {
    let source = step.get(1)?;
    let effect = operation(source, step.size(0));
    if source != 0 {
        return step.take_effect(effect);
    }
    if step.profile.flags.has(Quirk::ScanZeroExtends) {
        let old = step.get(0)?;
        step.set(0, old)?;
    }
    step.take_flags(effect);
    Ok(())
}

fn test(step: &mut Step, change: Option<fn(u64, u64) -> u64>) -> Outcome {
    let index = step.get(1)?;
    let size = step.size(0);
    let flags = step.arithmetic_flags();
    if step.insn.op0_kind() == OpKind::Register {
        let word = step.get(0)?;
        let effect = bt(word, index, size, flags);
        step.take_flags(effect);
        return change.map_or(Ok(()), |change| step.set(0, change(word, effect.value)));
    }

    // An index in a register is signed, and reaches beyond the operand.
    let mut at = step.pointer(0);
    if step.insn.op1_kind() == OpKind::Register {
        let distance = sign_extend(index, size) >> 3 & -(size as i64);
        at.offset = at.offset.wrapping_add_signed(distance) & mask(address_size(&step.insn));
    }
    let located = step.locate(
        at,
        size,
        if change.is_some() {
            Access::Write
        } else {
            Access::Read
        },
    )?;
    let mut bytes = [0; 8];
    step.read_located(&located, &mut bytes[..size]);
    let word = u64::from_le_bytes(bytes);
    let effect = bt(word, index, size, flags);
    if let Some(change) = change {
        step.write_located(&located, &change(word, effect.value).to_le_bytes()[..size]);
    }
    step.take_flags(effect);
    Ok(())
}

fn address_size(insn: &Instruction) -> usize {
    match (insn.memory_base(), insn.memory_index()) {
        (Register::None, Register::None) => insn.memory_displ_size() as usize,
        (Register::None, register) | (register, _) => register.size(),
    }
}
