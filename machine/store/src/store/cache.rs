//! What can be rebuilt. An entry ends in a hash of itself, so a damaged one counts as absent.

use std::fs;

use twox_hash::XxHash3_64;

use crate::Store;

pub(crate) const ENTRIES: &str = "cache/entries";

fn check(contents: &[u8]) -> [u8; 8] {
    XxHash3_64::oneshot(contents).to_le_bytes()
}

impl Store {
    /// The entry with this key, unless it is absent or damaged.
    pub fn cached(&self, key: &str) -> Option<Vec<u8>> {
        let mut bytes = fs::read(self.entry(ENTRIES, key)).ok()?;
        let found = bytes.split_off(bytes.len().checked_sub(size_of::<u64>())?);
        (found == check(&bytes)).then_some(bytes)
    }

    /// Stores an entry. A failure is ignored, since the entry can be made again.
    pub fn cache(&self, key: &str, contents: &[u8]) {
        let _ = self.replace(
            &self.entry(ENTRIES, key),
            &[contents, &check(contents)].concat(),
        );
    }

    pub(crate) fn uncache(&self, key: &str) {
        let _ = fs::remove_file(self.entry(ENTRIES, key));
    }
}
