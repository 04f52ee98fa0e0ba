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
    pub challenges: Vec<Executable>,
    pub seed: Seed,
    pub limit: Duration,
    /// These three are as in [`Launch`](reprise_decree::Launch).
    pub skip: u32,
    pub max_transmit: u32,
    pub max_receive: u32,
    pub rules: Option<Rules>,
    /// For the trace: its team, round and challenge.
    pub metadata: Vec<Note>,
}

impl Setup {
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
    /// Even one in XML is given to the guest, so that whoever has the trace's images can throw it
    /// again.
    pub file: Executable,
    /// For the PoV's own generator, and for the values that the referee draws.
    pub pov_seed: Seed,
    pub negotiation_seed: Seed,
}

impl Throw {
    /// The seeds are the PoV's and the referee's.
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

pub fn random_seed() -> io::Result<Seed> {
    let mut seed = Seed([0; _]);
    getrandom::fill(&mut seed.0)?;
    Ok(seed)
}
