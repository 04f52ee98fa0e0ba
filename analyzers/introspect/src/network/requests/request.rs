//! One request, and what else a thread may work for.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;

use super::text::{Arrival, Text};

/// What a client sends to a server of the guest, on one connection and between two replies.
///
/// Each connection opens with an empty request, which stands for the connecting itself.
#[derive(Debug)]
pub struct Request {
    pub session: u64,
    /// The true peer, also behind a published port.
    pub client: SocketAddr,
    /// The guest's end.
    pub server: SocketAddr,
    /// Whether the client is inside the guest.
    pub is_local: bool,
    /// The command of `reprise exec` that such a client descends from.
    pub job: Option<Job>,
    /// The position of its first byte: where that reached the card, or where a local client began
    /// to write it.
    pub at: u64,
    /// The time of that, in nanoseconds since the run began.
    pub time: u64,
    /// Of its first byte in the client's stream, as that was on the wire.
    pub offset: u64,
    pub(super) text: Text,
    pub(super) is_encrypted: Cell<bool>,
    pub(super) forwarded: RefCell<Option<Rc<Text>>>,
    /// The process that read it from its connection.
    pub(super) reader: Cell<Option<u32>>,
    pub(super) stage: Cell<Stage>,
    /// Whether that process has asked another server of the guest, and not yet read the reply.
    pub(super) awaits_server: Cell<bool>,
    /// Whether the connection is open, cannot be read, and may carry SSH or HTTP/2. Its bytes then
    /// say nothing of when a request is answered. The requests of one connection share it.
    pub(super) is_opaque: Rc<Cell<bool>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Unanswered,
    /// The reply has begun.
    Answered,
    /// The next request has come, or the connection has ended.
    Over,
}

impl Request {
    /// What the client has sent so far, up to 64 KiB. It is plain text where OpenSSL served it.
    pub fn text(&self) -> Vec<u8> {
        self.text.to_vec()
    }

    /// How many bytes that is in all.
    pub fn length(&self) -> u64 {
        self.text.length()
    }

    /// Whether [`Request::text`] is still the cipher text of TLS or SSH.
    pub fn is_encrypted(&self) -> bool {
        self.is_encrypted.get()
    }

    /// For an encrypted request: what its server sent to another server of the guest for it. From a
    /// proxy that is much the same in plain text, but it is not what the client sent.
    pub fn forwarded(&self) -> Option<Vec<u8>> {
        self.forwarded.borrow().as_ref().map(|text| text.to_vec())
    }

    /// Where its bytes came into memory, in order. For one that is still encrypted, those are the
    /// bytes that were [forwarded](Request::forwarded), if any were.
    pub fn arrivals(&self) -> Vec<Arrival> {
        match &*self.forwarded.borrow() {
            Some(text) if self.is_encrypted() => text.arrivals(),
            _ => self.text.arrivals(),
        }
    }

    pub(super) fn advance(&self, stage: Stage) {
        self.stage.set(self.stage.get().max(stage));
    }

    /// Whether its client may still be waiting for the reply to begin.
    pub(super) fn is_in_progress(&self) -> bool {
        self.stage.get() == Stage::Unanswered || self.is_opaque.get()
    }

    pub(super) fn is_over(&self) -> bool {
        self.stage.get() == Stage::Over && !self.is_opaque.get()
    }
}

/// One command of `reprise exec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Job {
    /// The position at which the agent started it, which no other job has.
    pub at: u64,
}

/// What a thread works for.
#[derive(Clone, Debug, Default)]
pub enum Work {
    /// No request and no job.
    #[default]
    None,
    /// Perhaps a request, but it cannot be told which.
    Unknown,
    Job(Job),
    Request(Rc<Request>),
}

impl Work {
    pub fn request(&self) -> Option<&Rc<Request>> {
        match self {
            Self::Request(request) => Some(request),
            _ => None,
        }
    }

    /// The job, whether directly or through a request that it made.
    pub fn job(&self) -> Option<Job> {
        match self {
            Self::Job(job) => Some(*job),
            Self::Request(request) => request.job,
            _ => None,
        }
    }

    /// A copy for a connection to keep until it carries the reply, if nothing else tells when that
    /// is. What a server sends to an encrypted request need not be its reply.
    pub(super) fn as_unanswered(&self) -> Option<Rc<Self>> {
        let is_hidden = self.request().is_none_or(|it| it.is_encrypted());
        (self.is_service() && is_hidden).then(|| Rc::new(self.clone()))
    }

    /// Whether it is, or may be, for a request.
    pub(super) fn is_service(&self) -> bool {
        matches!(self, Self::Request(_) | Self::Unknown)
    }
}

impl PartialEq for Work {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, Self::None) | (Self::Unknown, Self::Unknown) => true,
            (Self::Job(one), Self::Job(other)) => one == other,
            (Self::Request(one), Self::Request(other)) => Rc::ptr_eq(one, other),
            _ => false,
        }
    }
}
