//! A map that forgets what has not been used for long.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// An entry is kept until at least this many others have been used since.
const ENTRIES_CACHED: usize = 1 << 14;

/// Two generations of entries. Using an old one makes it young again.
pub struct Recent<K, V> {
    young: FxHashMap<K, V>,
    old: FxHashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self {
            young: FxHashMap::default(),
            old: FxHashMap::default(),
        }
    }
}

impl<K: Copy + Eq + Hash, V: Default> Recent<K, V> {
    pub fn get(&self, key: K) -> Option<&V> {
        self.young.get(&key).or_else(|| self.old.get(&key))
    }

    /// The entry for this key, which is made if there is none.
    pub fn entry(&mut self, key: K) -> &mut V {
        if self.young.len() >= ENTRIES_CACHED && !self.young.contains_key(&key) {
            let kept = self.old.remove(&key);
            self.old = std::mem::take(&mut self.young);
            self.young.extend(kept.map(|value| (key, value)));
        }
        self.young
            .entry(key)
            .or_insert_with(|| self.old.remove(&key).unwrap_or_default())
    }

    pub fn remove(&mut self, key: K) {
        self.young.remove(&key);
        self.old.remove(&key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_used_stays_and_the_rest_goes() {
        let mut map = Recent::<usize, bool>::default();
        *map.entry(0) = true;
        *map.entry(1) = true;
        for key in 2..5 * ENTRIES_CACHED {
            map.entry(key);
            if key % (ENTRIES_CACHED - 1) == 0 {
                assert!(*map.entry(0));
            }
        }
        assert_eq!(map.get(1), None);
        assert!(map.young.len() + map.old.len() <= 2 * ENTRIES_CACHED);
    }
}
