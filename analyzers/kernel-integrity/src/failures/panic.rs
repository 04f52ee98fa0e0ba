//! A panic, with its message as the kernel itself formats it.
//!
//! `panic` soon hands its format to `vscnprintf`, and the message is in that call's buffer when it
//! returns.

use reprise_pass::bits::gpr::RSP;
use reprise_pass::{Finding, Severity, VirtAddr, finding_kinds};
use schemars::JsonSchema;
use serde::Serialize;

use super::{LONGEST_TEXT, text_argument};
use crate::backtrace::{Backtrace, WithStack};
use crate::context::Context;

finding_kinds!("kernel-integrity":
    "panic" => WithStack<PanicReason>,
);

#[derive(Serialize, JsonSchema)]
struct PanicReason<'a> {
    /// The message, as the kernel formatted it.
    reason: &'a str,
}

enum Stage {
    /// The format is on its way to this function.
    Begun {
        formatter: VirtAddr,
        format: u64,
    },
    Formatting {
        returns_to: VirtAddr,
        buffer: VirtAddr,
    },
    Done,
}

pub struct Panic {
    backtrace: Backtrace,
    /// The bare format, until the message has been made.
    reason: String,
    stage: Stage,
}

impl Panic {
    /// At `panic(format, ...)`.
    pub fn begin(context: &Context) -> Self {
        let format = context.guest.argument(0);
        let formatter = context.memory.linux().symbol("vscnprintf");
        Self {
            backtrace: context.backtrace(),
            reason: text_argument(0, context)
                .unwrap_or_else(|_| "its message cannot be read".into()),
            stage: formatter.map_or(Stage::Done, |formatter| Stage::Begun { formatter, format }),
        }
    }

    /// The address at which to call [`Panic::advance`] next, unless the message is complete.
    pub fn awaited(&self) -> Option<VirtAddr> {
        match self.stage {
            Stage::Begun { formatter, .. } => Some(formatter),
            Stage::Formatting { returns_to, .. } => Some(returns_to),
            Stage::Done => None,
        }
    }

    pub fn advance(&mut self, context: &Context) {
        match self.stage {
            Stage::Begun { format, .. } if context.guest.argument(2) == format => {
                let buffer = VirtAddr(context.guest.argument(0));
                let returns_to = context.memory.get(VirtAddr(context.guest.cpu.gpr[RSP]));
                self.stage = returns_to.map_or(Stage::Done, |returns_to| Stage::Formatting {
                    returns_to,
                    buffer,
                });
            }
            Stage::Formatting { buffer, .. } => {
                if let Ok(reason) = context.memory.string(buffer, LONGEST_TEXT) {
                    self.reason = reason;
                }
                self.stage = Stage::Done;
            }
            _ => {}
        }
    }

    pub fn finding(self) -> Finding {
        let reason = self.reason.trim_end();
        let message = format!("the kernel panicked: {reason}");
        self.backtrace
            .finding("panic", Severity::Alert, message)
            .with_details(PanicReason { reason })
    }
}
