//! What a trace says before its first event.

use serde::{Deserialize, Serialize};

use crate::ImageId;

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

/// An image in the store, and what it was to the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NamedImage {
    pub name: String,
    pub hash: ImageId,
}

/// All that replay needs besides the events. `trace.capnp` documents each field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub machine: u16,
    pub engine: Engine,
    pub profile: Vec<Setting>,
    pub snapshot: ImageId,
    pub archives: Vec<NamedImage>,
    pub job: Vec<u8>,
    pub digest_key: [u8; 32],
    pub kernel: NamedImage,
    pub memory: u64,
    pub command: Vec<String>,
    pub started: u64,
    pub recorder: String,
}
