//! The fields of this pass's findings.

use std::collections::{BTreeMap, BTreeSet};

use reprise_pass::{NoDetails, SessionDetails, WithFile, finding_kinds};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::traits::{Trait, Traits};

finding_kinds!("intrusion":
    "session-score" => ScoreDetails,
    "stray-work" => StrayDetails,
    "traits" => SampleDetails,
    "stray-traits" => StraySampleDetails,
    "old-baseline" => NoDetails,
    "unknown-service" => UnknownServiceDetails,
    "unsupported-packet" => NoDetails,
    "results" => WithFile<NoDetails>,
    "cpu-time" => WithFile<CpuTimeDetails>,
);

#[derive(Serialize, JsonSchema)]
pub struct ScoreDetails {
    #[serde(flatten)]
    pub session: SessionDetails,
    /// How unlike benign connections it is.
    pub score: f64,
    /// For an alert, the kind of attack that it is taken for.
    pub attack: Option<String>,
    /// The traits that weigh most, in words.
    pub reasons: Vec<String>,
    /// The position of the request that weighed most, if any request weighed.
    pub request: Option<u64>,
}

/// Of surprising work that counts for no session's score.
#[derive(Serialize, JsonSchema)]
pub struct StrayDetails {
    /// The connection that it was done for, after that one's last packet.
    pub session: Option<u64>,
    /// The position of the request that it was done for.
    pub request: Option<u64>,
    /// That request's client.
    pub client: Option<String>,
    /// Whether it may have been done for a request, but it cannot be told which.
    pub unknown: bool,
    /// How unlike benign work it is.
    pub weight: f64,
    /// The kind of attack that it is taken for.
    pub attack: Option<String>,
    /// The traits that weigh most, in words.
    pub reasons: Vec<String>,
}

/// Of a connection that `model baseline` learns from.
#[derive(Serialize, JsonSchema)]
pub struct SampleDetails {
    #[serde(flatten)]
    pub session: SessionDetails,
    /// The service that it used, such as `TCP port 80`.
    pub service: String,
    /// The words and amounts that were noted of it.
    pub traits: Sample,
}

/// Of work that `model baseline` learns from, and that counts for no session.
#[derive(Serialize, JsonSchema)]
pub struct StraySampleDetails {
    /// The words and amounts that were noted of it.
    pub traits: Sample,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Traits")]
pub struct Sample {
    /// The different words that each trait has had.
    pub words: BTreeMap<Trait, BTreeSet<String>>,
    /// The sum of each trait that is a number.
    pub amounts: BTreeMap<Trait, u64>,
}

impl Sample {
    pub fn of(Traits { words, amounts, .. }: &Traits) -> Self {
        Self {
            words: words
                .iter()
                .map(|(&of, words)| (of, words.keys().cloned().collect()))
                .collect(),
            amounts: amounts.iter().map(|(&of, it)| (of, it.total)).collect(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct UnknownServiceDetails {
    /// The service that the baseline lacks, such as `TCP port 80`.
    pub service: String,
}

#[derive(Serialize, JsonSchema)]
pub struct CpuTimeDetails {
    /// The CPU time that the scores took, with the replay.
    pub seconds: f64,
}
