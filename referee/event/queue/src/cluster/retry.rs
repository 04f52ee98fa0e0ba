//! Retrying requests to the NATS servers.
//!
//! A *refusal* is an error that waiting is unlikely to cure, such as a full server. It is retried
//! only briefly. Any other failure may be a server failing over, and is retried for longer.

use std::error::Error;
use std::thread;
use std::time::{Duration, Instant};

use async_nats::jetstream::context::{
    CreateStreamError, CreateStreamErrorKind, PublishError, PublishErrorKind,
};
use async_nats::jetstream::stream::{
    ConsumerError, ConsumerErrorKind, PurgeError, PurgeErrorKind, RawMessageError,
    RawMessageErrorKind,
};
use async_nats::jetstream::{self, ErrorCode};
use tokio::time::timeout;
use tracing::debug;

use crate::{Cluster, QueueError, Result};

/// How long a failure that is not a refusal is retried. It outlasts the election of a new leader.
const RETRY_LIMIT: Duration = Duration::from_secs(60);
/// A failure that lasts this long is reported, while the attempts go on.
const REPORT_AFTER: Duration = Duration::from_secs(3);
/// How long a refusal must last to be final. A cluster that is starting refuses for a moment.
const REFUSAL_WAIT: Duration = Duration::from_secs(1);
/// The same for "no suitable peers", which lasts until the servers have heard from each other.
const NO_PEERS_WAIT: Duration = Duration::from_secs(10);
/// The time between two attempts.
pub(crate) const PAUSE: Duration = Duration::from_millis(250);

impl Cluster {
    /// Calls `attempt` until it succeeds, is refused for good, or has failed for too long. `action`
    /// completes "cannot ..." in messages.
    pub(crate) fn retry<T>(
        &self,
        action: &'static str,
        mut attempt: impl AsyncFnMut() -> Result<T, async_nats::Error>,
    ) -> Result<T> {
        let mut first_failure = None;
        let mut first_refusal = None;
        loop {
            let mut cause = match self.runtime.block_on(attempt()) {
                Ok(result) => return Ok(result),
                Err(_) if self.halt.is_called() => return Err(QueueError::Halted),
                Err(cause) => cause,
            };
            debug!(action, %cause, "an attempt has failed");
            let failing_for = first_failure.get_or_insert_with(Instant::now).elapsed();
            // The servers may have come back without their streams, so create those again. If that
            // is refused, the refusal explains more than the attempt's own error.
            let created = self
                .runtime
                .block_on(async { timeout(4 * PAUSE, self.create_streams()).await });
            if let Ok(Err(error)) = created
                && refusal(&error).is_some()
            {
                cause = error;
            }
            let refusal = refusal(&cause);
            if refusal.is_none() {
                first_refusal = None;
            }
            match refusal {
                Some((cause, final_after))
                    if first_refusal.get_or_insert_with(Instant::now).elapsed() > final_after =>
                {
                    return Err(QueueError::Refused { action, cause });
                }
                None if failing_for > RETRY_LIMIT => {
                    return Err(QueueError::Unreachable { action, cause });
                }
                None if failing_for > REPORT_AFTER => self
                    .notices
                    .notify(format!("cannot {action}: {cause}; trying again")),
                _ => {}
            }
            thread::sleep(PAUSE);
        }
    }
}

/// If waiting will not cure this error, returns what to tell the user, and how long the error must
/// last to be final.
fn refusal(error: &async_nats::Error) -> Option<(String, Duration)> {
    let publish_error = error.downcast_ref::<PublishError>();
    if publish_error.is_some_and(|error| error.kind() == PublishErrorKind::MaxPayloadExceeded) {
        return Some((
            format!("{error}; raise the server's max_payload"),
            Duration::ZERO,
        ));
    }
    let error = server_error(error)?;
    match error.error_code() {
        ErrorCode::CLUSTER_NO_PEERS => Some((
            format!("{error}; start more servers, or lower --replicas"),
            NO_PEERS_WAIT,
        )),
        ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED => {
            Some((format!("{error}; give --replicas 1"), REFUSAL_WAIT))
        }
        ErrorCode::ACCOUNT_RESOURCES_EXCEEDED
        | ErrorCode::INSUFFICIENT_RESOURCES
        | ErrorCode::STORAGE_RESOURCES_EXCEEDED
        | ErrorCode::STREAM_STORE_FAILED => {
            Some((format!("the server is full: {error}"), REFUSAL_WAIT))
        }
        ErrorCode::JETSTREAM_NOT_ENABLED
        | ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT
        | ErrorCode::STREAM_INVALID_CONFIG => Some((error.to_string(), REFUSAL_WAIT)),
        // JetStream's codes follow HTTP's: 400 is a bad request.
        _ => (error.code() == 400).then(|| (error.to_string(), REFUSAL_WAIT)),
    }
}

/// What JetStream itself answered, if it did. Each call of the client wraps that in a type of its
/// own.
pub(crate) fn server_error(error: &async_nats::Error) -> Option<jetstream::Error> {
    if let Some(CreateStreamErrorKind::JetStream(error)) =
        error.downcast_ref().map(CreateStreamError::kind)
    {
        return Some(error);
    }
    if let Some(ConsumerErrorKind::JetStream(error)) = error.downcast_ref().map(ConsumerError::kind)
    {
        return Some(error);
    }
    if let Some(RawMessageErrorKind::JetStream(error)) =
        error.downcast_ref().map(RawMessageError::kind)
    {
        return Some(error);
    }
    if let Some(PurgeErrorKind::JetStream(error)) = error.downcast_ref().map(PurgeError::kind) {
        return Some(error);
    }
    Error::source(&**error)?.downcast_ref().cloned()
}
