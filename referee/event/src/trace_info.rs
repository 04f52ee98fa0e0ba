//! What a trace says of itself without being replayed.

use std::time::{Duration, Instant};

use reprise_replayer::Progress;
use reprise_schema::{Entry, Event, Header, ImageId, Kind, Moment, PointKind, Trace, TraceError};

use crate::TraceFiles;

/// A trace that takes longer to read is as long as can be.
const READ_TIMEOUT: Duration = Duration::from_millis(250);

/// What the database stores of a trace, apart from its results.
pub(crate) struct TraceInfo {
    pub hash: ImageId,
    pub bytes: u64,
    /// With the later notes in its metadata.
    pub header: Header,
}

impl TraceInfo {
    pub fn of(trace: &Trace) -> Result<Self, TraceError> {
        // If the trace is damaged, its replay says so.
        let metadata = trace
            .notes()
            .unwrap_or_else(|_| trace.header.metadata.clone());
        Ok(Self {
            hash: trace.hash()?,
            bytes: trace.size(),
            header: Header {
                metadata,
                ..trace.header.clone()
            },
        })
    }

    /// What stands in for them while the trace is being recorded.
    pub fn of_live(header: &Header) -> Self {
        let name = format!(
            "{} {} {:?}",
            run_of(header),
            std::process::id(),
            Instant::now()
        );
        Self {
            hash: ImageId::of(name.as_bytes()),
            bytes: 0,
            header: header.clone(),
        }
    }
}

/// It is the same for all the parts, copies and packs of a recording, since each recording draws a
/// key of its own.
pub fn run_of(header: &Header) -> ImageId {
    ImageId::of(&header.digest_key)
}

/// Where a trace belongs in an event.
#[derive(Clone, Default)]
pub struct TraceLabels {
    pub team: Option<String>,
    pub round: Option<i64>,
    /// The `challenge` label, or else the program's name.
    pub service: Option<String>,
}

impl TraceLabels {
    pub fn of(header: &Header) -> Self {
        let note = |name: &str| {
            let found = header.metadata.iter().rfind(|(known, _)| known == name);
            found.map(|(_, value)| value.as_str())
        };
        let program = header
            .command
            .first()
            .and_then(|program| program.rsplit('/').next());
        Self {
            team: note("team").map(Into::into),
            round: note("round").and_then(|round| round.parse().ok()),
            service: note("challenge").or(program).map(Into::into),
        }
    }
}

/// Where a trace begins and ends, in instructions. KVM counts none, so there it is in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    first: u64,
    last: u64,
    counts_instructions: bool,
}

impl Extent {
    /// It reads all the events. There is none if that takes longer than `timeout`.
    pub fn of(trace: &Trace, timeout: Duration) -> Option<Self> {
        let start = Instant::now();
        let mut extent: Option<Self> = None;
        for entry in trace.entries().map_while(Result::ok) {
            if start.elapsed() > timeout {
                return None;
            }
            if let Entry::Event(Event {
                time,
                kind: Kind::Moment(Moment { place, count, .. }),
            }) = entry
            {
                let counts_instructions = place == PointKind::Retired;
                let last = if counts_instructions { count } else { time };
                extent = Some(Self {
                    first: extent.map_or(last, |extent| extent.first),
                    last,
                    counts_instructions,
                });
            }
        }
        Some(extent.unwrap_or_default())
    }

    fn length(self) -> u64 {
        self.last.saturating_sub(self.first)
    }

    /// How much of it a replay has covered, from 0 to 1.
    pub fn share(self, Progress { at, time }: Progress) -> f64 {
        let reached = if self.counts_instructions { at } else { time };
        (reached.saturating_sub(self.first) as f64 / self.length().max(1) as f64).min(1.0)
    }
}

/// About how many instructions a trace has. On KVM each nanosecond stands for one.
pub fn length(arrival: &TraceFiles) -> u64 {
    let Ok(trace) = arrival.open() else { return 0 };
    Extent::of(&trace, READ_TIMEOUT).map_or(u64::MAX, Extent::length)
}
