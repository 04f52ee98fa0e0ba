//! What benign connections are like: the file, and learning it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use reprise_pass::network::Connection;
use reprise_pass::{Finding, limit};
use serde::{Deserialize, Serialize};

use crate::intrusion::details::Sample;
use crate::intrusion::spelling::{Key, folder_of};
use crate::intrusion::traits::Trait;

const VERSION: u32 = 2;
const FILE_MIB: u64 = 256;
limit!(
    static WORDS = "baseline-words",
    100_000,
    "distinct values of one trait in one service",
    "`model baseline` drops further values, which will later count as new",
);
limit!(
    static SERVICES = "baseline-services",
    10_000,
    "services in a baseline",
    "`model baseline` writes no baseline",
);

/// The traits of benign connections, counted for each service.
#[derive(Serialize, Deserialize)]
pub struct Baseline {
    version: u32,
    /// Version 1 has none, and holds its words as they were.
    key: Option<Key>,
    pub(super) services: BTreeMap<String, Service>,
    /// The words of work that counted for no session.
    #[serde(default)]
    pub(super) stray: Words,
    #[serde(skip)]
    whole: OnceLock<Service>,
}

pub(super) type Words = BTreeMap<Trait, Vocabulary>;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Service {
    pub connections: u64,
    pub words: Words,
    /// How many connections had each size of an amount, in steps of a quarter of an octave.
    pub amounts: BTreeMap<Trait, BTreeMap<u32, u64>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Vocabulary {
    /// How many connections had each.
    counts: BTreeMap<String, u64>,
    unkept: u64,
    /// How often words came that have each count.
    #[serde(skip)]
    spectrum: OnceLock<BTreeMap<u64, f64>>,
    /// For files: how many in each folder came only once.
    #[serde(skip)]
    lone_files: OnceLock<BTreeMap<String, f64>>,
}

pub(super) fn service(connection: &Connection) -> String {
    let way = if connection.is_outward { "to " } else { "" };
    format!(
        "{way}{} port {}",
        connection.protocol.name(),
        connection.ends[1].port()
    )
}

pub(super) fn size(amount: u64) -> u32 {
    (4.0 * (amount as f64 + 1.0).log2()) as u32
}

impl Baseline {
    /// One that has learned nothing. It fails if the host gives no random bytes for its key.
    pub fn new() -> std::io::Result<Self> {
        Ok(Self {
            version: VERSION,
            key: Some(Key::random()?),
            services: BTreeMap::new(),
            stray: Words::new(),
            whole: OnceLock::new(),
        })
    }

    pub(crate) fn read(path: &str) -> Result<Arc<Self>, String> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        let text = reprise_base::text(path, FILE_MIB).map_err(|error| error.to_string())?;
        let foreign = |why: &dyn std::fmt::Display| {
            format!("it is not a baseline from `reprise model baseline`: {why}")
        };
        let Head { version } = serde_json::from_str(&text).map_err(|error| foreign(&error))?;
        if !(1..=VERSION).contains(&version) {
            return Err(format!("it has version {version}; upgrade Reprise"));
        }
        let baseline: Self = serde_json::from_str(&text).map_err(|error| foreign(&error))?;
        if baseline.key.is_some() == baseline.is_version_1() {
            return Err(foreign(&"its `key` does not match its `version`"));
        }
        Ok(baseline.into())
    }

    /// Such a baseline was learned from the opening of each connection alone, and from the calls of
    /// only those threads that used the connection, and of their children.
    pub(super) fn is_version_1(&self) -> bool {
        self.version == 1
    }

    /// What stands for a word in this baseline.
    pub(super) fn spell(&self, of: Trait, word: &str) -> String {
        self.key
            .map_or_else(|| word.into(), |key| key.spell(of, word))
    }

    /// Takes any finding of the pass, when that has been given no baseline.
    pub fn learn(&mut self, mut finding: Finding) -> Result<(), String> {
        let mut field = |name| finding.details.remove(name).unwrap_or_default();
        let Ok(Sample { words, amounts }) = Sample::deserialize(field("traits")) else {
            return Ok(());
        };
        let name = String::deserialize(field("service")).ok();
        let known = name.as_ref().and_then(|name| self.services.get(name));
        let mut spelled = Vec::new();
        for (&of, words) in &words {
            let counted = words.iter().filter(|word| self.is_counted(known, of, word));
            spelled.extend(counted.map(|word| (of, self.spell(of, word))));
        }
        spelled.sort();
        spelled.dedup();
        let vocabularies = match name {
            Some(name) => &mut self.count_connection(name, amounts)?.words,
            None => &mut self.stray,
        };
        for (of, word) in spelled {
            vocabularies.entry(of).or_default().add(word);
        }
        Ok(())
    }

    fn count_connection(
        &mut self,
        name: String,
        amounts: BTreeMap<Trait, u64>,
    ) -> Result<&mut Service, String> {
        if !self.services.contains_key(&name) {
            SERVICES
                .check(self.services.len() + 1)
                .map_err(|exceeded| exceeded.to_string())?;
        }
        let service = self.services.entry(name).or_default();
        service.connections += 1;
        for (of, amount) in amounts {
            let sizes = service.amounts.entry(of).or_default();
            *sizes.entry(size(amount)).or_default() += 1;
        }
        Ok(service)
    }

    /// A command that is new cannot help being a new habit too.
    pub(super) fn is_counted(&self, service: Option<&Service>, of: Trait, word: &str) -> bool {
        let command = word.split(' ').next().unwrap_or_default();
        let commands = service.and_then(|it| it.words.get(&Trait::Command));
        of != Trait::Habit
            || commands.is_some_and(|it| it.count(&self.spell(Trait::Command, command)) > 0)
    }

    /// Each service, with how many connections it has learned from.
    pub fn services(&self) -> impl Iterator<Item = (&str, u64)> {
        self.services
            .iter()
            .map(|(name, service)| (name.as_str(), service.connections))
    }

    /// The words of all work together, as if it had been for one service.
    pub(super) fn whole(&self) -> &Service {
        self.whole.get_or_init(|| {
            let mut whole = Service::default();
            for service in self.services.values() {
                whole.connections = whole.connections.saturating_add(service.connections);
            }
            let all = self
                .services
                .values()
                .map(|it| &it.words)
                .chain([&self.stray]);
            for (&of, part) in all.flatten() {
                let sum = whole.words.entry(of).or_default();
                sum.unkept = sum.unkept.saturating_add(part.unkept);
                for (word, &count) in &part.counts {
                    let total = sum.counts.entry(word.clone()).or_default();
                    *total = total.saturating_add(count);
                }
            }
            whole
        })
    }
}

impl Vocabulary {
    fn add(&mut self, word: String) {
        if self.counts.contains_key(&word) || WORDS.allows(self.counts.len() + 1) {
            *self.counts.entry(word).or_default() += 1;
        } else {
            self.unkept += 1;
        }
    }

    pub fn count(&self, word: &str) -> u64 {
        self.counts.get(word).copied().unwrap_or(0)
    }

    /// How often a benign connection would have had a word that the others had at most so often.
    pub fn as_rare_as(&self, count: u64) -> f64 {
        let spectrum = self.spectrum.get_or_init(|| {
            let mut spectrum = BTreeMap::from([(1, self.unkept as f64)]);
            self.counts
                .values()
                .for_each(|&count| *spectrum.entry(count).or_default() += count as f64);
            spectrum
        });
        spectrum
            .range(..=count.saturating_add(1))
            .map(|(_, times)| times)
            .sum()
    }

    /// How often a benign connection would have had a new file in the folder of this one. It is
    /// `None` if no file was in that folder.
    pub fn new_files_beside(&self, file: &str) -> Option<f64> {
        let folders = self.lone_files.get_or_init(|| {
            let mut folders = BTreeMap::<String, f64>::new();
            for (file, &count) in &self.counts {
                *folders.entry(folder_of(file).into()).or_default() += f64::from(count == 1);
            }
            folders
        });
        Some(folders.get(folder_of(file))? + self.unkept as f64)
    }
}
