//! Jumps that never happen. One to an address that is not canonical faults first, and so is not in
//! the trail.

use iced_x86::{Decoder, DecoderOptions, FlowControl, OpKind, Register};
use reprise_introspect::Guest;
use reprise_pc::VirtAddr;
use reprise_pc::cpu::bits::gpr::RSP;
use reprise_replayer::hooks::{Action, Executed};

use crate::engine::State;
use crate::label::Label;
use crate::rules::register;

const GENERAL_PROTECTION: u8 = 13;

/// If the step is such a jump in user code, returns its target and the target's labels.
pub fn jump<L: Label>(
    step: &Executed,
    guest: &Guest,
    state: &State<L>,
) -> Option<(VirtAddr, Vec<L>)> {
    let Action::Exception {
        vector: GENERAL_PROTECTION,
        ..
    } = step.action
    else {
        return None;
    };
    let mut code = [0; 15];
    let length = guest.read_user(step.pc(), &mut code);
    let insn = Decoder::with_ip(
        step.bitness,
        &code[..length],
        step.pc().0,
        DecoderOptions::NONE,
    )
    .decode();
    let value = |of: Register| {
        if of.is_gpr() {
            step.before.gpr[of.full_register().number()]
        } else {
            0
        }
    };
    let slot = match (insn.flow_control(), insn.op0_kind()) {
        (FlowControl::Return, _) => step.before.gpr[RSP],
        (FlowControl::IndirectBranch | FlowControl::IndirectCall, OpKind::Register) => {
            return Some((
                VirtAddr(value(insn.op0_register())),
                state.field(register(insn.op0_register())),
            ));
        }
        (FlowControl::IndirectBranch | FlowControl::IndirectCall, _) => {
            insn.virtual_address(0, 0, |of, _, _| Some(value(of)))?
        }
        _ => return None,
    };
    let addresses =
        (0..u64::from(step.bitness / 8)).map(|offset| guest.physical(VirtAddr(slot) + offset));
    let labels = addresses
        .map(|address| Some(state.shadow.get(address?.0, 1)[0]))
        .collect::<Option<Vec<_>>>()?;
    Some((
        VirtAddr(guest.user_word(VirtAddr(slot), labels.len())),
        labels,
    ))
}
