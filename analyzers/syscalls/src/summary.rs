//! Counting calls by name.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use reprise_pass::{Finding, Severity};

use crate::details::SummaryDetails;

/// Calls, and errors among them.
#[derive(Default)]
pub struct Summary(BTreeMap<&'static str, [u64; 2]>);

impl Summary {
    pub fn count(&mut self, name: &'static str, failed: bool) {
        let [calls, errors] = self
            .0
            .entry(if name.is_empty() { "unknown" } else { name })
            .or_default();
        *calls += 1;
        *errors += u64::from(failed);
    }

    /// A row for each name, the most frequent first, and one for the total.
    pub fn rows(self, at: u64) -> impl Iterator<Item = Finding> {
        let mut rows = Vec::from_iter(self.0);
        rows.sort_by_key(|&(_, [calls, _])| Reverse(calls));
        rows.push((
            "total",
            [0, 1].map(|column| rows.iter().map(|(_, row)| row[column]).sum()),
        ));
        rows.into_iter().map(move |(name, [calls, errors])| {
            let message = format!("{name:<24} {calls:>10} calls {errors:>10} errors");
            let finding = Finding::new("summary", Severity::Info, at, message);
            finding.with_details(SummaryDetails {
                name,
                calls,
                errors,
            })
        })
    }
}
