//! Files on the servers: compressed, and cut into chunks that share one subject.
//!
//! The client's own object store does not serve. It pushes a download faster than a slow link
//! carries it, and it gives chunks a random subject that nobody knows once an upload has failed.
//!
//! Each object belongs to one submitter, so removing it cannot harm another's jobs.

use std::io::{self, Cursor, Read, Write};
use std::time::Duration;

use async_nats::Client;
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{
    DirectGetErrorKind, RawMessageError, RawMessageErrorKind, Stream,
};
use async_nats::jetstream::{self, Context};
use reprise_schema::ImageId;
use tokio::sync::Semaphore;

use super::stream_handle;
use crate::wire::Object;
use crate::{Cluster, QueueError, Result};

const CHUNK: usize = 256 << 10;
/// How many chunks one process may have in transit at once.
const IN_FLIGHT: usize = 4;
/// Long enough for that many chunks at 1 Mbit/s.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The header that says where a chunk begins in the compressed object.
const OFFSET: &str = "Reprise-Offset";
/// The header that marks an object's last chunk.
const LAST: &str = "Reprise-Last";

/// The stream of objects. It has a connection of its own, so that no job or acknowledgement waits
/// behind a transfer.
pub(crate) struct Objects {
    context: Context,
    stream: Stream<()>,
    in_flight: Semaphore,
}

impl Objects {
    pub async fn new(client: Client) -> Self {
        let mut context = jetstream::new(client);
        context.set_timeout(TIMEOUT);
        let stream = stream_handle(&context, "objects").await;
        Self {
            context,
            stream,
            in_flight: Semaphore::new(IN_FLIGHT),
        }
    }
}

impl Cluster {
    /// Uploads an object, unless it is there already. If that fails, it removes what it has
    /// written.
    pub(crate) fn upload(&self, object: Object, contents: impl Read) -> Result<()> {
        let last = self.retry("look in the queue's objects", async || {
            let _permit = self.objects.in_flight.acquire().await?;
            Ok(optional(
                self.objects
                    .stream
                    .get_last_raw_message_by_subject(&object.subject())
                    .await,
            )?)
        })?;
        match last {
            Some(chunk) if chunk.headers.get(LAST).is_some() => return Ok(()),
            // An upload was cut short.
            Some(_) => self.remove(object)?,
            None => {}
        }
        self.write_chunks(object, contents).inspect_err(|error| {
            if !matches!(error, QueueError::Unreachable { .. }) {
                let _ = self.remove(object);
            }
        })
    }

    fn write_chunks(&self, object: Object, contents: impl Read) -> Result<()> {
        let Objects {
            context, in_flight, ..
        } = &self.objects;
        let size = CHUNK.min(self.client.max_payload() / 2);
        let mut compressed = zstd::stream::read::Encoder::new(contents, 1)?;
        compressed.include_checksum(true)?;
        let mut offset = 0;
        while !self.halt.is_called() {
            let mut bytes = Vec::with_capacity(size);
            let length = compressed
                .by_ref()
                .take(size as u64)
                .read_to_end(&mut bytes)?;
            let is_last = length < size;
            let mut chunk = PublishMessage::build()
                .payload(bytes.into())
                .header(OFFSET, offset.to_string());
            if is_last {
                chunk = chunk.header(LAST, "true");
            }
            self.retry("upload to the queue", async || {
                let _permit = in_flight.acquire().await?;
                Ok(context
                    .send_publish(object.subject(), chunk.clone())
                    .await?
                    .await
                    .map(drop)?)
            })?;
            if is_last {
                return Ok(());
            }
            offset += length;
        }
        Err(QueueError::Halted)
    }

    /// Downloads an object to `out`. `unwritable` converts an error in writing to that.
    pub(crate) fn download(
        &self,
        object: Object,
        out: &mut dyn Write,
        unwritable: fn(io::Error) -> QueueError,
    ) -> Result<()> {
        let download = Download {
            cluster: self,
            object,
            chunk: Cursor::default(),
            sequence: 1,
            offset: 0,
            is_last: false,
        };
        let mut contents = zstd::Decoder::new(download)?;
        let mut piece = vec![0; CHUNK];
        loop {
            match contents.read(&mut piece) {
                Ok(0) => return Ok(()),
                Ok(length) => out.write_all(&piece[..length]).map_err(unwritable)?,
                // An error that is not ours is the decoder's.
                Err(error) => return Err(error.downcast().unwrap_or(QueueError::Lost(object.id))),
            }
        }
    }

    /// The object's first chunk that has this sequence number or a later one.
    fn chunk(&self, object: Object, sequence: u64) -> Result<Option<StreamMessage>> {
        let Objects {
            stream, in_flight, ..
        } = &self.objects;
        self.retry("download from the queue", async || {
            let _permit = in_flight.acquire().await?;
            match stream
                .direct_get_next_for_subject(object.subject(), Some(sequence))
                .await
            {
                Ok(chunk) => Ok(Some(chunk)),
                // A replica may be behind, so only the leader is believed.
                Err(error) if error.kind() == DirectGetErrorKind::NotFound => Ok(optional(
                    stream
                        .get_first_raw_message_by_subject(object.subject(), sequence)
                        .await,
                )?),
                Err(error) => Err(error.into()),
            }
        })
    }

    pub(crate) fn remove(&self, object: Object) -> Result<()> {
        self.purge(&object.subject())
    }

    /// Removes all of one submitter's objects.
    pub(crate) fn remove_all(&self, owner: ImageId) -> Result<()> {
        self.purge(&format!("reprise.objects.{owner}.*"))
    }

    fn purge(&self, subjects: &str) -> Result<()> {
        let purge = async || {
            Ok(self
                .objects
                .stream
                .purge()
                .filter(subjects)
                .await
                .map(drop)?)
        };
        self.retry("remove objects from the queue", purge)
    }
}

/// Turns the error for a missing message into `None`.
pub(crate) fn optional(
    message: Result<StreamMessage, RawMessageError>,
) -> Result<Option<StreamMessage>, RawMessageError> {
    match message {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        message => message.map(Some),
    }
}

/// Reads an object's compressed bytes, asking for each chunk when the last has been read. After a
/// failover it goes on where it was.
struct Download<'a> {
    cluster: &'a Cluster,
    object: Object,
    chunk: Cursor<Vec<u8>>,
    is_last: bool,
    /// The least sequence number that the next chunk can have.
    sequence: u64,
    /// Where the next chunk begins.
    offset: usize,
}

impl Download<'_> {
    fn advance(&mut self) -> Result<()> {
        while !self.cluster.halt.is_called() {
            let chunk = self
                .cluster
                .chunk(self.object, self.sequence)?
                .ok_or(QueueError::Lost(self.object.id))?;
            self.sequence = chunk.sequence + 1;
            // A chunk that was sent again may be there twice.
            if chunk
                .headers
                .get(OFFSET)
                .is_some_and(|offset| offset.as_str() == self.offset.to_string())
            {
                self.offset += chunk.payload.len();
                self.is_last = chunk.headers.get(LAST).is_some();
                self.chunk = Cursor::new(chunk.payload.into());
                return Ok(());
            }
        }
        Err(QueueError::Halted)
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 && !self.is_last {
            self.advance().map_err(io::Error::other)?;
        }
        self.chunk.read(buffer)
    }
}
