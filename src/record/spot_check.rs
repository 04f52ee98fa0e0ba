//! Checking a KVM recording while it is made.
//!
//! Only a replay shows whether the host's CPU did what its profile says, and after the event it is
//! too late to choose another engine. So a thread at the lowest priority follows the trace, and now
//! and then replays a short stretch from the latest keyframe.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use reprise_replayer::{Backend, Divergence, ReplayError, Replayer, Sampler};
use reprise_schema::Trace;
use reprise_store::Store;

/// A shorter recording is not checked, and costs nothing.
const DELAY: Duration = Duration::from_secs(4);
const SETTLING: Duration = Duration::from_secs(1);
const STRETCH: Duration = Duration::from_secs(2);
/// After a check the thread rests for this many times as long as the check took.
const REST: u32 = 10;
const LOWEST_PRIORITY: i32 = 19;

/// Takes a sentence for the user, on the checking thread.
pub type Warn = Box<dyn FnMut(&str) + Send>;

/// The recorder's handle on the thread, which ends soon after this is dropped.
pub(super) struct SpotCheck {
    parts: Sender<PathBuf>,
    is_over: Arc<AtomicBool>,
}

impl SpotCheck {
    pub fn start(store: Store, warn: Warn) -> Self {
        let (parts, paths) = mpsc::channel();
        let is_over = Arc::<AtomicBool>::default();
        let checker = Checker {
            warn,
            is_over: Arc::clone(&is_over),
            path: PathBuf::new(),
            began: Instant::now(),
            next_check: Instant::now(),
        };
        thread::spawn(move || checker.run(&store, &paths));
        Self { parts, is_over }
    }

    /// The recording goes on in this file.
    pub fn follow(&self, path: &Path) {
        // The thread has gone only if it has said why.
        let _ = self.parts.send(path.into());
    }
}

impl Drop for SpotCheck {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Release);
    }
}

struct Checker {
    warn: Warn,
    is_over: Arc<AtomicBool>,
    /// The file that it follows.
    path: PathBuf,
    /// When the last check began.
    began: Instant,
    next_check: Instant,
}

impl Checker {
    fn run(mut self, store: &Store, paths: &Receiver<PathBuf>) {
        // On Linux this holds for the calling thread alone. It can do without.
        let _ = rustix::process::setpriority_process(None, LOWEST_PRIORITY);
        thread::sleep(DELAY);
        let is_over = Arc::clone(&self.is_over);
        let gives_up = |_| is_over.load(Ordering::Acquire);
        let mut replayer = Replayer::new(store, Backend::Jit);
        replayer.gives_up = &gives_up;
        while let Ok(path) = paths.recv() {
            self.path = paths.try_iter().last().unwrap_or(path);
            // A part that has just been created has no header yet.
            thread::sleep(SETTLING);
            let checked = self.follow(&mut replayer);
            if is_over.load(Ordering::Acquire) {
                return;
            }
            // An old part may have been moved away, and that is the user's business.
            if let Err(error) = checked
                && self.path.exists()
            {
                let path = self.path.display();
                return (self.warn)(&format!("cannot check that {path} replays: {error}"));
            }
        }
    }

    fn follow(&mut self, replayer: &mut Replayer) -> Result<(), ReplayError> {
        let trace = Trace::open(&self.path)?.following(Arc::clone(&self.is_over));
        trace.expect_no_more_parts();
        replayer.sample(&trace, self)
    }
}

impl Sampler for Checker {
    fn length(&mut self) -> Option<Duration> {
        self.began = Instant::now();
        (self.began >= self.next_check).then_some(STRETCH)
    }

    fn sampled(&mut self, divergence: Option<Divergence>) {
        let cost = self.began.elapsed();
        self.next_check = Instant::now() + cost * REST;
        tracing::info!(?cost, diverged = divergence.is_some(), "checked a segment");
        if let Some(divergence) = divergence {
            (self.warn)(&format!(
                "warning: this recording does not replay after {:.1} s, and the segment up to the \
                 next keyframe is lost. Likely cause: {}. `reprise replay {}` says more",
                Duration::from_nanos(divergence.time).as_secs_f64(),
                divergence.cause,
                self.path.display(),
            ));
        }
    }
}
