//! Deciding what is left to do for each trace, and saying when nothing is.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rayon::prelude::*;
use reprise_pass::{Finding, Severity};
use reprise_schema::{ImageId, TraceError};

use crate::database::{Asked, Earlier, Known, Row};
use crate::facts::Facts;
use crate::{
    Answer, Arrival, Coverage, Database, Job, LiveRecording, Order, Outcome, Result, Shortfall,
    Task, Vetter, length, lock,
};

/// A trace that has all its results.
pub struct Settled<'a> {
    pub arrival: &'a Arrival,
    pub outcome: Outcome,
    /// The same for its copies and its packs.
    pub run: Option<ImageId>,
    /// Whether the results were all there before.
    pub was_known: bool,
    /// The checks of earlier runs that keep it from being clean, each as it was typed.
    pub earlier_checks: Vec<String>,
    source: Option<Source<'a>>,
}

/// Where the findings are.
struct Source<'a> {
    desk: &'a SchedulerState,
    row: Row,
    earlier: Vec<Earlier>,
}

impl<'a> Settled<'a> {
    fn unreadable(arrival: &'a Arrival, why: String) -> Self {
        let outcome = Outcome::unreadable(why);
        Self {
            arrival,
            outcome,
            run: None,
            was_known: false,
            earlier_checks: Vec::new(),
            source: None,
        }
    }

    /// Those that are at least this severe, or of this kind, unless they were shown as they were
    /// made.
    pub fn findings(
        &self,
        least: Severity,
        kind: &str,
        show: &mut dyn FnMut(&str, &Finding),
    ) -> Result<()> {
        let Some(Source { desk, row, earlier }) = &self.source else {
            return Ok(());
        };
        desk.database
            .findings(*row, &desk.asked, earlier, least, kind, show)
    }
}

pub struct Scheduler<'a> {
    desk: Mutex<SchedulerState>,
    tell: &'a (dyn Fn(Settled) -> Result<()> + Sync),
    /// Has each trace that is left without a verdict, and the reason.
    tell_skipped: &'a (dyn Fn(&Path, &str) + Sync),
}

struct SchedulerState {
    database: Database,
    asked: Asked,
    /// For each job that is out, its trace and the files that have that.
    waiting: HashMap<ImageId, (Known, Vec<Arrival>)>,
    trailed: HashSet<Row>,
    skipped: HashSet<PathBuf>,
}

enum Identity {
    Known(Known),
    Read(Result<Box<Facts>, TraceError>),
}

impl SchedulerState {
    /// Some parts of a recording have the results of all of it, for as long as those answer what is
    /// asked.
    fn recognize(&self, arrival: &Arrival) -> Result<Option<Known>> {
        let Some(known) = self.database.recognize(arrival)? else {
            return Ok(None);
        };
        let is_whole = known.bytes == arrival.files.iter().map(|file| file.size).sum::<u64>();
        Ok(
            (is_whole || self.database.lacking(known.row, &self.asked)?.is_empty())
                .then_some(known),
        )
    }

    fn enter(
        &self,
        arrival: &Arrival,
        facts: Result<Facts, TraceError>,
    ) -> Result<Result<Known, String>> {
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
        order: &Order,
        forgets: bool,
        tell: &'a (dyn Fn(Settled) -> Result<()> + Sync),
        tell_skipped: &'a (dyn Fn(&Path, &str) + Sync),
    ) -> Result<Self> {
        let desk = SchedulerState {
            asked: database.ask(order, forgets)?,
            database,
            waiting: HashMap::new(),
            trailed: HashSet::new(),
            skipped: HashSet::new(),
        };
        Ok(Self {
            desk: desk.into(),
            tell,
            tell_skipped,
        })
    }

    /// Settles the traces that need nothing, and returns jobs for the rest, with their lengths.
    pub fn admit(&self, arrivals: Vec<Arrival>) -> Result<Vec<(u64, Job)>> {
        let mut jobs = Vec::new();
        // A header can be large, so few are held at a time.
        for arrivals in arrivals.chunks(256) {
            let recognized: Vec<_> = {
                let desk = lock(&self.desk);
                arrivals
                    .iter()
                    .map(|arrival| desk.recognize(arrival))
                    .collect::<Result<_>>()?
            };
            let identify = |(arrival, known): (&Arrival, Option<Known>)| match known {
                Some(known) => Identity::Known(known),
                None => Identity::Read(
                    arrival
                        .open()
                        .and_then(|trace| Facts::of(&trace))
                        .map(Box::new),
                ),
            };
            let identities: Vec<_> = arrivals.par_iter().zip(recognized).map(identify).collect();
            let desk = &mut *lock(&self.desk);
            let entered = desk.database.at_once(|database| {
                let enter = |(arrival, identity): (&Arrival, Identity)| match identity {
                    Identity::Known(known) => {
                        database.ask_of(known.row, &desk.asked).map(|()| Ok(known))
                    }
                    Identity::Read(facts) => desk.enter(arrival, facts.map(|facts| *facts)),
                };
                arrivals
                    .iter()
                    .zip(identities)
                    .map(enter)
                    .collect::<Result<Vec<_>>>()
            })?;
            for (arrival, entered) in arrivals.iter().zip(entered) {
                match entered {
                    Ok(known) => jobs.extend(self.assign(desk, arrival, known)?),
                    Err(why) => (self.tell)(Settled::unreadable(arrival, why))?,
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
        desk: &mut SchedulerState,
        arrival: &Arrival,
        known: Known,
    ) -> Result<Option<Job>> {
        if let Some((_, twins)) = desk.waiting.get_mut(&known.hash) {
            twins.push(arrival.clone());
            return Ok(None);
        }
        let passes = desk.database.lacking(known.row, &desk.asked)?;
        if passes.is_empty() {
            return self.settle(desk, arrival, known, true).map(|()| None);
        }
        desk.waiting
            .insert(known.hash, (known, vec![arrival.clone()]));
        Ok(Some(Job {
            arrival: arrival.clone(),
            hash: known.hash,
            passes,
        }))
    }

    pub fn record(&self, job: &Job, answer: Answer) -> Result<()> {
        let desk = &mut *lock(&self.desk);
        // A trail may have answered for it.
        let Some((known, arrivals)) = desk.waiting.remove(&job.hash) else {
            return Ok(());
        };
        desk.database
            .record(known.row, &desk.asked, &job.passes, answer)?;
        arrivals
            .iter()
            .try_for_each(|arrival| self.settle(desk, arrival, known, false))
    }

    /// Leaves a job without a verdict, for a later run, because of a fault that is not the trace's.
    pub fn skip(&self, job: &Job, why: &str) {
        let desk = &mut *lock(&self.desk);
        let Some((known, arrivals)) = desk.waiting.remove(&job.hash) else {
            return;
        };
        desk.trailed.remove(&known.row);
        for arrival in arrivals {
            (self.tell_skipped)(arrival.path(), why);
            desk.skipped.insert(arrival.path().into());
        }
    }

    /// How many traces were skipped, and have had no verdict since.
    pub fn skipped(&self) -> usize {
        lock(&self.desk).skipped.len()
    }

    /// Stops counting the files that are gone. Returns the real path of each that counts as
    /// another, with that other's.
    pub fn close(&self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let desk = lock(&self.desk);
        desk.database.sweep()?;
        desk.database.copies()
    }

    /// Records or skips a job, according to what came of its replay on this host.
    pub fn conclude(&self, job: &Job, replayed: Result<Answer, Shortfall>) -> Result<()> {
        match replayed {
            Ok(answer) => self.record(job, answer)?,
            Err(Shortfall::Halted) => {}
            Err(fault) => self.skip(job, &fault.to_string()),
        }
        Ok(())
    }

    fn settle(
        &self,
        desk: &mut SchedulerState,
        arrival: &Arrival,
        known: Known,
        was_known: bool,
    ) -> Result<()> {
        let Known { row, run, .. } = known;
        desk.skipped.remove(arrival.path());
        let was_shown = desk.trailed.remove(&row);
        let mut outcome = desk.database.outcome(row, &desk.asked)?;
        let mut earlier = Vec::new();
        for check in desk.database.earlier(row, &desk.asked)? {
            let Some((mut its, _)) = desk.database.result(row, check.pass)? else {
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
        let source = (!was_shown).then_some(Source { desk, row, earlier });
        (self.tell)(Settled {
            arrival,
            outcome,
            run: Some(run),
            was_known,
            earlier_checks,
            source,
        })
    }

    /// Vets a recording as it grows. Its alerts are kept at once, and all its results once it has
    /// ended.
    pub fn trail(
        &self,
        vetter: &mut Vetter,
        trail: &LiveRecording,
        task: &Task,
        show: &mut dyn FnMut(&str, &Finding),
    ) -> Result<()> {
        let mut live = Ok(None);
        let replayed = vetter.answer_live(trail, task, &mut |analyzer, finding| {
            if let Ok(row) = live
                && finding.is_alert_of(analyzer)
            {
                live = self.keep_live(trail, row, analyzer, finding).map(Some);
            }
            show(analyzer, finding);
        });
        let live = live?;
        // The replay may have stopped short of that.
        trail.trace.wait_for_end();
        if trail.halt.is_called() {
            return Ok(());
        }
        let arrival = trail.arrival();
        let facts = Facts::of(&trail.trace);
        let mut desk = lock(&self.desk);
        let known = match desk.enter(&arrival, facts)? {
            Ok(known) => known,
            Err(why) => return (self.tell)(Settled::unreadable(&arrival, why)),
        };
        desk.trailed.insert(known.row);
        desk.waiting
            .entry(known.hash)
            .or_insert((known, Vec::new()))
            .1
            .push(arrival.clone());
        drop(desk);
        self.conclude(
            &Job {
                arrival,
                hash: known.hash,
                passes: (0..task.passes.len()).collect(),
            },
            replayed,
        )?;
        live.map_or(Ok(()), |row| lock(&self.desk).database.remove_trace(row))
    }

    /// A recording has no hash yet, so its alerts go to a row that stands in for it. Returns that
    /// row.
    fn keep_live(
        &self,
        trail: &LiveRecording,
        row: Option<Row>,
        analyzer: &str,
        alert: &Finding,
    ) -> Result<Row> {
        let desk = lock(&self.desk);
        let row = match row {
            Some(row) => row,
            None => {
                let mut arrival = trail.arrival();
                arrival.files.iter_mut().for_each(|file| file.stamp.clear());
                let facts = Facts::of_live(&trail.trace.header);
                desk.enter(&arrival, Ok(facts))?
                    .expect("it has its facts")
                    .row
            }
        };
        desk.database
            .record_live(row, &desk.asked, analyzer, alert)
            .map(|()| row)
    }
}
