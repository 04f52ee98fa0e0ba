//! The descriptor tables.

use iced_x86::Mnemonic;
use reprise_pc::VirtAddr;
use reprise_pc::cpu::bits::rflags;
use reprise_pc::cpu::{Segment, Table};

use crate::interpreter::Step;
use crate::trap::{Outcome, Trap};

const IN_LDT: u16 = 4;
const TYPE: u16 = 0x1f;
const LDT: u16 = 2;
const FREE_TSS: u16 = 9;
const BUSY_TSS: u16 = 11;
const CALL_GATE: u16 = 12;

pub(super) fn is_null(selector: u16) -> bool {
    selector < 4
}

/// The #GP that blames a selector.
pub(super) fn refusal(selector: u16) -> Trap {
    Trap::Protection(selector & !3)
}

impl Step<'_> {
    fn descriptor_address(&self, selector: u16, size: u32) -> Outcome<u64> {
        let state = &self.core.state;
        let (base, limit) = match selector & IN_LDT {
            0 => (state.gdt.base, state.gdt.limit.into()),
            _ if state.ldt.has(Segment::PRESENT) => (state.ldt.base, state.ldt.limit),
            _ => return Err(refusal(selector)),
        };
        let offset = u32::from(selector & !7);
        if offset + size - 1 <= limit {
            Ok(base.wrapping_add(offset.into()))
        } else {
            Err(refusal(selector))
        }
    }

    pub(super) fn descriptor(&mut self, selector: u16) -> Outcome<Segment> {
        let descriptor = self.system_load(self.descriptor_address(selector, 8)?, 8)?;
        Ok(Segment::from_descriptor(selector, descriptor))
    }

    /// Sets bits of a descriptor's type, in the table too.
    pub(super) fn mark(&mut self, mut segment: Segment, bits: u16) -> Outcome<Segment> {
        if !segment.has(bits) {
            segment.attributes |= bits;
            let address = self.descriptor_address(segment.selector, 8)?;
            self.system_store(address.wrapping_add(5), &[segment.attributes as u8])?;
        }
        Ok(segment)
    }

    fn table(&mut self) -> &mut Table {
        let state = &mut self.core.state;
        if matches!(self.insn.mnemonic(), Mnemonic::Lgdt | Mnemonic::Sgdt) {
            &mut state.gdt
        } else {
            &mut state.idt
        }
    }
}

pub(super) fn load_table(step: &mut Step) -> Outcome {
    step.require_kernel()?;
    let at = step.pointer(0);
    let limit = step.load(at, 2)? as u16;
    let base = step.load(at.plus(2), step.size(0) - 2)?;
    if !VirtAddr(base).is_canonical() {
        return Err(Trap::Protection(0));
    }
    *step.table() = Table { base, limit };
    Ok(())
}

pub(super) fn store_table(step: &mut Step) -> Outcome {
    let Table { base, limit } = *step.table();
    let bytes = (u128::from(base) << 16 | u128::from(limit)).to_le_bytes();
    step.write_bytes(step.pointer(0), &bytes[..step.size(0)])
}

/// LLDT and LTR.
pub(super) fn load_system_segment(step: &mut Step) -> Outcome {
    step.require_kernel()?;
    let selector = step.get(0)? as u16;
    let wanted = if step.insn.mnemonic() == Mnemonic::Lldt {
        LDT
    } else {
        FREE_TSS
    };
    if is_null(selector) && wanted == LDT {
        step.core.state.ldt = Segment {
            selector,
            ..Segment::default()
        };
        return Ok(());
    }
    let high = step.system_load(step.descriptor_address(selector, 16)?.wrapping_add(8), 4)?;
    let mut segment = step.descriptor(selector)?;
    segment.base |= high << 32;
    if is_null(selector) || selector & IN_LDT != 0 || segment.attributes & TYPE != wanted {
        return Err(refusal(selector));
    }
    if !segment.has(Segment::PRESENT) {
        return Err(Trap::NotPresent(selector & !3));
    }
    match wanted {
        LDT => step.core.state.ldt = segment,
        _ => step.core.state.tr = step.mark(segment, BUSY_TSS)?,
    }
    Ok(())
}

/// LAR, LSL, VERR and VERW, which say in ZF whether the selector would do.
pub(super) fn inspect(step: &mut Step) -> Outcome {
    let selector = step.get(step.insn.op_count() - 1)? as u16;
    let descriptor = match step.descriptor_address(selector, 8) {
        Ok(address) if !is_null(selector) => Some(step.system_load(address, 8)?),
        _ => None,
    };
    let privilege = step.core.state.cpl().max(selector as u8 & 3);
    let answer = descriptor.and_then(|descriptor| {
        let segment = Segment::from_descriptor(selector, descriptor);
        let ordinary = segment.has(Segment::ORDINARY);
        let code = segment.has(Segment::CODE);
        let kind = segment.attributes & TYPE;
        let has_limit = ordinary || [LDT, FREE_TSS, BUSY_TSS].contains(&kind);
        let (suitable, value) = match step.insn.mnemonic() {
            Mnemonic::Lar => (
                has_limit || kind == CALL_GATE,
                descriptor >> 32 & 0x00ff_ff00,
            ),
            Mnemonic::Lsl => (has_limit, segment.limit.into()),
            Mnemonic::Verr => (ordinary && (!code || segment.has(Segment::READ_WRITE)), 0),
            _ => (ordinary && !code && segment.has(Segment::READ_WRITE), 0),
        };
        let conforming = ordinary && code && segment.has(Segment::DOWN_CONFORMING);
        (suitable && (conforming || privilege <= segment.dpl())).then_some(value)
    });
    if let (Some(value), 2) = (answer, step.insn.op_count()) {
        step.set(0, value)?;
    }
    step.core
        .state
        .set_flags(rflags::ZF, if answer.is_some() { rflags::ZF } else { 0 });
    Ok(())
}

/// ARPL.
pub(super) fn adjust_privilege(step: &mut Step) -> Outcome {
    let selector = step.get(0)?;
    let least = step.get(1)? & 3;
    if selector & 3 < least {
        step.set(0, selector & !3 | least)?;
    }
    step.core.state.set_flags(
        rflags::ZF,
        if selector & 3 < least { rflags::ZF } else { 0 },
    );
    Ok(())
}
