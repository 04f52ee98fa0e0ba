//! Passing traces on as they come, and trailing the recordings that still grow.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant, SystemTime};

use rayon::prelude::*;

use super::parts::{End, Examined, arrival, join};
use super::{Arrival, Inbox, Notice, TraceFile, distinct};
use crate::{Halt, LiveRecording};

/// Between looks. A folder that is slow to list is looked at less often.
const PAUSE: Duration = Duration::from_millis(250);
/// A recording that ends sooner is vetted whole, and a file that was changed more recently is not
/// yet read.
const SETTLING: Duration = Duration::from_secs(1);
/// A file that is not whole may be a copy in progress, until it has been still for this long.
const PATIENCE: Duration = Duration::from_secs(30);
/// Between notices of how far behind a trail is.
const NEWS: Duration = Duration::from_secs(5);
/// Further recordings wait until one of these ends, or they do.
const TRAILS_AT_ONCE: usize = 64;

struct Trailing<'scope, E> {
    trail: Arc<LiveRecording>,
    last: Examined,
    thread: ScopedJoinHandle<'scope, Result<(), E>>,
    told: Option<Instant>,
}

/// What is known of the files, by their real paths.
#[derive(Default)]
struct Memory {
    examined: HashMap<PathBuf, Examined>,
    /// The stamp that each had when it was passed on.
    passed_on: HashMap<PathBuf, String>,
    /// When each recording that has no trail was first seen.
    untrailed: HashMap<PathBuf, Instant>,
}

impl Inbox {
    /// Gives `admit` each finished trace, again if it changes, and `trail` each recording, on a
    /// thread of its own. It goes on until a halt, unless all the roots are files and have been
    /// seen to.
    pub fn follow<E: Send>(
        &mut self,
        halt: &Halt,
        tell: &dyn Fn(Notice),
        mut admit: impl FnMut(Vec<Arrival>) -> Result<(), E>,
        trail: impl Fn(&LiveRecording) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let mut memory = Memory::default();
        thread::scope(|scope| {
            let mut trails: Vec<Trailing<E>> = Vec::new();
            while !halt.is_called() {
                let start = Instant::now();
                let may_get_more = !self.roots.iter().all(|root| root.is_file());
                for over in trails.extract_if(.., |trailing| trailing.thread.is_finished()) {
                    over.thread.join().expect("trailing does not panic")?;
                    memory.pass_on(&over.trail.arrival());
                }
                let mut files = memory.examine(distinct(self.look(tell)));
                for trailing in &mut trails {
                    trailing.extend(&mut files, may_get_more);
                }

                let mut ready = Vec::new();
                let mut is_idle = trails.is_empty();
                let arriving = HashSet::<_>::from_iter(
                    files
                        .iter()
                        .filter(|file| is_arriving(file))
                        .filter_map(recording_of),
                );
                for chain in join(files)
                    .into_iter()
                    .filter(|chain| memory.is_new(chain))
                    .collect::<Vec<_>>()
                {
                    let last = chain.last().expect("no list is empty").clone();
                    let whole = arrival(chain);
                    if is_arriving(&last)
                        || recording_of(&last).is_some_and(|its| arriving.contains(&its))
                    {
                        is_idle = false;
                    } else if last.end == End::Growing || may_get_more && awaits_next_part(&last) {
                        is_idle = false;
                        if memory.has_waited(&whole)
                            && trails.len() < TRAILS_AT_ONCE
                            && let Ok(opened) = LiveRecording::open(whole, halt).map(Arc::new)
                        {
                            let own = Arc::clone(&opened);
                            let trail = &trail;
                            let thread = scope.spawn(move || halt.on_error(trail(&own)));
                            trails.push(Trailing {
                                trail: opened,
                                last,
                                thread,
                                told: None,
                            });
                        }
                    } else {
                        memory.pass_on(&whole);
                        ready.push(whole);
                    }
                }

                let pause = PAUSE.max(10 * start.elapsed());
                halt.on_error(admit(ready))?;
                trails
                    .iter_mut()
                    .for_each(|trailing| trailing.give_news(tell));
                if is_idle && !may_get_more {
                    break;
                }
                thread::sleep(pause);
            }
            trails
                .into_iter()
                .try_for_each(|trailing| trailing.thread.join().expect("trailing does not panic"))
        })
    }
}

impl Memory {
    /// A file is read again only if it has changed, or may have.
    fn examine(&mut self, files: Vec<TraceFile>) -> Vec<Examined> {
        let examine = |file: TraceFile| match self.examined.get(&file.real_path) {
            Some(old)
                if old.file.stamp == file.stamp
                    && !matches!(old.end, End::Unknown | End::Growing) =>
            {
                old.clone()
            }
            _ => {
                // A copy that is under way is not read over and over.
                let age = since_written(&file.path);
                let is_worth_reading =
                    age > SETTLING || reprise_schema::Trace::is_being_written(&file.path);
                Examined::new(file, is_worth_reading)
            }
        };
        let files = Vec::from_par_iter(files.into_par_iter().map(examine));
        self.examined = files
            .iter()
            .map(|file| (file.file.real_path.clone(), file.clone()))
            .collect();
        files
    }

    fn is_new(&self, chain: &[Examined]) -> bool {
        chain
            .iter()
            .any(|Examined { file, .. }| self.passed_on.get(&file.real_path) != Some(&file.stamp))
    }

    fn pass_on(&mut self, arrival: &Arrival) {
        for file in &arrival.files {
            self.passed_on
                .insert(file.real_path.clone(), file.stamp.clone());
            self.untrailed.remove(&file.real_path);
        }
    }

    fn has_waited(&mut self, recording: &Arrival) -> bool {
        let path = recording.files[0].real_path.clone();
        self.untrailed
            .entry(path)
            .or_insert_with(Instant::now)
            .elapsed()
            > SETTLING
    }
}

impl<E> Trailing<'_, E> {
    /// Takes its own files out of these, and the parts that have come since the last look.
    fn extend(&mut self, files: &mut Vec<Examined>, may_get_more: bool) {
        let own = self.trail.real_paths();
        let taken = Vec::from_iter(files.extract_if(.., |file| own.contains(&file.file.real_path)));
        let is_last = |file: &Examined| self.trail.trace.is_at(&file.file.path);
        match taken.into_iter().rfind(is_last) {
            Some(last) => self.last = last,
            // It has been deleted, and can no longer be seen to end.
            None if self.last.end == End::Growing => self.last.end = End::Short,
            None => {}
        }
        while let Some(place) = files
            .iter()
            .position(|file| file.follows(&self.last) && !is_arriving(file))
            && self.trail.append(&files[place].file).is_ok()
        {
            self.last = files.remove(place);
        }
        let is_coming = recording_of(&self.last).is_some_and(|own| {
            files
                .iter()
                .any(|file| recording_of(file) == Some(own) && is_arriving(file))
        });
        let may_go_on = self.last.end == End::Growing || awaits_next_part(&self.last);
        if !(is_coming || may_get_more && may_go_on) {
            self.trail.trace.expect_no_more_parts();
        }
    }

    fn give_news(&mut self, tell: &dyn Fn(Notice)) {
        if self.told.is_none_or(|at| at.elapsed() > NEWS) {
            let (replayed, behind) = self.trail.standing();
            tell(Notice::Trailing {
                path: &self.trail.path,
                replayed,
                behind,
            });
            self.told = Some(Instant::now());
        }
    }
}

fn recording_of(file: &Examined) -> Option<[u8; 32]> {
    file.part.map(|part| part.recording)
}

/// Whether it may be a copy in progress.
fn is_arriving(file: &Examined) -> bool {
    match file.end {
        End::Unknown => true,
        End::Short | End::Damaged => since_written(&file.file.path) < PATIENCE,
        End::Growing | End::Rotated(..) | End::Final => false,
    }
}

/// Parts may be copied here one by one, as each is finished. So the wait is a few times as long as
/// a part lasts.
fn awaits_next_part(file: &Examined) -> bool {
    let (Some(part), End::Rotated(_, time)) = (file.part, file.end) else {
        return false;
    };
    since_arrival(&file.file.path) < PATIENCE.max((time / part.number).saturating_mul(3))
}

/// A time in the future is another host's, and is no reason to wait.
fn since_written(path: &Path) -> Duration {
    let written = path.metadata().and_then(|file| file.modified());
    written
        .ok()
        .and_then(|time| time.elapsed().ok())
        .unwrap_or(Duration::MAX)
}

/// A copy may keep the time at which its original was written, but not this one.
fn since_arrival(path: &Path) -> Duration {
    let changed = path
        .metadata()
        .map(|file| SystemTime::UNIX_EPOCH + Duration::from_secs(file.ctime().max(0) as u64));
    changed
        .ok()
        .and_then(|time| time.elapsed().ok())
        .unwrap_or(Duration::MAX)
}
