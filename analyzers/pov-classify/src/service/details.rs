//! The fields of the findings about leaks.

use reprise_pass::{NoDetails, finding_kinds};
use schemars::JsonSchema;
use serde::Serialize;

finding_kinds!("pov-classify":
    "leak" => LeakDetails,
    "possible-leak" => LeakDetails,
    "route" => RouteDetails,
    "flag-unseen" => NoDetails,
    "send-unseen" => NoDetails,
);

#[derive(Serialize, JsonSchema)]
pub struct LeakDetails<'a> {
    /// The name of the place that sent it, if that is known.
    pub symbol: Option<String>,
    /// The protocol and the addresses of the socket that it was sent on.
    pub connection: &'a str,
    /// The flag. One that a file holds is known by its first 256 bytes.
    pub flag: &'a str,
    /// Whether its text was sent as it is.
    pub literal: bool,
    /// How much of it was sent, from 0 to 1.
    pub share: f64,
    /// The processes that it passed through, ending with the sender.
    pub hops: Vec<HopDetails<'a>>,
    /// The true address and port of the client that asked for it.
    pub client: Option<String>,
    /// The number of the connection that it left on.
    pub session: Option<u64>,
    /// The port of the guest that the client came to.
    pub port: Option<u16>,
    /// The program that sent it.
    pub service: Option<&'a str>,
    /// The start of what the client had sent, unless that is encrypted and cannot be read.
    pub request: Option<String>,
    /// Whether `request` is what a proxy passed on, since the client's own text cannot be read.
    pub forwarded: bool,
    /// The time of day, by the recording host's clock.
    pub time: Option<String>,
    /// The seconds since the run began.
    pub seconds: f64,
    /// It is the same for leaks that took the same way.
    pub route: &'a str,
    /// Why it is no alert, if it is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excused: Option<Excuse>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "LeakHop")]
pub struct HopDetails<'a> {
    /// The name of the process.
    pub program: &'a str,
    /// Its ID.
    pub pid: Option<u32>,
    /// The position of the call by which it got the flag, or else passed it on.
    pub at: u64,
    /// The file, pipe or socket that it read the flag from. There is none if it had it already.
    pub from: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Excuse {
    /// The client had sent the flag on the same connection.
    Echo,
    /// It went to an address that `--checker` names.
    Checker,
    /// It took a route that `--benign` or `--benign-route` names.
    Benign,
    /// It stayed in a guest whose clients are outside.
    Local,
}

impl Excuse {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Echo => "the client had sent this flag itself",
            Self::Checker => "the recipient is the checker",
            Self::Benign => "the route is known to be benign",
            Self::Local => "the flag stays inside the guest",
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct RouteDetails<'a> {
    /// The port, the shape of the request, and the programs that passed the flags on.
    pub route: &'a str,
    /// How many flags left by it.
    pub count: u64,
    /// How many of those are alerts.
    pub alerts: u64,
    /// The first hundred addresses that they went to.
    pub clients: Vec<String>,
}
