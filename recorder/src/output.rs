//! Writing the guest's output on a thread of its own, since a reader may stall for any length of
//! time.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use reprise_pc::abi::Stream;
use reprise_schema::Ending;

/// Writes to one stream are joined up to this length.
const CHUNK: usize = 64 << 10;

/// Where one of the guest's streams goes.
pub type Sink = Box<dyn Write + Send>;

/// Why some of the guest's output did not reach its reader. A reader that closes its pipe, as
/// `head` does, is not such a failure.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Undelivered {
    /// With the stream's name.
    #[error("cannot write to {0}: {1}")]
    Failed(&'static str, Arc<io::Error>),
    /// With what ended the wait for its reader.
    #[error("the last of the guest's output was not read in time")]
    Unread(Ending),
}

impl Undelivered {
    /// What a failed write means to the user.
    pub fn of(stream: Stream, error: io::Error) -> Option<Self> {
        let name = if stream == Stream::Stdout {
            "standard output"
        } else {
            "standard error"
        };
        (error.kind() != ErrorKind::BrokenPipe).then(|| Self::Failed(name, error.into()))
    }
}

#[derive(Default)]
struct Queue {
    chunks: VecDeque<(Stream, Vec<u8>)>,
    /// Of those, and of the one that is being written.
    bytes: usize,
    failure: Option<Undelivered>,
    is_closed: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    filled: Condvar,
    drained: Condvar,
}

/// What is queued is still written after this is dropped, if the process lives on.
pub(crate) struct Output(Arc<Shared>);

impl Output {
    /// The sinks are by [`Stream`]. `on_closed` is told of one that takes no more.
    pub fn start(sinks: [Option<Sink>; 3], on_closed: impl Fn(Stream) + Send + 'static) -> Self {
        let shared = Arc::<Shared>::default();
        let theirs = Arc::clone(&shared);
        thread::spawn(move || theirs.write_all(sinks, on_closed));
        Self(shared)
    }

    /// Never waits. The caller keeps the queue short, with [`Self::wait`].
    pub fn push(&self, stream: Stream, bytes: &[u8]) {
        let mut queue = self.0.lock();
        queue.bytes += bytes.len();
        match queue.chunks.back_mut() {
            Some((last, chunk)) if *last == stream && chunk.len() < CHUNK => chunk.extend(bytes),
            _ => queue.chunks.push_back((stream, bytes.into())),
        }
        self.0.filled.notify_one();
    }

    /// Says whether no more than `bytes` are left to write, now or within `timeout`.
    pub fn wait(&self, bytes: usize, timeout: Duration) -> bool {
        let waited = self
            .0
            .drained
            .wait_timeout_while(self.0.lock(), timeout, |queue| queue.bytes > bytes);
        waited.expect("the queue is not poisoned").0.bytes <= bytes
    }

    pub fn failure(&self) -> Option<Undelivered> {
        self.0.lock().failure.clone()
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.0.lock().is_closed = true;
        self.0.filled.notify_one();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue
            .lock()
            .expect("nothing panics while it holds the queue")
    }

    fn next(&self) -> Option<(Stream, Vec<u8>)> {
        let waited = self.filled.wait_while(self.lock(), |queue| {
            queue.chunks.is_empty() && !queue.is_closed
        });
        waited
            .expect("the queue is not poisoned")
            .chunks
            .pop_front()
    }

    fn write_all(&self, mut sinks: [Option<Sink>; 3], on_closed: impl Fn(Stream)) {
        while let Some((stream, bytes)) = self.next() {
            let sink = &mut sinks[stream as usize];
            let written = sink.as_mut().map_or(Ok(()), |sink| {
                sink.write_all(&bytes).and_then(|()| sink.flush())
            });
            if let Err(error) = written {
                *sink = None;
                on_closed(stream);
                let mut queue = self.lock();
                queue.failure = queue.failure.take().or(Undelivered::of(stream, error));
            }
            self.lock().bytes -= bytes.len();
            self.drained.notify_one();
        }
    }
}
