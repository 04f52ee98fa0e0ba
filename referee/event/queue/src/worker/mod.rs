//! The worker, which takes jobs from the queue and replies to them.
//!
//! Each of its threads takes one job at a time, short ones first, downloads what the job needs, and
//! has its own subprocess replay the trace. If that fails, the thread works out whose fault it was
//! and says so in its reply. It then backs off, so that other workers get the job, or pauses if
//! this host could do no job at all.

mod images;
mod subprocess;

use std::fs::File;
use std::io::{self, Seek};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use async_nats::jetstream::{AckKind, Message};
use images::Images;
use reprise_event::{Outcome, TaskSpec};
use reprise_schema::{ImageId, Trace};
use reprise_store::{Store, StoreError};
pub use subprocess::run_subprocess;
use subprocess::{Subprocess, is_crash};
use tracing::debug;

use crate::cluster::{ACK_WAIT, Consumer};
use crate::wire::{self, Failure, FailureKind, Findings, MAX_INLINE, Reply, Request};
use crate::{Cluster, QueueError, Result, temporary};

/// A job that so many workers took and never came back from goes back to its submitter, since it
/// may be what kills them.
const MAX_DELIVERIES: i64 = 3;
const WAIT: Duration = Duration::from_millis(500);
/// How long a thread waits after it has declined a job, so that other workers get it. That doubles
/// with each further job that it fails, so that a worker short of memory or space leaves most jobs
/// to the rest.
const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The time between the checks of a worker that has paused.
const RECHECK: Duration = Duration::from_secs(1);

/// Replays traces for any submitter on the queue.
pub struct Worker<'a> {
    pub cluster: Cluster,
    pub store: Store,
    /// Makes the command for a subprocess, which must call [`run_subprocess`].
    pub helper: &'a (dyn Fn() -> Command + Sync),
    /// Is called with each trace's hash and outcome, once the queue has the answer.
    pub done: &'a (dyn Fn(ImageId, &Outcome) + Sync),
}

/// One thread, and what it keeps from job to job.
struct WorkerThread<'a> {
    worker: &'a Worker<'a>,
    name: &'a str,
    images: &'a Images,
    /// How many of the worker's threads take no jobs.
    paused: &'a AtomicUsize,
    /// Its subprocess, and the ID of the order that this serves.
    subprocess: Option<(ImageId, Subprocess)>,
    /// Whether the last job could not write to the store. A read-only store serves until then.
    needs_writable_store: bool,
    backoff: Duration,
}

impl Worker<'_> {
    /// Works on `threads` jobs at once, until it is halted.
    pub fn serve(&self, threads: usize) -> Result<()> {
        match self.serve_until_halt(threads) {
            Err(QueueError::Halted) => Ok(()),
            served => served,
        }
    }

    fn serve_until_halt(&self, threads: usize) -> Result<()> {
        let cluster = &self.cluster;
        self.check()?;
        let host = rustix::system::uname();
        let name = format!(
            "{} (pid {})",
            host.nodename().to_string_lossy(),
            std::process::id()
        );
        let queue = |class| cluster.consumer(&cluster.jobs, class, &wire::job_subject(class, "*"));
        let queues = [queue("short")?, queue("long")?];
        let images = Images::default();
        let paused = Arc::default();
        cluster.answer_peers(name.clone(), Arc::clone(&paused))?;
        cluster
            .notices
            .notify(format!("waiting for jobs, {threads} at a time"));
        let work = || {
            let mut thread = WorkerThread {
                worker: self,
                name: &name,
                images: &images,
                paused: &paused,
                subprocess: None,
                needs_writable_store: false,
                backoff: MIN_BACKOFF,
            };
            cluster.halt.on_error(thread.work(&queues))
        };
        thread::scope(|scope| {
            let threads = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().expect("working does not panic"))
        })
    }

    /// Fails if this host could do no job at all.
    fn check(&self) -> Result<()> {
        temporary::check()?;
        Subprocess::start((self.helper)(), &self.cluster.halt).map(drop)
    }

    /// Takes a short job, or else a long one, or else waits a moment for a short one.
    fn next_job(&self, [short, long]: &[Consumer; 2]) -> Result<Option<Message>> {
        for (queue, wait) in [(short, None), (long, None), (short, Some(WAIT))] {
            if let Some(job) = self.cluster.fetch(queue, 1, wait)?.pop() {
                return Ok(Some(job));
            }
        }
        Ok(None)
    }

    /// Returns a job to the queue, as a new message. The server would count a NAK as a delivery,
    /// like the death of a worker.
    fn hand_back(&self, job: &Message) -> Result<()> {
        debug!(subject = %job.subject, "handing a job back");
        self.cluster.publish(&job.subject, job.payload.to_vec())
    }
}

/// What a thread did with a job, and so what it does next.
#[derive(PartialEq)]
enum JobResult {
    /// It answered, or the fault was not its own.
    Done,
    /// It left the job to others, and now backs off.
    Declined,
    /// It takes no jobs until the fault is mended.
    Broken,
}

impl WorkerThread<'_> {
    fn work(&mut self, queues: &[Consumer; 2]) -> Result<()> {
        let Cluster {
            halt,
            notices,
            runtime,
            ..
        } = &self.worker.cluster;
        while !halt.is_called() {
            let job = match self.worker.next_job(queues) {
                Ok(Some(job)) => job,
                // A worker waits out any outage. `retry` has told the user what is wrong.
                Ok(None) | Err(QueueError::Halted | QueueError::Unreachable { .. }) => continue,
                Err(error) => return Err(error),
            };
            let heartbeat = runtime.spawn(keep_alive(job.clone()));
            let result = self.handle(&job);
            heartbeat.abort();
            let ack = match result {
                Ok(_) | Err(QueueError::Malformed(_)) => AckKind::Ack,
                Err(_) => AckKind::Nak(Some(WAIT)),
            };
            // If this is lost, the job is done again.
            let _ = runtime.block_on(job.double_ack_with(ack));
            match result {
                Ok(JobResult::Done) | Err(QueueError::Halted) => {}
                Ok(JobResult::Declined) => self.back_off(),
                Ok(JobResult::Broken) => self.pause(),
                Err(error) => notices.notify(error.to_string()),
            }
        }
        Ok(())
    }

    /// Does a job and replies, or hands it back. After an error, the job has neither a reply nor a
    /// new place in the queue.
    fn handle(&mut self, job: &Message) -> Result<JobResult> {
        let cluster = &self.worker.cluster;
        let request: Request = serde_json::from_slice(&job.payload)?;
        debug!(request = %request.id(), trace = %request.trace, "took a job");
        if job.info().is_ok_and(|info| info.delivered > MAX_DELIVERIES) {
            let cause = "the workers that took this job earlier never answered".into();
            return self.fail(&request, FailureKind::Abandoned, cause);
        }
        let has_failed_here = request.failed_on.iter().any(|name| name == self.name);
        if has_failed_here && cluster.has_worker_besides(&request.failed_on) {
            return self.worker.hand_back(job).map(|()| JobResult::Declined);
        }
        match self.attempt(&request) {
            Ok((outcome, findings)) => {
                self.reply(&request, Ok((outcome.clone(), findings)))?;
                // If this fails, the submitter removes it when it ends.
                if let Err(error) = cluster.remove(request.object(request.trace)) {
                    cluster.notices.notify(error.to_string());
                }
                self.backoff = MIN_BACKOFF;
                (self.worker.done)(request.trace, &outcome);
                Ok(JobResult::Done)
            }
            Err(_) if cluster.halt.is_called() => {
                self.worker.hand_back(job).map(|()| JobResult::Declined)
            }
            Err(error) => {
                let kind = self.classify(&error);
                if matches!(kind, FailureKind::Failed) && !has_failed_here {
                    self.backoff = MAX_BACKOFF.min(2 * self.backoff);
                }
                self.fail(&request, kind, error.to_string())
            }
        }
    }

    /// Decides whose fault an error is.
    fn classify(&mut self, error: &QueueError) -> FailureKind {
        self.needs_writable_store = matches!(error, QueueError::Store(StoreError::Write { .. }));
        match error {
            QueueError::Lost(id) => FailureKind::Lost(*id),
            _ if self.check().is_err() => FailureKind::Broken,
            QueueError::Unsupported(_) => FailureKind::Unsupported,
            QueueError::SubprocessEnded(status) if is_crash(*status) => FailureKind::Crashed,
            _ => FailureKind::Failed,
        }
    }

    fn check(&self) -> Result<()> {
        if self.needs_writable_store {
            let store = &self.worker.store;
            temporary::check_space(store.scratch()?).map_err(|cause| store.unwritable(cause))?;
        }
        self.worker.check()
    }

    /// Replies with a failure.
    fn fail(&self, request: &Request, kind: FailureKind, cause: String) -> Result<JobResult> {
        self.worker
            .cluster
            .notices
            .notify(format!("{:.12}: not vetted: {cause}", request.trace));
        let result = match kind {
            FailureKind::Lost(_) | FailureKind::Abandoned => JobResult::Done,
            FailureKind::Unsupported | FailureKind::Crashed | FailureKind::Failed => {
                JobResult::Declined
            }
            FailureKind::Broken => JobResult::Broken,
        };
        let worker = (result != JobResult::Done).then(|| self.name.into());
        self.reply(
            request,
            Err(Failure {
                worker,
                kind,
                cause,
            }),
        )?;
        Ok(result)
    }

    fn reply(&self, request: &Request, result: Result<(Outcome, Findings), Failure>) -> Result<()> {
        debug!(request = %request.id(), answered = result.is_ok(), "replying");
        let reply = Reply {
            request: request.id(),
            result,
        };
        self.worker.cluster.publish(
            &wire::answer_subject(request.submitter),
            wire::encode(&reply),
        )
    }

    fn back_off(&self) {
        let start = Instant::now();
        while start.elapsed() < self.backoff && !self.worker.cluster.halt.is_called() {
            thread::sleep(MIN_BACKOFF / 5);
        }
    }

    /// Takes no jobs until this host works again. It waits and does not exit, because one job can
    /// fill a disk for a while, on each worker in turn.
    fn pause(&self) {
        let Cluster { halt, notices, .. } = &self.worker.cluster;
        self.paused.fetch_add(1, Ordering::Relaxed);
        while let Err(error) = self.check() {
            if halt.is_called() {
                return;
            }
            notices.notify(format!("taking no jobs until this is fixed: {error}"));
            thread::sleep(RECHECK);
        }
        self.paused.fetch_sub(1, Ordering::Relaxed);
        notices.notify("taking jobs again".into());
    }

    /// Downloads what a request needs, and replays its trace. Long findings are uploaded.
    fn attempt(&mut self, request: &Request) -> Result<(Outcome, Findings)> {
        let Worker { cluster, store, .. } = self.worker;
        let mut subprocess = self.subprocess_for(request)?;
        let (trace, images) = self.download_trace(request)?;
        for &id in &images {
            self.images.fetch(request.object(id), cluster, store)?;
        }
        let mut findings = temporary::file()?;
        let replayed = subprocess.replay(&request.passes, &trace, &findings);
        let outcome = replayed.inspect_err(|_| {
            images
                .iter()
                .for_each(|&id| self.images.mark_unverified(id))
        })?;
        self.subprocess = Some((request.order, subprocess));
        findings.rewind()?;
        // Escaping them as a string of JSON can double their size.
        if findings.metadata()?.len() <= MAX_INLINE.min(cluster.client.max_payload() as u64 / 4) {
            return Ok((outcome, Findings::Inline(io::read_to_string(findings)?)));
        }
        // Two jobs may find the same, and the submitter removes each object as soon as it has read
        // it.
        let id = ImageId::of(&fastrand::u128(..).to_le_bytes());
        cluster.upload(request.object(id), findings)?;
        Ok((outcome, Findings::Object(id)))
    }

    /// The thread's subprocess, if it is alive and has the request's order, or else a new one.
    fn subprocess_for(&mut self, request: &Request) -> Result<Subprocess> {
        let cluster = &self.worker.cluster;
        if let Some((order, mut subprocess)) = self.subprocess.take()
            && order == request.order
            && subprocess.is_alive()
        {
            return Ok(subprocess);
        }
        let mut bytes = Vec::new();
        cluster.download(request.object(request.order), &mut bytes, QueueError::Io)?;
        let order: TaskSpec = serde_json::from_slice(&bytes)
            .map_err(|error| QueueError::Unsupported(error.to_string()))?;
        let mut subprocess = Subprocess::start((self.worker.helper)(), &cluster.halt)?;
        subprocess.order(&order)?;
        Ok(subprocess)
    }

    /// Downloads the trace and checks its hash. Also returns the images that it needs.
    fn download_trace(&self, request: &Request) -> Result<(File, Vec<ImageId>)> {
        let mut file = temporary::file()?;
        self.worker.cluster.download(
            request.object(request.trace),
            &mut file,
            QueueError::Temporary,
        )?;
        file.rewind()?;
        if ImageId::of_stream(&file)? != request.trace {
            return Err(QueueError::Lost(request.trace));
        }
        let trace = Trace::from_file(file.try_clone()?);
        let images = trace
            .map_err(|error| QueueError::Host(error.to_string()))?
            .header
            .images();
        Ok((file, images))
    }
}

/// Tells the server again and again that the job is still being worked on.
async fn keep_alive(job: Message) {
    loop {
        tokio::time::sleep(ACK_WAIT / 4).await;
        let _ = job.ack_with(AckKind::Progress).await;
    }
}
