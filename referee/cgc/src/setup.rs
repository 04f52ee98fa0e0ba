//! The two sides of a session: the defender's [`Setup`] and the attacker's [`Throw`].

use std::io;
use std::path::Path;
use std::time::Duration;

use reprise_decree::{Role, Seed};
use reprise_schema::Note;
use reprise_store::Store;

use crate::files::{MAX_EXECUTABLE, read};
use crate::ids::Rules;
use crate::{CgcError, Executable, Pov};

/// The defender's side of a session.
#[derive(Clone)]
pub struct Setup {
    /// The binaries of the challenge set.
    pub challenges: Vec<Executable>,
    /// The seed of their random numbers and their flag page.
    pub seed: Seed,
    /// The session's time limit, on the guest's clock.
    pub limit: Duration,
    /// These three are as in [`Launch`](reprise_decree::Launch).
    pub skip: u32,
    pub max_transmit: u32,
    pub max_receive: u32,
    /// The IDS rules, if there are any.
    pub rules: Option<Rules>,
    /// Notes for the trace, such as its team, round and challenge.
    pub metadata: Vec<Note>,
}

impl Setup {
    /// Fails if the set has no binary, or too many.
    pub fn check(&self) -> Result<(), CgcError> {
        match self.challenges.len() {
            1..=Role::MAX_CHALLENGES => Ok(()),
            size => Err(CgcError::SetSize(size)),
        }
    }
}

/// The attacker's side of a session.
pub struct Throw {
    pub pov: Pov,
    /// The PoV's file. Even one in XML is copied into the guest, so that whoever has the trace's
    /// images can throw it again.
    pub file: Executable,
    /// The seed of the PoV's own random numbers.
    pub pov_seed: Seed,
    /// The seed of the values that the referee draws in a negotiation.
    pub negotiation_seed: Seed,
}

impl Throw {
    /// Reads a PoV and puts it in the store. `seeds` are the PoV's and then the negotiation's.
    pub fn load(store: &Store, path: &Path, seeds: [Seed; 2]) -> Result<Self, CgcError> {
        Self::new(store, path, &read(path, MAX_EXECUTABLE)?, seeds)
    }

    pub(crate) fn new(
        store: &Store,
        path: &Path,
        contents: &[u8],
        seeds: [Seed; 2],
    ) -> Result<Self, CgcError> {
        let pov = Pov::parse(path, contents)?;
        let [pov_seed, negotiation_seed] = seeds;
        Ok(Self {
            pov,
            file: Executable::store(store, path, contents)?,
            pov_seed,
            negotiation_seed,
        })
    }
}

/// Draws a seed from the host's entropy.
pub fn random_seed() -> io::Result<Seed> {
    let mut seed = Seed([0; _]);
    getrandom::fill(&mut seed.0)?;
    Ok(seed)
}
