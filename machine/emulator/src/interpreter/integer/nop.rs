//! Instructions that do nothing, and those that exist only to be invalid.

use iced_x86::{Code, Mnemonic};
use reprise_pc::cpu::Vendor;

use crate::interpreter::Handler;
use crate::trap::Trap;

pub(super) fn handler(code: Code) -> Option<Handler> {
    use Mnemonic::*;
    Some(match code.mnemonic() {
        _ if prefetches_a_register(code) => |step| match step.profile.vendor {
            Vendor::Intel => Ok(()),
            Vendor::Amd => Err(Trap::InvalidOpcode),
        },
        // The guest cannot turn on CET or MPX, whose encodings are hints until then. MPX's are
        // decoded as reserved NOPs.
        Nop | Reservednop | Pause | Endbr32 | Endbr64 | Rdsspd | Rdsspq | Cldemote => |_| Ok(()),
        Ud0 | Ud1 | Ud2 => |_| Err(Trap::InvalidOpcode),
        _ => return None,
    })
}

/// PREFETCHW's opcode, with no memory operand.
fn prefetches_a_register(code: Code) -> bool {
    use Code::{Reservednop_rm16_r16_0F0D, Reservednop_rm32_r32_0F0D, Reservednop_rm64_r64_0F0D};
    matches!(
        code,
        Reservednop_rm16_r16_0F0D | Reservednop_rm32_r32_0F0D | Reservednop_rm64_r64_0F0D
    )
}
