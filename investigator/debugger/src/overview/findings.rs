//! Choosing the findings that become bookmarks.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use reprise_evidence::Bookmark;
use reprise_pass::{Finding, Severity, VirtAddr, limit};

limit!(
    static FINDINGS = "debug-findings",
    1000,
    "findings that `debug` makes bookmarks of",
    "later findings of the most common kinds get no bookmark",
);

/// The most characters of a finding's message that go into its bookmark.
const NOTE_SHOWN: usize = 500;

/// The order in which findings are dropped, the greatest first. So the first of each kind outlasts
/// any repeat, alerts outlast the rest, and a rare kind outlasts a common one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_repeat: bool,
    is_minor: bool,
    /// How many findings of its kind came before it.
    in_kind: u64,
    /// How many findings of any kind came before it.
    in_run: u64,
}

struct Entry {
    bookmark: Bookmark,
    /// Whether the finding names neither a process nor an instruction.
    is_general: bool,
}

/// The most important findings so far, up to the limit.
#[derive(Default)]
pub(crate) struct FindingSelection {
    kept: BTreeMap<Rank, Entry>,
    /// How many findings there have been of each kind, with alerts counted apart.
    counts: HashMap<(Cow<'static, str>, bool), u64>,
    total: u64,
}

impl FindingSelection {
    pub fn add(&mut self, finding: &Finding) {
        let bookmark = bookmark(finding);
        let count = self
            .counts
            .entry((finding.kind.clone(), bookmark.alert))
            .or_default();
        let rank = Rank {
            is_repeat: *count > 0,
            is_minor: !bookmark.alert,
            in_kind: *count,
            in_run: self.total,
        };
        *count += 1;
        self.total += 1;
        self.kept.insert(
            rank,
            Entry {
                bookmark,
                is_general: finding.pid.is_none() && finding.pc.is_none(),
            },
        );
        if !FINDINGS.allows(self.kept.len()) {
            self.kept.pop_last();
        }
    }

    /// Returns the bookmarks in the order in which they were reported. A finding about a contest
    /// session as a whole is attached to the process `challenge`.
    pub fn into_bookmarks(self, challenge: Option<u32>) -> Vec<Bookmark> {
        let mut kept = Vec::from_iter(self.kept);
        kept.sort_by_key(|(rank, _)| rank.in_run);
        let mut bookmarks = Vec::new();
        for (_, mut entry) in kept {
            if entry.is_general {
                entry.bookmark.pid = challenge;
            }
            bookmarks.push(entry.bookmark);
        }
        bookmarks
    }
}

fn bookmark(finding: &Finding) -> Bookmark {
    let mut characters = finding.headline().chars();
    let mut note = String::from_iter(characters.by_ref().take(NOTE_SHOWN));
    note.extend(characters.next().map(|_| "..."));
    Bookmark {
        name: finding.kind.to_string(),
        at: finding.at,
        pid: finding
            .pid
            .filter(|_| finding.pc.is_none_or(|pc| !VirtAddr(pc).is_kernel())),
        alert: finding.severity == Severity::Alert,
        note,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_crowds_out_no_other_kind() {
        let noise = [("chatter", Severity::Warning), ("decoy", Severity::Alert)].repeat(2000);
        let last = [
            ("leak", Severity::Alert),
            ("leak", Severity::Alert),
            ("reboot", Severity::Warning),
        ];
        let mut selection = FindingSelection::default();
        for (at, (kind, severity)) in (0..).zip(noise.into_iter().chain(last)) {
            selection.add(&Finding::new(kind, severity, at, String::new()));
        }
        let kept = selection.into_bookmarks(None);
        let count = |kind| kept.iter().filter(|bookmark| bookmark.name == kind).count();
        assert_eq!(
            ["chatter", "decoy", "leak", "reboot"].map(count),
            [1, 996, 2, 1]
        );
        assert!(kept.is_sorted_by_key(|bookmark| bookmark.at));
    }
}
