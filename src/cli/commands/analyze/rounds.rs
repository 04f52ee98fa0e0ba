//! The options that cut time into rounds.

use jiff::Timestamp;
use reprise_event::Rounds;

use crate::units;

#[derive(clap::Args)]
pub struct RoundArgs {
    /// Assign each leak and crash to a round by its time, with rounds of this length, such as 60s
    #[arg(long, value_name = "TIME", value_parser = milliseconds)]
    round_length: Option<i64>,
    /// When round 1 begins, such as 2027-01-03T09:00Z [default: when each recording begins]
    #[arg(long, value_name = "DATE", value_parser = timestamp, requires = "round_length")]
    first_round: Option<Timestamp>,
}

impl RoundArgs {
    pub fn rounds(&self) -> Option<Rounds> {
        self.round_length.map(|length| Rounds {
            length,
            first: self.first_round.map(Timestamp::as_millisecond),
        })
    }
}

fn milliseconds(text: &str) -> Result<i64, &'static str> {
    let length = u32::try_from(units::time(text)?.as_millis()).ok();
    length
        .filter(|&length| length > 0)
        .map(Into::into)
        .ok_or("give a time from a millisecond to 49 days")
}

fn timestamp(text: &str) -> Result<Timestamp, &'static str> {
    text.parse().map_err(
        |_| "give a date, a time and a zone, such as 2027-01-03T09:00Z or 2027-01-03T10:00+01:00",
    )
}
