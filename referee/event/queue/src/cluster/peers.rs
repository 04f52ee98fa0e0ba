//! Asking whether another worker could take a job.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_nats::Request;
use futures_util::StreamExt;

use crate::{Cluster, Result, wire};

const SUBJECT: &str = "reprise.workers";
/// A worker that has not answered by then is taken to be absent.
const WAIT: Duration = Duration::from_secs(2);

impl Cluster {
    /// From now on, answers other workers' questions, unless this worker is excluded by `name` or
    /// some of its threads are `paused`.
    pub(crate) fn answer_peers(&self, name: String, paused: Arc<AtomicUsize>) -> Result<()> {
        let client = self.client.clone();
        let mut questions = self.retry("join the queue", async || {
            Ok(client.subscribe(SUBJECT).await?)
        })?;
        self.runtime.spawn(async move {
            while let Some(question) = questions.next().await {
                let excluded: Vec<String> =
                    serde_json::from_slice(&question.payload).unwrap_or_default();
                if let Some(reply) = question.reply
                    && !excluded.contains(&name)
                    && paused.load(Ordering::Relaxed) == 0
                {
                    let _ = client.publish(reply, Default::default()).await;
                }
            }
        });
        Ok(())
    }

    /// Whether any worker but those named is ready for jobs.
    pub(crate) fn has_worker_besides(&self, excluded: &[String]) -> bool {
        let question = Request::new()
            .payload(wire::encode(&excluded).into())
            .timeout(Some(WAIT));
        self.runtime
            .block_on(self.client.send_request(SUBJECT, question))
            .is_ok()
    }
}
