//! The Trace Event format, which Perfetto and Chrome draw with a track for each thread.
//!
//! The guest's clock all but stands still between interrupts, so an instruction stands for a
//! nanosecond.

use std::ops::Range;

use reprise_pass::{Finding, Severity, Task, WithFile, finding_kinds};
use rustc_hash::FxHashSet;
use schemars::JsonSchema;
use serde::Serialize;

/// A file this large is written, and another begun.
const PART_SIZE: usize = 128 << 20;

finding_kinds!("calls": "chrome-trace" => WithFile<ChromeTrace>);

#[derive(Serialize, JsonSchema)]
struct ChromeTrace {
    /// How many calls the file holds.
    calls: u64,
}

#[derive(Serialize)]
struct TraceEvent<'a> {
    name: &'a str,
    pid: u32,
    tid: u32,
    #[serde(flatten)]
    phase: Phase<'a>,
}

#[derive(Serialize)]
#[serde(tag = "ph")]
enum Phase<'a> {
    /// Names a thread or a process.
    #[serde(rename = "M")]
    Metadata { args: TrackName<'a> },
    /// A whole call, with its start and its duration in microseconds.
    #[serde(rename = "X")]
    Complete {
        ts: f64,
        dur: f64,
        args: CallText<'a>,
    },
}

#[derive(Serialize)]
struct TrackName<'a> {
    name: &'a str,
}

#[derive(Serialize)]
struct CallText<'a> {
    call: &'a str,
    at: u64,
}

/// The file that is being written.
#[derive(Default)]
pub struct Chrome {
    events: Vec<u8>,
    calls: u64,
    /// The threads that it has named, with their names.
    named: FxHashSet<(u32, String)>,
}

impl Chrome {
    fn push(&mut self, task: &Task, name: &str, phase: Phase) {
        self.events.extend(if self.events.is_empty() {
            &b"{\"traceEvents\":[\n"[..]
        } else {
            b",\n"
        });
        let event = TraceEvent {
            name,
            pid: task.pid,
            tid: task.tid,
            phase,
        };
        serde_json::to_writer(&mut self.events, &event).expect("an event is plain data");
    }

    /// Adds a call, which took this span of positions.
    pub fn add(&mut self, task: &Task, name: &str, span: Range<u64>, text: &str) {
        if self.named.insert((task.tid, task.comm.clone())) {
            let naming = || Phase::Metadata {
                args: TrackName { name: &task.comm },
            };
            self.push(task, "thread_name", naming());
            if task.pid == task.tid {
                self.push(task, "process_name", naming());
            }
        }
        let call = Phase::Complete {
            ts: span.start as f64 / 1e3,
            dur: (span.end - span.start) as f64 / 1e3,
            args: CallText {
                call: text,
                at: span.start,
            },
        };
        self.push(task, name, call);
        self.calls += 1;
    }

    pub fn is_full(&self) -> bool {
        self.events.len() >= PART_SIZE
    }

    /// Ends the file, and attaches it to a finding unless it has no calls.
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
                .with_details(ChromeTrace { calls })
                .attach("calls.json".into(), events)
        })
    }
}
