//! Checking that a file is as it was written, without replaying it.

use reprise_schema::{Entry, Link, Tally, Trace, TraceError};

use crate::PublicKey;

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

/// A file with no flaw.
pub struct Sound {
    /// Stands for the whole file. The next part of a recording names it.
    pub link: Link,
    pub signer: Option<PublicKey>,
    /// It has no ending if this is a whole pack of an incomplete recording.
    pub tally: Tally,
}

/// Anyone can make a file that passes without a `key`.
pub fn verify(trace: &Trace, key: Option<PublicKey>) -> Result<Sound, Flaw> {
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
            (Some(signer), Some(signature)) if signer.signed(&seal.link, &signature) => {}
            _ => return Err(Flaw::Forged),
        },
    }
    match (key, signer) {
        (Some(_), None) => Err(Flaw::Unsigned),
        (Some(key), Some(signer)) if key != signer => Err(Flaw::OtherKey(signer)),
        _ => Ok(Sound {
            link: entries.link(),
            signer,
            tally,
        }),
    }
}
