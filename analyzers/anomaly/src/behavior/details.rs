//! The fields of this pass's findings.

use reprise_pass::{NoDetails, finding_kinds};
use schemars::JsonSchema;
use serde::Serialize;

finding_kinds!("behavior":
    "deviation" => DeviationDetails,
    "resource" => ResourceDetails,
    "behaved" => BehavedDetails,
    "unchecked" => NoDetails,
);

#[derive(Serialize, JsonSchema)]
pub struct OneDeviation {
    /// The innermost component of the model that was running. For another program, its path.
    pub component: String,
    /// What the model expected instead.
    pub expected: String,
    /// The name of the place where it happened, if that is known.
    pub symbol: Option<String>,
    /// The path of the script or the executable that deviated.
    pub program: String,
    /// What it did, as a model would name that, if it is an event.
    pub event: Option<String>,
    /// Whether the kernel refused it.
    pub refused: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct FurtherDeviation {
    pub at: u64,
    pub pid: u32,
    pub message: String,
    #[serde(flatten)]
    pub deviation: OneDeviation,
}

#[derive(Serialize, JsonSchema)]
pub struct DeviationDetails {
    #[serde(flatten)]
    pub deviation: OneDeviation,
    /// The connection of the request that it was done for.
    pub session: Option<u64>,
    /// That request's position.
    pub request: Option<u64>,
    /// The true address and port of that request's client.
    pub client: Option<String>,
    /// The start of what the client had sent, unless that is encrypted and cannot be read.
    pub text: Option<String>,
    /// Whether it may have been done for a request, but it cannot be told which.
    pub unknown: bool,
    /// The further deviations for that request, or without one, those of the same process.
    pub more: Vec<FurtherDeviation>,
}

#[derive(Serialize, JsonSchema)]
pub struct ResourceDetails<'a> {
    /// The model's name for the file.
    pub resource: &'a str,
    /// Whether the file differs from its good copy.
    pub differs: bool,
    /// The connection and the position of the request that it was used for.
    pub session: Option<u64>,
    pub request: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct BehavedDetails<'a> {
    /// The components that have run to their ends as the model says.
    pub components: Vec<&'a str>,
}
