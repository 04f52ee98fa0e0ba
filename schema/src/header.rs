//! What a trace says before its first event.

use serde::{Deserialize, Serialize};

/// What ran the guest while it was recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Engine {
    Kvm,
    Emu,
}

/// One entry of a CPU profile: the named rule that the recording CPU follows in some matter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    pub name: String,
    pub rule: String,
    /// Measurements, for the few rules that need them.
    pub data: Vec<u8>,
}
