//! Datagrams, and a table that remembers where the answers to them go.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use mio::net::UdpSocket;
use mio::{Interest, Token};
use smoltcp::wire::IpProtocol;

use crate::dns;
use crate::flow::Flow;
use crate::link::{self, Reactor};
use crate::outbox::Outbox;
use crate::policy::{Policy, Route};

/// One more flow displaces the one that has been quiet for longest.
const MAX_FLOWS: usize = 4096;
/// A new flow also clears away those that have been quiet for this long. So no timer is needed.
const MEMORY: Duration = Duration::from_secs(300);
/// What IPv4 can carry. A client on IPv6 can send a little more.
const LONGEST_DATAGRAM: usize = 65_507;

/// What one of the host's UDP sockets is for.
enum SocketRole {
    /// Leads to this port of the guest.
    Published(u16),
    /// Connected to one server, and closed with its flow.
    Outgoing(Flow),
}

/// The way out for a flow's datagrams.
#[derive(Clone, Copy, PartialEq)]
struct Path {
    socket: Token,
    to: SocketAddr,
}

pub struct Udp {
    sockets: HashMap<Token, (UdpSocket, SocketRole)>,
    /// With the time of each one's last use.
    flows: HashMap<Flow, (Path, Duration)>,
    /// Sockets that may hold a datagram.
    due: VecDeque<Token>,
    buffer: Vec<u8>,
}

impl Udp {
    pub fn new() -> Self {
        let buffer = vec![0; LONGEST_DATAGRAM + 1];
        Self {
            sockets: HashMap::new(),
            flows: HashMap::new(),
            due: VecDeque::new(),
            buffer,
        }
    }

    pub fn publish(&mut self, socket: UdpSocket, guest_port: u16) {
        self.sockets.insert(
            link::token(&socket),
            (socket, SocketRole::Published(guest_port)),
        );
    }

    pub fn wake(&mut self, token: Token) {
        if self.sockets.contains_key(&token) && !self.due.contains(&token) {
            self.due.push_back(token);
        }
    }

    /// The client of a published port that has this flow.
    pub fn client(&self, flow: &Flow) -> Option<SocketAddr> {
        let (path, _) = self.flows.get(flow)?;
        let (_, role) = self.sockets.get(&path.socket)?;
        matches!(role, SocketRole::Published(_)).then_some(path.to)
    }

    /// Passes one datagram to the guest. Returns false if no socket had any to offer.
    pub fn step(&mut self, out: &mut Outbox) -> bool {
        let Some(token) = self.due.pop_front() else {
            return false;
        };
        let Some((socket, role)) = self.sockets.get(&token) else {
            return true;
        };
        match (socket.recv_from(&mut self.buffer), role) {
            (Err(error), _) if error.kind() == ErrorKind::WouldBlock => return true,
            (Err(_), SocketRole::Outgoing(flow)) => refuse(*flow, out),
            (Ok((length @ ..=LONGEST_DATAGRAM, from)), _) => {
                let path = Path {
                    socket: token,
                    to: from,
                };
                let flow = match *role {
                    SocketRole::Outgoing(flow) => flow,
                    SocketRole::Published(port) => Flow::from_client(from, port).or_next(|flow| {
                        self.flows.get(flow).is_none_or(|(known, _)| *known == path)
                    }),
                };
                self.remember(flow, path, out.now);
                out.udp(flow.peer, flow.guest_port, &self.buffer[..length]);
            }
            _ => {}
        }
        self.due.push_back(token);
        true
    }

    pub fn handle(
        &mut self,
        flow: Flow,
        payload: &[u8],
        policy: &Policy,
        reactor: &Reactor,
        out: &mut Outbox,
    ) {
        let path = match (self.flows.get(&flow), policy.route(flow.peer)) {
            (Some(&(path, _)), _) => Some(path),
            (None, Route::Out(to)) => self.connect(flow, to, reactor).ok(),
            (None, Route::Refused) => None,
            (None, Route::Sinkhole) => return,
            (None, Route::Names) => {
                if let Some(answer) = dns::answer(payload, policy) {
                    out.udp(flow.peer, flow.guest_port, &answer);
                }
                return;
            }
        };
        let Some(path) = path else {
            return refuse(flow, out);
        };
        self.remember(flow, path, out.now);
        // A datagram that the host has no room for is lost, as it would be on a wire.
        let sent = self.sockets[&path.socket].0.send_to(payload, path.to);
        if sent.is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
            refuse(flow, out);
        }
    }

    fn connect(&mut self, flow: Flow, to: SocketAddr, reactor: &Reactor) -> io::Result<Path> {
        let any: IpAddr = if to.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        reactor.check_spare_file()?;
        let socket = UdpSocket::bind((any, 0).into())?;
        socket.connect(to)?;
        let token = reactor.watch(&socket, Interest::READABLE)?;
        self.sockets
            .insert(token, (socket, SocketRole::Outgoing(flow)));
        Ok(Path { socket: token, to })
    }

    fn remember(&mut self, flow: Flow, path: Path, now: Duration) {
        if self.flows.insert(flow, (path, now)).is_some() {
            return;
        }
        while let Some((&oldest, &(path, used))) = self
            .flows
            .iter()
            .filter(|(other, _)| **other != flow)
            .min_by_key(|(_, (_, used))| used)
            && (self.flows.len() > MAX_FLOWS || used + MEMORY < now)
        {
            self.flows.remove(&oldest);
            if let (_, SocketRole::Outgoing(_)) = self.sockets[&path.socket] {
                self.sockets.remove(&path.socket);
            }
        }
    }
}

fn refuse(flow: Flow, out: &mut Outbox) {
    let header = [flow.guest_port, flow.peer.port(), 8, 0].map(u16::to_be_bytes);
    out.unreachable(*flow.peer.ip(), IpProtocol::Udp, header.as_flattened());
}
