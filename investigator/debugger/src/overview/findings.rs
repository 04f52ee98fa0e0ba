//! Choosing the findings that become bookmarks.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use reprise_evidence::Bookmark;
use reprise_pass::{Finding, Severity, VirtAddr, limit};

limit!(
    static FINDINGS = "debug-findings",
    1000,
    "findings that `debug` makes bookmarks of",
    "the later ones of the commonest kinds get none",
);

/// Of a finding's message, in letters.
const NOTE_SHOWN: usize = 500;

/// The greatest is dropped first. So the first of each kind outlasts any repeat, alerts outlast the
/// rest, and a rare kind outlasts a common one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_repeat: bool,
    is_minor: bool,
    /// How many of its kind came before it, and how many of any kind.
    in_kind: u64,
    in_run: u64,
}

struct Entry {
    bookmark: Bookmark,
    /// It names no process and no instruction.
    is_general: bool,
}

#[derive(Default)]
pub(crate) struct Shortlist {
    kept: BTreeMap<Rank, Entry>,
    /// By kind, and by whether they are alerts.
    counts: HashMap<(Cow<'static, str>, bool), u64>,
    total: u64,
}

impl Shortlist {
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

    /// In the order of their reports. What is said of a contest session as a whole is about its
    /// `challenge`.
    pub fn into_bookmarks(self, challenge: Option<u32>) -> Vec<Bookmark> {
        let mut kept = Vec::from_iter(self.kept);
        kept.sort_by_key(|(rank, _)| rank.in_run);
        let finish = |Entry {
                          bookmark,
                          is_general,
                      }| match is_general {
            true => Bookmark {
                pid: challenge,
                ..bookmark
            },
            false => bookmark,
        };
        kept.into_iter().map(|(_, entry)| finish(entry)).collect()
    }
}

fn bookmark(finding: &Finding) -> Bookmark {
    let mut letters = finding.headline().chars();
    let mut note = String::from_iter(letters.by_ref().take(NOTE_SHOWN));
    note.extend(letters.next().map(|_| "..."));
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
        let mut shortlist = Shortlist::default();
        for (at, (kind, severity)) in (0..).zip(noise.into_iter().chain(last)) {
            shortlist.add(&Finding::new(kind, severity, at, String::new()));
        }
        let kept = shortlist.into_bookmarks(None);
        let count = |kind| kept.iter().filter(|bookmark| bookmark.name == kind).count();
        assert_eq!(
            ["chatter", "decoy", "leak", "reboot"].map(count),
            [1, 996, 2, 1]
        );
        assert!(kept.is_sorted_by_key(|bookmark| bookmark.at));
    }
}
