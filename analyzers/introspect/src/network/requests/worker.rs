//! The rules by which one thread takes up work and lays it down.
//!
//! A thread that reads a request certainly works for it. One that is woken, or that comes out of an
//! event loop's wait, may go on with anything that its process has in hand. What it is then given
//! is only [inferred](Hold::Inferred), and counts only while the process has no other request.

use std::rc::{Rc, Weak};

use reprise_pc::VirtAddr;
use rustc_hash::FxHashMap;

use super::action::Wait;
use super::request::{Job, Request, Work};
use super::sessions::Sessions;

/// Of one process. Once it has had more, nothing is inferred for its threads.
const IN_PROGRESS_CACHED: usize = 1024;

/// How a thread came by its work.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Hold {
    /// It read that work's bytes, or wrote its reply.
    Direct,
    /// From the thread that made it.
    Inherited,
    /// Likewise, but in the middle of a request. It may have been made for a pool, whose queue has
    /// the work of others too, and so this counts only as an inference does.
    Spawned,
    #[default]
    Inferred,
}

/// Whom a thread or a goroutine works for.
#[derive(Clone, Default)]
pub struct Assignment {
    pub work: Work,
    pub hold: Hold,
    /// Whether it has written a reply since it last read.
    pub has_replied: bool,
}

/// A write that has begun and not returned.
#[derive(Default)]
pub struct Writing {
    /// The queue of a pipe or a Unix socket.
    pub queue: Option<VirtAddr>,
    /// The socket, if it is a client's that forwards an encrypted request.
    pub forwarding_socket: Option<VirtAddr>,
}

#[derive(Default)]
pub struct Thread {
    pub pid: u32,
    pub assignment: Assignment,
    /// Whether time alone has ended a long wait, while it had no work, and it has read none since.
    /// The locks that such a thread takes hand it no work.
    pub runs_on_timer: bool,
    /// Whether it has waited with `epoll`, and so may serve many clients in turn.
    pub is_event_loop: bool,
    /// Whether it is one, and has reaped a child since it last waited.
    pub has_reaped: bool,
    /// The futex that it waits on, and the time at which it began to.
    pub futex: Option<u64>,
    pub futex_since: u64,
    pub writing: Writing,
    /// Whom it worked for as it began the write or the connect that it is in.
    pub sending: Option<Work>,
    /// The address of the goroutine that is in a call.
    pub goroutine: Option<u64>,
}

/// The threads that wait on one futex.
#[derive(Default)]
pub struct Waiters {
    pub count: usize,
    /// The work of the last thread that woke any.
    pub waker: Work,
}

#[derive(Default)]
pub struct Process {
    /// The job that it descends from.
    pub job: Option<Job>,
    /// The request that it was made for, until it serves another client.
    pub made_for: Work,
    /// The requests that it has read and has not replied to.
    pub in_hand: Vec<Rc<Request>>,
    /// Likewise, what another server has asked of it for a request whose progress cannot be seen.
    /// The connection keeps each until it carries a reply.
    pub unanswered: Vec<Weak<Work>>,
    /// Whether those lists have overflowed.
    pub has_lost_track: bool,
    pub futexes: FxHashMap<u64, Waiters>,
    /// Whether it is a Go program. That is asked when it first reads a request.
    pub is_go: Option<bool>,
}

impl Process {
    pub fn in_progress(&self) -> impl Iterator<Item = &Rc<Request>> {
        self.in_hand.iter().filter(|it| it.is_in_progress())
    }

    /// A request takes the place of the one before it on its connection.
    fn take_in_hand(&mut self, request: &Rc<Request>) {
        // Late bytes of a request that is over must not displace its successor.
        if request.length() == 0 || !request.is_in_progress() {
            return;
        }
        self.in_hand
            .retain(|it| it.is_in_progress() && it.session != request.session);
        match self.in_hand.len() < IN_PROGRESS_CACHED {
            true => self.in_hand.push(request.clone()),
            false => self.has_lost_track = true,
        }
    }

    /// It has read a question, which lasts as long as its connection keeps it.
    pub fn note_unanswered(&mut self, question: Option<&Rc<Work>>) {
        let Some(question) = question else {
            return;
        };
        self.unanswered.retain(|it| it.strong_count() > 0);
        match self.unanswered.len() < IN_PROGRESS_CACHED {
            true => self.unanswered.push(Rc::downgrade(question)),
            false => self.has_lost_track = true,
        }
    }

    /// Whether a thread that cannot be placed may be working for this request. A goroutine that
    /// has asked another server is parked until the reply has been read.
    fn may_run(&self, request: &Request) -> bool {
        self.is_go != Some(true) || !request.awaits_server.get()
    }

    /// What an assignment of one of its threads comes to now.
    pub fn resolve<'a>(&self, assignment: &'a Assignment) -> &'a Work {
        let session = assignment.work.request().map(|it| it.session);
        let is_other = |other: &Rc<Request>| match session {
            Some(session) => other.session != session && self.may_run(other),
            None => true,
        };
        let has_other = || {
            let mut unanswered = self.unanswered.iter().filter_map(Weak::upgrade);
            self.has_lost_track
                || self.in_progress().any(is_other)
                || unanswered.any(|it| it.request().is_none_or(is_other))
        };
        match matches!(assignment.hold, Hold::Inferred | Hold::Spawned) && has_other() {
            true => &Work::Unknown,
            false => &assignment.work,
        }
    }
}

/// A thread, with its process.
pub struct Worker<'a> {
    pub thread: &'a mut Thread,
    pub process: &'a mut Process,
}

impl Worker<'_> {
    pub fn work(&self) -> &Work {
        self.process.resolve(&self.thread.assignment)
    }

    fn assign(&mut self, work: Work, hold: Hold) {
        self.thread.assignment = Assignment {
            work,
            hold,
            has_replied: false,
        };
    }

    pub fn lay_down(&mut self) {
        self.assign(
            self.process.job.map_or(Work::None, Work::Job),
            Hold::Inferred,
        );
    }

    /// A process that was made for a request goes on with it, whatever it waits for.
    fn is_dedicated(&self) -> bool {
        self.process.made_for.is_service()
    }

    fn has_finished(&self) -> bool {
        let assignment = &self.thread.assignment;
        assignment.has_replied
            || match &assignment.work {
                Work::Request(request) => !request.is_in_progress(),
                Work::Unknown => false,
                Work::None | Work::Job(_) => true,
            }
    }

    /// It has read bytes that were written for `work`: as a server if `is_question`.
    pub fn read(&mut self, work: Work, is_question: bool) {
        let own = &self.thread.assignment.work;
        let is_busy = own.is_service() && (self.is_dedicated() || !self.has_finished());
        if !work.is_service() && !is_question && is_busy {
            return;
        }
        if let Some(request) = work.request()
            && !is_question
            && request.reader.get() == Some(self.thread.pid)
        {
            request.awaits_server.set(false);
        }
        let made_for = self.process.made_for.request().map(|it| it.session);
        let session = work.request().map(|it| it.session);
        if session != made_for && (is_question || session.is_some()) {
            self.process.made_for = Work::None;
        }
        if let Work::Request(request) = &work {
            self.process.take_in_hand(request);
        }
        match work {
            Work::None => self.lay_down(),
            work => {
                self.thread.runs_on_timer = false;
                self.assign(work, Hold::Direct);
            }
        }
    }

    /// It has made a process. Returns whom that works for.
    pub fn fork(&mut self) -> Work {
        let work = self.work().clone();
        match work.request() {
            _ if self.is_dedicated() => {}
            // A listener leaves a connection that it has not read from to the child.
            Some(request) if request.length() == 0 => self.lay_down(),
            // One child's end may let the loop start what it had put off for another client.
            Some(request) if self.thread.has_reaped && !request.is_in_progress() => {
                return Work::Unknown;
            }
            _ => {}
        }
        work
    }

    /// It has reaped a child that was made for this session, or for none. An event loop then goes on
    /// with what that child has left, whatever it read last.
    pub fn reaped(&mut self, session: Option<u64>) {
        let is_others = self
            .work()
            .request()
            .is_some_and(|it| Some(it.session) != session);
        self.thread.has_reaped = self.thread.is_event_loop;
        if is_others && self.thread.is_event_loop && !self.is_dedicated() {
            self.assign(Work::Unknown, Hold::Inferred);
        }
    }

    /// It writes to a client that last asked for `question`.
    pub fn reply(&mut self, question: Work) {
        let assignment = &self.thread.assignment;
        // A server also writes to one client for another, as to a subscriber.
        let is_for_other = assignment.hold != Hold::Inferred
            && assignment.work.is_service()
            && match &question {
                Work::Request(asked) => !asked.is_in_progress() && !self.has_finished(),
                Work::Unknown => false,
                Work::None | Work::Job(_) => !self.has_finished(),
            };
        if is_for_other && assignment.work != question {
            return;
        }
        if let Work::Request(asked) = &question
            && !asked.is_encrypted()
        {
            self.process.in_hand.retain(|it| !Rc::ptr_eq(it, asked));
        }
        if question != Work::None {
            self.assign(question, Hold::Direct);
        }
        self.thread.assignment.has_replied = true;
    }

    /// It is about to forward a request that its process has read. On an opaque connection, a mere
    /// acknowledgment may have begun another request since. The reply will count as that one's, so
    /// the work must too.
    pub fn catch_up(&mut self, sessions: &Sessions) {
        let pid = Some(self.thread.pid);
        let Some(own) = self.work().request().cloned() else {
            return;
        };
        if own.is_opaque.get()
            && own.reader.get() == pid
            && let Some(latest) = sessions.latest(own.session)
        {
            latest.reader.set(pid);
            for held in &mut self.process.in_hand {
                if held.session == own.session {
                    *held = latest.clone();
                }
            }
            self.thread.assignment.work = Work::Request(latest.clone());
        }
    }

    /// It first writes to a connection that was made for `work`. An event loop does so when the
    /// connection is ready, whatever it did last. Go gives a new connection to whoever wants one.
    pub fn use_new_connection(&mut self, work: Work) {
        let is_direct = self.thread.assignment.hold == Hold::Direct;
        if self.process.is_go != Some(true) && (self.thread.is_event_loop || !is_direct) {
            self.assign(work, Hold::Direct);
        }
    }

    /// A wait for descriptors or for time has returned.
    pub fn waited(&mut self, wait: Wait) {
        self.thread.is_event_loop |= wait == Wait::Events;
        self.thread.has_reaped = false;
        // A thread that was made for a request may sleep before it does that work. A pool's does not.
        let hold = &mut self.thread.assignment.hold;
        if *hold == Hold::Spawned && wait == Wait::Time {
            *hold = Hold::Inherited;
            return;
        }
        if self.is_dedicated() {
            return;
        }
        let is_unknown = self.thread.assignment.work == Work::Unknown;
        if self.has_finished() || is_unknown && wait == Wait::Events {
            self.lay_down();
            self.thread.runs_on_timer |= wait == Wait::Time;
        } else if wait == Wait::Events {
            self.thread.assignment.hold = Hold::Inferred;
        }
    }

    /// Another thread has woken it, while that one worked for `waker`.
    pub fn woken(&mut self, waker: Work) {
        let assignment = &self.thread.assignment;
        let is_direct = assignment.hold == Hold::Direct;
        if self.is_dedicated() || is_direct && !self.has_finished() {
            return;
        }
        let waker = match waker {
            Work::Request(request) if request.is_over() => Work::None,
            _ if self.thread.runs_on_timer => Work::None,
            waker => waker,
        };
        // It may be in the middle of its reply and have waited for a lock, or be back in its pool.
        let is_replying =
            assignment.has_replied && assignment.work.request().is_some_and(|it| !it.is_over());
        if is_replying {
            if waker.is_service() && waker != assignment.work {
                self.assign(Work::Unknown, Hold::Inferred);
            }
        } else if waker.is_service() {
            self.assign(waker, Hold::Inferred);
        } else if self.has_finished() {
            self.lay_down();
        } else {
            self.thread.assignment.hold = Hold::Inferred;
        }
    }

    /// A goroutine comes back to the kernel, with what it had when it last left.
    pub fn resume(&mut self, assignment: Assignment) {
        self.thread.assignment = assignment;
        let own = self.thread.assignment.work.request();
        let is_direct = self.thread.assignment.hold == Hold::Direct;
        // One that has begun to forward a request goes on with that.
        let goes_on =
            |it: &Rc<Request>| it.is_in_progress() && (is_direct || it.awaits_server.get());
        if self.is_dedicated() || own.is_some_and(goes_on) {
            return;
        }
        // Goroutines hand work over without the kernel, and a new one may reuse an old one's place.
        let is_replying = is_direct && own.is_some_and(|it| !it.is_over());
        let candidate = self
            .process
            .in_progress()
            .find(|it| self.process.may_run(it))
            .cloned();
        match candidate {
            _ if is_replying => self.thread.assignment.hold = Hold::Inferred,
            Some(request) => self.assign(Work::Request(request), Hold::Inferred),
            None if is_direct && self.thread.assignment.work == Work::Unknown => {}
            None => self.lay_down(),
        }
    }
}
