//! The fields of the findings that the replay makes, and of those that any pass may make.

use schemars::JsonSchema;
use serde::Serialize;

use crate::{NoDetails, finding_kinds};

finding_kinds!("replay":
    "diverged" => DivergenceDetails,
    "unrecordable" => DivergenceDetails,
    "incomplete" => NoDetails,
    "absent-page" => NoDetails,
);

finding_kinds!("*":
    "limit" => LimitDetails,
    "missing-part" => NoDetails,
    "out-of-scope" => NoDetails,
    "pass-failed" => NoDetails,
    "repeats" => RepeatsDetails,
    "unknown-kernel" => NoDetails,
    "unreadable" => NoDetails,
);

#[derive(Serialize, JsonSchema)]
pub struct DivergenceDetails {
    /// The last position at which the replay was known to match the recording.
    pub last_verified: u64,
    /// The time of the divergence, in seconds since the run began.
    pub seconds: f64,
    /// The position at which the replay went on, if it did.
    pub resumed_at: Option<u64>,
    /// The time at which it went on, in seconds since the run began.
    pub resumed_seconds: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
pub struct LimitDetails {
    /// The name of the limit, as `reprise limits` lists it.
    pub limit: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct RepeatsDetails {
    /// The kind of the finding that was repeated.
    pub of: String,
    /// How many repeats are not listed.
    pub count: u64,
}
