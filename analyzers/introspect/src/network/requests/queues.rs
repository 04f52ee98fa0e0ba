//! Following work through pipes and Unix sockets.
//!
//! The kernel numbers no bytes there, so they are counted by the results of calls. The counts start
//! again whenever a write finds the queue empty, so a call that was missed does no lasting harm.

use std::rc::Rc;

use reprise_pc::VirtAddr;

use super::marks::Marks;
use super::recent::Recent;
use super::request::Work;

/// The bytes on their way to one reading end.
#[derive(Default)]
struct Queue {
    marks: Marks,
    written: u64,
    read: u64,
    /// Whether the counts began while it was empty.
    is_counted: bool,
    /// How many writes have begun and not returned.
    writers: u32,
    /// The process that last wrote.
    writer: u32,
    /// Whom the last bytes that were read were for.
    last_read: Work,
    /// The same, until a server replies. See [`Work::as_unanswered`].
    unanswered: Option<Rc<Work>>,
}

/// By the address of a pipe, or of the socket that reads.
#[derive(Default)]
pub struct Queues(Recent<VirtAddr, Queue>);

impl Queues {
    /// The reader may have the bytes before the call returns, so they are marked as it begins.
    pub fn begin_write(&mut self, queue: VirtAddr, is_empty: bool, pid: u32, work: Work) {
        let queue = self.0.entry(queue);
        queue.writer = pid;
        if is_empty && queue.writers == 0 {
            queue.marks = Marks::default();
            queue.written = 0;
            queue.read = 0;
            queue.is_counted = true;
        }
        // Writes that are open at once may interleave.
        let is_mixed = queue.writers > 0 && queue.marks.last() != Some(&work);
        let work = if is_mixed { Work::Unknown } else { work };
        queue.marks.put(queue.written, work);
        queue.writers = queue.writers.saturating_add(1);
    }

    pub fn end_write(&mut self, queue: VirtAddr, length: u64) {
        let queue = self.0.entry(queue);
        queue.written = queue.written.saturating_add(length);
        queue.writers = queue.writers.saturating_sub(1);
    }

    /// Whom the next `length` bytes were written for. If it `peeks`, they will be read again.
    pub fn read(&mut self, queue: VirtAddr, length: u64, peeks: bool) -> Work {
        let queue = self.0.entry(queue);
        let end = queue.read.saturating_add(length);
        queue.last_read = match queue.marks.read(queue.read..end) {
            work if work.is_service() && !queue.is_counted => Work::Unknown,
            work => work,
        };
        if !peeks {
            queue.read = end;
        }
        queue.last_read.clone()
    }

    pub fn was_written_by(&self, queue: VirtAddr, pid: u32) -> bool {
        self.0.get(queue).is_some_and(|it| it.writer == pid)
    }

    /// A server has read a question. It is returned if it must be kept until the reply.
    pub fn await_reply(&mut self, queue: VirtAddr) -> Option<&Rc<Work>> {
        let queue = self.0.entry(queue);
        queue.unanswered = queue.last_read.as_unanswered();
        queue.unanswered.as_ref()
    }

    /// The server that reads this queue replies. Returns whom that is for.
    pub fn answer(&mut self, queue: VirtAddr) -> Work {
        let queue = self.0.entry(queue);
        queue.unanswered = None;
        queue.last_read.clone()
    }

    /// A new socket may have the address of an old one.
    pub fn accept(&mut self, queue: VirtAddr) {
        let queue = self.0.entry(queue);
        queue.last_read = Work::None;
        queue.unanswered = None;
    }
}
