//! Deciding what is left to do for each trace, and saying when nothing is.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rayon::prelude::*;
use reprise_pass::{Finding, Severity};
use reprise_schema::{ImageId, TraceError};

use crate::database::{EarlierResult, Row, StoredTask, TraceRow};
use crate::trace_info::TraceInfo;
use crate::{
    Answer, Coverage, Database, Job, LiveRecording, Outcome, Result, Task, TaskSpec, TraceFiles,
    TraceLabels, VetError, Vetter, length, lock,
};

/// A trace that has all its results.
pub struct VettedTrace<'a> {
    pub arrival: &'a TraceFiles,
    pub outcome: Outcome,
    /// The same for its copies and its packs.
    pub run: Option<ImageId>,
    pub labels: TraceLabels,
    /// Whether the results were all there before.
    pub was_known: bool,
    /// The checks of earlier runs that keep it from being clean, each as it was typed.
    pub earlier_checks: Vec<String>,
    source: Option<Source<'a>>,
}

/// Where the findings are.
struct Source<'a> {
    state: &'a SchedulerState,
    row: Row,
    earlier: Vec<EarlierResult>,
}

impl<'a> VettedTrace<'a> {
    fn unreadable(arrival: &'a TraceFiles, why: String) -> Self {
        let outcome = Outcome::unreadable(why);
        Self {
            arrival,
            outcome,
            run: None,
            labels: TraceLabels::default(),
            was_known: false,
            earlier_checks: Vec::new(),
            source: None,
        }
    }

    /// Shows the findings that are at least this severe, or of this kind. It shows none if they
    /// were already shown as they were made.
    pub fn findings(
        &self,
        least: Severity,
        kind: &str,
        show: &mut dyn FnMut(&str, &Finding),
    ) -> Result<()> {
        let Some(Source {
            state,
            row,
            earlier,
        }) = &self.source
        else {
            return Ok(());
        };
        state
            .database
            .findings(*row, &state.asked, earlier, least, kind, show)
    }
}

/// Decides from the database which passes each trace still needs, and stores their results. It
/// tells its caller of each trace as soon as that has them all.
pub struct Scheduler<'a> {
    state: Mutex<SchedulerState>,
    tell: &'a (dyn Fn(VettedTrace) -> Result<()> + Sync),
    /// Has each trace that is left without a verdict, and the reason.
    on_skipped: &'a (dyn Fn(&Path, &str) + Sync),
}

struct SchedulerState {
    database: Database,
    asked: StoredTask,
    /// For each job that is out, its trace and the files that have that.
    waiting: HashMap<ImageId, (TraceRow, Vec<TraceFiles>)>,
    followed: HashSet<Row>,
    skipped: HashSet<PathBuf>,
}

/// Which trace some files hold: one that the database recognizes, or else what reading them gave.
enum Identity {
    TraceRow(TraceRow),
    Read(Result<Box<TraceInfo>, TraceError>),
}

impl SchedulerState {
    /// Some parts of a recording have the results of all of it, for as long as those answer what is
    /// asked.
    fn recognize(&self, arrival: &TraceFiles) -> Result<Option<TraceRow>> {
        let Some(known) = self.database.recognize(arrival)? else {
            return Ok(None);
        };
        let is_whole = known.bytes == arrival.files.iter().map(|file| file.size).sum::<u64>();
        Ok((is_whole
            || self
                .database
                .passes_to_run(known.row, &self.asked)?
                .is_empty())
        .then_some(known))
    }

    fn enter(
        &self,
        arrival: &TraceFiles,
        facts: Result<TraceInfo, TraceError>,
    ) -> Result<Result<TraceRow, String>> {
        let entered = self
            .database
            .add_files(arrival, facts.map_err(|error| error.to_string()))?;
        entered
            .iter()
            .try_for_each(|known| self.database.ask_of(known.row, &self.asked))?;
        Ok(entered)
    }
}

impl<'a> Scheduler<'a> {
    /// If it `forgets`, each trace is judged by this order alone.
    pub fn new(
        database: Database,
        order: &TaskSpec,
        forgets: bool,
        tell: &'a (dyn Fn(VettedTrace) -> Result<()> + Sync),
        on_skipped: &'a (dyn Fn(&Path, &str) + Sync),
    ) -> Result<Self> {
        // The alerts of files that are gone may pass to those that are about to be vetted.
        database.sweep()?;
        let state = SchedulerState {
            asked: database.ask(order, forgets)?,
            database,
            waiting: HashMap::new(),
            followed: HashSet::new(),
            skipped: HashSet::new(),
        };
        Ok(Self {
            state: state.into(),
            tell,
            on_skipped,
        })
    }

    /// Settles the traces that need nothing, and returns jobs for the rest, with their lengths.
    pub fn admit(&self, arrivals: Vec<TraceFiles>) -> Result<Vec<(u64, Job)>> {
        let mut jobs = Vec::new();
        // A header can be large, so few are held at a time.
        for arrivals in arrivals.chunks(256) {
            let recognized: Vec<_> = {
                let state = lock(&self.state);
                arrivals
                    .iter()
                    .map(|arrival| state.recognize(arrival))
                    .collect::<Result<_>>()?
            };
            let identify = |(arrival, known): (&TraceFiles, Option<TraceRow>)| match known {
                Some(known) => Identity::TraceRow(known),
                None => Identity::Read(
                    arrival
                        .open()
                        .and_then(|trace| TraceInfo::of(&trace))
                        .map(Box::new),
                ),
            };
            let identities: Vec<_> = arrivals.par_iter().zip(recognized).map(identify).collect();
            let state = &mut *lock(&self.state);
            let entered = state.database.in_transaction(|database| {
                let enter = |(arrival, identity): (&TraceFiles, Identity)| match identity {
                    Identity::TraceRow(known) => {
                        database.ask_of(known.row, &state.asked).map(|()| Ok(known))
                    }
                    Identity::Read(facts) => state.enter(arrival, facts.map(|facts| *facts)),
                };
                arrivals
                    .iter()
                    .zip(identities)
                    .map(enter)
                    .collect::<Result<Vec<_>>>()
            })?;
            for (arrival, entered) in arrivals.iter().zip(entered) {
                match entered {
                    Ok(known) => jobs.extend(self.assign(state, arrival, known)?),
                    Err(why) => (self.tell)(VettedTrace::unreadable(arrival, why))?,
                }
            }
        }
        Ok(jobs
            .into_par_iter()
            .map(|job| (length(&job.arrival), job))
            .collect())
    }

    fn assign(
        &self,
        state: &mut SchedulerState,
        arrival: &TraceFiles,
        known: TraceRow,
    ) -> Result<Option<Job>> {
        if let Some((_, copies)) = state.waiting.get_mut(&known.hash) {
            copies.push(arrival.clone());
            return Ok(None);
        }
        let passes = state.database.passes_to_run(known.row, &state.asked)?;
        if passes.is_empty() {
            return self.settle(state, arrival, known, true).map(|()| None);
        }
        state
            .waiting
            .insert(known.hash, (known, vec![arrival.clone()]));
        Ok(Some(Job {
            arrival: arrival.clone(),
            hash: known.hash,
            passes,
        }))
    }

    /// Stores the answer to a job, and settles each file that holds its trace.
    pub fn record(&self, job: &Job, answer: Answer) -> Result<()> {
        let state = &mut *lock(&self.state);
        // A follower may have answered for it.
        let Some((known, arrivals)) = state.waiting.remove(&job.hash) else {
            return Ok(());
        };
        state
            .database
            .record(known.row, &state.asked, &job.passes, answer)?;
        arrivals
            .iter()
            .try_for_each(|arrival| self.settle(state, arrival, known, false))
    }

    /// Leaves a job without a verdict, for a later run, because of a fault that is not the trace's.
    pub fn skip(&self, job: &Job, why: &str) {
        let state = &mut *lock(&self.state);
        let Some((known, arrivals)) = state.waiting.remove(&job.hash) else {
            return;
        };
        state.followed.remove(&known.row);
        for arrival in arrivals {
            (self.on_skipped)(arrival.path(), why);
            state.skipped.insert(arrival.path().into());
        }
    }

    /// How many traces were skipped, and have had no verdict since.
    pub fn skipped(&self) -> usize {
        lock(&self.state).skipped.len()
    }

    /// Stops counting the files that are gone. Returns the real path of each that counts as
    /// another, with that other's.
    pub fn close(&self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let state = lock(&self.state);
        state.database.sweep()?;
        state.database.copies()
    }

    /// Records or skips a job, according to what came of its replay on this host.
    pub fn conclude(&self, job: &Job, replayed: Result<Answer, VetError>) -> Result<()> {
        match replayed {
            Ok(answer) => self.record(job, answer)?,
            Err(VetError::Halted) => {}
            Err(fault) => self.skip(job, &fault.to_string()),
        }
        Ok(())
    }

    fn settle(
        &self,
        state: &mut SchedulerState,
        arrival: &TraceFiles,
        known: TraceRow,
        was_known: bool,
    ) -> Result<()> {
        let TraceRow { row, run, .. } = known;
        state.skipped.remove(arrival.path());
        let was_shown = state.followed.remove(&row);
        let mut outcome = state.database.outcome(row, &state.asked)?;
        let mut earlier = Vec::new();
        for check in state.database.earlier(row, &state.asked)? {
            let Some((mut its, _)) = state.database.result(check.source, check.pass)? else {
                continue;
            };
            if check.is_kept {
                its.coverage = Coverage::Full;
            }
            if its.has_alert || its.coverage > outcome.coverage {
                outcome = outcome.and(its);
                earlier.push(check);
            }
        }
        let earlier_checks = earlier.iter().map(|check| check.typed.clone()).collect();
        let labels = state.database.labels(row)?;
        let source = (!was_shown).then_some(Source {
            state,
            row,
            earlier,
        });
        (self.tell)(VettedTrace {
            arrival,
            outcome,
            run: Some(run),
            labels,
            was_known,
            earlier_checks,
            source,
        })
    }

    /// Vets a recording as it grows. Its alerts are kept at once, and all its results once it has
    /// ended.
    pub fn vet_live(
        &self,
        vetter: &mut Vetter,
        recording: &LiveRecording,
        task: &Task,
        show: &mut dyn FnMut(&str, &Finding),
    ) -> Result<()> {
        let mut live = Ok(None);
        let replayed = vetter.answer_live(recording, task, &mut |analyzer, finding| {
            if let Ok(row) = live
                && finding.is_alert_of(analyzer)
            {
                live = self.keep_live(recording, row, analyzer, finding).map(Some);
            }
            show(analyzer, finding);
        });
        let live = live?;
        // The replay may have stopped short of that.
        recording.trace.wait_for_end();
        if recording.halt.is_called() {
            return Ok(());
        }
        let arrival = recording.arrival();
        let facts = TraceInfo::of(&recording.trace);
        let mut state = lock(&self.state);
        let known = match state.enter(&arrival, facts)? {
            Ok(known) => known,
            Err(why) => return (self.tell)(VettedTrace::unreadable(&arrival, why)),
        };
        state.followed.insert(known.row);
        state
            .waiting
            .entry(known.hash)
            .or_insert((known, Vec::new()))
            .1
            .push(arrival.clone());
        drop(state);
        self.conclude(
            &Job {
                arrival,
                hash: known.hash,
                passes: (0..task.passes.len()).collect(),
            },
            replayed,
        )?;
        live.map_or(Ok(()), |row| lock(&self.state).database.remove_trace(row))
    }

    /// A recording has no hash yet, so its alerts go to a row that stands in for it. Returns that
    /// row.
    fn keep_live(
        &self,
        recording: &LiveRecording,
        row: Option<Row>,
        analyzer: &str,
        alert: &Finding,
    ) -> Result<Row> {
        let state = lock(&self.state);
        let row = match row {
            Some(row) => row,
            None => {
                let mut arrival = recording.arrival();
                arrival.files.iter_mut().for_each(|file| file.stamp.clear());
                let facts = TraceInfo::of_live(&recording.trace.header);
                state
                    .enter(&arrival, Ok(facts))?
                    .expect("it has its facts")
                    .row
            }
        };
        state
            .database
            .record_live(row, &state.asked, analyzer, alert)
            .map(|()| row)
    }
}
