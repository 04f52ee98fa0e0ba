//! Vector operands, and the conditions under which an instruction may touch them.

use bytemuck::Pod;
use iced_x86::{CpuidFeature, Instruction, Mnemonic as M, OpKind};
use reprise_pc::cpu::bits::{cr0, cr4};
use reprise_pc::cpu::{CpuState, Vendor};

use super::lanes::lane;
use crate::interpreter::Step;
use crate::interpreter::memory::Pointer;
use crate::interpreter::x87::status;
use crate::trap::{Outcome, Trap};

/// The sign and exponent that a write of an MMX register leaves in the x87 register beneath.
const MMX_EXPONENT: u128 = 0xffff << 64;

/// What a two-operand instruction computes from.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    /// The destination, as it was.
    pub a: u128,
    pub b: u128,
    /// Meaningless unless the instruction has one.
    pub immediate: u8,
    /// The destination's size in bytes.
    pub width: usize,
}

impl Operands {
    pub fn read(step: &mut Step) -> Outcome<Self> {
        require_unit(step)?;
        let a = get(step, 0)?;
        let b = get(step, 1)?;
        Ok(Self {
            a,
            b,
            immediate: step.insn.immediate8(),
            width: step.size(0),
        })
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
}

/// Runs an instruction that replaces its first operand with a function of both.
pub(super) fn combine(step: &mut Step, operation: impl FnOnce(Operands) -> u128) -> Outcome {
    let operands = Operands::read(step)?;
    set(step, operation(operands))
}

/// Runs an instruction that replaces its first operand, unread, with a function of the second.
pub(super) fn transfer(step: &mut Step, operation: impl FnOnce(u128) -> u128) -> Outcome {
    require_unit(step)?;
    let source = get(step, 1)?;
    set(step, operation(source))
}

/// Raises the faults that come before any operand is read.
pub(super) fn require_unit(step: &Step) -> Outcome {
    let state = &step.core.state;
    if !uses_mmx(&step.insn) {
        return require_sse(state);
    }
    if step.insn.op0_register().is_xmm() || step.insn.op1_register().is_xmm() {
        require_sse(state)?;
    }
    require_mmx(state)
}

pub(super) fn require_sse(state: &CpuState) -> Outcome {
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

/// Reads an operand of any kind, zero-extended.
pub(super) fn get(step: &mut Step, operand: u32) -> Outcome<u128> {
    let register = step.insn.op_register(operand);
    let fpu = &step.core.state.fpu;
    match step.insn.op_kind(operand) {
        OpKind::Register if register.is_xmm() => Ok(fpu.xmm[register.number()]),
        OpKind::Register if register.is_mm() => {
            Ok((fpu.st[status::stack_index(fpu, register.number())] as u64).into())
        }
        OpKind::Memory => {
            let (at, size) = memory(step, operand)?;
            let mut bytes = [0; 16];
            step.read_bytes(at, &mut bytes[..size])?;
            Ok(u128::from_le_bytes(bytes))
        }
        _ => step.get(operand).map(u128::from),
    }
}

/// Completes the instruction by writing as much of `value` as its first operand holds.
pub(super) fn set(step: &mut Step, value: u128) -> Outcome {
    if step.insn.op0_kind() == OpKind::Memory {
        let (at, size) = memory(step, 0)?;
        step.write_bytes(at, &value.to_le_bytes()[..size])?;
    }
    enter_mmx(step);
    let register = step.insn.op0_register();
    let fpu = &mut step.core.state.fpu;
    if register.is_xmm() {
        fpu.xmm[register.number()] = value;
    } else if register.is_mm() {
        fpu.st[register.number()] = MMX_EXPONENT | u128::from(value as u64);
    } else if register.is_gpr() {
        step.set_register(register, value as u64);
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

fn memory(step: &Step, operand: u32) -> Outcome<(Pointer, usize)> {
    let at = step.pointer(operand);
    let size = step.size(operand);
    let tolerant = matches!(
        step.insn.mnemonic(),
        M::Movups
            | M::Movupd
            | M::Movdqu
            | M::Lddqu
            | M::Pcmpestri
            | M::Pcmpestri64
            | M::Pcmpestrm
            | M::Pcmpestrm64
            | M::Pcmpistri
            | M::Pcmpistrm
    );
    // Intel's manual demands alignment of SHA operands too, but Zen does not.
    let is_amd_sha =
        || step.profile.vendor == Vendor::Amd && step.insn.cpuid_features() == [CpuidFeature::SHA];
    if size == 16 && !tolerant && !is_amd_sha() {
        step.require_alignment(at)?;
    }
    Ok((at, size))
}
