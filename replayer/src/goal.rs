//! Places in a run, as users name them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A place in a run. Both kinds count from its start, also in a later part or a window of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum At {
    /// Instructions retired.
    Count(u64),
    /// Just before the guest's clock passes this.
    Time(Duration),
}

/// Where a replay is to pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    End,
    At(At),
    /// Just after the next digest that the log holds.
    Proof,
}

impl FromStr for At {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(count) = text.trim().replace([',', '_'], "").parse() {
            return Ok(Self::Count(count));
        }
        let time = text
            .trim()
            .parse::<jiff::SignedDuration>()
            .ok()
            .and_then(|time| time.try_into().ok());
        time.map(Self::Time)
            .ok_or("give a count of instructions, or a time with its unit, such as 90s or 1h30m")
    }
}

impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "instruction {count}"),
            Self::Time(time) => write!(f, "{} s", time.as_secs_f64()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_makes_it_a_time() {
        let milliseconds = |count| Ok(At::Time(Duration::from_millis(count)));
        assert_eq!("1,200_000".parse(), Ok(At::Count(1_200_000)));
        assert_eq!(
            ["90s", "1.5m", "1m 30s"].map(str::parse),
            [milliseconds(90_000); 3]
        );
        assert_eq!("250ms".parse(), milliseconds(250));
        assert!(
            ["", "1.5", "-3", "-3s", "s", "9x"]
                .iter()
                .all(|text| text.parse::<At>().is_err())
        );
    }
}
