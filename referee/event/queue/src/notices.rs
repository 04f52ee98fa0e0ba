//! Telling the user of trouble that does not end the work.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use reprise_event::lock;

/// One fault can hit every thread and every job, so the same message is printed only this often.
const INTERVAL: Duration = Duration::from_secs(60);

/// Prints messages for the user, and suppresses repeats.
#[derive(Clone)]
pub(crate) struct Notices {
    print: fn(&str),
    recent: Arc<Mutex<HashMap<String, Instant>>>,
}

impl Notices {
    pub fn new(print: fn(&str)) -> Self {
        Self {
            print,
            recent: Arc::default(),
        }
    }

    pub fn notify(&self, message: String) {
        let mut recent = lock(&self.recent);
        recent.retain(|_, said| said.elapsed() < INTERVAL);
        if let Entry::Vacant(unsaid) = recent.entry(message) {
            (self.print)(unsaid.key());
            unsaid.insert(Instant::now());
        }
    }
}
