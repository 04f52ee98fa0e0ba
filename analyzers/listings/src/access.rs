//! Words that the findings of `instructions` and `strings` share.

use reprise_pass::Executed;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AccessKind {
    Read,
    Write,
}

impl AccessKind {
    pub fn of(is_write: bool) -> Self {
        if is_write { Self::Write } else { Self::Read }
    }
}

/// What ran an instruction or touched memory.
#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Actor {
    User,
    Kernel,
    Device,
}

impl Actor {
    pub fn of(step: &Executed) -> Self {
        if step.user { Self::User } else { Self::Kernel }
    }
}
