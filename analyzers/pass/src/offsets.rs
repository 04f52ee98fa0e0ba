//! Sets of offsets, for people and for programs.

use rangemap::RangeSet;
use serde_json::Value;

const RANGES_SHOWN: usize = 6;

pub fn total(offsets: &RangeSet<u64>) -> u64 {
    offsets.iter().map(|range| range.end - range.start).sum()
}

/// As in `bytes 0-3, 9`.
pub fn text(offsets: &RangeSet<u64>) -> String {
    let each = offsets
        .iter()
        .take(RANGES_SHOWN)
        .map(|range| match range.end - range.start {
            1 => range.start.to_string(),
            _ => format!("{}-{}", range.start, range.end - 1),
        });
    let more = (offsets.len() > RANGES_SHOWN).then(|| "...".into());
    let list = each.chain(more).collect::<Vec<_>>().join(", ");
    format!(
        "{} {list}",
        if total(offsets) == 1 { "byte" } else { "bytes" }
    )
}

/// The first and the last of each run.
pub fn runs(offsets: &RangeSet<u64>) -> Vec<[u64; 2]> {
    Vec::from_iter(offsets.iter().map(|range| [range.start, range.end - 1]))
}

/// The same, as JSON.
pub fn json(offsets: &RangeSet<u64>) -> Value {
    runs(offsets).into()
}
