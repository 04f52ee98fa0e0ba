//! Passing traces on as they come, and following the recordings that still grow.
//!
//! The folders are polled. Each look sorts their files into chains of parts. A chain that is whole
//! is passed on to be vetted, once. One that a recorder is still writing gets a thread that replays
//! it as it grows, and later parts are appended to that. A file that is cut short may be a copy in
//! progress, so it is left alone until it has been still for a while.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant, SystemTime};

use rayon::prelude::*;

use super::parts::{End, ScannedFile, arrival, join};
use super::{Inbox, Notice, TraceFile, TraceFiles, distinct};
use crate::{Halt, LiveRecording};

/// Between looks. A folder that is slow to list is looked at less often.
const PAUSE: Duration = Duration::from_millis(250);
/// A recording that ends sooner is vetted whole, and a file that was changed more recently is not
/// yet read.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// A file that is not whole may be a copy in progress, until it has been still for this long.
const COPY_TIMEOUT: Duration = Duration::from_secs(30);
/// Between notices of how far behind a follower is.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// Further recordings wait until one of these ends, or they do.
const FOLLOWERS_AT_ONCE: usize = 64;

/// A thread that replays a recording as it grows.
struct Follower<'scope, E> {
    recording: Arc<LiveRecording>,
    last: ScannedFile,
    thread: ScopedJoinHandle<'scope, Result<(), E>>,
    told: Option<Instant>,
}

/// What is known of the files, by their real paths.
#[derive(Default)]
struct Seen {
    scanned: HashMap<PathBuf, ScannedFile>,
    /// The stamp that each had when it was passed on.
    passed_on: HashMap<PathBuf, String>,
    /// When each recording that has no follower was first seen.
    unfollowed: HashMap<PathBuf, Instant>,
}

impl Inbox {
    /// Gives `admit` each finished trace, again if it changes, and `vet_live` each recording, on a
    /// thread of its own. It goes on until a halt, unless all the roots are files and have been
    /// seen to.
    pub fn follow<E: Send>(
        &mut self,
        halt: &Halt,
        tell: &dyn Fn(Notice),
        mut admit: impl FnMut(Vec<TraceFiles>) -> Result<(), E>,
        vet_live: impl Fn(&LiveRecording) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let mut seen = Seen::default();
        thread::scope(|scope| {
            let mut followers: Vec<Follower<E>> = Vec::new();
            while !halt.is_called() {
                let start = Instant::now();
                let may_get_more = !self.roots.iter().all(|root| root.is_file());
                for over in followers.extract_if(.., |follower| follower.thread.is_finished()) {
                    over.thread.join().expect("following does not panic")?;
                    seen.pass_on(&over.recording.arrival());
                }
                let mut files = seen.scan(distinct(self.look(tell)));
                for follower in &mut followers {
                    follower.extend(&mut files, may_get_more);
                }

                let mut ready = Vec::new();
                let mut is_idle = followers.is_empty();
                let arriving = HashSet::<_>::from_iter(
                    files
                        .iter()
                        .filter(|file| is_arriving(file))
                        .filter_map(recording_of),
                );
                for chain in join(files)
                    .into_iter()
                    .filter(|chain| seen.is_new(chain))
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
                        if seen.has_waited(&whole)
                            && followers.len() < FOLLOWERS_AT_ONCE
                            && let Ok(opened) = LiveRecording::open(whole, halt).map(Arc::new)
                        {
                            let own = Arc::clone(&opened);
                            let vet_live = &vet_live;
                            let thread = scope.spawn(move || halt.on_error(vet_live(&own)));
                            followers.push(Follower {
                                recording: opened,
                                last,
                                thread,
                                told: None,
                            });
                        }
                    } else {
                        seen.pass_on(&whole);
                        ready.push(whole);
                    }
                }

                let pause = PAUSE.max(10 * start.elapsed());
                halt.on_error(admit(ready))?;
                followers
                    .iter_mut()
                    .for_each(|follower| follower.report_progress(tell));
                if is_idle && !may_get_more {
                    break;
                }
                thread::sleep(pause);
            }
            followers
                .into_iter()
                .try_for_each(|follower| follower.thread.join().expect("following does not panic"))
        })
    }
}

impl Seen {
    /// A file is read again only if it has changed, or may have.
    fn scan(&mut self, files: Vec<TraceFile>) -> Vec<ScannedFile> {
        let scan = |file: TraceFile| match self.scanned.get(&file.real_path) {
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
                    age > QUIET_TIME || reprise_schema::Trace::is_being_written(&file.path);
                ScannedFile::new(file, is_worth_reading)
            }
        };
        let files = Vec::from_par_iter(files.into_par_iter().map(scan));
        self.scanned = files
            .iter()
            .map(|file| (file.file.real_path.clone(), file.clone()))
            .collect();
        files
    }

    fn is_new(&self, chain: &[ScannedFile]) -> bool {
        chain.iter().any(|ScannedFile { file, .. }| {
            self.passed_on.get(&file.real_path) != Some(&file.stamp)
        })
    }

    fn pass_on(&mut self, arrival: &TraceFiles) {
        for file in &arrival.files {
            self.passed_on
                .insert(file.real_path.clone(), file.stamp.clone());
            self.unfollowed.remove(&file.real_path);
        }
    }

    fn has_waited(&mut self, recording: &TraceFiles) -> bool {
        let path = recording.files[0].real_path.clone();
        self.unfollowed
            .entry(path)
            .or_insert_with(Instant::now)
            .elapsed()
            > QUIET_TIME
    }
}

impl<E> Follower<'_, E> {
    /// Takes its own files out of these, and the parts that have come since the last look.
    fn extend(&mut self, files: &mut Vec<ScannedFile>, may_get_more: bool) {
        let own = self.recording.real_paths();
        let taken = Vec::from_iter(files.extract_if(.., |file| own.contains(&file.file.real_path)));
        let is_last = |file: &ScannedFile| self.recording.trace.is_at(&file.file.path);
        match taken.into_iter().rfind(is_last) {
            Some(last) => self.last = last,
            // It has been deleted, and can no longer be seen to end.
            None if self.last.end == End::Growing => self.last.end = End::Short,
            None => {}
        }
        while let Some(place) = files
            .iter()
            .position(|file| file.follows(&self.last) && !is_arriving(file))
            && self.recording.append(&files[place].file).is_ok()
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
            self.recording.trace.expect_no_more_parts();
        }
    }

    fn report_progress(&mut self, tell: &dyn Fn(Notice)) {
        let has_ended = matches!(self.last.end, End::Final(_));
        if !has_ended && self.told.is_none_or(|at| at.elapsed() > PROGRESS_INTERVAL) {
            let (replayed, behind) = self.recording.lag();
            tell(Notice::Following {
                path: &self.recording.path,
                replayed,
                behind,
            });
            self.told = Some(Instant::now());
        }
    }
}

fn recording_of(file: &ScannedFile) -> Option<[u8; 32]> {
    file.part.map(|part| part.recording)
}

/// Whether it may be a copy in progress.
fn is_arriving(file: &ScannedFile) -> bool {
    match file.end {
        End::Unknown => true,
        End::Short | End::Damaged => since_written(&file.file.path) < COPY_TIMEOUT,
        End::Growing | End::Rotated(..) | End::Final(_) => false,
    }
}

/// Parts may be copied here one by one, as each is finished. So the wait is a few times as long as
/// a part lasts.
fn awaits_next_part(file: &ScannedFile) -> bool {
    let (Some(part), End::Rotated(_, time)) = (file.part, file.end) else {
        return false;
    };
    since_arrival(&file.file.path) < COPY_TIMEOUT.max((time / part.number).saturating_mul(3))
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
