//! Handing jobs to the queue, and its answers to a database.

mod shared;
mod tries;

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use async_nats::jetstream::Message;
use reprise_event::{Answer, Backlog, Job, Order, Outcome, Scheduler, lock};
use reprise_schema::ImageId;
use reprise_store::Store;
use shared::SharedObjects;
use tracing::debug;
use tries::{Next, TRIES, Tries};

use crate::cluster::{Consumer, found};
use crate::wire::{self, Failure, FailureKind, Findings, Object, Reply, Request};
use crate::{Cluster, QueueError, Result};

/// Uploads at once. Each is a few round trips.
const SENDERS: usize = 4;
const WAIT: Duration = Duration::from_millis(250);
/// After so long with no answer, the user is told and the queue is checked.
const SILENCE: Duration = Duration::from_secs(20);

pub struct Submitter {
    cluster: Cluster,
    store: Store,
    name: ImageId,
    answers: Consumer,
    /// By the IDs of their requests.
    unanswered: Mutex<HashMap<ImageId, Unanswered>>,
    /// The IDs of those that wait for a sender.
    unsent: Backlog<ImageId>,
    shared: SharedObjects,
    _claim: File,
}

#[derive(Clone)]
struct Unanswered {
    job: Job,
    length: u64,
    /// If not, it waits for a sender.
    is_queued: bool,
    /// When its last try was queued, and how that failed.
    last_try: Option<Instant>,
    failure: Option<FailureKind>,
    tries: Tries,
}

impl Submitter {
    /// It goes by its host and its database, so that it finds the answers that came while it was
    /// away. It locks the file against a namesake. To close that drops SQLite's locks too, so close
    /// the database first.
    pub fn new(cluster: Cluster, store: &Store, database: &Path, order: &Order) -> Result<Self> {
        let claim = File::open(database)?;
        claim.try_lock().map_err(|_| QueueError::Taken)?;
        let name = format!(
            "{:?} {:?}",
            rustix::system::uname().nodename(),
            database.canonicalize()?
        );
        let name = ImageId::of(name.as_bytes());
        Ok(Self {
            answers: cluster.consumer(
                &cluster.answers,
                &format!("{name:.32}"),
                &wire::answer_subject(name),
            )?,
            unsent: Backlog::new(&cluster.halt),
            cluster,
            store: store.clone(),
            name,
            unanswered: Mutex::default(),
            shared: SharedObjects::new(name, order),
            _claim: claim,
        })
    }

    /// Returns when the backlog is closed, and each of its jobs has been answered or given up.
    pub fn relay(&self, backlog: &Backlog<Job>, scheduler: &Scheduler) -> Result<()> {
        let halt = &self.cluster.halt;
        let send_all = || {
            halt.on_error(
                std::iter::from_fn(|| self.unsent.take())
                    .try_for_each(|id| self.send(id, scheduler)),
            )
        };
        let relayed = thread::scope(|scope| {
            let senders = [(); SENDERS].map(|()| scope.spawn(send_all));
            let collected = halt.on_error(self.collect(backlog, scheduler));
            self.unsent.close();
            let results = senders.map(|sender| sender.join().expect("sending does not panic"));
            results
                .into_iter()
                .chain([collected])
                .filter(|result| !matches!(result, Err(QueueError::Halted)))
                .collect()
        });
        // No answer will come, and a full server is of no use to anyone until this is done.
        if let Err(QueueError::Refused { .. } | QueueError::NoWorker(_)) = relayed {
            self.remove_objects();
        }
        relayed
    }

    /// Whether no job waits for an answer.
    pub fn is_idle(&self) -> bool {
        lock(&self.unanswered).is_empty()
    }

    /// Removes from the servers all that this submitter has put there, in this run or an earlier
    /// one.
    pub fn remove_objects(&self) {
        if let Err(error) = self.cluster.remove_all(self.name) {
            self.cluster.notes.say(format!(
                "this run's traces and images may still be on the servers: {error}"
            ));
        }
    }

    fn object(&self, id: ImageId) -> Object {
        Object {
            owner: self.name,
            id,
        }
    }

    fn request(&self, Unanswered { job, tries, .. }: &Unanswered) -> Request {
        Request {
            submitter: self.name,
            trace: job.hash,
            order: self.shared.order_id,
            passes: job.passes.clone(),
            failed_on: tries.failed_on.clone(),
        }
    }

    fn collect(&self, backlog: &Backlog<Job>, scheduler: &Scheduler) -> Result<()> {
        let mut heard = Instant::now();
        while !self.cluster.halt.is_called() {
            let (jobs, are_last) = backlog.drain();
            let new = Vec::from_iter(
                jobs.into_iter()
                    .map(|(length, job)| (length, self.expect(length, job))),
            );
            // Until the jobs are known, an answer from before a restart would be thrown away.
            if self.is_idle() {
                if are_last {
                    break;
                }
                thread::sleep(WAIT / 5);
                heard = Instant::now();
                continue;
            }
            let mut take = |wait| {
                let messages = self.cluster.fetch(&self.answers, 64, wait)?;
                for message in &messages {
                    self.receive(message, scheduler)?;
                    heard = Instant::now();
                }
                Ok::<_, QueueError>(!messages.is_empty())
            };
            while take(None)? {}
            self.unsent.add(new);
            if !self.is_idle() {
                take(Some(WAIT))?;
            }
            if self.answers.was_lost() {
                self.send_missing();
            }
            if heard.elapsed() > SILENCE {
                self.break_silence()?;
                heard = Instant::now();
            }
        }
        Ok(())
    }

    /// Returns the ID of its request.
    fn expect(&self, length: u64, job: Job) -> ImageId {
        let entry = Unanswered {
            job,
            length,
            is_queued: false,
            last_try: None,
            failure: None,
            tries: Tries::default(),
        };
        let id = self.request(&entry).id();
        lock(&self.unanswered).insert(id, entry);
        id
    }

    fn receive(&self, message: &Message, scheduler: &Scheduler) -> Result<()> {
        match serde_json::from_slice(&message.payload) {
            Ok(Reply {
                request,
                result: Ok((outcome, findings)),
            }) => {
                self.receive_answer(request, outcome, &findings, scheduler)?;
                if let Findings::Object(id) = findings {
                    self.cluster.remove(self.object(id))?;
                }
            }
            Ok(Reply {
                request,
                result: Err(failure),
            }) => self.receive_failure(request, &failure, scheduler)?,
            Err(error) => self
                .cluster
                .notes
                .say(QueueError::Malformed(error).to_string()),
        }
        // If this is lost, the reply comes again and is passed over.
        let _ = self.cluster.runtime.block_on(message.ack());
        Ok(())
    }

    fn receive_answer(
        &self,
        request: ImageId,
        outcome: Outcome,
        findings: &Findings,
        scheduler: &Scheduler,
    ) -> Result<()> {
        // Any other is a second answer, or one to a question that is no longer asked.
        if !lock(&self.unanswered).contains_key(&request) {
            return Ok(());
        }
        debug!(%request, "received an answer");
        let mut answer = Answer::from(outcome);
        let read = match findings {
            Findings::Inline(lines) => answer
                .findings
                .write_all(lines.as_bytes())
                .map_err(QueueError::Temporary),
            Findings::Object(id) => self.cluster.download(
                self.object(*id),
                &mut answer.findings,
                QueueError::Temporary,
            ),
        };
        match read {
            Ok(()) => self.record(request, answer, scheduler),
            Err(error @ QueueError::Lost(id)) => {
                let failure = Failure {
                    worker: None,
                    kind: FailureKind::Lost(id),
                    cause: error.to_string(),
                };
                self.receive_failure(request, &failure, scheduler)
            }
            Err(error) => Err(error),
        }
    }

    fn receive_failure(
        &self,
        request: ImageId,
        failure: &Failure,
        scheduler: &Scheduler,
    ) -> Result<()> {
        let mut unanswered = lock(&self.unanswered);
        let Some(entry) = unanswered.get_mut(&request) else {
            return Ok(());
        };
        if !entry.is_queued {
            // This is of an earlier try, or of an earlier run.
            return Ok(());
        }
        entry.is_queued = false;
        entry.failure = Some(failure.kind);
        let next = entry.tries.after(failure);
        let Unanswered { job, length, .. } = entry.clone();
        drop(unanswered);

        let cause = failure.describe();
        let given_up = format!("it was given up after {TRIES} tries: {cause}");
        debug!(%request, cause, ?next, "received a failure");
        match next {
            Next::Again => {
                self.cluster
                    .notes
                    .say(format!("a job is sent again: {cause}"));
                self.unsent.add([(length, request)]);
                return Ok(());
            }
            Next::NoWorker => return Err(QueueError::NoWorker(cause)),
            Next::Skip => self.skip(request, &given_up, scheduler),
            Next::Unreadable => {
                self.record(request, Outcome::unreadable(given_up).into(), scheduler)?
            }
        }
        self.cluster.remove(self.object(job.hash))
    }

    fn record(&self, request: ImageId, answer: Answer, scheduler: &Scheduler) -> Result<()> {
        let entry = lock(&self.unanswered).remove(&request);
        Ok(entry.map_or(Ok(()), |entry| scheduler.record(&entry.job, answer))?)
    }

    fn skip(&self, request: ImageId, why: &str, scheduler: &Scheduler) {
        let entry = lock(&self.unanswered).remove(&request);
        if let Some(entry) = entry {
            scheduler.skip(&entry.job, why);
        }
    }

    fn break_silence(&self) -> Result<()> {
        let Cluster { jobs, notes, .. } = &self.cluster;
        let queued = lock(&self.unanswered)
            .values()
            .filter(|entry| entry.is_queued)
            .count();
        if queued == 0 {
            // The uploads are still on their way.
            return Ok(());
        }
        let in_queue = self.cluster.retry("reach the queue", async || {
            Ok(jobs.get_info().await?.state.messages)
        })?;
        if in_queue < queued as u64 {
            self.send_missing();
        }
        let seconds = SILENCE.as_secs();
        notes.say(format!(
            "no answer has come for {seconds} s, and {queued} traces wait; is a `reprise worker` running?"
        ));
        Ok(())
    }

    /// Has the senders look for each job in the queue, and send those that are gone.
    fn send_missing(&self) {
        for (&id, entry) in lock(&self.unanswered).iter_mut() {
            if entry.is_queued {
                entry.is_queued = false;
                entry.failure = None;
                self.unsent.add([(entry.length, id)]);
            }
        }
    }

    fn send(&self, id: ImageId, scheduler: &Scheduler) -> Result<()> {
        let Some(entry) = lock(&self.unanswered).get(&id).cloned() else {
            return Ok(());
        };
        let class = if entry.length < wire::SHORT {
            "short"
        } else {
            "long"
        };
        let subject = wire::job_subject(class, &id.to_string());
        let look = async || {
            Ok(found(
                self.cluster
                    .jobs
                    .get_last_raw_message_by_subject(&subject)
                    .await,
            )?)
        };
        // A try that has failed is in the queue until its worker acknowledges it, and does not
        // count.
        if entry.failure.is_none() && self.cluster.retry("look in the queue", look)?.is_some() {
            debug!(request = %id, "the job is in the queue already");
            self.mark_queued(id);
            return Ok(());
        }
        let trace = match entry.job.open(&self.store) {
            Ok(trace) => trace,
            Err(why) => return self.record(id, Outcome::unreadable(why).into(), scheduler),
        };
        match (entry.last_try, entry.failure) {
            (Some(last_try), Some(FailureKind::Lost(object))) => {
                self.shared.forget(last_try, Some(object), &self.cluster)?
            }
            // The job itself was lost, and its objects may have gone with it.
            (Some(last_try), None) => self.shared.forget(last_try, None, &self.cluster)?,
            _ => {}
        }
        match self.shared.upload(&trace, &self.cluster, &self.store) {
            Err(QueueError::Store(error)) => {
                self.skip(id, &error.to_string(), scheduler);
                return Ok(());
            }
            uploaded => uploaded?,
        }
        self.cluster
            .upload(self.object(entry.job.hash), trace.bytes())?;
        debug!(request = %id, trace = %entry.job.hash, class, "queueing a job");
        // The reply can come before `publish` returns.
        self.mark_queued(id);
        self.cluster
            .publish(&subject, wire::encode(&self.request(&entry)))
    }

    fn mark_queued(&self, id: ImageId) {
        if let Some(entry) = lock(&self.unanswered).get_mut(&id) {
            entry.is_queued = true;
            entry.last_try = Some(Instant::now());
        }
    }
}
