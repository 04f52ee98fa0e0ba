//! What one frame says of its connection.

use std::net::SocketAddrV4;

use smoltcp::wire::{
    EthernetFrame, EthernetProtocol, Icmpv4Packet, IpProtocol, Ipv4Packet, TcpPacket, UdpPacket,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Tcp,
    Udp,
    Icmp,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Icmp => "ICMP",
        }
    }
}

pub struct Segment<'a> {
    pub protocol: Protocol,
    /// From and to. ICMP's ports are 0.
    pub ends: [SocketAddrV4; 2],
    pub payload: &'a [u8],
    /// The rest is TCP's.
    pub(crate) sequence: Option<u32>,
    pub(crate) syn: bool,
    pub(crate) ack: bool,
    pub(crate) fin: bool,
    pub(crate) reset: bool,
}

impl<'a> Segment<'a> {
    /// What a frame is, if it may carry a connection's data in a form that belongs to no session.
    pub fn unsupported(frame: &[u8]) -> Option<&'static str> {
        const IPV6_NEXT_HEADER: usize = 6;
        let frame = EthernetFrame::new_checked(frame).ok()?;
        match frame.ethertype() {
            EthernetProtocol::Ipv4 => {
                let ip = Ipv4Packet::new_checked(frame.payload()).ok()?;
                (ip.frag_offset() != 0 || ip.more_frags()).then_some("IPv4 fragments")
            }
            // Hosts find each other with these two, whether or not anything uses IPv6.
            EthernetProtocol::Ipv6 => {
                match IpProtocol::from(*frame.payload().get(IPV6_NEXT_HEADER)?) {
                    IpProtocol::Icmpv6 | IpProtocol::HopByHop => None,
                    _ => Some("IPv6 packets"),
                }
            }
            _ => None,
        }
    }

    /// There is none in a frame that is malformed, is not IPv4, or has a fragment.
    pub(crate) fn parse(frame: &'a [u8]) -> Option<Self> {
        let frame = EthernetFrame::new_checked(frame)
            .ok()
            .filter(|frame| frame.ethertype() == EthernetProtocol::Ipv4)?;
        let ip = Ipv4Packet::new_checked(frame.payload())
            .ok()
            .filter(|ip| ip.frag_offset() == 0 && !ip.more_frags())?;
        let plain = |protocol, [from, to]: [u16; 2], payload| {
            let ends = [
                SocketAddrV4::new(ip.src_addr(), from),
                SocketAddrV4::new(ip.dst_addr(), to),
            ];
            Self {
                protocol,
                ends,
                payload,
                sequence: None,
                syn: false,
                ack: false,
                fin: false,
                reset: false,
            }
        };
        match ip.next_header() {
            IpProtocol::Tcp => TcpPacket::new_checked(ip.payload()).ok().map(|tcp| Self {
                sequence: Some(tcp.seq_number().0 as u32),
                syn: tcp.syn(),
                ack: tcp.ack(),
                fin: tcp.fin(),
                reset: tcp.rst(),
                ..plain(
                    Protocol::Tcp,
                    [tcp.src_port(), tcp.dst_port()],
                    tcp.payload(),
                )
            }),
            IpProtocol::Udp => UdpPacket::new_checked(ip.payload()).ok().map(|udp| {
                plain(
                    Protocol::Udp,
                    [udp.src_port(), udp.dst_port()],
                    udp.payload(),
                )
            }),
            IpProtocol::Icmp => Icmpv4Packet::new_checked(ip.payload())
                .ok()
                .map(|_| plain(Protocol::Icmp, [0; 2], &ip.payload()[8..])),
            _ => None,
        }
    }
}
