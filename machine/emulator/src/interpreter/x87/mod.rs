//! The x87 FPU.
//!
//! Whatever computes runs on the host's own FPU, which gets its 80-bit arithmetic, stack faults and
//! condition codes right by construction. The control instructions and the pointers to the last
//! instruction are emulated, and so are the transcendental functions if the profile says so.

mod conditions;
mod environment;
mod host;
pub(super) mod pointers;
pub(crate) mod status;
#[cfg(test)]
pub(super) mod tests;
mod transcendental;

use conditions::C1Override;
use iced_x86::{Code, CpuidFeature as F, Mnemonic as M, OpKind};
use reprise_pc::cpu::bits::cr0;
use reprise_pc::cpu::{CpuState, Fpu};
use reprise_pc::profile::float::Transcendentals;
pub(crate) use transcendental::is_transcendental;

use super::{Handler, Step};
use crate::mmu::Access;
use crate::trap::{Outcome, Trap};

pub(super) fn handler(code: Code) -> Option<Handler> {
    Some(match code.mnemonic() {
        M::Wait => wait,
        M::Fninit => |s| require_x87(&s.core.state).map(|()| initialize(&mut s.core.state.fpu)),
        M::Fnclex => {
            |s| require_x87(&s.core.state).map(|()| status::clear_exceptions(&mut s.core.state.fpu))
        }
        M::Fnstsw => |s| store_word(s, s.core.state.fpu.status),
        M::Fnstcw => |s| store_word(s, s.core.state.fpu.control),
        M::Fldcw => load_control,
        M::Fnstenv | M::Fnsave => environment::store,
        M::Fldenv | M::Frstor => environment::load,
        // These meant something to the 8087 and the 287.
        M::Fneni | M::Fndisi | M::Fnsetpm => |s| require_x87(&s.core.state),
        M::Fst | M::Fstp | M::Fist | M::Fistp | M::Fisttp | M::Fbstp => {
            |s| compute(s, Access::Write)
        }
        mnemonic if is_transcendental(mnemonic) => |s| match s.profile.float.transcendentals {
            Transcendentals::Portable => transcendental::compute(s),
            Transcendentals::Native(_) => compute(s, Access::Read),
        },
        _ if matches!(code.cpuid_features()[0], F::FPU | F::FPU387) => |s| compute(s, Access::Read),
        _ => return None,
    })
}

pub(super) fn require_x87(state: &CpuState) -> Outcome {
    if state.cr0 & (cr0::EM | cr0::TS) == 0 {
        Ok(())
    } else {
        Err(Trap::NoFpu)
    }
}

/// The checks of an instruction that waits, as all do but those whose names begin with FN.
fn require_ready(state: &CpuState) -> Outcome {
    require_x87(state)?;
    status::wait(&state.fpu)
}

fn wait(step: &mut Step) -> Outcome {
    const SWITCHED: u64 = cr0::MP | cr0::TS;
    let state = &step.core.state;
    if state.cr0 & SWITCHED == SWITCHED {
        Err(Trap::NoFpu)
    } else {
        status::wait(&state.fpu)
    }
}

/// The registers keep their contents, but move as TOP returns to zero.
fn initialize(fpu: &mut Fpu) {
    status::reset_top(fpu);
    *fpu = Fpu {
        st: fpu.st,
        mxcsr: fpu.mxcsr,
        xmm: fpu.xmm,
        upper: fpu.upper,
        ..Fpu::default()
    };
}

fn store_word(step: &mut Step, word: u16) -> Outcome {
    require_x87(&step.core.state)?;
    step.set(0, word.into())
}

fn load_control(step: &mut Step) -> Outcome {
    require_ready(&step.core.state)?;
    let control = step.get(0)? as u16;
    let fpu = &mut step.core.state.fpu;
    status::load(fpu, control, fpu.status);
    Ok(())
}

/// Runs any instruction that is not a control instruction. `access` is what it does to memory.
fn compute(step: &mut Step, access: Access) -> Outcome {
    require_ready(&step.core.state)?;
    let opcode = opcode(&step.bytes);
    let at = step
        .insn
        .op_kinds()
        .position(|kind| kind == OpKind::Memory)
        .map(|i| step.pointer(i as u32));
    let len = step.insn.memory_size().size();
    // Ten bytes take two accesses, and the significand's faults first.
    if let (Some(at), 10) = (at, len) {
        step.locate(at, 8, access)?;
    }
    let located = at.map(|at| step.locate(at, len, access)).transpose()?;
    let mut operand = [0; 16];
    if let (Some(located), Access::Read) = (&located, access) {
        step.read_located(located, &mut operand[..len]);
    }

    let state = &mut step.core.state;
    let c1_override = C1Override::new(step.profile.float.c1, &step.insn, &state.fpu);
    // SAFETY: the decoder knows the opcode, `handler` keeps control instructions away from here,
    // and no exception is pending.
    let flags = unsafe { host::run(opcode, &mut state.fpu, &mut operand, state.rflags) };
    state.set_flags(c1_override.flags, flags);
    c1_override.apply(&mut state.fpu);
    pointers::note(state, &step.profile.float, opcode, at);

    // An unmasked exception withholds the result, unless it merely reports rounding.
    let withheld = status::pending(&state.fpu) & !status::INEXACT != 0;
    if let (Some(located), Access::Write, false) = (&located, access, withheld) {
        step.write_located(located, &operand[..len]);
    }
    Ok(())
}

/// The low three bits of the escape byte, then the ModRM byte. No prefix looks like an escape.
pub(crate) fn opcode(bytes: &[u8]) -> u16 {
    let escape = bytes
        .windows(2)
        .find(|pair| pair[0] & 0xf8 == 0xd8)
        .expect("an x87 instruction has one");
    u16::from_be_bytes([escape[0] & 7, escape[1]])
}
