//! The system half of RFLAGS.

use reprise_pc::cpu::bits::rflags::{AC, ARITHMETIC, DF, ID, IF, IOPL, NT, RF, TF};

use crate::interpreter::{Step, mask};
use crate::trap::{Outcome, Trap};

impl Step<'_> {
    /// The flags that POPF and IRET may change at this privilege level.
    pub(super) fn writable_flags(&self) -> u64 {
        let interrupts = if self.has_io_privilege() { IF } else { 0 };
        let privilege = if self.core.state.cpl() == 0 { IOPL } else { 0 };
        ARITHMETIC | TF | DF | NT | AC | ID | interrupts | privilege
    }
}

pub(super) fn push_flags(step: &mut Step) -> Outcome {
    step.push(step.stack_bytes(), step.core.state.rflags & !RF)
}

pub(super) fn pop_flags(step: &mut Step) -> Outcome {
    let size = step.stack_bytes();
    let flags = step.pop(size)?;
    let writable = step.writable_flags();
    step.core.state.set_flags(writable & mask(size), flags);
    Ok(())
}

pub(super) fn set_interrupt_flag(step: &mut Step, value: u64) -> Outcome {
    if !step.has_io_privilege() {
        return Err(Trap::Protection(0));
    }
    step.core.shadow = value != 0 && !step.core.state.flag(IF);
    step.core.state.set_flags(IF, value);
    Ok(())
}

pub(super) fn set_alignment_flag(step: &mut Step, value: u64) -> Outcome {
    step.require_kernel().map_err(|_| Trap::InvalidOpcode)?;
    step.core.state.set_flags(AC, value);
    Ok(())
}
