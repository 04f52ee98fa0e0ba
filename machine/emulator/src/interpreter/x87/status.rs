//! The control and status words: exceptions and the top of the stack.

use reprise_pc::cpu::Fpu;

use crate::trap::{Outcome, Trap};

/// The bits of a slot of [`Fpu::st`] that exist.
pub const REGISTER: u128 = (1 << 80) - 1;

/// The flags in the status word, and their masks in the control word.
pub const EXCEPTIONS: u16 = 0x3f;
pub const DENORMAL: u16 = 1 << 1;
pub const OVERFLOW: u16 = 1 << 3;
pub const UNDERFLOW: u16 = 1 << 4;
pub const INEXACT: u16 = 1 << 5;
/// The condition codes.
pub const C0: u16 = 1 << 8;
pub const C1: u16 = 1 << 9;
pub const C2: u16 = 1 << 10;
pub const C3: u16 = 1 << 14;
const STACK_FAULT: u16 = 1 << 6;
/// The error summary, and its copy in the busy bit.
pub const SUMMARY: u16 = 0x8080;
const TOP_SHIFT: u16 = 11;
const TOP: u16 = 7 << TOP_SHIFT;

pub const CONTROL_WRITABLE: u16 = 0x1f3f;
pub const CONTROL_FIXED: u16 = 0x40;

/// The exceptions that are flagged and not masked.
pub fn pending(fpu: &Fpu) -> u16 {
    fpu.status & !fpu.control & EXCEPTIONS
}

pub fn wait(fpu: &Fpu) -> Outcome {
    if pending(fpu) == 0 {
        Ok(())
    } else {
        Err(Trap::X87)
    }
}

/// Sets both words. The summary cannot be loaded: it follows from the flags and masks.
pub fn load(fpu: &mut Fpu, control: u16, status: u16) {
    fpu.control = control & CONTROL_WRITABLE | CONTROL_FIXED;
    fpu.status = status & !SUMMARY;
    if pending(fpu) != 0 {
        fpu.status |= SUMMARY;
    }
}

pub fn clear_exceptions(fpu: &mut Fpu) {
    fpu.status &= !(EXCEPTIONS | STACK_FAULT | SUMMARY);
}

pub fn top(fpu: &Fpu) -> usize {
    ((fpu.status & TOP) >> TOP_SHIFT).into()
}

/// The bit in the tags of ST(`index`).
fn tag(fpu: &Fpu, index: usize) -> u16 {
    1 << ((top(fpu) + index) % 8)
}

pub fn is_full(fpu: &Fpu, index: usize) -> bool {
    fpu.tags & tag(fpu, index) != 0
}

/// Adds to TOP, and leaves each physical register as it is.
fn rotate(fpu: &mut Fpu, places: usize) {
    fpu.st.rotate_left(places);
    fpu.status = fpu.status & !TOP | (((top(fpu) + places) % 8) as u16) << TOP_SHIFT;
}

pub fn pop(fpu: &mut Fpu) {
    fpu.tags &= !tag(fpu, 0);
    rotate(fpu, 1);
}

/// The stack must have room.
pub fn push(fpu: &mut Fpu, value: u128) {
    rotate(fpu, 7);
    fpu.tags |= tag(fpu, 0);
    fpu.st[0] = value;
}

/// Where a physical register is in [`Fpu::st`].
pub fn stack_index(fpu: &Fpu, physical: usize) -> usize {
    physical.wrapping_sub(top(fpu)) % 8
}

/// Zeroes TOP, and leaves each physical register as it is.
pub fn reset_top(fpu: &mut Fpu) {
    rotate(fpu, 8 - top(fpu));
}
