//! Deciding what is left to do for each file, and saying when nothing is.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rayon::prelude::*;
use reprise_pass::{Finding, Severity};
use reprise_schema::{ImageId, Trace};

use crate::database::{Asked, Row};
use crate::facts::Facts;
use crate::{
    Answer, Arrival, Database, Job, Order, Outcome, Result, Shortfall, Task, Trail, Vetter, length, lock,
};

/// A file that has all its results.
pub struct Settled<'a> {
    pub path: &'a Path,
    pub outcome: Outcome,
    /// Whether they were all there before.
    pub was_known: bool,
    source: Option<(&'a Database, &'a Asked, Row)>,
}

impl Settled<'_> {
    /// Those that are at least this severe, or of this kind, unless they were shown as they were made.
    pub fn findings(&self, least: Severity, kind: &str, show: &mut dyn FnMut(&str, &Finding)) -> Result<()> {
        self.source.map_or(Ok(()), |(database, asked, row)| database.findings(row, asked, least, kind, show))
    }
}

pub struct Clerk<'a> {
    desk: Mutex<Desk>,
    tell: &'a (dyn Fn(Settled) -> Result<()> + Sync),
    /// Has each file that is left without a verdict, and the reason.
    tell_skipped: &'a (dyn Fn(&Path, &str) + Sync),
}

struct Desk {
    database: Database,
    asked: Asked,
    /// For each job that is out, its trace and the files that have that.
    waiting: HashMap<ImageId, (Row, Vec<PathBuf>)>,
    trailed: HashSet<Row>,
    skipped: HashSet<PathBuf>,
}

impl<'a> Clerk<'a> {
    pub fn new(
        database: Database,
        order: &Order,
        tell: &'a (dyn Fn(Settled) -> Result<()> + Sync),
        tell_skipped: &'a (dyn Fn(&Path, &str) + Sync),
    ) -> Result<Self> {
        let desk = Desk {
            asked: database.ask(order)?,
            database,
            waiting: HashMap::new(),
            trailed: HashSet::new(),
            skipped: HashSet::new(),
        };
        Ok(Self { desk: desk.into(), tell, tell_skipped })
    }

    /// Settles the files that need nothing, and returns jobs for the rest, with their lengths.
    pub fn admit(&self, files: Vec<Arrival>) -> Result<Vec<(u64, Job)>> {
        let mut jobs = Vec::new();
        // A header can be large, so few are held at a time.
        for files in files.chunks(256) {
            let known: Vec<_> = {
                let desk = lock(&self.desk);
                files.iter().map(|file| desk.database.recognize(file)).collect::<Result<_>>()?
            };
            let read = |(file, known): (&Arrival, &Option<_>)| {
                known.is_none().then(|| Trace::open(&file.path).and_then(|trace| Facts::of(&trace)))
            };
            let facts: Vec<_> = files.par_iter().zip(&known).map(read).collect();
            let desk = &mut *lock(&self.desk);
            let entered = desk.database.at_once(|database| {
                let enter = |((file, known), facts): ((&Arrival, _), Option<Result<Facts, _>>)| {
                    let trace = match (known, facts) {
                        (_, Some(facts)) => {
                            database.add_file(file, facts.map_err(|error| format!("{error}")))?
                        }
                        (known, None) => Option::ok_or(known, String::new()),
                    };
                    trace.iter().try_for_each(|&(row, _)| database.ask_of(row, &desk.asked))?;
                    Ok(trace)
                };
                files.iter().zip(known).zip(facts).map(enter).collect::<Result<Vec<_>>>()
            })?;
            for (Arrival { path, .. }, entered) in files.iter().zip(entered) {
                match entered {
                    Ok((row, hash)) => jobs.extend(self.assign(desk, path, row, hash)?),
                    Err(why) => (self.tell)(Settled {
                        path,
                        outcome: Outcome::unreadable(why),
                        was_known: false,
                        source: None,
                    })?,
                }
            }
        }
        Ok(jobs.into_par_iter().map(|job| (length(&job.path), job)).collect())
    }

    fn assign(&self, desk: &mut Desk, path: &Path, row: Row, hash: ImageId) -> Result<Option<Job>> {
        if let Some((_, twins)) = desk.waiting.get_mut(&hash) {
            twins.push(path.into());
            return Ok(None);
        }
        let passes = desk.database.lacking(row, &desk.asked)?;
        if passes.is_empty() {
            return self.settle(desk, path, row, true).map(|()| None);
        }
        desk.waiting.insert(hash, (row, vec![path.into()]));
        Ok(Some(Job { path: path.into(), hash, passes }))
    }

    pub fn record(&self, job: &Job, answer: Answer) -> Result<()> {
        let desk = &mut *lock(&self.desk);
        // A trail may have answered for it.
        let Some((row, paths)) = desk.waiting.remove(&job.hash) else { return Ok(()) };
        desk.database.record(row, &desk.asked, &job.passes, answer)?;
        paths.iter().try_for_each(|path| self.settle(desk, path, row, false))
    }

    /// Leaves a job without a verdict, for a later run, because of a fault that is not the trace's.
    pub fn skip(&self, job: &Job, why: &str) {
        let desk = &mut *lock(&self.desk);
        let Some((row, paths)) = desk.waiting.remove(&job.hash) else { return };
        desk.trailed.remove(&row);
        for path in paths {
            (self.tell_skipped)(&path, why);
            desk.skipped.insert(path);
        }
    }

    /// How many files were skipped, and have had no verdict since.
    pub fn skipped(&self) -> usize {
        lock(&self.desk).skipped.len()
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

    fn settle(&self, desk: &mut Desk, path: &Path, row: Row, was_known: bool) -> Result<()> {
        desk.skipped.remove(path);
        let (outcome, was_shown) = (desk.database.outcome(row, &desk.asked)?, desk.trailed.remove(&row));
        let source = (!was_shown).then_some((&desk.database, &desk.asked, row));
        (self.tell)(Settled { path, outcome, was_known, source })
    }

    /// Vets a recording as it grows, and keeps the results once it has ended.
    pub fn trail(
        &self,
        vetter: &mut Vetter,
        trail: &Trail,
        task: &Task,
        show: &mut dyn FnMut(&str, &Finding),
    ) -> Result<()> {
        let replayed = vetter.answer_live(trail, task, show);
        // The replay may have stopped short of that.
        trail.trace.wait_for_end();
        if trail.halt.is_called() {
            return Ok(());
        }
        let (mut file, facts) = (Arrival::of(trail.path.clone()), Facts::of(&trail.trace));
        if !trail.trace.is_at(&file.path) {
            file.stamp.clear();
        }
        let mut desk = lock(&self.desk);
        match desk.database.add_file(&file, facts.map_err(|error| error.to_string()))? {
            Ok((row, hash)) => {
                desk.database.ask_of(row, &desk.asked)?;
                desk.trailed.insert(row);
                desk.waiting.entry(hash).or_insert((row, Vec::new())).1.push(file.path.clone());
                drop(desk);
                let job = Job { path: file.path, hash, passes: (0..task.passes.len()).collect() };
                self.conclude(&job, replayed)
            }
            Err(why) => (self.tell)(Settled {
                path: &file.path,
                outcome: Outcome::unreadable(why),
                was_known: false,
                source: None,
            }),
        }
    }
}
