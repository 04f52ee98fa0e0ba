//! Instructions that do nothing, and those that exist only to be invalid.

use iced_x86::{Code, Mnemonic};

use crate::interpreter::Handler;
use crate::trap::Trap;

pub(super) fn handler(code: Code) -> Option<Handler> {
    use Mnemonic::*;
    Some(match code.mnemonic() {
        // The guest cannot turn on CET or MPX, whose encodings are hints until then. MPX's are
        // decoded as reserved NOPs.
        Nop | Reservednop | Pause | Endbr32 | Endbr64 | Rdsspd | Rdsspq | Cldemote => |_| Ok(()),
        Ud0 | Ud1 | Ud2 => |_| Err(Trap::InvalidOpcode),
        _ => return None,
    })
}
