//! What a trace says of itself without being replayed.

use std::time::{Duration, Instant};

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

/// About how many instructions a trace has. KVM counts none, so there each nanosecond stands for
/// one.
pub fn length(arrival: &TraceFiles) -> u64 {
    let Ok(trace) = arrival.open() else { return 0 };
    let start = Instant::now();
    let mut first = None;
    let mut last = 0;
    for entry in trace.entries().map_while(Result::ok) {
        if start.elapsed() > READ_TIMEOUT {
            return u64::MAX;
        }
        if let Entry::Event(Event {
            time,
            kind: Kind::Moment(Moment { place, count, .. }),
        }) = entry
        {
            last = if place == PointKind::Retired {
                count
            } else {
                time
            };
            first.get_or_insert(last);
        }
    }
    last.saturating_sub(first.unwrap_or(0))
}
