//! The general-purpose instructions.
//!
//! Whatever leaves a flag undefined is computed by a pure function that returns an [`Effect`]. The
//! handlers apply the profile's rule to it, and the measurement of the host fits a rule to it.

pub(crate) mod arithmetic;
pub(crate) mod bits;
pub(crate) mod bmi;
mod branch;
pub(crate) mod decimal;
mod family;
pub(crate) mod flags;
mod moves;
pub(crate) mod multiply;
mod nop;
pub(crate) mod shift;
mod stack;

pub(crate) use family::family;
use iced_x86::Code;

use super::Handler;

pub(super) fn handler(code: Code) -> Option<Handler> {
    let families = [
        arithmetic::handler,
        bits::handler,
        bmi::handler,
        branch::handler,
        decimal::handler,
        flags::handler,
        moves::handler,
        multiply::handler,
        nop::handler,
        shift::handler,
        stack::handler,
    ];
    families.iter().find_map(|family| family(code))
}
