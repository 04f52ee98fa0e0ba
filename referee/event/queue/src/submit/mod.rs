//! The submitter, which hands jobs to the queue and their answers to a database.
//!
//! Each job is in `unanswered` until it has an answer or is given up. A few sender threads take
//! jobs from `unsent`, upload what they need, and publish their requests. The calling thread takes
//! in new jobs and reads replies. A job that fails, or that the servers lose, goes back to
//! `unsent`.
//!
//! A request's ID depends only on what it asks. So a submitter that starts again first collects the
//! replies that came while it was away, and does not publish a job that is still in the queue.

mod attempts;
mod shared;

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use async_nats::jetstream::Message;
use attempts::{Attempts, Decision, MAX_ATTEMPTS};
use reprise_event::{Answer, Backlog, Job, Outcome, Scheduler, TaskSpec, lock};
use reprise_schema::ImageId;
use reprise_store::Store;
use shared::SharedObjects;
use tracing::debug;

use crate::cluster::{Consumer, optional};
use crate::wire::{self, Failure, FailureKind, Findings, Object, Reply, Request};
use crate::{Cluster, QueueError, Result};

/// How many threads send jobs. Each upload takes a few round trips.
const SENDERS: usize = 4;
const WAIT: Duration = Duration::from_millis(250);
/// After this long with no reply, the user is told and the queue is checked.
const STALL_TIME: Duration = Duration::from_secs(20);

/// Sends one database's jobs to the workers, and collects their answers.
pub struct Submitter {
    cluster: Cluster,
    store: Store,
    name: ImageId,
    answers: Consumer,
    /// The jobs that have no answer yet, by the IDs of their requests.
    unanswered: Mutex<HashMap<ImageId, Unanswered>>,
    /// The IDs of the jobs that wait for a sender.
    unsent: Backlog<ImageId>,
    shared: SharedObjects,
    _database_lock: File,
}

#[derive(Clone)]
struct Unanswered {
    job: Job,
    /// The trace's length in instructions. Short jobs go first.
    length: u64,
    /// Whether its request is in the queue. If not, it waits for a sender.
    is_queued: bool,
    /// When its last attempt was queued.
    last_attempt: Option<Instant>,
    /// How that attempt failed.
    failure: Option<FailureKind>,
    attempts: Attempts,
}

impl Submitter {
    /// A submitter is named by its host and its database's path, so that it finds the answers that
    /// came while it was away. It locks the database's file against a second submitter.
    ///
    /// Close the database before dropping the submitter: closing this lock's descriptor drops
    /// SQLite's locks too.
    pub fn new(cluster: Cluster, store: &Store, database: &Path, order: &TaskSpec) -> Result<Self> {
        let database_lock = File::open(database)?;
        database_lock.try_lock().map_err(|_| QueueError::Taken)?;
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
            _database_lock: database_lock,
        })
    }

    /// Sends each job of `backlog` to the queue, and gives its answer to `scheduler`. Returns when
    /// the backlog is closed, and each of its jobs has been answered or given up.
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
            self.cluster.notices.notify(format!(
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

    fn request(&self, Unanswered { job, attempts, .. }: &Unanswered) -> Request {
        Request {
            submitter: self.name,
            trace: job.hash,
            order: self.shared.order_id,
            passes: job.passes.clone(),
            failed_on: attempts.failed_on.clone(),
        }
    }

    /// The main loop: takes new jobs from the backlog, and replies from the queue.
    fn collect(&self, backlog: &Backlog<Job>, scheduler: &Scheduler) -> Result<()> {
        let mut last_reply = Instant::now();
        while !self.cluster.halt.is_called() {
            let (jobs, are_last) = backlog.drain();
            let new = Vec::from_iter(
                jobs.into_iter()
                    .map(|(length, job)| (length, self.register(length, job))),
            );
            // Until the jobs are known, an answer from before a restart would be thrown away.
            if self.is_idle() {
                if are_last {
                    break;
                }
                thread::sleep(WAIT / 5);
                last_reply = Instant::now();
                continue;
            }
            let mut take = |wait| {
                let messages = self.cluster.fetch(&self.answers, 64, wait)?;
                for message in &messages {
                    self.receive(message, scheduler)?;
                    last_reply = Instant::now();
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
            if last_reply.elapsed() > STALL_TIME {
                self.check_stalled_queue()?;
                last_reply = Instant::now();
            }
        }
        Ok(())
    }

    /// Adds a job to those that await an answer. Returns the ID of its request.
    fn register(&self, length: u64, job: Job) -> ImageId {
        let entry = Unanswered {
            job,
            length,
            is_queued: false,
            last_attempt: None,
            failure: None,
            attempts: Attempts::default(),
        };
        let id = self.request(&entry).id();
        lock(&self.unanswered).insert(id, entry);
        id
    }

    /// Handles one reply, and then acknowledges it.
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
                .notices
                .notify(QueueError::Malformed(error).to_string()),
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

    /// Sends a failed job again, or gives it up.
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
            // This failure is of an earlier attempt, or of an earlier run.
            return Ok(());
        }
        entry.is_queued = false;
        entry.failure = Some(failure.kind);
        let decision = entry.attempts.after_failure(failure);
        let Unanswered { job, length, .. } = entry.clone();
        drop(unanswered);

        let cause = failure.describe();
        let given_up = format!("gave up after {MAX_ATTEMPTS} tries: {cause}");
        debug!(%request, cause, ?decision, "received a failure");
        match decision {
            Decision::Again => {
                self.cluster
                    .notices
                    .notify(format!("resending a job: {cause}"));
                self.unsent.add([(length, request)]);
                return Ok(());
            }
            Decision::NoWorker => return Err(QueueError::NoWorker(cause)),
            Decision::Skip => self.skip(request, &given_up, scheduler),
            Decision::Unreadable => {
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

    /// When no reply has come for a while: sends any jobs that the queue has lost, and tells the
    /// user.
    fn check_stalled_queue(&self) -> Result<()> {
        let Cluster { jobs, notices, .. } = &self.cluster;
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
        let seconds = STALL_TIME.as_secs();
        notices.notify(format!(
            "no answer has come for {seconds} s, and {queued} traces wait; is a `reprise worker` \
             running?"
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

    /// Uploads what a job needs and publishes its request, unless that is in the queue already.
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
        let find_queued = async || {
            Ok(optional(
                self.cluster
                    .jobs
                    .get_last_raw_message_by_subject(&subject)
                    .await,
            )?)
        };
        // An attempt that has failed is in the queue until its worker acknowledges it, and does not
        // count.
        if entry.failure.is_none()
            && self
                .cluster
                .retry("look in the queue", find_queued)?
                .is_some()
        {
            debug!(request = %id, "the job is in the queue already");
            self.mark_queued(id);
            return Ok(());
        }
        let trace = match entry.job.open(&self.store) {
            Ok(trace) => trace,
            Err(why) => return self.record(id, Outcome::unreadable(why).into(), scheduler),
        };
        match (entry.last_attempt, entry.failure) {
            (Some(last_attempt), Some(FailureKind::Lost(object))) => {
                self.shared
                    .forget(last_attempt, Some(object), &self.cluster)?
            }
            // The job itself was lost, and its objects may have gone with it.
            (Some(last_attempt), None) => self.shared.forget(last_attempt, None, &self.cluster)?,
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
            entry.last_attempt = Some(Instant::now());
        }
    }
}
