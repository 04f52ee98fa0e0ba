//! What a check can find.

use reprise_pass::Access;
use serde::Deserialize;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, strum::IntoStaticStr,
)]
/// The kind of its finding, which a policy's exceptions name too.
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    StrayReturn,
    StrayCode,
    PageTable,
    Credentials,
    ForbiddenFunction,
    KernelText,
    ReadOnlyData,
    SystemCallTable,
    Idt,
    SystemCallMsr,
    ProtectionOff,
    TaskList,
    HiddenTask,
}

/// More of a bulk store is not shown.
const BYTES_SHOWN: usize = 64;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Violation {
    pub kind: Kind,
    /// What was done, as a sentence that the instruction's name will begin.
    pub description: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Violation {
    pub fn new(kind: Kind, description: impl Into<String>) -> Self {
        Self {
            kind,
            description: description.into(),
            old: None,
            new: None,
        }
    }

    /// Adds the word that was there, and the one that took its place.
    pub fn changing(self, old: impl Into<Option<u64>>, new: u64) -> Self {
        Self {
            old: old.into().map(|old| format!("{old:#x}")),
            new: Some(format!("{new:#x}")),
            ..self
        }
    }

    /// Adds the bytes that a store replaced, and those that it wrote.
    pub fn storing(self, store: &Access) -> Self {
        Self {
            old: store.replaced.as_deref().map(show),
            new: Some(show(&store.data)),
            ..self
        }
    }
}

/// A word shows as a number, and anything longer as its bytes in order.
fn show(bytes: &[u8]) -> String {
    match bytes.len() {
        ..=8 => format!(
            "{:#x}",
            bytes
                .iter()
                .rev()
                .fold(0u64, |word, &byte| word << 8 | u64::from(byte))
        ),
        length => {
            let shown: Vec<_> = bytes
                .iter()
                .take(BYTES_SHOWN)
                .map(|byte| format!("{byte:02x}"))
                .collect();
            shown.join(" ") + if length > BYTES_SHOWN { " ..." } else { "" }
        }
    }
}
