//! The Trace Event format, which Perfetto and Chrome draw with a track for each thread.
//!
//! The guest's clock all but stands still between interrupts, so an instruction stands for a
//! nanosecond.

use reprise_pass::{Finding, Severity, Task};
use rustc_hash::FxHashSet;
use serde_json::{Value, json};

/// A file this large is written, and another begun.
const PART_SIZE: usize = 128 << 20;

#[derive(Default)]
pub struct Chrome {
    events: Vec<u8>,
    calls: u64,
    named: FxHashSet<(u32, String)>,
}

impl Chrome {
    fn push(&mut self, event: Value) {
        self.events.extend(if self.events.is_empty() {
            &b"{\"traceEvents\":[\n"[..]
        } else {
            b",\n"
        });
        self.events.extend(event.to_string().bytes());
    }

    pub fn add(
        &mut self,
        Task { pid, tid, comm, .. }: &Task,
        name: &str,
        [start, end]: [u64; 2],
        text: &str,
    ) {
        if self.named.insert((*tid, comm.clone())) {
            for of in ["thread_name", "process_name"]
                .into_iter()
                .take(if pid == tid { 2 } else { 1 })
            {
                self.push(json!({ "ph": "M", "name": of, "pid": pid, "tid": tid, "args": { "name": comm } }));
            }
        }
        let [ts, dur] = [start, end - start].map(|count| count as f64 / 1e3);
        let args = json!({ "call": text, "at": start });
        self.push(
            json!({ "ph": "X", "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args }),
        );
        self.calls += 1;
    }

    pub fn is_full(&self) -> bool {
        self.events.len() >= PART_SIZE
    }

    pub fn take(&mut self, at: u64) -> Option<Finding> {
        let Self {
            mut events, calls, ..
        } = std::mem::take(self);
        events.extend(b"\n],\"displayTimeUnit\":\"ns\"}\n");
        let finding = Finding::new(
            "chrome-trace",
            Severity::Info,
            at,
            format!("{calls} calls, for Perfetto"),
        );
        (calls > 0).then(|| {
            finding
                .with("calls", calls)
                .attach("calls.json".into(), events)
        })
    }
}
