//! A connection to JetStream, with blocking methods for ordinary threads.
//!
//! The client is asynchronous, so each method blocks on a runtime that the [`Cluster`] owns. Most
//! go through `retry`, and so outlast a server's failover.

mod objects;
mod peers;
mod retry;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use async_nats::Client;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::context::ConsumerInfoErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{self, RetentionPolicy, Stream};
use async_nats::jetstream::{self, Context, ErrorCode, Message};
use futures_util::StreamExt;
use objects::Objects;
pub(crate) use objects::optional;
use reprise_event::Halt;
use retry::{PAUSE, server_error};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tracing::debug;

use crate::notices::Notices;
use crate::{Access, QueueError, Result};

/// How long the servers keep whatever nobody has removed.
const RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);
/// If whoever took a message is silent for this long, it is delivered to another.
pub const ACK_WAIT: Duration = Duration::from_secs(8);

/// A connection to the queue's servers, and its three streams.
pub struct Cluster {
    pub(crate) client: Client,
    context: Context,
    pub(crate) jobs: Stream<()>,
    pub(crate) answers: Stream<()>,
    objects: Objects,
    /// The copies of each stream that the user asked for.
    replicas: Option<u8>,
    pub(crate) notices: Notices,
    pub(crate) halt: Halt,
    pub(crate) runtime: Runtime,
}

/// A durable consumer, which all who ask for its name share.
pub(crate) struct Consumer {
    handle: PullConsumer,
    stream: Stream<()>,
    config: pull::Config,
    was_lost: AtomicBool,
}

impl Consumer {
    /// Whether the servers have lost this consumer since the last call. If so, they may have lost
    /// everything else too.
    pub fn was_lost(&self) -> bool {
        self.was_lost.swap(false, Ordering::Relaxed)
    }
}

impl Cluster {
    /// Connects, and creates the streams if they are not there. `note` prints messages about
    /// trouble that does not end the work.
    pub fn connect(access: &Access, halt: &Halt, note: fn(&str)) -> Result<Self> {
        debug!(address = access.address(), "connecting to the queue");
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let notices = Notices::new(note);
        let (client, context, jobs, answers, objects) = runtime.block_on(async {
            let client = access.connect(&notices).await?;
            if !client.server_info().jetstream {
                let cause = "the server has no JetStream; start it with `nats-server -js`".into();
                return Err(QueueError::Connect {
                    address: access.address(),
                    cause,
                });
            }
            let context = jetstream::new(client.clone());
            let jobs = stream_handle(&context, "jobs").await;
            let answers = stream_handle(&context, "answers").await;
            let objects = Objects::new(access.connect(&notices).await?).await;
            Ok((client, context, jobs, answers, objects))
        })?;
        let replicas = access.replicas;
        let halt = halt.clone();
        let cluster = Self {
            client,
            context,
            jobs,
            answers,
            objects,
            replicas,
            notices,
            halt,
            runtime,
        };
        cluster.retry("make the queue's streams", async || {
            cluster.create_streams().await
        })?;
        Ok(cluster)
    }

    /// Creates the streams that are not there.
    pub(crate) async fn create_streams(&self) -> Result<(), async_nats::Error> {
        let usual = if self.client.server_info().cluster.is_some() {
            3
        } else {
            1
        };
        let created = self
            .create_streams_with(self.replicas.unwrap_or(usual))
            .await;
        let code = created
            .as_ref()
            .err()
            .and_then(server_error)
            .map(|error| error.error_code());
        // A lone leaf node has a cluster's name too.
        if code == Some(ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED) && self.replicas.is_none() {
            return self.create_streams_with(1).await;
        }
        created
    }

    async fn create_streams_with(&self, replicas: u8) -> Result<(), async_nats::Error> {
        let config = |name: &str, retention| stream::Config {
            name: stream_name(name),
            subjects: vec![format!("reprise.{name}.>")],
            retention,
            max_age: RETENTION,
            num_replicas: replicas.into(),
            ..Default::default()
        };
        self.context
            .get_or_create_stream(config("jobs", RetentionPolicy::WorkQueue))
            .await?;
        self.context
            .get_or_create_stream(config("answers", RetentionPolicy::WorkQueue))
            .await?;
        let objects = stream::Config {
            allow_direct: true,
            ..config("objects", RetentionPolicy::Limits)
        };
        self.context.get_or_create_stream(objects).await?;
        Ok(())
    }

    /// Joins the durable consumer of this name, and creates it if need be.
    pub(crate) fn consumer(
        &self,
        stream: &Stream<()>,
        name: &str,
        subjects: &str,
    ) -> Result<Consumer> {
        let config = pull::Config {
            durable_name: Some(name.into()),
            filter_subject: subjects.into(),
            ack_policy: AckPolicy::Explicit,
            ack_wait: ACK_WAIT,
            inactive_threshold: RETENTION,
            // Each thread of each worker holds one job, or waits for one.
            max_ack_pending: 1 << 16,
            max_waiting: 1 << 16,
            ..Default::default()
        };
        let join = async || Ok(stream.get_or_create_consumer(name, config.clone()).await?);
        let handle = self.retry("join the queue", join)?;
        Ok(Consumer {
            handle,
            stream: stream.clone(),
            config,
            was_lost: false.into(),
        })
    }

    /// Waits until the servers answer, and makes the consumer again if they have lost it.
    fn rejoin(&self, consumer: &Consumer) -> Result<()> {
        use ConsumerInfoErrorKind::{NotFound, StreamNotFound};
        let name = &consumer.handle.cached_info().name;
        self.retry("reach the queue", async || {
            match consumer.stream.consumer_info(name).await {
                Err(error) if matches!(error.kind(), NotFound | StreamNotFound) => {
                    self.notices
                        .notify("the servers have lost the queue; recreating it".into());
                    consumer.was_lost.store(true, Ordering::Relaxed);
                    consumer
                        .stream
                        .create_consumer(consumer.config.clone())
                        .await?;
                    Ok(())
                }
                found => Ok(found.map(drop)?),
            }
        })
    }

    /// Publishes a message, and returns once it is stored and replicated.
    pub(crate) fn publish(&self, subject: &str, payload: Vec<u8>) -> Result<()> {
        // The ID lets the server drop a duplicate that a retry makes.
        let message = PublishMessage::build()
            .payload(payload.into())
            .message_id(fastrand::u128(..).to_string());
        self.retry("write to the queue", async || {
            Ok(self
                .context
                .send_publish(subject.to_owned(), message.clone())
                .await?
                .await
                .map(drop)?)
        })
    }

    /// Takes up to `max_messages` that are there now, or with `wait`, the first to come in that
    /// time. Any that are lost on the way are delivered again.
    pub(crate) fn fetch(
        &self,
        consumer: &Consumer,
        max_messages: usize,
        wait: Option<Duration>,
    ) -> Result<Vec<Message>> {
        let limit = wait.unwrap_or_default() + ACK_WAIT / 4;
        let mut messages = Vec::new();
        let received = self.runtime.block_on(async {
            let mut batch = match wait {
                Some(wait) => {
                    let request = consumer.handle.batch().max_messages(1).expires(wait);
                    timeout(limit, request.messages()).await??
                }
                None => {
                    timeout(
                        limit,
                        consumer
                            .handle
                            .fetch()
                            .max_messages(max_messages)
                            .messages(),
                    )
                    .await??
                }
            };
            while let Some(message) = timeout(limit, batch.next()).await? {
                messages.push(message?);
            }
            Ok::<_, async_nats::Error>(())
        });
        if received.is_err() && messages.is_empty() && !self.halt.is_called() {
            thread::sleep(PAUSE);
            self.rejoin(consumer)?;
        }
        Ok(messages)
    }
}

fn stream_name(name: &str) -> String {
    format!("reprise-{name}")
}

/// A handle holds only the stream's name, and so stays valid if the stream is created again.
pub(crate) async fn stream_handle(context: &Context, name: &str) -> Stream<()> {
    context
        .get_stream_no_info(stream_name(name))
        .await
        .expect("the name is valid")
}
