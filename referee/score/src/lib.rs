//! The referee's arithmetic: the scores of both Cyber Grand Challenge events, the ranking of their
//! challenges, and the 1998 evaluation of intrusion detectors.
//!
//! Each takes plain files or an event's database. This crate prints nothing and replays nothing.
#![forbid(unsafe_code)]

pub mod authors;
mod availability;
pub mod cfe;
pub mod cqe;
mod grid;
pub mod ids;
mod name;
mod sessions;
mod table;

use std::fmt::Display;
use std::path::Path;

pub use name::{DO_NOTHING, Name, PERFECT, REFERENCE};

/// Why something cannot be scored.
#[derive(Debug, thiserror::Error)]
pub enum ScoreError {
    /// The input is malformed or incomplete. The text says where and how.
    #[error("{0}")]
    Input(String),
    #[error(transparent)]
    Event(#[from] reprise_event::EventError),
}

type Result<T, E = ScoreError> = std::result::Result<T, E>;

fn input_error(path: &Path, why: impl Display) -> ScoreError {
    ScoreError::Input(format!("{}: {why}", path.display()))
}

/// The three factors of one team's score for one challenge. Both events have them.
#[derive(Clone, Copy, Debug)]
pub struct Factors {
    /// From 0 to 1: how well its service still works.
    pub availability: f64,
    /// From 0 to 2: how well its service withstands PoVs.
    pub security: f64,
    /// From 1 to 2: how well its own PoVs work.
    pub evaluation: f64,
}

impl Factors {
    /// The score in the qualifier.
    pub fn score(self) -> f64 {
        self.availability * self.security * self.evaluation
    }

    /// The points in the final. The small addend keeps a whole product from being rounded down.
    pub fn points(self) -> u64 {
        (100.0 * self.score() + 1e-9) as u64
    }
}

/// What the user should know of the evidence.
#[derive(Debug, Default)]
pub struct Remarks {
    /// Claims that the evidence does not support.
    pub unsupported: Vec<String>,
    /// What was assumed, or left out.
    pub notes: Vec<String>,
}

/// The rank that a score has or would have among `all`, which are in falling order. Equal scores
/// share the better rank.
pub fn rank(score: f64, all: &[f64]) -> usize {
    1 + all.partition_point(|other| other - score > TIE)
}

/// Scores that differ by less than this are equal. Equal sums of fractions can differ by rounding.
const TIE: f64 = 1e-9;

/// Sorts from the best score to the worst, and gives each its rank.
pub fn ranking<T>(scores: impl IntoIterator<Item = (T, f64)>) -> Vec<(usize, T, f64)> {
    let scores = Vec::from_iter(scores);
    let mut all = Vec::from_iter(scores.iter().map(|&(_, score)| score));
    all.sort_by(|a, b| b.total_cmp(a));
    let mut ranked = Vec::from_iter(
        scores
            .into_iter()
            .map(|(who, score)| (rank(score, &all), who, score)),
    );
    ranked.sort_by_key(|&(rank, ..)| rank);
    ranked
}

#[cfg(test)]
mod tests {
    #[test]
    fn equal_sums_tie_however_they_were_rounded() {
        let ranked = super::ranking([('a', 0.3), ('b', 0.2), ('c', 0.1 + 0.2), ('d', 1.0)]);
        let places = Vec::from_iter(ranked.into_iter().map(|(rank, who, _)| (rank, who)));
        assert_eq!(places, [(1, 'd'), (2, 'a'), (2, 'c'), (4, 'b')]);
    }
}
