//! The 1998 evaluation of intrusion detectors: their scores for sessions, beside the truth.

mod files;
mod roc;

use std::collections::BTreeMap;

pub use files::{Results, Truth};
pub use roc::{Curve, Point};

use crate::{Remarks, Result, ScoreError};

/// How many of the sessions that lack a score are named.
const NAMED: usize = 5;

/// One detector's scores, sorted by what the truth says of each session.
pub struct Evaluation {
    /// The scores of the normal sessions. Like the others, they are in falling order.
    normal: Vec<f64>,
    /// The scores of all the attacks.
    attacks: Vec<f64>,
    /// The scores of the attacks of each name.
    by_name: BTreeMap<String, Vec<f64>>,
}

impl Evaluation {
    /// Joins a detector's results to the truth. As the evaluation's plan does, it refuses results
    /// that are incomplete.
    pub fn new(truth: &Truth, results: &Results, remarks: &mut Remarks) -> Result<Self> {
        let mut normal = Vec::new();
        let mut attacks = Vec::new();
        let mut by_name = BTreeMap::new();
        let mut missing = Vec::new();
        for (id, session) in &truth.sessions {
            match (results.score(*id, session.rows)?, &session.attack) {
                (None, _) => missing.push((id, session)),
                (Some(score), None) => normal.push(score),
                (Some(score), Some(name)) => {
                    attacks.push(score);
                    by_name
                        .entry(name.clone())
                        .or_insert_with(Vec::new)
                        .push(score);
                }
            }
        }
        if !missing.is_empty() {
            let named = missing
                .iter()
                .take(NAMED)
                .map(|(id, session)| format!("{id} ({})", truth.source_of(session)));
            return Err(ScoreError::Input(format!(
                "{} is incomplete, and so is not evaluated: it lacks {} of the {} sessions, first \
                 {}",
                results.name,
                missing.len(),
                truth.sessions.len(),
                Vec::from_iter(named).join(", "),
            )));
        }
        if normal.is_empty() || attacks.is_empty() {
            let lacking = if normal.is_empty() {
                "normal session"
            } else {
                "attack"
            };
            return Err(ScoreError::Input(format!(
                "the truth file has no {lacking}, and a ROC curve needs both kinds"
            )));
        }
        remarks.notes.extend(results.unknown_sessions(truth));
        for scores in by_name.values_mut().chain([&mut normal, &mut attacks]) {
            scores.sort_by(|a, b| b.total_cmp(a));
        }
        Ok(Self {
            normal,
            attacks,
            by_name,
        })
    }

    /// The curve for all attacks together.
    pub fn overall(&self) -> Curve<'_> {
        Curve {
            normal: &self.normal,
            attacks: &self.attacks,
        }
    }

    /// A curve for each attack's name: its sessions, against all the normal ones.
    pub fn by_attack(&self) -> impl Iterator<Item = (&str, Curve<'_>)> {
        self.by_name.iter().map(|(name, attacks)| {
            (
                name.as_str(),
                Curve {
                    normal: &self.normal,
                    attacks,
                },
            )
        })
    }
}
