//! When a crash came, and whose request the program was working on.

use std::rc::Rc;
use std::time::SystemTime;

use reprise_pass::network::Request;
use reprise_pass::{Guest, shown_text};
use schemars::JsonSchema;
use serde::Serialize;

use crate::service::timestamp;

#[derive(Clone, Debug)]
pub struct Occasion {
    /// In nanoseconds since the run began.
    time: u64,
    time_of_day: Option<SystemTime>,
    /// Requests are followed only when there is a flag to look for.
    pub request: Option<Rc<Request>>,
}

#[derive(Serialize, JsonSchema)]
pub struct OccasionDetails {
    /// The time of day, by the recording host's clock.
    time: Option<String>,
    /// The seconds since the run began.
    seconds: f64,
    /// The true address and port of the client that the program was working for. It is known only
    /// with `--explain`, `--flag` or `--flag-pattern`.
    client: Option<String>,
    /// The port of the guest that the client came to.
    port: Option<u16>,
    /// The start of what the client had sent, unless that is encrypted and cannot be read.
    request: Option<String>,
}

impl Occasion {
    pub fn now(guest: &Guest) -> Self {
        Self {
            time: guest.time(),
            time_of_day: guest.time_of_day(),
            request: None,
        }
    }

    pub fn details(&self) -> OccasionDetails {
        let request = self.request.as_deref();
        OccasionDetails {
            time: self.time_of_day.and_then(timestamp),
            seconds: self.time as f64 / 1e9,
            client: request.map(|request| request.client.to_string()),
            port: request.map(|request| request.server.port()),
            request: request.and_then(shown_text),
        }
    }
}
