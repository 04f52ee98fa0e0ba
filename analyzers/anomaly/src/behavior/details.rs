//! The fields of this pass's findings.

use reprise_pass::{NoDetails, finding_kinds};
use schemars::JsonSchema;
use serde::Serialize;

finding_kinds!("behavior":
    "deviation" => DeviationDetails,
    "resource" => ResourceDetails,
    "behaved" => BehavedDetails,
    "unchecked" => NoDetails,
    "deed" => LearnedDetails,
);

#[derive(Serialize, JsonSchema)]
pub struct DeviationDetails<'a> {
    /// The innermost component of the model that was running.
    pub component: &'a str,
    /// What the model expected instead.
    pub expected: String,
    /// The name of the place where it happened, if that is known.
    pub symbol: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct ResourceDetails<'a> {
    /// The model's name for the file.
    pub resource: &'a str,
    /// Whether the file differs from its good copy.
    pub differs: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct BehavedDetails<'a> {
    /// The components that have run to their ends as the model says.
    pub components: Vec<&'a str>,
}

/// Of an action that `model learn` has seen.
#[derive(Serialize, JsonSchema)]
pub struct LearnedDetails {
    /// The path of the program that did it.
    pub program: String,
}
