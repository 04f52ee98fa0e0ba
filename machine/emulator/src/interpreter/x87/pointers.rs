//! What the FPU remembers of the last instruction, for an exception handler to find it by.
//!
//! FXSAVE64's layout has no room for the pointers' selectors, so on CPUs that keep them they live
//! in the unused [`Fpu::mxcsr_mask`]: the instruction's in the low half, the operand's in the high.

use reprise_pc::cpu::bits::seg;
use reprise_pc::cpu::{CpuState, Fpu};
use reprise_pc::profile::float::{FloatRules, SavedPointers, Tracked};

use super::status;
use crate::interpreter::memory::Pointer;

const OPCODE: u16 = 0x7ff;

/// Remembers the instruction at RIP, which has just run.
pub(super) fn note(
    state: &mut CpuState,
    rules: &FloatRules,
    opcode: u16,
    operand: Option<Pointer>,
) {
    let trapped = status::pending(&state.fpu) != 0;
    let tracks = |when| when == Tracked::Always || when == Tracked::OnException && trapped;
    let [_, mut data_selector] = selectors(&state.fpu);
    state.fpu.last_instruction = state.rip;
    if tracks(rules.last_opcode) {
        state.fpu.last_opcode = opcode;
    }
    if let Some(at) = operand.filter(|_| tracks(rules.last_operand)) {
        state.fpu.last_operand = at.offset;
        data_selector = state.segments[at.segment].selector;
    }
    set_selectors(
        &mut state.fpu,
        rules,
        [state.segments[seg::CS].selector, data_selector],
    );
}

/// Whether FXSAVE would show the pointers and the opcode.
pub fn are_saved(fpu: &Fpu, rules: &FloatRules) -> bool {
    match rules.saved_pointers {
        SavedPointers::Always => true,
        SavedPointers::ZeroUnlessPending | SavedPointers::SkippedUnlessPending => {
            status::pending(fpu) != 0
        }
        SavedPointers::Zero => false,
    }
}

/// The pointers to the instruction and its operand, each a 32-bit offset with a selector above it.
pub fn far(fpu: &Fpu) -> [u64; 2] {
    let join = |offset: u64, selector| u64::from(offset as u32) | u64::from(selector) << 32;
    let [code, data] = selectors(fpu);
    [
        join(fpu.last_instruction, code),
        join(fpu.last_operand, data),
    ]
}

/// Loads pointers in the form that [`far`] returns.
pub fn load_far(fpu: &mut Fpu, rules: &FloatRules, pointers: [u64; 2], opcode: u16) {
    let offsets = pointers.map(|pointer| (pointer as u32).into());
    load(
        fpu,
        rules,
        offsets,
        pointers.map(|pointer| (pointer >> 32) as u16),
        opcode,
    );
}

/// Loads 64-bit pointers, which have no selectors.
pub fn load_flat(fpu: &mut Fpu, rules: &FloatRules, pointers: [u64; 2], opcode: u16) {
    load(fpu, rules, pointers, [0, 0], opcode);
}

fn load(fpu: &mut Fpu, rules: &FloatRules, offsets: [u64; 2], selectors: [u16; 2], opcode: u16) {
    if rules.saved_pointers != SavedPointers::Zero {
        fpu.last_instruction = rules.pointer_widths[0].keep(offsets[0]);
        fpu.last_operand = rules.pointer_widths[1].keep(offsets[1]);
        fpu.last_opcode = opcode & OPCODE;
        set_selectors(fpu, rules, selectors);
    }
}

fn selectors(fpu: &Fpu) -> [u16; 2] {
    bytemuck::cast(fpu.mxcsr_mask)
}

fn set_selectors(fpu: &mut Fpu, rules: &FloatRules, selectors: [u16; 2]) {
    fpu.mxcsr_mask = if rules.keeps_selectors {
        bytemuck::cast(selectors)
    } else {
        0
    };
}
