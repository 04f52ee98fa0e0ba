//! A published port, which introduces its clients to the guest one at a time.
//!
//! When a service's backlog is full, Linux drops a SYN, which is harmless. But it also drops the
//! last ACK of a handshake that began while there was room, and may then reset a client whose
//! request is already sent. With one handshake at a time, room that was there for the SYN is still
//! there for the ACK. It also means that a service that is behind or not yet up costs the trace one
//! repeated SYN, and not one for every client.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use mio::Token;
use mio::net::{TcpListener, TcpStream};
use smoltcp::socket::tcp::State;

use super::endpoint::Endpoint;
use super::peer;
use crate::GATEWAY;
use crate::flow::{self, Flow};
use crate::link::{self, Reactor};
use crate::outbox::Outbox;

/// Clients beyond this many stay in the host's backlog, where they take no file.
const MOST_WAITING: usize = 128;
/// How long a client is held while the guest refuses a port that it has never yet served.
const HOLD: Duration = Duration::from_secs(120);
/// A SYN that is ignored for this long may have met a firewall, so the next client goes ahead.
const LONGEST_TURN: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How soon to accept again when the host has no file or memory to spare.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(100);

struct Client {
    stream: TcpStream,
    address: SocketAddr,
    arrived: Duration,
}

struct Handshake {
    client: Client,
    flow: Flow,
    endpoint: Endpoint,
    /// The frame, which we repeat sooner than smoltcp would.
    syn: Vec<Vec<u8>>,
    began: Duration,
    sent: Duration,
}

/// A client whose handshake with the guest is over, and that leaves the port's queue.
pub struct Admitted {
    pub flow: Flow,
    pub endpoint: Endpoint,
    pub stream: TcpStream,
    pub address: SocketAddr,
}

impl Handshake {
    fn admit(self) -> Admitted {
        Admitted {
            flow: self.flow,
            endpoint: self.endpoint,
            stream: self.client.stream,
            address: self.client.address,
        }
    }
}

/// A listening socket of the host's, and the clients that wait for the guest to accept them.
pub struct Port {
    listener: TcpListener,
    guest_port: u16,
    /// When to accept next, if there may be anyone to accept.
    accept_at: Option<Duration>,
    waiting: VecDeque<Client>,
    handshake: Option<Handshake>,
    /// After a refusal, when to try again.
    resume_at: Option<Duration>,
    /// How long a SYN may go unanswered before it is repeated.
    timeout: Duration,
    has_served: bool,
    /// Clients that come from the gateway take its ports in turn, since the guest remembers recent
    /// ones.
    last_port: u16,
}

impl Port {
    pub fn new(listener: TcpListener, guest_port: u16) -> Self {
        Self {
            listener,
            guest_port,
            accept_at: None,
            waiting: VecDeque::new(),
            handshake: None,
            resume_at: None,
            timeout: LONGEST_PAUSE,
            has_served: false,
            last_port: fastrand::u16(..),
        }
    }

    pub fn wake(&mut self, token: Token) {
        if token == link::token(&self.listener) {
            self.accept_at = Some(Duration::ZERO);
        }
    }

    pub fn is_opening(&self, flow: &Flow) -> bool {
        self.opening_client(flow).is_some()
    }

    /// The client whose handshake is in progress, if it has this flow.
    pub fn opening_client(&self, flow: &Flow) -> Option<SocketAddr> {
        let handshake = self.handshake.as_ref()?;
        (handshake.flow == *flow).then_some(handshake.client.address)
    }

    pub fn deadline(&self) -> Option<Duration> {
        let accept = self.accept_at.filter(|_| self.waiting.len() < MOST_WAITING);
        let repeat = self
            .handshake
            .as_ref()
            .map(|handshake| handshake.sent + self.timeout);
        [accept, repeat, self.resume_at].into_iter().flatten().min()
    }

    pub fn accept(&mut self, reactor: &Reactor, now: Duration) {
        while self.waiting.len() < MOST_WAITING && self.accept_at.is_some_and(|time| time <= now) {
            match reactor
                .check_spare_file()
                .and_then(|()| self.listener.accept())
            {
                Ok((stream, address)) if peer::adopt(&stream, reactor).is_ok() => {
                    self.waiting.push_back(Client {
                        stream,
                        address,
                        arrived: now,
                    });
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.accept_at = None,
                _ => self.accept_at = Some(now + SHORTAGE_PAUSE),
            }
        }
    }

    /// Repeats a SYN that is overdue, or lets its client carry on alone.
    pub fn retry_handshake(&mut self, out: &mut Outbox) -> Option<Admitted> {
        self.resume_at.take_if(|time| *time <= out.now);
        let handshake = self
            .handshake
            .as_mut()
            .filter(|it| it.sent + self.timeout <= out.now)?;
        if handshake.began + LONGEST_TURN <= out.now {
            let handshake = self.handshake.take()?;
            // A guest that is slow to start may yet refuse it, and by itself it would not be held.
            if !self.has_served && out.now - handshake.client.arrived < HOLD {
                self.waiting.push_back(handshake.client);
                return None;
            }
            return Some(handshake.admit());
        }
        out.frames.extend_from_slice(&handshake.syn);
        handshake.sent = out.now;
        self.timeout = (self.timeout * 2).min(LONGEST_TURN);
        None
    }

    /// The flow that the next client would like, if its turn has come.
    pub fn next_flow(&self) -> Option<Flow> {
        let client = self
            .waiting
            .front()
            .filter(|_| self.handshake.is_none() && self.resume_at.is_none())?;
        let mut flow = Flow::from_client(client.address, self.guest_port);
        if *flow.peer.ip() == GATEWAY {
            flow.peer.set_port(flow::next_port(self.last_port));
        }
        Some(flow)
    }

    pub fn begin(&mut self, flow: Flow, out: &mut Outbox) {
        let Some(client) = self.waiting.pop_front() else {
            return;
        };
        if *flow.peer.ip() == GATEWAY {
            self.last_port = flow.peer.port();
        }
        let mut endpoint = Endpoint::connect(flow, out);
        let before = out.frames.len();
        endpoint.send_due(out);
        let syn = out.frames[before..].into();
        self.handshake = Some(Handshake {
            client,
            flow,
            endpoint,
            syn,
            began: out.now,
            sent: out.now,
        });
    }

    /// Takes the guest's answer to the handshake in progress.
    pub fn handle(&mut self, packet: &[u8], out: &mut Outbox) -> Option<Admitted> {
        self.handshake.as_mut()?.endpoint.handle(packet, out);
        let mut handshake = self
            .handshake
            .take_if(|it| it.endpoint.socket().state() != State::SynSent)?;
        // Only a SYN that went once tells how fast the guest is.
        if handshake.sent == handshake.began {
            let round_trip = out.now - handshake.sent;
            self.timeout = (round_trip * 4)
                .max(self.timeout / 2)
                .clamp(SHORTEST_PAUSE, LONGEST_TURN);
        }
        if handshake.endpoint.socket().is_active() {
            self.has_served = true;
            return Some(handshake.admit());
        }
        let held = out.now - handshake.client.arrived;
        if !self.has_served && held < HOLD {
            self.resume_at = Some(out.now + (held / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            self.waiting.push_front(handshake.client);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_held_for_a_guest_that_has_yet_to_answer_at_all() {
        let mut port = Port::new(TcpListener::bind(([127, 0, 0, 1], 0).into()).unwrap(), 80);
        let address = port.listener.local_addr().unwrap();
        port.waiting.push_back(Client {
            stream: TcpStream::connect(address).unwrap(),
            address,
            arrived: Duration::ZERO,
        });
        let let_go = (0..).map(Duration::from_secs).find(|&now| {
            let out = &mut Outbox::new(now, 0);
            port.next_flow()
                .into_iter()
                .for_each(|flow| port.begin(flow, out));
            port.retry_handshake(out).is_some()
        });
        assert!(
            let_go.is_some_and(|time| (HOLD..HOLD + 2 * LONGEST_TURN).contains(&time)),
            "{let_go:?}"
        );
    }
}
