//! Telling the user of trouble that does not end the work.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use reprise_event::lock;

/// One fault can meet every thread and every job, so the same words are said only this often.
const INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Notes {
    print: fn(&str),
    recent: Arc<Mutex<HashMap<String, Instant>>>,
}

impl Notes {
    pub fn new(print: fn(&str)) -> Self {
        Self {
            print,
            recent: Arc::default(),
        }
    }

    pub fn say(&self, message: String) {
        let mut recent = lock(&self.recent);
        recent.retain(|_, said| said.elapsed() < INTERVAL);
        if let Entry::Vacant(unsaid) = recent.entry(message) {
            (self.print)(unsaid.key());
            unsaid.insert(Instant::now());
        }
    }
}
