//! The queues between the guest's thread and the network's, and the clock that they drive.
//!
//! A guest may stand still for seconds while a keyframe is written. A timer that ran on would send
//! it again what it has merely not read yet. So the network's clock stops whenever a frame has
//! waited for [`GRACE`] with none taken, and starts again when one is.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{io, mem};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};

use crate::files;
use crate::outbox::{self, Outbox};

/// Ethernet's longest, with a VLAN tag.
pub const LONGEST_FRAME: usize = 1518;
/// Frames from the guest that wait for our thread. Beyond this many they are dropped.
const MOST_UNREAD: usize = 32 << 10;
const GRACE: Duration = Duration::from_millis(10);

/// An Ethernet frame for the guest.
#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    pub bytes: Vec<u8>,
    /// The client of a published port that it comes from, if it shows another address or port.
    pub peer: Option<SocketAddr>,
}

/// The queues of frames in both directions, which the two threads share.
pub struct Link {
    queues: Mutex<Queues>,
    /// Whether `to_guest` holds a frame.
    has_frame: AtomicBool,
    waker: Waker,
}

struct Queues {
    from_guest: Vec<Vec<u8>>,
    to_guest: VecDeque<Frame>,
    on_frame: Arc<dyn Fn() + Send + Sync>,
    /// When the guest last took a frame, or was given one after it had taken all.
    moved: Instant,
    /// The clock's reading then.
    clock: Duration,
    is_held: bool,
    ended: bool,
}

impl Queues {
    fn is_stalled(&self) -> bool {
        !self.to_guest.is_empty() && self.moved.elapsed() > GRACE
    }

    fn clock_at(&self, instant: Instant) -> Duration {
        let since = instant - self.moved;
        self.clock
            + if self.to_guest.is_empty() {
                since
            } else {
                since.min(GRACE)
            }
    }

    fn note_movement(&mut self) {
        let now = Instant::now();
        self.clock = self.clock_at(now);
        self.moved = now;
    }
}

impl Link {
    fn lock(&self) -> MutexGuard<'_, Queues> {
        self.queues
            .lock()
            .expect("nothing panics while it holds the queues")
    }

    fn wake(&self) {
        self.waker.wake().expect("an open eventfd can be written");
    }

    pub fn set_on_frame(&self, on_frame: Arc<dyn Fn() + Send + Sync>) {
        self.lock().on_frame = on_frame;
    }

    pub fn transmit(&self, frame: &[u8]) {
        let mut queues = self.lock();
        let is_first = queues.from_guest.is_empty();
        if frame.len() <= LONGEST_FRAME && queues.from_guest.len() < MOST_UNREAD {
            queues.from_guest.push(frame.into());
        }
        drop(queues);
        if is_first {
            self.wake();
        }
    }

    pub fn has_frame(&self) -> bool {
        self.has_frame.load(Acquire)
    }

    pub fn receive(&self) -> Option<Frame> {
        let mut queues = self.lock();
        if queues.is_stalled() || queues.to_guest.len() == outbox::ROOM / 2 {
            self.wake();
        }
        queues.note_movement();
        let frame = queues.to_guest.pop_front();
        self.has_frame.store(!queues.to_guest.is_empty(), Release);
        frame
    }

    pub fn open_gate(&self) {
        self.lock().is_held = false;
        self.wake();
    }

    pub fn end(&self) {
        self.lock().ended = true;
        self.wake();
    }
}

/// The network thread's end of the link, and all that the thread waits on.
pub struct Reactor {
    link: Arc<Link>,
    poll: Poll,
    events: Events,
}

/// What happened while the thread slept.
pub struct Wakeup {
    pub from_guest: Vec<Vec<u8>>,
    /// The [`token`] of each file that became ready.
    pub ready: Vec<Token>,
    pub out: Outbox,
    /// Whether clients are still kept out.
    pub is_held: bool,
    pub is_last: bool,
}

pub fn token(file: &impl AsRawFd) -> Token {
    Token(file.as_raw_fd() as usize)
}

impl Reactor {
    pub fn new(is_held: bool) -> io::Result<(Arc<Link>, Self)> {
        let poll = Poll::new()?;
        let queues = Queues {
            from_guest: Vec::new(),
            to_guest: VecDeque::new(),
            on_frame: Arc::new(|| {}),
            moved: Instant::now(),
            clock: Duration::ZERO,
            is_held,
            ended: false,
        };
        let waker = Waker::new(poll.registry(), token(&poll))?;
        let link = Arc::new(Link {
            queues: Mutex::new(queues),
            has_frame: AtomicBool::new(false),
            waker,
        });
        Ok((
            Arc::clone(&link),
            Self {
                link,
                poll,
                events: Events::with_capacity(1024),
            },
        ))
    }

    /// Reports each change in a file's readiness, until it is closed.
    pub fn watch(&self, file: &impl AsRawFd, interest: Interest) -> io::Result<Token> {
        self.poll
            .registry()
            .register(&mut SourceFd(&file.as_raw_fd()), token(file), interest)?;
        Ok(token(file))
    }

    /// Checks that a descriptor is left for the recorder. Call it before opening a socket.
    pub fn check_spare_file(&self) -> io::Result<()> {
        files::check_spare(self.poll.registry())
    }

    /// Sleeps until a file or the guest has news, a full queue has room, or the clock reads
    /// `deadline`.
    pub fn wait(&mut self, deadline: Option<Duration>) -> Wakeup {
        let queues = self.link.lock();
        let timeout =
            deadline.map(|deadline| deadline.saturating_sub(queues.clock_at(Instant::now())));
        let timeout = timeout.filter(|timeout| timeout.is_zero() || !queues.is_stalled());
        drop(queues);
        self.sleep(timeout);

        let mut queues = self.link.lock();
        Wakeup {
            from_guest: mem::take(&mut queues.from_guest),
            ready: self.events.iter().map(|event| event.token()).collect(),
            out: Outbox::new(queues.clock_at(Instant::now()), queues.to_guest.len()),
            is_held: queues.is_held,
            is_last: queues.ended,
        }
    }

    pub fn sleep(&mut self, timeout: Option<Duration>) {
        if let Err(error) = self.poll.poll(&mut self.events, timeout) {
            assert_eq!(
                error.kind(),
                io::ErrorKind::Interrupted,
                "only a signal stops a valid epoll"
            );
        }
    }

    /// Hands over a turn's frames together, so that one interrupt serves them all. `peer_of` gives
    /// each its [`Frame::peer`].
    pub fn send(&self, out: Outbox, peer_of: impl Fn(&[u8]) -> Option<SocketAddr>) {
        if out.frames.is_empty() {
            return;
        }
        let mut queues = self.link.lock();
        let on_frame = queues.to_guest.is_empty().then(|| {
            queues.note_movement();
            Arc::clone(&queues.on_frame)
        });
        queues
            .to_guest
            .extend(out.frames.into_iter().map(|bytes| Frame {
                peer: peer_of(&bytes),
                bytes,
            }));
        self.link.has_frame.store(true, Release);
        drop(queues);
        if let Some(ring) = on_frame {
            ring();
        }
    }
}
