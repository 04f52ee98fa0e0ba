//! The notes that a trace needs for its throw to be made again, and reading them back.

use std::io::Read;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use reprise_decree::{Transcript, Verdict};
use reprise_schema::{Note, Trace};
use reprise_store::Store;

use crate::{CgcError, Executable, Setup, Throw};

impl Setup {
    /// The notes that describe this setup. Options that are not in use are left out.
    pub(crate) fn notes(&self) -> Vec<Note> {
        let size = self.challenges.iter().map(|binary| binary.size).sum();
        let numbers = [
            ("size", size),
            ("limit-ms", self.limit.as_millis() as u64),
            ("seed-skip", self.skip.into()),
            ("max-transmit", self.max_transmit.into()),
            ("max-receive", self.max_receive.into()),
        ];
        let used = numbers
            .into_iter()
            .filter(|&(_, value)| value > 0)
            .map(|(name, value)| (name.into(), value.to_string()));
        let seed = Transcript {
            seed: Some(self.seed),
            ..Transcript::default()
        }
        .notes();
        self.metadata
            .iter()
            .cloned()
            .chain(seed)
            .chain(used)
            .collect()
    }
}

impl Throw {
    pub(crate) fn notes(&self) -> Vec<Note> {
        let seeds = [
            ("pov-seed", self.pov_seed),
            ("negotiate-seed", self.negotiation_seed),
        ];
        [("pov".into(), self.file.name.clone())]
            .into_iter()
            .chain(seeds.map(|(name, seed)| (name.into(), seed.to_string())))
            .collect()
    }
}

/// The trace of a throw, with its notes.
pub struct Recorded {
    notes: Vec<Note>,
    trace: Trace,
}

impl Recorded {
    /// Returns `None` if the trace is not of a throw.
    pub fn of(trace: Trace) -> Result<Option<Self>, CgcError> {
        let is_throw = trace
            .header
            .metadata
            .iter()
            .any(|(name, _)| name == "pov-seed");
        Ok(is_throw
            .then(|| trace.notes().map(|notes| Self { notes, trace }))
            .transpose()?)
    }

    /// The value of the last note with this name.
    pub fn note(&self, name: &str) -> Option<&str> {
        self.notes
            .iter()
            .rfind(|(found, _)| found == name)
            .map(|(_, value)| value.as_str())
    }

    /// The verdict that the referee gave when it was recorded.
    pub fn verdict(&self) -> Option<Verdict> {
        Transcript::read(&self.notes).verdict
    }

    fn parsed<T: FromStr>(&self, name: &'static str, default: Option<T>) -> Result<T, CgcError> {
        self.note(name)
            .map_or(default, |text| text.parse().ok())
            .ok_or(CgcError::MissingNote(name))
    }

    /// Makes the same throw with the same seeds, at other binaries and with no IDS. It keeps the
    /// labels, except for `team`.
    pub fn again(
        &self,
        store: &Store,
        challenges: Vec<Executable>,
    ) -> Result<(Setup, Throw), CgcError> {
        let label = |name: &str| Some((name.into(), self.note(name)?.into()));
        let setup = Setup {
            challenges,
            seed: self.parsed("seed", None)?,
            limit: Duration::from_millis(self.parsed("limit-ms", Some(0))?),
            skip: self.parsed("seed-skip", Some(0))?,
            max_transmit: self.parsed("max-transmit", Some(0))?,
            max_receive: self.parsed("max-receive", Some(0))?,
            rules: None,
            metadata: ["round", "challenge", "thrower"]
                .into_iter()
                .filter_map(label)
                .collect(),
        };
        // The last archive holds the PoV.
        let last = self.trace.header.archives.last();
        let image = store.get(last.ok_or(CgcError::MissingNote("pov"))?.hash)?;
        let mut archive = tar::Archive::new(&image[..]);
        let mut contents = Vec::new();
        let read = archive.entries().and_then(|mut all| {
            all.next()
                .transpose()?
                .map(|mut it| it.read_to_end(&mut contents))
                .transpose()
        });
        read.map_err(|_| CgcError::MissingNote("pov"))?;
        let seeds = [
            self.parsed("pov-seed", None)?,
            self.parsed("negotiate-seed", None)?,
        ];
        let path = Path::new(self.note("pov").unwrap_or_default());
        Ok((setup, Throw::new(store, path, &contents, seeds)?))
    }
}
