//! Parsing a frame, over IPv4 or IPv6.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use smoltcp::wire::{
    EthernetFrame, EthernetProtocol, Icmpv4Packet, IpProtocol, Ipv4Packet, TcpOption, TcpPacket,
    UdpPacket,
};

const IPV6_HEADER: usize = 40;
/// The headers of UDP and ICMP are both this long.
const DATAGRAM_HEADER: usize = 8;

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

/// What a frame holds.
pub enum Contents<'a> {
    Segment(Segment<'a>),
    /// A part of an IP packet. Fragments are not put together, and belong to no session.
    Fragment {
        is_ipv6: bool,
        /// In the first fragment of a UDP datagram, this begins after UDP's header.
        payload: &'a [u8],
        is_last: bool,
    },
    /// ICMPv6 makes no sessions, since hosts use it to find each other whether or not any program
    /// uses IPv6.
    Icmpv6 {
        /// As [`Segment::is_icmp_reply`].
        is_reply: bool,
    },
    /// Another protocol, or a malformed frame.
    Other,
}

/// A packet of a connection.
pub struct Segment<'a> {
    pub protocol: Protocol,
    /// From and to. ICMP's ports are 0.
    pub ends: [SocketAddr; 2],
    pub payload: &'a [u8],
    pub tcp: Option<TcpHeader>,
    /// Whether it is an ICMP echo reply or error. Those repeat the bytes of the packet that they
    /// answer.
    pub is_icmp_reply: bool,
    /// The payload with its protocol's header.
    pub(super) whole: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct TcpHeader {
    pub sequence: u32,
    /// Present if the ACK flag is set.
    pub acknowledgment: Option<u32>,
    pub window: u16,
    /// The option of that name, which only a SYN has.
    pub window_scale: Option<u8>,
    pub syn: bool,
    pub fin: bool,
    pub reset: bool,
    /// Linux sets it on the last segment of a write.
    pub push: bool,
}

impl<'a> Contents<'a> {
    pub fn of(frame: &'a [u8]) -> Self {
        let parse = || {
            let frame = EthernetFrame::new_checked(frame).ok()?;
            match frame.ethertype() {
                EthernetProtocol::Ipv4 => Self::of_ipv4(frame.payload()),
                EthernetProtocol::Ipv6 => Self::of_ipv6(frame.payload()),
                _ => None,
            }
        };
        parse().unwrap_or(Self::Other)
    }

    fn of_ipv4(packet: &'a [u8]) -> Option<Self> {
        let ip = Ipv4Packet::new_checked(packet).ok()?;
        if ip.frag_offset() != 0 || ip.more_frags() {
            return Some(Self::Fragment {
                is_ipv6: false,
                payload: fragment_payload(ip.payload(), ip.next_header(), ip.frag_offset()),
                is_last: !ip.more_frags(),
            });
        }
        let hosts = [ip.src_addr().into(), ip.dst_addr().into()];
        Segment::parse(hosts, ip.next_header(), ip.payload()).map(Self::Segment)
    }

    /// See RFC 8200, sections 3 and 4.
    fn of_ipv6(packet: &'a [u8]) -> Option<Self> {
        const ECHO_REQUEST: u8 = 128;
        let (header, rest) = packet.split_first_chunk::<IPV6_HEADER>()?;
        let host = |at: usize| Some(Ipv6Addr::from(*header[at..].first_chunk::<16>()?).into());
        let hosts = [host(8)?, host(24)?];
        let mut protocol = IpProtocol::from(header[6]);
        let mut rest = rest.get(..u16::from_be_bytes([header[4], header[5]]).into())?;
        loop {
            // Each extension header, and each protocol's own, is at least this long.
            let (&[next, length, high, low, ..], after) = rest.split_first_chunk::<8>()?;
            match protocol {
                IpProtocol::HopByHop | IpProtocol::Ipv6Route | IpProtocol::Ipv6Opts => {
                    rest = after.get(8 * usize::from(length)..)?;
                }
                IpProtocol::Ipv6Frag => {
                    let offset = u16::from_be_bytes([high, low]) & !7;
                    let is_last = low & 1 == 0;
                    if offset != 0 || !is_last {
                        return Some(Self::Fragment {
                            is_ipv6: true,
                            payload: fragment_payload(after, next.into(), offset),
                            is_last,
                        });
                    }
                    rest = after;
                }
                IpProtocol::Icmpv6 => {
                    let is_reply = rest[0] != ECHO_REQUEST;
                    return Some(Self::Icmpv6 { is_reply });
                }
                IpProtocol::Tcp | IpProtocol::Udp => {
                    return Segment::parse(hosts, protocol, rest).map(Self::Segment);
                }
                _ => return None,
            }
            protocol = next.into();
        }
    }
}

fn fragment_payload(bytes: &[u8], protocol: IpProtocol, offset: u16) -> &[u8] {
    match (protocol, offset) {
        (IpProtocol::Udp, 0) => bytes.get(DATAGRAM_HEADER..).unwrap_or_default(),
        _ => bytes,
    }
}

impl<'a> Segment<'a> {
    fn parse([from, to]: [IpAddr; 2], protocol: IpProtocol, whole: &'a [u8]) -> Option<Self> {
        const ECHO_REQUEST: u8 = 8;
        let new = |protocol, [source, destination]: [u16; 2], payload| Self {
            protocol,
            ends: [(from, source).into(), (to, destination).into()],
            payload,
            tcp: None,
            is_icmp_reply: false,
            whole,
        };
        match protocol {
            IpProtocol::Tcp => {
                let tcp = TcpPacket::new_checked(whole).ok()?;
                let ports = [tcp.src_port(), tcp.dst_port()];
                Some(Self {
                    tcp: Some(TcpHeader::of(&tcp)),
                    ..new(Protocol::Tcp, ports, tcp.payload())
                })
            }
            IpProtocol::Udp => {
                let udp = UdpPacket::new_checked(whole).ok()?;
                let ports = [udp.src_port(), udp.dst_port()];
                Some(new(Protocol::Udp, ports, udp.payload()))
            }
            IpProtocol::Icmp => {
                Icmpv4Packet::new_checked(whole).ok()?;
                Some(Self {
                    is_icmp_reply: whole[0] != ECHO_REQUEST,
                    ..new(Protocol::Icmp, [0; 2], &whole[DATAGRAM_HEADER..])
                })
            }
            _ => None,
        }
    }

    /// Whether the checksum of a TCP segment is right. It covers the addresses, the protocol's
    /// number and the length too, and those add up the same way over IPv4 and IPv6.
    pub(super) fn has_valid_checksum(&self) -> bool {
        let hosts = self.ends.map(|end| match end.ip() {
            IpAddr::V4(ip) => sum_of_words(&ip.octets()),
            IpAddr::V6(ip) => sum_of_words(&ip.octets()),
        });
        let protocol = u64::from(u8::from(IpProtocol::Tcp));
        let pseudo_header = hosts[0] + hosts[1] + protocol + self.whole.len() as u64;
        // In ones' complement, the sum must be zero.
        (pseudo_header + sum_of_words(self.whole)).is_multiple_of(0xffff)
    }
}

/// Adds up big-endian words of 16 bits. An odd byte is padded with a zero.
pub(super) fn sum_of_words(bytes: &[u8]) -> u64 {
    let (words, odd) = bytes.as_chunks();
    let words = words.iter().map(|&word| u16::from_be_bytes(word));
    words.map(u64::from).sum::<u64>() + odd.first().map_or(0, |&byte| u64::from(byte) << 8)
}

impl TcpHeader {
    fn of(tcp: &TcpPacket<&[u8]>) -> Self {
        Self {
            sequence: tcp.seq_number().0 as u32,
            acknowledgment: tcp.ack().then(|| tcp.ack_number().0 as u32),
            window: tcp.window_len(),
            window_scale: tcp.syn().then(|| window_scale(tcp.options())).flatten(),
            syn: tcp.syn(),
            fin: tcp.fin(),
            reset: tcp.rst(),
            push: tcp.psh(),
        }
    }

    /// The sequence number of the payload's first byte. A SYN takes up one number before it.
    pub(super) fn first_byte(&self) -> u32 {
        self.sequence.wrapping_add(self.syn.into())
    }
}

fn window_scale(mut options: &[u8]) -> Option<u8> {
    loop {
        match TcpOption::parse(options).ok()? {
            (_, TcpOption::WindowScale(scale)) => return Some(scale),
            (_, TcpOption::EndOfList) => return None,
            (rest, _) => options = rest,
        }
    }
}
