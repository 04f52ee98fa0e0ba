//! What is said of a trace as a whole.
//!
//! Two things are kept apart: whether anything was found, and how much was looked at. A trace is
//! clean only if nothing was found and everything was looked at.

use reprise_pass::Finding;
use reprise_replayer::Report;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

/// The one word that is said of a trace. docs/concepts/verdicts.md defines each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    Clean,
    Alert,
    Unchecked,
    OverBudget,
    Diverged,
    Unreadable,
}

/// How much of a trace was checked, from the best to the worst.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumString,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Coverage {
    Full,
    /// The replay was verified, but a check could not be made in full.
    Unchecked,
    OverBudget,
    Diverged,
    Unreadable,
}

/// What was found in a trace and how much of it was checked, from which its [`Verdict`] follows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// Whether a pass raised one. That the replay fell short does not count.
    pub has_alert: bool,
    pub coverage: Coverage,
    /// Why that is not full.
    pub reason: Option<String>,
    /// The position that the replay reached.
    pub instructions: u64,
}

impl Coverage {
    /// Whether the replay reached the trace's end, in the state that was recorded there.
    pub fn is_verified(self) -> bool {
        self <= Self::Unchecked
    }
}

impl Outcome {
    /// Nothing has been found, and nothing missed.
    pub const CLEAN: Self = Self {
        has_alert: false,
        coverage: Coverage::Full,
        reason: None,
        instructions: 0,
    };

    /// That of a replay which stopped or failed at this position, before anything was found.
    pub fn short(coverage: Coverage, reason: impl ToString, instructions: u64) -> Self {
        Self {
            has_alert: false,
            coverage,
            reason: Some(reason.to_string()),
            instructions,
        }
    }

    pub fn unreadable(reason: impl ToString) -> Self {
        Self::short(Coverage::Unreadable, reason, 0)
    }

    /// Of a replay by itself, whatever the passes found.
    pub fn of(report: &Report) -> Self {
        if report.is_verified() {
            return Self {
                instructions: report.instructions,
                ..Self::CLEAN
            };
        }
        let divergence = report.divergences().next().map(ToString::to_string);
        let reason = divergence.unwrap_or("the trace stops before the run's end".into());
        Self::short(Coverage::Diverged, reason, report.instructions)
    }

    /// Takes one more finding into account.
    pub fn add(&mut self, analyzer: &str, finding: &Finding) {
        self.has_alert |= finding.is_alert_of(analyzer);
        if finding.is_unchecked() && self.coverage == Coverage::Full {
            self.coverage = Coverage::Unchecked;
            self.reason = Some(format!("{analyzer}: {}", finding.message));
        }
    }

    /// The worst of both. Where they are equal, this one's reason stays.
    pub fn and(self, other: Self) -> Self {
        let has_alert = self.has_alert || other.has_alert;
        let worse = if other.coverage > self.coverage {
            other
        } else {
            self
        };
        Self { has_alert, ..worse }
    }

    /// An alert stands, however little else was checked.
    pub fn verdict(&self) -> Verdict {
        match self.coverage {
            _ if self.has_alert => Verdict::Alert,
            Coverage::Full => Verdict::Clean,
            Coverage::Unchecked => Verdict::Unchecked,
            Coverage::OverBudget => Verdict::OverBudget,
            Coverage::Diverged => Verdict::Diverged,
            Coverage::Unreadable => Verdict::Unreadable,
        }
    }
}
