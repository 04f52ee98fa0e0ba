//! The data and stack segment registers.

use reprise_pc::VirtAddr;
use reprise_pc::cpu::bits::{cr4, seg};
use reprise_pc::cpu::{Segment, Vendor};

use super::descriptors::{is_null, refusal};
use crate::interpreter::Step;
use crate::trap::{Outcome, Trap};

impl Step<'_> {
    /// Checks a selector for SS, as code at `cpl` would use it.
    pub(super) fn stack_segment(&mut self, selector: u16, cpl: u8, long: bool) -> Outcome<Segment> {
        let requested = selector as u8 & 3;
        if is_null(selector) {
            let allowed = long && cpl != 3 && requested == cpl;
            return if allowed {
                Ok(Segment {
                    selector,
                    ..Segment::default()
                })
            } else {
                Err(Trap::Protection(0))
            };
        }
        let segment = self.descriptor(selector)?;
        let writable =
            segment.has(Segment::ORDINARY | Segment::READ_WRITE) && !segment.has(Segment::CODE);
        if !writable || requested != cpl || segment.dpl() != cpl {
            return Err(refusal(selector));
        }
        if !segment.has(Segment::PRESENT) {
            return Err(Trap::Stack(selector & !3));
        }
        self.mark(segment, Segment::ACCESSED)
    }

    fn data_segment(&mut self, index: usize, selector: u16) -> Outcome<Segment> {
        if is_null(selector) {
            let base = if self.profile.null_selector_clears_base {
                0
            } else {
                self.core.state.segments[index].base
            };
            return Ok(Segment {
                selector,
                base,
                ..Segment::default()
            });
        }
        let segment = self.descriptor(selector)?;
        let readable = !segment.has(Segment::CODE) || segment.has(Segment::READ_WRITE);
        let conforming = segment.has(Segment::CODE | Segment::DOWN_CONFORMING);
        let privileged = segment.dpl() < self.core.state.cpl().max(selector as u8 & 3);
        if !segment.has(Segment::ORDINARY) || !readable || privileged && !conforming {
            return Err(refusal(selector));
        }
        if !segment.has(Segment::PRESENT) {
            return Err(Trap::NotPresent(selector & !3));
        }
        self.mark(segment, Segment::ACCESSED)
    }

    fn load_segment(&mut self, index: usize, selector: u16) -> Outcome {
        let state = &self.core.state;
        self.core.state.segments[index] = match index {
            seg::SS => self.stack_segment(selector, state.cpl(), state.bitness() == 64)?,
            _ => self.data_segment(index, selector)?,
        };
        Ok(())
    }

    /// Reads an offset and the selector after it.
    pub(super) fn far_pointer(&mut self, operand: u32) -> Outcome<(u16, u64)> {
        let at = self.pointer(operand);
        let size = self.size(operand) - 2;
        let offset = self.load(at, size)?;
        Ok((self.load(at.plus(size as u64), 2)? as u16, offset))
    }

    fn require_base_instructions(&self) -> Outcome {
        if self.core.state.cr4 & cr4::FSGSBASE != 0 {
            Ok(())
        } else {
            Err(Trap::InvalidOpcode)
        }
    }
}

pub(super) fn move_segment(step: &mut Step) -> Outcome {
    let target = step.insn.op0_register();
    if !target.is_segment_register() {
        return step.set(
            0,
            step.core.state.segments[step.insn.op1_register().number()]
                .selector
                .into(),
        );
    }
    let selector = step.get(1)? as u16;
    step.load_segment(target.number(), selector)?;
    step.core.shadow = target.number() == seg::SS;
    Ok(())
}

pub(super) fn push_segment(step: &mut Step) -> Outcome {
    let selector = step.core.state.segments[step.insn.op0_register().number()].selector;
    let size = step.stack_bytes();
    // In a 32-bit slot, Intel's CPUs write only the selector.
    let written = if size == 4 && step.profile.vendor == Vendor::Intel {
        2
    } else {
        size
    };
    step.store(step.stack(-(size as i64)), written, selector.into())?;
    step.move_stack(-(size as i64));
    Ok(())
}

pub(super) fn pop_segment(step: &mut Step) -> Outcome {
    let index = step.insn.op0_register().number();
    let selector = step.load(step.stack(0), 2)? as u16;
    step.load_segment(index, selector)?;
    step.move_stack(step.stack_bytes() as i64);
    step.core.shadow = index == seg::SS;
    Ok(())
}

pub(super) fn load_far_pointer(step: &mut Step, index: usize) -> Outcome {
    let (selector, offset) = step.far_pointer(1)?;
    step.load_segment(index, selector)?;
    step.set(0, offset)
}

pub(super) fn read_base(step: &mut Step, index: usize) -> Outcome {
    step.require_base_instructions()?;
    step.set(0, step.core.state.segments[index].base)
}

pub(super) fn write_base(step: &mut Step, index: usize) -> Outcome {
    step.require_base_instructions()?;
    let base = step.get(0)?;
    if !VirtAddr(base).is_canonical() {
        return Err(Trap::Protection(0));
    }
    step.core.state.segments[index].base = base;
    Ok(())
}

pub(super) fn swap_gs(step: &mut Step) -> Outcome {
    step.require_kernel()?;
    let state = &mut step.core.state;
    std::mem::swap(&mut state.segments[seg::GS].base, &mut state.kernel_gs_base);
    Ok(())
}
