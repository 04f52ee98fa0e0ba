//! Finding an event's traces: once, or as they come.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{iter, thread};

use reprise_fs::Found;
use reprise_schema::Trace;

use crate::{EventError, Halt, Result, Trail};

/// Between looks. A folder that is slow to list is looked at less often.
const PAUSE: Duration = Duration::from_millis(250);
/// A recording that ends sooner is vetted whole, and a file that was changed more recently may be a copy
/// in progress.
const SETTLING: Duration = Duration::from_secs(1);
/// Between notices of how far behind a trail is.
const NEWS: Duration = Duration::from_secs(5);
/// Further recordings wait until one of these ends, or they do.
const MAX_TRAILS: usize = 64;

/// A file that is ready to be vetted.
pub struct Arrival {
    pub path: PathBuf,
    /// It changes whenever the file does.
    pub(crate) stamp: String,
}

pub enum Notice<'a> {
    /// These are in a folder, and are not named as traces are.
    Strays(&'a [PathBuf]),
    Trailing {
        path: &'a Path,
        replayed: Duration,
        behind: Duration,
    },
}

pub struct Inbox {
    roots: Vec<PathBuf>,
    /// Files whose paths begin like this are the database's.
    own: Option<PathBuf>,
    /// The stamp that each had when it was passed on. A stray has none.
    seen: HashMap<PathBuf, String>,
}

impl Arrival {
    /// One that cannot be looked at arrives all the same, and is then found unreadable.
    pub(crate) fn of(path: PathBuf) -> Self {
        let stamp = |file: Metadata| {
            format!("{} {} {}.{:09}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
        };
        Self { stamp: path.metadata().map(stamp).unwrap_or_default(), path }
    }
}

impl Inbox {
    /// Each root is a trace, or a folder with traces anywhere beneath it.
    pub fn new(roots: &[PathBuf], database: Option<&Path>) -> Self {
        let own = database.and_then(|path| std::path::absolute(path).ok());
        Self { roots: roots.into(), own, seen: HashMap::new() }
    }

    /// All that are there now. A folder with none is taken for a mistake.
    pub fn take_all(&mut self, tell: &dyn Fn(Notice)) -> Result<Vec<Arrival>> {
        let mut arrivals = self.look(tell);
        match self.roots.iter().find(|root| !arrivals.iter().any(|file| file.path.starts_with(root))) {
            Some(empty) => Err(EventError::NoTraces(empty.clone())),
            None => {
                arrivals.retain(|file| self.seen.insert(file.path.clone(), file.stamp.clone()).is_none());
                Ok(arrivals)
            }
        }
    }

    /// Gives `admit` each finished trace, again if it changes, and `trail` each recording, on a thread of its own.
    /// It goes on until a halt, unless all the roots are files and have been seen to.
    pub fn follow<E: Send>(
        &mut self,
        halt: &Halt,
        tell: &dyn Fn(Notice),
        mut admit: impl FnMut(Vec<Arrival>) -> Result<(), E>,
        trail: impl Fn(&Trail) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let mut unsettled = HashMap::new();
        thread::scope(|scope| {
            let mut trails: Vec<(Arc<Trail>, thread::ScopedJoinHandle<_>, Option<Instant>)> = Vec::new();
            while !halt.is_called() {
                let (start, mut ready, mut waiting) = (Instant::now(), Vec::new(), HashMap::new());
                for (over, thread, _) in trails.extract_if(.., |(_, thread, _)| thread.is_finished()) {
                    thread.join().expect("trailing does not panic")?;
                    let Arrival { path, stamp } = Arrival::of(over.path.clone());
                    // Another recording may have taken its name.
                    if over.trace.is_at(&path) {
                        self.seen.insert(path, stamp);
                    }
                }
                for file in self.look(tell) {
                    if trails.iter().any(|(trail, ..)| trail.path == file.path) {
                        continue;
                    }
                    let since: Instant = unsettled.get(&file.path).copied().unwrap_or(start);
                    match readiness(&file.path) {
                        Readiness::Finished => {
                            self.seen.insert(file.path.clone(), file.stamp.clone());
                            ready.push(file);
                        }
                        Readiness::Recording
                            if since.elapsed() > SETTLING
                                && trails.len() < MAX_TRAILS
                                && let Ok(opened) = Trail::open(&file.path, halt).map(Arc::new) =>
                        {
                            let (own, trail) = (Arc::clone(&opened), &trail);
                            trails.push((opened, scope.spawn(move || halt.on_error(trail(&own))), None));
                        }
                        _ => _ = waiting.insert(file.path, since),
                    }
                }
                let (pause, is_idle) =
                    (PAUSE.max(10 * start.elapsed()), waiting.is_empty() && trails.is_empty());
                unsettled = waiting;
                halt.on_error(admit(ready))?;
                for (trail, _, told) in
                    trails.iter_mut().filter(|(.., told)| told.is_none_or(|at| at.elapsed() > NEWS))
                {
                    let (replayed, behind) = trail.standing();
                    tell(Notice::Trailing { path: &trail.path, replayed, behind });
                    *told = Some(Instant::now());
                }
                if is_idle && self.roots.iter().all(|root| root.is_file()) {
                    break;
                }
                thread::sleep(pause);
            }
            trails.into_iter().try_for_each(|(_, thread, _)| thread.join().expect("trailing does not panic"))
        })
    }

    /// Those that are new or changed, in order of name.
    fn look(&mut self, tell: &dyn Fn(Notice)) -> Vec<Arrival> {
        let (mut traces, mut strays) = (Vec::new(), Vec::new());
        for (root, found) in self.roots.iter().flat_map(|root| iter::repeat(root).zip(reprise_fs::walk(root)))
        {
            match found {
                Found::File(path) => match PathBuf::from(path) {
                    path if path == *root || is_named_as_trace(&path) => traces.push(path),
                    path if has_extension(&path, "bookmarks") || self.is_own(&path) => {}
                    path => strays.push(path),
                },
                // A folder that cannot be listed may hide traces, and must not pass for clean.
                Found::Unreadable(path) => traces.push(path.into()),
            }
        }
        strays.retain(|path| self.seen.insert(path.clone(), String::new()).is_none());
        if !strays.is_empty() {
            tell(Notice::Strays(&strays));
        }
        traces
            .into_iter()
            .map(Arrival::of)
            .filter(|file| self.seen.get(&file.path) != Some(&file.stamp))
            .collect()
    }

    fn is_own(&self, path: &Path) -> bool {
        let both = self.own.as_ref().zip(std::path::absolute(path).ok());
        both.is_some_and(|(own, path)| {
            path.as_os_str().as_encoded_bytes().starts_with(own.as_os_str().as_encoded_bytes())
        })
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|its| its.eq_ignore_ascii_case(extension))
}

/// Whether a file in a folder is taken for a trace.
pub fn is_named_as_trace(path: &Path) -> bool {
    has_extension(path, "trace")
}

enum Readiness {
    Finished,
    Recording,
    Settling,
}

fn readiness(path: &Path) -> Readiness {
    match path.metadata().and_then(|file| file.modified()).map(|modified| modified.elapsed()) {
        _ if Trace::is_being_written(path) => Readiness::Recording,
        Ok(Ok(age)) if age < SETTLING => Readiness::Settling,
        _ => Readiness::Finished,
    }
}
