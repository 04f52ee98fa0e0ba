//! The progress bar, which is on the last line of standard error if that is a terminal.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use reprise_event::{Extent, Gauge, IncidentTable, Vetter, lock};
use reprise_pass::Finding;
use reprise_recorder::is_in_foreground;
use reprise_schema::Trace;

use crate::cli::print;
use crate::text;

const REDRAW_EVERY: Duration = Duration::from_millis(200);
/// How many steps of the bar one trace is.
const STEPS: u64 = 1000;
/// A trace that takes longer to measure shows the time that its replay has reached, and no share.
const MEASURE_TIMEOUT: Duration = Duration::from_secs(5);

/// It is erased when it is dropped.
pub struct Progress {
    shared: Arc<Shared>,
    /// The thread that redraws it ends when the sender is dropped.
    ticker: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

struct Shared {
    bar: ProgressBar,
    has_several_traces: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    expected: u64,
    done: u64,
    /// The verdicts so far that are not `clean`.
    verdicts: String,
    /// The oldest is first.
    replays: Vec<Arc<Replay>>,
}

struct Replay {
    name: String,
    extent: Option<Extent>,
    gauge: Arc<Gauge>,
    incidents: AtomicU64,
    causes: AtomicU64,
}

/// Keeps one replay on the bar until it is dropped.
pub struct Activity<'a> {
    shared: &'a Shared,
    replay: Arc<Replay>,
}

impl Progress {
    pub fn new(has_several_traces: bool) -> Self {
        // In the background, the line is the shell's.
        let bar = match is_in_foreground(io::stderr()) {
            Some(false) => ProgressBar::hidden(),
            _ => ProgressBar::new(STEPS),
        };
        let style =
            ProgressStyle::with_template("{bar:16} {percent:>3}% {elapsed_precise} {wide_msg}");
        let shared = Arc::new(Shared {
            bar: bar.with_style(style.expect("the template is sound")),
            has_several_traces,
            state: Mutex::default(),
        });
        let ticker = (!shared.bar.is_hidden()).then(|| {
            let (sender, receiver) = mpsc::channel();
            let shared = Arc::clone(&shared);
            let thread = std::thread::spawn(move || {
                while receiver.recv_timeout(REDRAW_EVERY) == Err(RecvTimeoutError::Timeout) {
                    shared.redraw();
                }
            });
            (sender, thread)
        });
        Self { shared, ticker }
    }

    pub fn is_shown(&self) -> bool {
        self.ticker.is_some()
    }

    /// Adds traces to the total.
    pub fn expect(&self, more: usize) {
        lock(&self.shared.state).expected += more as u64;
    }

    /// Counts a trace as done. `verdicts` lists those so far that are not `clean`.
    pub fn count(&self, verdicts: String, was_known: bool) {
        let state = &mut *lock(&self.shared.state);
        state.done += 1;
        state.verdicts = verdicts;
        if was_known {
            self.shared.bar.reset_eta();
        }
    }

    /// How many of the traces are not done.
    pub fn unvetted(&self) -> u64 {
        let state = lock(&self.shared.state);
        state.expected.saturating_sub(state.done)
    }

    /// Shows the replay that `vetter` is about to begin. A recording that still grows has no
    /// `trace` to measure.
    pub fn begin(&self, vetter: &Vetter, path: &Path, trace: Option<&Trace>) -> Activity<'_> {
        let trace = trace.filter(|_| self.is_shown());
        let replay = Arc::new(Replay {
            name: text::path(path),
            extent: trace.and_then(|trace| Extent::of(trace, MEASURE_TIMEOUT)),
            gauge: vetter.gauge(),
            incidents: 0.into(),
            causes: 0.into(),
        });
        lock(&self.shared.state).replays.push(Arc::clone(&replay));
        self.shared.redraw();
        Activity {
            shared: &self.shared,
            replay,
        }
    }

    /// Lets `write` print whole lines above the bar.
    pub fn above(&self, write: impl FnOnce()) {
        self.shared.redraw();
        self.shared.bar.suspend(write);
    }

    /// Writes a diagnostic above the bar.
    pub fn note(&self, message: &str) {
        self.above(|| print::note_lines(message));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.ticker.take() {
            drop(sender);
            let _ = thread.join();
        }
        self.shared.bar.finish_and_clear();
    }
}

impl Shared {
    fn redraw(&self) {
        if self.bar.is_hidden() {
            return;
        }
        let state = lock(&self.state);
        let begun: f64 = state.replays.iter().map(|replay| replay.share()).sum();
        let mut phrases = Vec::new();
        if self.has_several_traces && state.expected > 0 {
            let done = text::count(state.done);
            phrases.push(format!("{done} of {} traces", text::count(state.expected)));
            if (1..state.expected).contains(&state.done) {
                phrases.push(format!(
                    "{:#} left",
                    indicatif::HumanDuration(self.bar.eta())
                ));
            }
            phrases.extend(Some(state.verdicts.clone()).filter(|list| !list.is_empty()));
        }
        phrases.extend(state.replays.first().map(|replay| replay.describe()));
        let message = phrases.join("; ");
        self.bar.update(|bar| {
            bar.set_len(state.expected.max(1) * STEPS);
            bar.set_pos(state.done * STEPS + (begun * STEPS as f64) as u64);
        });
        self.bar.set_message(message);
    }
}

impl Replay {
    /// How much of its work is done. It is short of 1 until the explanations are done too.
    fn share(&self) -> f64 {
        let replayed = self.extent.map(|extent| extent.share(self.gauge.reached()));
        replayed.unwrap_or(0.0).min(0.99)
    }

    fn describe(&self) -> String {
        let name = &self.name;
        let incidents = self.incidents.load(Ordering::Relaxed);
        let causes = self.causes.load(Ordering::Relaxed).min(incidents);
        match self.gauge.is_looking_back() {
            true if incidents > 0 => {
                format!("explaining, {causes} of {incidents} alerts done: {name}")
            }
            true => format!("explaining: {name}"),
            false => {
                let seconds = text::seconds(self.gauge.reached().time);
                format!("replaying, at {seconds:.1} s: {name}")
            }
        }
    }
}

impl Activity<'_> {
    /// Counts the alerts that will be explained, and their root causes.
    pub fn note(&self, finding: &Finding) {
        if IncidentTable::is_incident(finding) {
            self.replay.incidents.fetch_add(1, Ordering::Relaxed);
        } else if finding.kind == "root-cause" {
            self.replay.causes.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Drop for Activity<'_> {
    fn drop(&mut self) {
        let replays = &mut lock(&self.shared.state).replays;
        replays.retain(|replay| !Arc::ptr_eq(replay, &self.replay));
    }
}
