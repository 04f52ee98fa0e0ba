//! Copies bytes, ends and resets between our endpoint and its peer, as fast as the slower one takes
//! them.

use std::io::{self, ErrorKind, Read};
use std::ops::ControlFlow;
use std::time::Duration;

use smoltcp::socket::tcp::{RecvError, State};

use super::endpoint::Endpoint;
use super::peer::Peer;
use crate::outbox::Outbox;

/// An ACK waits this long for data or a FIN to travel with...
const ACK_DELAY: Duration = Duration::from_millis(10);
/// ...unless it covers this much. Linux starts with a window of ten segments, which must not stall.
const ACK_BYTES: usize = 8 * 1460;
/// How much unread input is thrown away at the end, so that closing is no reset.
const LEFTOVERS: u64 = 16 << 20;

pub struct Connection {
    endpoint: Endpoint,
    peer: Box<dyn Peer>,
    /// The guest's SYN, which is not answered until the peer has answered ours.
    syn: Option<Vec<u8>>,
    guest_ended: bool,
    /// Bytes given to the peer since the endpoint last spoke.
    delivered: usize,
    speak_at: Option<Duration>,
}

impl Connection {
    pub fn new(endpoint: Endpoint, peer: Box<dyn Peer>, syn: Option<Vec<u8>>) -> Self {
        Self {
            endpoint,
            peer,
            syn,
            guest_ended: false,
            delivered: 0,
            speak_at: Some(Duration::ZERO),
        }
    }

    fn send_by(&mut self, time: Duration) {
        self.speak_at = Some(self.speak_at.map_or(time, |planned| planned.min(time)));
    }

    pub fn handle(&mut self, packet: &[u8], out: &mut Outbox) {
        if self.syn.is_none() {
            self.endpoint.handle(packet, out);
            self.send_by(out.now + ACK_DELAY);
        }
    }

    /// Does all that can be done now. Unless the connection is over, says when to come back
    /// unasked.
    pub fn advance(&mut self, out: &mut Outbox) -> ControlFlow<(), Option<Duration>> {
        if let Some(syn) = &self.syn {
            match self.peer.is_connected() {
                Ok(true) => self.syn = None,
                Ok(false) => return ControlFlow::Continue(None),
                Err(_) => {
                    Endpoint::refuse(syn, out);
                    return ControlFlow::Break(());
                }
            }
        }
        // Even if the peer is gone, the guest gets what it said before.
        if self.deliver().and(self.collect()).is_err() {
            self.endpoint.send_due(out);
            self.endpoint.socket().abort();
            self.endpoint.send_due(out);
            return ControlFlow::Break(());
        }

        let socket = self.endpoint.socket();
        if socket.send_queue() > 0
            || socket.state() == State::TimeWait
            || self.delivered >= ACK_BYTES
        {
            self.send_by(out.now);
        } else if self.delivered > 0 {
            self.send_by(out.now + ACK_DELAY);
        }
        if self.speak_at.is_some_and(|time| time <= out.now) {
            self.speak_at = self.endpoint.send_due(out);
            self.delivered = 0;
        }
        let socket = self.endpoint.socket();
        if socket.is_active() || socket.can_recv() {
            ControlFlow::Continue(self.speak_at)
        } else {
            ControlFlow::Break(())
        }
    }

    /// Copies bytes from the guest to the peer.
    fn deliver(&mut self) -> io::Result<()> {
        let socket = self.endpoint.socket();
        while !self.guest_ended {
            let write = |bytes: &mut [u8]| match bytes {
                [] => (0, Ok(None)),
                _ => progress(self.peer.write(bytes)),
            };
            match socket.recv(write) {
                Ok(written) => match written? {
                    Some(length) => self.delivered += length,
                    None => break,
                },
                Err(RecvError::InvalidState) => break,
                Err(RecvError::Finished) => {
                    self.guest_ended = true;
                    self.peer.end()?;
                }
            }
        }
        Ok(())
    }

    /// Copies bytes from the peer to the guest.
    fn collect(&mut self) -> io::Result<()> {
        while self.endpoint.socket().can_send() {
            let read = self
                .endpoint
                .socket()
                .send(|room| progress(self.peer.read(room)));
            match read.map_err(io::Error::other)?? {
                None => break,
                Some(0) => {
                    self.endpoint.socket().close();
                    self.send_by(Duration::ZERO);
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// The guest is gone. Returns whether the peer has had all that it will get.
    pub fn flush_to_peer(&mut self) -> bool {
        let is_done = self.deliver().is_err() || !self.endpoint.socket().can_recv();
        if is_done {
            if self.endpoint.socket().is_active() {
                let _ = self.peer.end();
            }
            let _ = io::copy(&mut (&mut self.peer).take(LEFTOVERS), &mut io::sink());
        }
        is_done
    }
}

/// The count of bytes that smoltcp wants, and the result, which is `None` if the peer would block.
fn progress(result: io::Result<usize>) -> (usize, io::Result<Option<usize>>) {
    match result {
        Ok(length) => (length, Ok(Some(length))),
        Err(error) if error.kind() == ErrorKind::WouldBlock => (0, Ok(None)),
        Err(error) => (0, Err(error)),
    }
}
