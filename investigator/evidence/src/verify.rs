//! Checking that a file is as it was written, without replaying it.

use reprise_schema::{Entry, Link, Tally, Trace, TraceError};

use crate::PublicKey;

/// Why a file fails [`verify`].
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error(transparent)]
    Trace(#[from] TraceError),
    #[error(
        "it is incomplete: its tail is cut off, or its recorder was killed or is still running"
    )]
    Incomplete,
    #[error("it is incomplete: its tail is cut off")]
    Unsealed,
    #[error("it is not signed; `reprise pack --sign` signs a trace")]
    Unsigned,
    #[error("it is signed by another key, {0}")]
    OtherKey(PublicKey),
    #[error("its signature does not match: it was changed after it was signed")]
    Forged,
}

/// What [`verify`] learns of a file that passes.
pub struct Intact {
    /// The last hash of the file's chain, which stands for all of it. The next part of a recording
    /// holds this hash.
    pub link: Link,
    /// The key that signed it, if it is a signed pack.
    pub signer: Option<PublicKey>,
    /// The counts of its events. There is no ending if this is a pack of an incomplete recording.
    pub tally: Tally,
}

/// Checks a file's chain of hashes, that it is complete, and any signature. With a `key`, the file
/// must be signed by that key. Without one, anyone can make a file that passes.
pub fn verify(trace: &Trace, key: Option<PublicKey>) -> Result<Intact, Flaw> {
    let mut entries = trace.entries();
    let mut tally = Tally::default();
    let mut seal = None;
    for entry in &mut entries {
        match entry? {
            Entry::Event(event) => tally.add(&event),
            Entry::Seal(found) => seal = Some(found),
            Entry::Keyframe(_) | Entry::Pages(_) | Entry::Kernel(_) => {}
        }
    }
    let signer = trace
        .header
        .pack
        .and_then(|pack| pack.signer)
        .map(PublicKey);
    match (trace.header.pack, seal) {
        (None, _) if tally.ending.is_none() => return Err(Flaw::Incomplete),
        (None, _) => {}
        (Some(_), None) => return Err(Flaw::Unsealed),
        (Some(_), Some(seal)) => match (signer, seal.signature) {
            (None, None) => {}
            (Some(signer), Some(signature)) if signer.verifies(&seal.link, &signature) => {}
            _ => return Err(Flaw::Forged),
        },
    }
    match (key, signer) {
        (Some(_), None) => Err(Flaw::Unsigned),
        (Some(key), Some(signer)) if key != signer => Err(Flaw::OtherKey(signer)),
        _ => Ok(Intact {
            link: entries.link(),
            signer,
            tally,
        }),
    }
}
