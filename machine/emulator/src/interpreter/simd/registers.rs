//! Vector operands, and the conditions under which an instruction may touch them.

use bytemuck::Pod;
use iced_x86::{CpuidFeature, Instruction, Mnemonic as M, OpKind, Register};
use reprise_pc::cpu::bits::{cr0, cr4};
use reprise_pc::cpu::{CpuState, Fpu, Vendor};
use reprise_pc::model::Level;

use super::lanes::{count, lane};
use crate::interpreter::Step;
use crate::interpreter::memory::Pointer;
use crate::interpreter::x87::status;
use crate::trap::{Outcome, Trap};
use crate::{host, vex};

/// The sign and exponent that a write of an MMX register leaves in the x87 register beneath.
const MMX_EXPONENT: u128 = 0xffff << 64;

/// The halves of a YMM register, low first. A narrower operand is zero-extended.
pub(super) type Vector = [u128; 2];

/// What one half of a two-operand instruction computes from.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    /// In SSE, this is the destination as it was.
    pub a: u128,
    pub b: u128,
    /// Meaningless unless the instruction has one.
    pub immediate: u8,
    /// The size of `a` in bytes.
    pub width: usize,
    /// Which half this is.
    pub half: usize,
}

impl Operands {
    pub fn read(step: &mut Step) -> Outcome<[Self; 2]> {
        require_unit(step)?;
        let first = vex::first_source(&step.insn);
        let a = get(step, first)?;
        let b = get_for_halves(step, first + 1)?;
        Ok([0, 1].map(|half| Self {
            a: a[half],
            b: b[half],
            immediate: step.insn.immediate8(),
            width: step.size(first).min(size_of::<u128>()),
            half,
        }))
    }

    /// A lane of `a` and `b` laid end to end, `a` first. Past both, it is zero.
    pub fn joined<T: Pod>(self, index: usize) -> T {
        let lanes = self.width / size_of::<T>();
        lane(
            [self.a, self.b].get(index / lanes).copied().unwrap_or(0),
            index % lanes,
        )
    }

    /// The `index`th field of the immediate, of `bits` bits each.
    pub fn field(self, index: usize, bits: usize) -> usize {
        usize::from(self.immediate) >> (index * bits) & ((1 << bits) - 1)
    }

    /// The field that chooses a lane of `T` for the lane with this index. The upper half has fields
    /// of its own if the immediate has room for them.
    pub fn lane_field<T>(self, index: usize) -> usize {
        let bits = count::<T>().ilog2() as usize;
        self.field((self.half * count::<T>() + index) % (8 / bits), bits)
    }
}

/// Computes each half that the instruction has.
pub(super) fn by_half(insn: &Instruction, compute: impl Fn(usize) -> u128) -> Vector {
    let mut result = [0; 2];
    for (half, slot) in result.iter_mut().enumerate().take(vex::halves(insn)) {
        *slot = compute(half);
    }
    result
}

/// Runs an instruction that sets its first operand to a function of two sources.
pub(super) fn combine(step: &mut Step, operation: impl Fn(Operands) -> u128) -> Outcome {
    let operands = Operands::read(step)?;
    set(step, by_half(&step.insn, |half| operation(operands[half])))
}

/// Runs an instruction that replaces its first operand, unread, with a function of the second.
pub(super) fn transfer(step: &mut Step, operation: impl Fn(u128) -> u128) -> Outcome {
    require_unit(step)?;
    let source = get_for_halves(step, 1)?;
    set(step, by_half(&step.insn, |half| operation(source[half])))
}

/// Raises the faults that come before any operand is read.
pub(super) fn require_unit(step: &Step) -> Outcome {
    let state = &step.core.state;
    if vex::is_vex(&step.insn) {
        return require_avx(state);
    }
    if !uses_mmx(&step.insn) {
        return require_sse(state);
    }
    if step.insn.op0_register().is_xmm() || step.insn.op1_register().is_xmm() {
        require_sse(state)?;
    }
    require_mmx(state)
}

/// Some of AVX runs on the host, so even a forged state cannot enable it where the host lacks it.
fn require_avx(state: &CpuState) -> Outcome {
    if !state.has_avx() || host::level() < Level::V3 {
        Err(Trap::InvalidOpcode)
    } else {
        require_current_task(state)
    }
}

pub(super) fn require_current_task(state: &CpuState) -> Outcome {
    match state.cr0 & cr0::TS {
        0 => Ok(()),
        _ => Err(Trap::NoFpu),
    }
}

fn require_sse(state: &CpuState) -> Outcome {
    if state.cr4 & cr4::OSFXSR == 0 {
        Err(Trap::InvalidOpcode)
    } else {
        require_registers(state)
    }
}

pub(super) fn require_mmx(state: &CpuState) -> Outcome {
    require_registers(state)?;
    status::wait(&state.fpu)
}

fn require_registers(state: &CpuState) -> Outcome {
    match state.cr0 & (cr0::EM | cr0::TS) {
        0 => Ok(()),
        cr0::TS => Err(Trap::NoFpu),
        _ => Err(Trap::InvalidOpcode),
    }
}

/// Reads an operand of any kind.
pub(super) fn get(step: &mut Step, operand: u32) -> Outcome<Vector> {
    let register = step.insn.op_register(operand);
    let fpu = &step.core.state.fpu;
    match step.insn.op_kind(operand) {
        OpKind::Register if register.is_vector_register() => Ok(get_register(fpu, register)),
        OpKind::Register if register.is_mm() => {
            let value = fpu.st[status::stack_index(fpu, register.number())] as u64;
            Ok([value.into(), 0])
        }
        OpKind::Memory => {
            let (at, size) = memory(step, operand)?;
            let mut vector = [0; 2];
            step.read_bytes(at, &mut bytemuck::bytes_of_mut(&mut vector)[..size])?;
            Ok(vector)
        }
        _ => Ok([step.get(operand)?.into(), 0]),
    }
}

/// Reads a source. If the instruction widens it, each half gets the part that it is made from.
fn get_for_halves(step: &mut Step, operand: u32) -> Outcome<Vector> {
    let [low, high] = get(step, operand)?;
    match step.insn.memory_size().size() {
        size @ 1..=16 if vex::halves(&step.insn) == 2 => Ok([low, low >> (4 * size)]),
        _ => Ok([low, high]),
    }
}

pub(super) fn get_register(fpu: &Fpu, register: Register) -> Vector {
    let number = register.number();
    match register.is_ymm() {
        true => [fpu.xmm[number], fpu.upper[number]],
        false => [fpu.xmm[number], 0],
    }
}

/// Only AVX changes a register's upper half.
pub(super) fn set_register(step: &mut Step, number: usize, [low, high]: Vector) {
    let fpu = &mut step.core.state.fpu;
    fpu.xmm[number] = low;
    if vex::is_vex(&step.insn) {
        fpu.upper[number] = high;
    }
}

/// Completes the instruction by writing as much of `value` as its first operand holds.
pub(super) fn set(step: &mut Step, value: Vector) -> Outcome {
    if step.insn.op0_kind() == OpKind::Memory {
        let (at, size) = memory(step, 0)?;
        step.write_bytes(at, &bytemuck::bytes_of(&value)[..size])?;
    }
    enter_mmx(step);
    let register = step.insn.op0_register();
    if register.is_vector_register() {
        set_register(step, register.number(), value);
    } else if register.is_mm() {
        step.core.state.fpu.st[register.number()] = MMX_EXPONENT | u128::from(value[0] as u64);
    } else if register.is_gpr() {
        step.set_register(register, value[0] as u64);
    }
    Ok(())
}

/// An instruction that names an MMX register, even just to read it, fills the x87 stack.
pub(super) fn enter_mmx(step: &mut Step) {
    if uses_mmx(&step.insn) {
        let fpu = &mut step.core.state.fpu;
        status::reset_top(fpu);
        fpu.tags = 0xff;
    }
}

fn uses_mmx(insn: &Instruction) -> bool {
    insn.op0_register().is_mm() || insn.op1_register().is_mm()
}

/// Whether a vector instruction's memory operand must be aligned to its size.
pub(crate) fn demands_alignment(insn: &Instruction) -> bool {
    match insn.mnemonic() {
        M::Vmovaps | M::Vmovapd | M::Vmovdqa => true,
        M::Vmovntps | M::Vmovntpd | M::Vmovntdq | M::Vmovntdqa => true,
        M::Movups | M::Movupd | M::Movdqu | M::Lddqu => false,
        M::Pcmpestri | M::Pcmpestri64 | M::Pcmpistri => false,
        M::Pcmpestrm | M::Pcmpestrm64 | M::Pcmpistrm => false,
        _ => !vex::is_vex(insn) && insn.memory_size().size() == 16,
    }
}

fn memory(step: &Step, operand: u32) -> Outcome<(Pointer, usize)> {
    let at = step.pointer(operand);
    let size = step.size(operand);
    // Intel's manual demands alignment of SHA operands too, but Zen does not.
    let is_amd_sha =
        || step.profile.vendor == Vendor::Amd && step.insn.cpuid_features() == [CpuidFeature::SHA];
    if demands_alignment(&step.insn) && !is_amd_sha() {
        step.require_alignment(at, size)?;
    }
    Ok((at, size))
}
