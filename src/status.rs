//! Exit statuses. Of several, the command returns the largest.

use std::process::ExitCode;

use reprise_event::{Coverage, Outcome};
use reprise_replayer::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Status(pub u8);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const ALERT: Self = Self(1);
    pub const BAD_INPUT: Self = Self(2);
    pub const NOT_REPLAYED: Self = Self(3);
    pub const TIMED_OUT: Self = Self(124);
    pub const RECORD_ERROR: Self = Self(125);
    /// As a shell reports SIGINT and SIGPIPE.
    pub const INTERRUPTED: Self = Self(130);
    pub const OUTPUT_CLOSED: Self = Self(141);
}

impl From<&Report> for Status {
    fn from(report: &Report) -> Self {
        if report.is_verified() {
            Self::SUCCESS
        } else {
            Self::NOT_REPLAYED
        }
    }
}

impl From<&Outcome> for Status {
    fn from(outcome: &Outcome) -> Self {
        match outcome.coverage {
            Coverage::Full | Coverage::Unchecked if outcome.has_alert => Self::ALERT,
            Coverage::Full => Self::SUCCESS,
            Coverage::Unreadable => Self::BAD_INPUT,
            Coverage::Unchecked | Coverage::OverBudget | Coverage::Diverged => Self::NOT_REPLAYED,
        }
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        status.0.into()
    }
}
