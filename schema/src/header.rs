//! What a trace says before its first event.

use serde::{Deserialize, Serialize};

use crate::{ImageId, Link};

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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedImage {
    pub name: String,
    pub hash: ImageId,
}

/// A disk: its image, and its capacity in bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    pub image: NamedImage,
    /// In bytes. Zeros follow the image.
    pub size: u64,
}

/// Marks a trace that needs no image, and ends with a [`Seal`](crate::Seal).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pack {
    /// An Ed25519 public key.
    pub signer: Option<[u8; 32]>,
}

/// Something that the recorder says of the run: a name and a value. No replay checks it.
pub type Note = (String, String);

/// All that replay needs besides the events. `trace.capnp` documents each field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub machine: u16,
    pub model: Vec<u8>,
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
    /// The first is the root disk.
    pub disks: Vec<Disk>,
    pub pack: Option<Pack>,
    pub kernel_slide: u64,
    pub part: u32,
    pub previous: Option<Link>,
    pub metadata: Vec<Note>,
    /// Whether other hosts could connect to the guest. Earlier recorders did not say.
    pub reachable: Option<bool>,
}

impl Header {
    /// The name of the note that says where the window of a pack begins, if that is after its
    /// trace's start.
    pub const WINDOW_NOTE: &str = "window";

    pub fn is_window(&self) -> bool {
        self.pack.is_some()
            && self
                .metadata
                .iter()
                .any(|(name, _)| name == Self::WINDOW_NOTE)
    }

    /// The images that replay and analysis look for in the store.
    pub fn images(&self) -> Vec<ImageId> {
        let named = self
            .archives
            .iter()
            .chain(self.disks.iter().map(|disk| &disk.image));
        let all = [self.snapshot, self.kernel.hash]
            .into_iter()
            .chain(named.map(|image| image.hash));
        all.filter(|_| self.pack.is_none()).collect()
    }
}
