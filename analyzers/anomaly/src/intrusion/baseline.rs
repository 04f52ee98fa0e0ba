//! What benign connections are like, and how far from that another is.
//!
//! Each trait adds its surprise, which is the negative logarithm of the chance that a benign
//! connection to the same service has something as rare. That chance is Good and Turing's: a trait
//! that often brings new words will again.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use reprise_pass::network::Connection;
use reprise_pass::{Finding, SessionDetails, Severity, limit};
use serde::{Deserialize, Serialize};

use crate::intrusion::details::SampleDetails;
use crate::intrusion::traits::{Class, Evidence, Trait, Traits};

const VERSION: u32 = 1;
const FILE_MIB: u64 = 256;
limit!(
    static WORDS = "baseline-words",
    100_000,
    "different words of one trait in one service",
    "`model baseline` does not keep the rest, and they will seem new",
);
limit!(
    static SERVICES = "baseline-services",
    10_000,
    "services in a baseline",
    "`model baseline` makes none",
);
/// Most benign connections have something that is merely rare, and it must not add up to what was
/// never seen.
const NEW: f64 = 2.0;
const RARE: f64 = 0.25;
/// A trait that adds this much is given as a reason.
const NOTABLE: f64 = 4.0;

/// The traits of benign connections, counted for each service.
#[derive(Serialize, Deserialize)]
pub struct Baseline {
    version: u32,
    services: BTreeMap<String, Service>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Service {
    connections: u64,
    words: BTreeMap<Trait, Vocabulary>,
    /// How many connections had each size of an amount, in steps of a quarter of an octave.
    amounts: BTreeMap<Trait, BTreeMap<u32, u64>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Vocabulary {
    /// How many connections had each.
    counts: BTreeMap<String, u64>,
    unkept: u64,
    /// How often words came that have each count.
    #[serde(skip)]
    spectrum: OnceLock<BTreeMap<u64, f64>>,
}

pub(crate) struct Verdict {
    pub score: f64,
    pub class: Option<Class>,
    /// The weightiest first.
    pub reasons: Vec<String>,
    /// Its service, if the baseline lacks that, so that none of its traits was weighed.
    pub unknown_service: Option<String>,
}

fn service(connection: &Connection) -> String {
    let way = if connection.is_outward { "to " } else { "" };
    format!(
        "{way}{} port {}",
        connection.protocol.name(),
        connection.ends[1].port()
    )
}

fn size(amount: u64) -> u32 {
    (4.0 * (amount as f64 + 1.0).log2()) as u32
}

fn surprise(like_it: f64, all: f64) -> f64 {
    ((all + 1.0) / (like_it + 1.0)).ln().max(0.0)
}

impl Default for Baseline {
    fn default() -> Self {
        Self {
            version: VERSION,
            services: BTreeMap::new(),
        }
    }
}

impl Baseline {
    pub(crate) fn read(path: &str) -> Result<Arc<Self>, String> {
        let text = reprise_base::text(path, FILE_MIB).map_err(|error| error.to_string())?;
        match serde_json::from_str::<Self>(&text) {
            Ok(baseline) if baseline.version == VERSION => Ok(baseline.into()),
            Ok(Self { version, .. }) => Err(format!("it has version {version}; upgrade Reprise")),
            Err(error) => Err(format!("`reprise model baseline` did not make it: {error}")),
        }
    }

    /// The finding that [`Baseline::learn`] takes.
    pub(crate) fn sample(connection: &Connection, traits: &Traits) -> Finding {
        Finding::of_connection(connection, "traits", Severity::Info, "").with_details(
            SampleDetails {
                session: SessionDetails::of(connection),
                service: service(connection),
                traits,
            },
        )
    }

    /// Takes any finding of the pass, when that has been given no baseline.
    pub fn learn(&mut self, mut finding: Finding) -> Result<(), String> {
        let mut field = |name| finding.details.remove(name).unwrap_or_default();
        let name = String::deserialize(field("service"));
        let (Ok(name), Ok(Traits { words, amounts })) =
            (name, Traits::deserialize(field("traits")))
        else {
            return Ok(());
        };
        if !self.services.contains_key(&name) {
            SERVICES
                .check(self.services.len() + 1)
                .map_err(|exceeded| exceeded.to_string())?;
        }
        let service = self.services.entry(name).or_default();
        service.connections += 1;
        let words = words
            .into_iter()
            .flat_map(|(of, words)| words.into_iter().map(move |word| (of, word)));
        for (of, word) in Vec::from_iter(words.filter(|(of, word)| service.is_counted(*of, word))) {
            let Vocabulary { counts, unkept, .. } = service.words.entry(of).or_default();
            *if counts.contains_key(&word) || WORDS.allows(counts.len() + 1) {
                counts.entry(word).or_default()
            } else {
                unkept
            } += 1;
        }
        for (of, amount) in amounts {
            *service
                .amounts
                .entry(of)
                .or_default()
                .entry(size(amount))
                .or_default() += 1;
        }
        Ok(())
    }

    /// Each service, with how many connections it has learned from.
    pub fn services(&self) -> impl Iterator<Item = (&str, u64)> {
        self.services
            .iter()
            .map(|(name, service)| (name.as_str(), service.connections))
    }

    pub(crate) fn judge(
        &self,
        connection: &Connection,
        traits: &Traits,
        evidence: Evidence,
    ) -> Verdict {
        let mut unknown_service = None;
        let mut parts = match self.services.get(&service(connection)) {
            Some(service) => service.weigh(traits, evidence),
            None if evidence == Evidence::Calls && !traits.amounts.contains_key(&Trait::Calls) => {
                Vec::new()
            }
            None => {
                unknown_service = Some(service(connection));
                let all = self.services().map(|(_, count)| count as f64).sum();
                let lone = self.services().filter(|&(_, count)| count == 1).count() as f64;
                let class = if connection.is_outward {
                    Class::RemoteToLocal
                } else {
                    Class::Probe
                };
                vec![(
                    NEW * surprise(lone, all),
                    class,
                    format!("{} is a new service", service(connection)),
                )]
            }
        };
        parts.sort_by(|a, b| b.0.total_cmp(&a.0));
        let score = parts.iter().fold(0.0, |sum, part| sum + part.0);
        let most = parts.first().map_or(0.0, |part| part.0);
        let class = parts
            .iter()
            .filter(|part| part.0 >= most.min(NOTABLE).max(most / 2.0))
            .map(|part| part.1)
            .min();
        parts.retain(|part| part.0 >= NOTABLE);
        Verdict {
            score,
            class,
            reasons: parts.into_iter().map(|part| part.2).collect(),
            unknown_service,
        }
    }
}

impl Service {
    /// A command that is new cannot help being a new habit too.
    fn is_counted(&self, of: Trait, word: &str) -> bool {
        let command = word.split(' ').next().unwrap_or_default();
        of != Trait::Habit
            || self
                .words
                .get(&Trait::Command)
                .is_some_and(|known| known.counts.contains_key(command))
    }

    /// What each trait adds, what it suggests, and why.
    fn weigh(
        &self,
        Traits { words, amounts }: &Traits,
        evidence: Evidence,
    ) -> Vec<(f64, Class, String)> {
        let all = self.connections as f64;
        let unknown = Vocabulary::default();
        let mut parts = Vec::new();
        for (&of, words) in words.iter().filter(|(of, _)| of.is_in(evidence)) {
            let known = self.words.get(&of).unwrap_or(&unknown);
            let counted = words
                .iter()
                .filter(|word| self.is_counted(of, word))
                .map(|word| (known.counts.get(word).copied().unwrap_or(0), word));
            let Some((count, word)) = counted.min() else {
                continue;
            };
            // The more new words a trait has brought, the less one more means.
            let novelty = RARE + (NEW - RARE) / (1.0 + known.as_rare_as(0) / 10.0);
            let (weight, how) = if count == 0 {
                (novelty, "new")
            } else {
                (RARE, "rare")
            };
            parts.push((
                weight * surprise(known.as_rare_as(count), all),
                of.class(),
                format!("the {of} `{word}` is {how}"),
            ));
        }
        for (&of, &amount) in amounts
            .iter()
            .filter(|&(of, &amount)| of.is_in(evidence) && amount > 0)
        {
            let sizes = || self.amounts.get(&of).into_iter().flatten();
            let as_large = sizes()
                .filter(|it| *it.0 >= size(amount))
                .map(|it| *it.1 as f64)
                .sum();
            let octaves_beyond =
                f64::from(size(amount).saturating_sub(sizes().next_back().map_or(0, |it| *it.0)))
                    / 4.0;
            // At twice the largest, it is as strange as a new word.
            let weight = RARE + (NEW - RARE) * octaves_beyond.min(1.0);
            parts.push((
                weight * surprise(as_large, all) + octaves_beyond,
                of.class(),
                format!("its {of} is {amount}"),
            ));
        }
        parts
    }
}

impl Vocabulary {
    /// How often a benign connection would have had a word that the others had at most so often.
    fn as_rare_as(&self, count: u64) -> f64 {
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
}
