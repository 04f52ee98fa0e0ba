//! Not written yet.

use iced_x86::Code;

use super::Handler;

pub(super) fn handler(_: Code) -> Option<Handler> {
    None
}
