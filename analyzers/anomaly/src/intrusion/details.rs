//! The fields of this pass's findings.

use reprise_pass::{NoDetails, SessionDetails, WithFile, finding_kinds};
use schemars::JsonSchema;
use serde::Serialize;

use super::traits::Traits;

finding_kinds!("intrusion":
    "session-score" => ScoreDetails,
    "traits" => SampleDetails,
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
}

/// Of a connection that `model baseline` learns from.
#[derive(Serialize, JsonSchema)]
pub struct SampleDetails<'a> {
    #[serde(flatten)]
    pub session: SessionDetails,
    /// The service that it used, such as `TCP port 80`.
    pub service: String,
    /// The words and amounts that were noted of it.
    pub traits: &'a Traits,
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
