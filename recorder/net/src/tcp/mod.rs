//! The table of TCP connections, and whose turn it is.
//!
//! Each connection ends here twice: at an [`Endpoint`] that faces the guest, and at a socket of the
//! host's. Work is done only for those that have news, so thousands of quiet ones cost nothing.

mod connection;
mod endpoint;
mod peer;
mod port;
mod sinkhole;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::mem;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use connection::Connection;
use endpoint::Endpoint;
use mio::Token;
use mio::net::{TcpListener, TcpStream};
use peer::Peer;
use port::{Admitted, Port};
pub use sinkhole::Sinkhole;

use crate::flow::Flow;
use crate::link::{self, Reactor};
use crate::outbox::Outbox;
use crate::policy::Route;

/// Beyond this many, clients wait and the guest is refused.
const MAX_CONNECTIONS: usize = 4096;
/// How long clients have to take what the guest sent before it ended.
const LAST_CALL: Duration = Duration::from_secs(5);

struct Entry {
    connection: Connection,
    /// Its address, if it came through a published port.
    client: Option<SocketAddr>,
    token: Option<Token>,
    timer: Option<Duration>,
    is_due: bool,
}

#[derive(Default)]
pub struct Tcp {
    ports: Vec<Port>,
    entries: HashMap<Flow, Entry>,
    tokens: HashMap<Token, Flow>,
    timers: BTreeSet<(Duration, Flow)>,
    /// Connections that have news, in the order that they will be given room on the link.
    due: VecDeque<Flow>,
}

impl Tcp {
    pub fn publish(&mut self, listener: TcpListener, guest_port: u16) {
        self.ports.push(Port::new(listener, guest_port));
    }

    pub fn close_ports(&mut self) {
        self.ports.clear();
    }

    /// Ends a connection that only the guest knows. A reset needs the right sequence number, but
    /// the guest answers a stray SYN with an ACK that has it (RFC 5961), and that is then refused.
    pub fn reset_stale(flow: Flow, out: &mut Outbox) {
        Endpoint::connect(flow, out).send_due(out);
    }

    pub fn knows(&self, flow: &Flow) -> bool {
        self.entries.contains_key(flow) || self.ports.iter().any(|port| port.is_opening(flow))
    }

    /// The client of a published port that has this flow.
    pub fn client(&self, flow: &Flow) -> Option<SocketAddr> {
        match self.entries.get(flow) {
            Some(entry) => entry.client,
            None => self.ports.iter().find_map(|port| port.opening_client(flow)),
        }
    }

    /// The guest starts a connection.
    pub fn connect_out(
        &mut self,
        flow: Flow,
        syn: &[u8],
        route: Route,
        reactor: &Reactor,
        out: &mut Outbox,
    ) {
        let peer: Option<(Box<dyn Peer>, _)> = match route {
            _ if self.entries.len() >= MAX_CONNECTIONS => None,
            Route::Out(_) if reactor.check_spare_file().is_err() => None,
            Route::Out(to) => TcpStream::connect(to).ok().and_then(|stream| {
                let token = peer::adopt(&stream, reactor).ok()?;
                Some((Box::new(stream) as _, Some(token)))
            }),
            Route::Sinkhole => Some((Box::new(Sinkhole::default()), None)),
            Route::Names | Route::Refused => None,
        };
        let Some((peer, token)) = peer else {
            return Endpoint::refuse(syn, out);
        };
        let connection = Connection::new(Endpoint::accept(flow, syn, out), peer, Some(syn.into()));
        self.insert(flow, connection, None, token, out);
    }

    pub fn handle(&mut self, flow: Flow, packet: &[u8], out: &mut Outbox) {
        if let Some(entry) = self.entries.get_mut(&flow) {
            entry.connection.handle(packet, out);
            self.make_due(flow);
        } else if let Some(port) = self.ports.iter_mut().find(|port| port.is_opening(&flow)) {
            if let Some(admitted) = port.handle(packet, out) {
                self.insert_client(admitted, out);
            }
        } else {
            Endpoint::refuse(packet, out);
        }
    }

    pub fn wake(&mut self, token: Token) {
        match self.tokens.get(&token) {
            Some(&flow) => self.make_due(flow),
            None => self.ports.iter_mut().for_each(|port| port.wake(token)),
        }
    }

    pub fn wake_timers(&mut self, now: Duration) {
        while let Some(&(time, flow)) = self.timers.first()
            && time <= now
        {
            self.timers.pop_first();
            self.make_due(flow);
        }
    }

    /// Advances one connection. Returns false if none had news.
    pub fn step(&mut self, out: &mut Outbox) -> bool {
        self.due
            .pop_front()
            .map(|flow| self.advance(flow, out))
            .is_some()
    }

    /// Moves the queue of clients at each port along.
    pub fn admit(&mut self, reactor: &Reactor, out: &mut Outbox) {
        for index in 0..self.ports.len() {
            self.ports[index].accept(reactor, out.now);
            if let Some(admitted) = self.ports[index].retry_handshake(out) {
                self.insert_client(admitted, out);
            }
            if self.entries.len() < MAX_CONNECTIONS
                && let Some(wanted) = self.ports[index].next_flow()
            {
                let flow = wanted.or_next(|flow| !self.knows(flow));
                self.ports[index].begin(flow, out);
            }
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.ports
            .iter()
            .filter_map(Port::deadline)
            .chain(self.timers.first().map(|&(time, _)| time))
            .min()
    }

    pub fn finish(mut self, reactor: &mut Reactor) {
        self.close_ports();
        let start = Instant::now();
        loop {
            self.entries
                .retain(|_, entry| !entry.connection.flush_to_peer());
            match LAST_CALL.checked_sub(start.elapsed()) {
                Some(left) if !self.entries.is_empty() => reactor.sleep(Some(left)),
                _ => return,
            }
        }
    }

    fn insert_client(&mut self, client: Admitted, out: &mut Outbox) {
        let token = link::token(&client.stream);
        self.insert(
            client.flow,
            Connection::new(client.endpoint, Box::new(client.stream), None),
            Some(client.address),
            Some(token),
            out,
        );
    }

    /// It does not wait its turn, because the end of one handshake must precede the start of the
    /// next.
    fn insert(
        &mut self,
        flow: Flow,
        connection: Connection,
        client: Option<SocketAddr>,
        token: Option<Token>,
        out: &mut Outbox,
    ) {
        self.tokens.extend(token.map(|token| (token, flow)));
        self.entries.insert(
            flow,
            Entry {
                connection,
                client,
                token,
                timer: None,
                is_due: false,
            },
        );
        self.advance(flow, out);
    }

    fn make_due(&mut self, flow: Flow) {
        if self
            .entries
            .get_mut(&flow)
            .is_some_and(|entry| !mem::replace(&mut entry.is_due, true))
        {
            self.due.push_back(flow);
        }
    }

    fn advance(&mut self, flow: Flow, out: &mut Outbox) {
        let Some(entry) = self.entries.get_mut(&flow) else {
            return;
        };
        if let Some(time) = entry.timer {
            self.timers.remove(&(time, flow));
        }
        match entry.connection.advance(out) {
            ControlFlow::Continue(timer) => {
                entry.timer = timer;
                entry.is_due = false;
                self.timers.extend(timer.map(|time| (time, flow)));
            }
            ControlFlow::Break(()) => {
                if let Some(token) = entry.token {
                    self.tokens.remove(&token);
                }
                self.entries.remove(&flow);
            }
        }
    }
}
