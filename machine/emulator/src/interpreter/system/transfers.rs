//! Jumps, calls and returns between code segments. Call gates are refused: Linux lets nobody make
//! one.

use iced_x86::{Mnemonic, OpKind};
use reprise_pc::VirtAddr;
use reprise_pc::cpu::Segment;
use reprise_pc::cpu::bits::{gpr, rflags, seg};

use super::descriptors::{is_null, refusal};
use crate::hooks::Hook;
use crate::interpreter::{Step, debug, mask};
use crate::trap::{Outcome, Trap};

impl Step<'_> {
    /// Checks a selector and an offset as the place where code at `cpl` would run.
    pub(super) fn code_segment(&mut self, selector: u16, offset: u64, cpl: u8) -> Outcome<Segment> {
        if is_null(selector) {
            return Err(Trap::Protection(0));
        }
        let segment = self.descriptor(selector)?;
        let fits = if segment.has(Segment::DOWN_CONFORMING) {
            segment.dpl() <= cpl
        } else {
            segment.dpl() == cpl
        };
        if !segment.has(Segment::ORDINARY | Segment::CODE)
            || segment.has(Segment::LONG | Segment::BIG)
            || !fits
        {
            return Err(refusal(selector));
        }
        if !segment.has(Segment::PRESENT) {
            return Err(Trap::NotPresent(selector & !3));
        }
        let reachable = if segment.has(Segment::LONG) {
            VirtAddr(offset).is_canonical()
        } else {
            offset as u32 <= segment.limit
        };
        if !reachable {
            return Err(Trap::Protection(0));
        }
        self.mark(
            Segment {
                selector: selector & !3 | u16::from(cpl),
                ..segment
            },
            Segment::ACCESSED,
        )
    }

    pub(super) fn enter(&mut self, code: Segment, offset: u64) {
        self.core.state.segments[seg::CS] = code;
        self.next_rip = if code.has(Segment::LONG) {
            offset
        } else {
            offset & mask(4)
        };
    }

    fn stack_slot(&mut self, offset: usize, size: usize) -> Outcome<u64> {
        self.load(self.stack(offset as i64), size)
    }

    /// Returns to the offset and selector on top of the stack, in slots of `size` bytes. The frame
    /// is `length` bytes long, not counting the old stack pointer, which it holds if `with_stack`
    /// or if the return is to a lower privilege.
    fn return_far(&mut self, size: usize, length: usize, with_stack: bool) -> Outcome {
        let offset = self.stack_slot(0, size)?;
        let selector = self.stack_slot(size, size)? as u16;
        let from = self.core.state.cpl();
        let to = selector as u8 & 3;
        if to < from {
            return Err(refusal(selector));
        }
        let code = self.code_segment(selector, offset, to)?;
        if with_stack || to > from {
            let pointer = self.stack_slot(length, size)?;
            let selector = self.stack_slot(length + size, size)?;
            self.core.state.segments[seg::SS] =
                self.stack_segment(selector as u16, to, code.has(Segment::LONG))?;
            self.core.state.gpr[gpr::RSP] = pointer;
        } else {
            self.move_stack(length as i64);
        }
        self.enter(code, offset);

        if to > from {
            for index in [seg::ES, seg::DS, seg::FS, seg::GS] {
                let segment = &mut self.core.state.segments[index];
                let conforming = segment.has(Segment::CODE | Segment::DOWN_CONFORMING);
                let is_forbidden =
                    segment.has(Segment::PRESENT) && segment.dpl() < to && !conforming;
                let is_null = (1..=3).contains(&segment.selector);
                if is_forbidden || is_null && self.profile.return_zeroes_null_selectors {
                    *segment = Segment {
                        base: segment.base,
                        ..Segment::default()
                    };
                }
            }
            self.hook = (to == 3).then_some(Hook::ReturnToUser);
        }
        Ok(())
    }
}

/// Far JMP and CALL.
pub(super) fn far_jump(step: &mut Step) -> Outcome {
    let (selector, offset) = match step.insn.op0_kind() {
        OpKind::FarBranch16 => (
            step.insn.far_branch_selector(),
            step.insn.far_branch16().into(),
        ),
        OpKind::FarBranch32 => (
            step.insn.far_branch_selector(),
            step.insn.far_branch32().into(),
        ),
        _ => step.far_pointer(0)?,
    };
    let cpl = step.core.state.cpl();
    if selector as u8 & 3 > cpl {
        return Err(refusal(selector));
    }
    let code = step.code_segment(selector, offset, cpl)?;
    if step.insn.mnemonic() == Mnemonic::Call {
        let size = step.stack_bytes() / 2;
        let frame = u128::from(step.core.state.segments[seg::CS].selector) << (8 * size)
            | u128::from(step.next_rip & mask(size));
        step.write_bytes(
            step.stack(-2 * size as i64),
            &frame.to_le_bytes()[..2 * size],
        )?;
        step.move_stack(-2 * size as i64);
    }
    step.enter(code, offset);
    Ok(())
}

pub(super) fn far_return(step: &mut Step) -> Outcome {
    let released = if step.insn.op_count() == 1 {
        step.insn.immediate16().into()
    } else {
        0
    };
    let length = step.stack_bytes();
    let cpl = step.core.state.cpl();
    step.return_far((length - released) / 2, length, false)?;
    if step.core.state.cpl() != cpl {
        step.move_stack(released as i64);
    }
    Ok(())
}

pub(super) fn interrupt_return(step: &mut Step) -> Outcome {
    if step.core.state.flag(rflags::NT) {
        return Err(Trap::Protection(0));
    }
    let size = match step.insn.mnemonic() {
        Mnemonic::Iretq => 8,
        Mnemonic::Iretd => 4,
        _ => 2,
    };
    // RF matters only to breakpoints. Without any, it is dropped now and not an instruction later.
    let resume = if step.core.state.dr7 & debug::ENABLED == 0 {
        0
    } else {
        rflags::RF
    };
    let flags = step.stack_slot(2 * size, size)?;
    let writable = step.writable_flags() | resume;
    step.return_far(size, 3 * size, step.core.state.bitness() == 64)?;
    step.core.state.set_flags(writable & mask(size), flags);
    Ok(())
}
