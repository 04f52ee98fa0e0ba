//! What passed on one TCP connection from a client outside the guest.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use reprise_pass::{Finding, Severity};
use serde::{Deserialize, Serialize};

/// So much of a reply is kept, which in HTTP/1 goes as far as its status.
const REPLY_START: usize = "HTTP/1.1 200".len();

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub number: u64,
    /// The server's port.
    pub port: u16,
    /// The client, as the guest sees it.
    pub(crate) peer: SocketAddr,
    /// The first has no bytes, and stands for the connecting. Its reply is the server's greeting.
    pub(crate) turns: Vec<Turn>,
    /// All that the client sent.
    #[serde(skip)]
    pub(crate) data: Vec<u8>,
    /// The positions at which the client and the server hung up or reset it.
    pub(crate) client_end: Option<u64>,
    pub(crate) server_end: Option<u64>,
    /// Whether the trace has its beginning.
    pub(crate) has_start: bool,
    /// Whether the trace lacks some of the client's bytes.
    pub(crate) has_gap: bool,
    pub(crate) is_encrypted: bool,
}

/// One request, and its reply.
#[derive(Default, Serialize, Deserialize)]
pub struct Turn {
    /// The position of its first byte, and the time of that in nanoseconds.
    pub at: u64,
    pub(crate) time: u64,
    /// Where it is in the client's stream.
    pub(crate) bytes: Range<usize>,
    /// How long its client waited for the whole reply, or in vain.
    pub waited: Duration,
    pub reply: Reply,
    /// The position of the last byte of the request or of its reply.
    pub(crate) last: u64,
}

/// As much of a reply as it takes to tell when another is complete, and whether it is alike.
#[derive(Default, Serialize, Deserialize)]
pub struct Reply {
    pub length: u64,
    start: Vec<u8>,
}

impl Reply {
    pub fn extend(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        let room = REPLY_START - self.start.len();
        self.start.extend(bytes.iter().take(room));
    }

    /// What says how the request went: HTTP's status, or else the first byte, which is the type of
    /// the message in many protocols.
    pub fn status(&self) -> &[u8] {
        match self.start.starts_with(b"HTTP/") {
            true => &self.start,
            false => &self.start[..self.start.len().min(1)],
        }
    }
}

impl Turn {
    pub(crate) fn new(at: u64, time: u64, offset: usize) -> Self {
        Self {
            at,
            time,
            bytes: offset..offset,
            last: at,
            ..Self::default()
        }
    }

    /// Whether it is a connection's first turn, which has no bytes.
    pub fn is_connecting(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn is_answered(&self) -> bool {
        self.reply.length > 0
    }
}

impl Session {
    /// The index of the turn that has the request at this position.
    pub(crate) fn turn_at(&self, at: u64) -> usize {
        let later = self.turns.partition_point(|it| it.at <= at);
        later.saturating_sub(1)
    }

    pub fn bytes_of(&self, turn: &Turn) -> &[u8] {
        &self.data[turn.bytes.clone()]
    }

    /// Whether the guest, as it is just before `at`, would wait for more from this client.
    pub(crate) fn is_open_at(&self, at: u64) -> bool {
        self.turns[0].at < at && self.client_end.is_none_or(|end| end >= at)
    }

    /// Only `recover` reads this finding, so it has no published schema.
    pub(crate) fn into_finding(self) -> Finding {
        Finding::new("session", Severity::Info, self.turns[0].at, String::new())
            .with_details(&self)
            .attach(String::new(), self.data)
    }

    pub(crate) fn of(finding: Finding) -> Self {
        Self {
            data: finding.attachment.map(|it| it.bytes).unwrap_or_default(),
            ..serde_json::from_value(finding.details.into()).expect("`into_finding` made it")
        }
    }
}
