//! How far a connection is from benign ones.
//!
//! Each trait adds its surprise, which is the negative logarithm of the chance that a benign
//! connection to the same service has something as rare. That chance is Good and Turing's: a trait
//! that often brings new words will again.

use std::collections::BTreeMap;

use reprise_pass::network::Connection;

use crate::intrusion::baseline::{Baseline, Service, Vocabulary, service, size};
use crate::intrusion::traits::{Amount, Class, Evidence, Origin, Trait, Traits};

/// Most benign connections have something that is merely rare, and it must not add up to what was
/// never seen.
const NEW: f64 = 2.0;
const RARE: f64 = 0.25;
/// A trait that adds this much is given as a reason.
const NOTABLE: f64 = 4.0;

pub struct Verdict {
    pub score: f64,
    pub class: Option<Class>,
    /// The weightiest first.
    pub reasons: Vec<String>,
    /// The request whose traits add most.
    pub request: Origin,
    /// Its service, if the baseline lacks that, so that none of its traits was weighed.
    pub unknown_service: Option<String>,
}

/// What one trait adds, what it suggests, and why.
struct Part {
    weight: f64,
    class: Class,
    reason: String,
    origin: Origin,
    /// Whether no benign connection had that word, or so large an amount.
    is_new: bool,
}

fn surprise(like_it: f64, all: f64) -> f64 {
    ((all + 1.0) / (like_it + 1.0)).ln().max(0.0)
}

/// What a new word adds. The more new words a trait has brought, the less one more means.
fn novelty(brought: f64, all: f64) -> f64 {
    (RARE + (NEW - RARE) / (1.0 + brought / 10.0)) * surprise(brought, all)
}

impl Baseline {
    pub(super) fn judge(
        &self,
        connection: &Connection,
        traits: &Traits,
        evidence: Evidence,
    ) -> Verdict {
        let name = service(connection);
        if let Some(service) = self.services.get(&name) {
            let mut parts = self.weigh_words(service, traits, evidence);
            let amounts = traits
                .amounts
                .iter()
                .filter(|(of, it)| of.is_in(evidence) && it.total > 0);
            parts.extend(amounts.map(|(&of, amount)| weigh_amount(service, of, amount)));
            return Verdict::of(parts);
        }
        if evidence == Evidence::Calls && !traits.amounts.contains_key(&Trait::Calls) {
            return Verdict::of(Vec::new());
        }
        let all = self.services().map(|(_, count)| count as f64).sum();
        let lone = self.services().filter(|&(_, count)| count == 1).count() as f64;
        let part = Part {
            weight: NEW * surprise(lone, all),
            class: if connection.is_outward {
                Class::RemoteToLocal
            } else {
                Class::Probe
            },
            reason: format!("{name} is a new service"),
            origin: traits.amounts.get(&Trait::Sent).and_then(Amount::origin),
            is_new: true,
        };
        Verdict {
            unknown_service: Some(name),
            ..Verdict::of(vec![part])
        }
    }

    /// Work that counts for no session is only a piece, so its amounts say nothing, and it may be
    /// any service's. It is judged by the words that no benign work had.
    pub(super) fn judge_stray(&self, traits: &Traits) -> Verdict {
        let mut parts = self.weigh_words(self.whole(), traits, Evidence::Calls);
        parts.retain(|part| part.is_new);
        Verdict::of(parts)
    }

    /// The weightiest word of each trait.
    fn weigh_words(&self, service: &Service, traits: &Traits, evidence: Evidence) -> Vec<Part> {
        let empty = Vocabulary::default();
        let mut parts = Vec::new();
        for (&of, words) in &traits.words {
            if !of.is_in(evidence) || self.is_version_1() && !of.is_in_version_1() {
                continue;
            }
            let known = service.words.get(&of).unwrap_or(&empty);
            let stray = self.stray.get(&of).unwrap_or(&empty);
            let all = service.connections as f64;
            let weigh = |word: &str| {
                let spelled = self.spell(of, word);
                // Whether work comes before the last packet or after it may be a race.
                match known.count(&spelled).max(stray.count(&spelled)) {
                    // A file in a new folder is that folder's surprise.
                    0 if of == Trait::File => {
                        Some((novelty(known.new_files_beside(&spelled)?, all), true))
                    }
                    _ if of == Trait::File => None,
                    0 => Some((novelty(known.as_rare_as(0), all), true)),
                    count => Some((RARE * surprise(known.as_rare_as(count), all), false)),
                }
            };
            let weightiest = words
                .iter()
                .rev()
                .filter(|(word, _)| self.is_counted(Some(service), of, word))
                .filter_map(|(word, &origin)| Some((weigh(word)?, word, origin)))
                .max_by(|a, b| a.0.0.total_cmp(&b.0.0));
            if let Some(((weight, is_new), word, origin)) = weightiest {
                let how = if is_new { "new" } else { "rare" };
                parts.push(Part {
                    weight,
                    class: of.class(),
                    reason: format!("the {of} `{word}` is {how}"),
                    origin,
                    is_new,
                });
            }
        }
        parts
    }
}

fn weigh_amount(service: &Service, of: Trait, amount: &Amount) -> Part {
    let own = size(amount.total);
    let sizes = || service.amounts.get(&of).into_iter().flatten();
    let as_large = sizes()
        .filter(|it| *it.0 >= own)
        .map(|it| *it.1 as f64)
        .sum();
    let as_small = sizes()
        .filter(|it| *it.0 <= own)
        .map(|it| *it.1 as f64)
        .sum();
    // A probe or a refused request leaves the server unusually little to do.
    let like_it = if of == Trait::Calls {
        f64::min(as_large, as_small)
    } else {
        as_large
    };
    let largest = sizes().next_back().map_or(0, |it| *it.0);
    let octaves_beyond = f64::from(own.saturating_sub(largest)) / 4.0;
    // At twice the largest, it is as strange as a new word.
    let factor = RARE + (NEW - RARE) * octaves_beyond.min(1.0);
    Part {
        weight: factor * surprise(like_it, service.connections as f64) + octaves_beyond,
        class: of.class(),
        reason: format!("the amount `{of}` is {}", amount.total),
        origin: amount.origin(),
        is_new: own > largest,
    }
}

impl Verdict {
    fn of(mut parts: Vec<Part>) -> Self {
        parts.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        // A rare kind of benign request is rare in many traits at once, so each further one says less.
        for (rank, part) in (1..).zip(parts.iter_mut().filter(|part| !part.is_new)) {
            part.weight /= f64::from(rank);
        }
        parts.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        let score = parts.iter().fold(0.0, |sum, part| sum + part.weight);
        let most = parts.first().map_or(0.0, |part| part.weight);
        let class = parts
            .iter()
            .filter(|part| part.weight >= most.min(NOTABLE).max(most / 2.0))
            .map(|part| part.class)
            .min();
        let mut by_request = BTreeMap::<u64, f64>::new();
        for part in parts.iter().filter(|part| part.weight > 0.0) {
            if let Some(request) = part.origin {
                *by_request.entry(request).or_default() += part.weight;
            }
        }
        let request = by_request.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        parts.retain(|part| part.weight >= NOTABLE);
        Self {
            score,
            class,
            reasons: parts.into_iter().map(|part| part.reason).collect(),
            request: request.map(|(at, _)| at),
            unknown_service: None,
        }
    }
}
