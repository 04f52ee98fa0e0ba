//! The user-mode stack's event loop, which sorts the guest's frames and answers ARP and ping.

use std::net::{SocketAddr, SocketAddrV4};
use std::time::Duration;

use mio::Interest;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetFrame, EthernetProtocol, Icmpv4Packet, Icmpv4Repr,
    IpProtocol, Ipv4Packet, TcpPacket, UdpPacket, UdpRepr,
};

use crate::flow::{self, Flow};
use crate::fragments::Fragments;
use crate::link::{self, Reactor, Wakeup};
use crate::outbox::Outbox;
use crate::policy::Policy;
use crate::publish::Sockets;
use crate::tcp::Tcp;
use crate::udp::Udp;
use crate::{DNS, GATEWAY, GUEST, NetError, Publish, files};

/// The user-mode network: everything that the guest sees beyond its card.
pub struct Stack {
    reactor: Reactor,
    policy: Policy,
    fragments: Fragments,
    tcp: Tcp,
    udp: Udp,
    /// The published ports, with the guest's for each, until clients are let in.
    unopened: Option<Vec<(Sockets, u16)>>,
}

impl Stack {
    pub fn open(
        publish: &mut [Publish],
        private: &mut [Publish],
        policy: Policy,
        reactor: Reactor,
    ) -> Result<Self, NetError> {
        files::raise_limit();
        let bind = |port: &mut Publish| {
            let (listener, datagrams) = port.bind()?;
            if let Some(listener) = &listener {
                reactor
                    .watch(listener, Interest::READABLE)
                    .map_err(NetError::Poll)?;
            }
            if let Some(datagrams) = &datagrams {
                reactor
                    .watch(datagrams, Interest::READABLE)
                    .map_err(NetError::Poll)?;
            }
            Ok::<_, NetError>(((listener, datagrams), port.guest_port))
        };
        let published = publish.iter_mut().map(bind).collect::<Result<_, _>>()?;
        let private = private.iter_mut().map(bind).collect::<Result<_, _>>()?;
        let mut stack = Self {
            reactor,
            policy,
            fragments: Fragments::default(),
            tcp: Tcp::default(),
            udp: Udp::new(),
            unopened: Some(published),
        };
        stack.let_in(private);
        Ok(stack)
    }

    /// Begins to serve these ports, and whoever waits at them already.
    fn let_in(&mut self, ports: Vec<(Sockets, u16)>) {
        for ((listener, datagrams), guest_port) in ports {
            if let Some(listener) = listener {
                let token = link::token(&listener);
                self.tcp.publish(listener, guest_port);
                self.tcp.wake(token);
            }
            if let Some(datagrams) = datagrams {
                let token = link::token(&datagrams);
                self.udp.publish(datagrams, guest_port);
                self.udp.wake(token);
            }
        }
    }

    /// `stale` is as in a [`Hold`](crate::Hold).
    pub fn serve(mut self, mut stale: &[(u16, SocketAddrV4)]) {
        let mut deadline = Some(Duration::ZERO);
        loop {
            let Wakeup {
                from_guest,
                ready,
                mut out,
                is_held,
                is_last,
            } = self.reactor.wait(deadline);
            for frame in from_guest {
                self.handle(&frame, &mut out);
            }
            if is_last {
                return self.tcp.finish(&mut self.reactor);
            }
            while out.has_room()
                && let Some(&(guest_port, peer)) = stale.split_off_first()
            {
                Tcp::reset_stale(Flow { guest_port, peer }, &mut out);
            }
            if let Some(published) = self.unopened.take_if(|_| !is_held) {
                self.tcp.close_ports();
                self.let_in(published);
            }
            for token in ready {
                self.tcp.wake(token);
                self.udp.wake(token);
            }
            // They take turns, so that a flood of one kind does not starve the other.
            self.tcp.wake_timers(out.now);
            while out.has_room() && (self.tcp.step(&mut out) | self.udp.step(&mut out)) {}
            self.tcp.admit(&self.reactor, &mut out);
            deadline = self.tcp.deadline();
            self.reactor.send(out, |frame| self.hidden_client(frame));
        }
    }

    /// The client that a frame for the guest comes from, if the frame shows another.
    fn hidden_client(&self, frame: &[u8]) -> Option<SocketAddr> {
        let frame = EthernetFrame::new_checked(frame)
            .ok()
            .filter(|frame| frame.ethertype() == EthernetProtocol::Ipv4)?;
        let packet = Ipv4Packet::new_checked(frame.payload())
            .ok()
            .filter(|packet| packet.frag_offset() == 0)?;
        // TCP and UDP both begin with the two ports.
        let &[from, to, ..] = packet.payload().as_chunks().0 else {
            return None;
        };
        let flow = Flow {
            guest_port: u16::from_be_bytes(to),
            peer: SocketAddrV4::new(packet.src_addr(), u16::from_be_bytes(from)),
        };
        let client = match packet.next_header() {
            IpProtocol::Tcp => self.tcp.client(&flow),
            IpProtocol::Udp => self.udp.client(&flow),
            _ => None,
        }?;
        let client = SocketAddr::new(client.ip().to_canonical(), client.port());
        (client != flow.peer.into()).then_some(client)
    }

    /// A frame that is malformed, or not from the guest's own address, is dropped.
    fn handle(&mut self, frame: &[u8], out: &mut Outbox) -> Option<()> {
        let frame = EthernetFrame::new_checked(frame).ok()?;
        match frame.ethertype() {
            EthernetProtocol::Arp => answer_arp(frame.payload(), out),
            EthernetProtocol::Ipv4 => {
                let packet = Ipv4Packet::new_checked(frame.payload())
                    .ok()
                    .filter(|packet| {
                        packet.version() == 4
                            && packet.verify_checksum()
                            && packet.src_addr() == GUEST
                            && flow::is_one_host(packet.dst_addr())
                    })?;
                let whole = self.fragments.assemble(packet)?;
                self.handle_packet(&whole, out)
            }
            _ => None,
        }
    }

    fn handle_packet(&mut self, bytes: &[u8], out: &mut Outbox) -> Option<()> {
        let packet = Ipv4Packet::new_unchecked(bytes);
        let to = packet.dst_addr();
        let payload = packet.payload();
        let checksums = ChecksumCapabilities::default();
        let flow = |guest_port, port| Flow {
            guest_port,
            peer: SocketAddrV4::new(to, port),
        };
        match packet.next_header() {
            IpProtocol::Tcp => {
                let segment = TcpPacket::new_checked(payload).ok()?;
                let flow = flow(segment.src_port(), segment.dst_port());
                if segment.syn() && !segment.ack() && !self.tcp.knows(&flow) {
                    tracing::trace!(peer = %flow.peer, "the guest opens a TCP connection");
                    self.tcp.connect_out(
                        flow,
                        bytes,
                        self.policy.route(flow.peer),
                        &self.reactor,
                        out,
                    );
                } else {
                    self.tcp.handle(flow, bytes, out);
                }
            }
            IpProtocol::Udp => {
                let datagram = UdpPacket::new_checked(payload).ok()?;
                let ports =
                    UdpRepr::parse(&datagram, &GUEST.into(), &to.into(), &checksums).ok()?;
                let flow = flow(ports.src_port, ports.dst_port);
                self.udp
                    .handle(flow, datagram.payload(), &self.policy, &self.reactor, out);
            }
            IpProtocol::Icmp => {
                let message =
                    Icmpv4Repr::parse(&Icmpv4Packet::new_checked(payload).ok()?, &checksums)
                        .ok()?;
                let Icmpv4Repr::EchoRequest {
                    ident,
                    seq_no,
                    data,
                } = message
                else {
                    return None;
                };
                if to == GATEWAY || to == DNS || self.policy.sinkhole {
                    out.icmp(
                        to,
                        Icmpv4Repr::EchoReply {
                            ident,
                            seq_no,
                            data,
                        },
                    );
                } else {
                    out.unreachable(to, IpProtocol::Icmp, payload);
                }
            }
            other => out.unreachable(to, other, payload),
        }
        Some(())
    }
}

/// For the fuzzer: a stack that allows no destination, and has no thread or clock of its own. It
/// takes the time and one of the guest's frames, and returns the answers.
pub fn offline_stack(sinkhole: bool) -> impl FnMut(Duration, &[u8]) -> Vec<Vec<u8>> {
    let (_, reactor) = Reactor::new(false).expect("the fuzzer has files to spare");
    let policy = Policy::new(&[], sinkhole).expect("there is no name to resolve");
    let mut stack = Stack::open(&mut [], &mut [], policy, reactor).expect("it binds no port");
    move |now, frame| {
        let mut out = Outbox::new(now, 0);
        stack.handle(frame, &mut out);
        stack.tcp.wake_timers(now);
        while out.has_room() && stack.tcp.step(&mut out) {}
        out.frames
    }
}

/// The gateway answers for every neighbour, since a client's real address may be in the guest's
/// subnet.
fn answer_arp(bytes: &[u8], out: &mut Outbox) -> Option<()> {
    match ArpRepr::parse(&ArpPacket::new_checked(bytes).ok()?).ok()? {
        ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Request,
            source_protocol_addr: GUEST,
            target_protocol_addr: wanted,
            ..
        } => (wanted != GUEST).then(|| out.arp_reply(wanted)),
        _ => None,
    }
}
