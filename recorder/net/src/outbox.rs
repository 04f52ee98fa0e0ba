//! The frames that one turn of the event loop makes for the guest.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetProtocol, IPV4_HEADER_LEN,
    Icmpv4DstUnreachable, Icmpv4Packet, Icmpv4Repr, IpProtocol, Ipv4Packet, Ipv4Repr,
    UDP_HEADER_LEN, UdpPacket, UdpRepr,
};

use crate::GUEST;

pub const MTU: usize = 1500;
/// While this many frames wait for the guest, nothing more is read from the host's sockets.
pub const ROOM: usize = 256;
/// Answers to the guest's own frames cannot be put off. They are dropped if it leaves this many
/// unread.
const MOST_WAITING: usize = 16 << 10;

const GUEST_MAC: EthernetAddress = EthernetAddress([0x02, 0x52, 10, 0, 2, 15]);
/// Every other address is here. It never changes, since a snapshot may remember it.
const GATEWAY_MAC: EthernetAddress = EthernetAddress([0x02, 0x52, 10, 0, 2, 2]);

/// Builds frames for the guest, and holds them until the turn ends.
pub struct Outbox {
    /// By the link's clock.
    pub now: Duration,
    pub frames: Vec<Vec<u8>>,
    /// How many frames were waiting when the turn began.
    waiting: usize,
}

impl Outbox {
    pub fn new(now: Duration, waiting: usize) -> Self {
        Self {
            now,
            frames: Vec::new(),
            waiting,
        }
    }

    pub fn has_room(&self) -> bool {
        self.waiting + self.frames.len() < ROOM
    }

    pub fn ethernet(&mut self, protocol: EthernetProtocol, payload: &[u8]) {
        if self.waiting + self.frames.len() < MOST_WAITING {
            let protocol = u16::from(protocol).to_be_bytes();
            self.frames
                .push([&GUEST_MAC.0[..], &GATEWAY_MAC.0, &protocol, payload].concat());
        }
    }

    pub fn arp_reply(&mut self, address: Ipv4Addr) {
        let reply = ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Reply,
            source_hardware_addr: GATEWAY_MAC,
            source_protocol_addr: address,
            target_hardware_addr: GUEST_MAC,
            target_protocol_addr: GUEST,
        };
        let mut bytes = vec![0; reply.buffer_len()];
        reply.emit(&mut ArpPacket::new_unchecked(&mut bytes));
        self.ethernet(EthernetProtocol::Arp, &bytes);
    }

    /// Sends an IP packet to the guest, in fragments if need be.
    fn ipv4(&mut self, from: Ipv4Addr, protocol: IpProtocol, payload: &[u8]) {
        const PIECE: usize = MTU - IPV4_HEADER_LEN;
        let ident = fastrand::u16(..);
        for (piece, offset) in payload.chunks(PIECE).zip((0..).step_by(PIECE)) {
            let mut packet = Ipv4Packet::new_unchecked([&[0; IPV4_HEADER_LEN], piece].concat());
            header(from, GUEST, protocol, piece.len())
                .emit(&mut packet, &ChecksumCapabilities::ignored());
            if payload.len() > PIECE {
                packet.set_ident(ident);
                packet.set_dont_frag(false);
                packet.set_more_frags(offset + piece.len() < payload.len());
                packet.set_frag_offset(offset as u16);
            }
            packet.fill_checksum();
            self.ethernet(EthernetProtocol::Ipv4, &packet.into_inner());
        }
    }

    pub fn udp(&mut self, from: SocketAddrV4, guest_port: u16, payload: &[u8]) {
        let mut bytes = vec![0; UDP_HEADER_LEN + payload.len()];
        UdpRepr {
            src_port: from.port(),
            dst_port: guest_port,
        }
        .emit(
            &mut UdpPacket::new_unchecked(&mut bytes),
            &(*from.ip()).into(),
            &GUEST.into(),
            payload.len(),
            |room| room.copy_from_slice(payload),
            &ChecksumCapabilities::default(),
        );
        self.ipv4(*from.ip(), IpProtocol::Udp, &bytes);
    }

    pub fn icmp(&mut self, from: Ipv4Addr, message: Icmpv4Repr) {
        let mut bytes = vec![0; message.buffer_len()];
        message.emit(
            &mut Icmpv4Packet::new_unchecked(&mut bytes),
            &ChecksumCapabilities::default(),
        );
        self.ipv4(from, IpProtocol::Icmp, &bytes);
    }

    /// Refuses a packet that the guest sent `to` there, whose payload began with `start`.
    pub fn unreachable(&mut self, to: Ipv4Addr, protocol: IpProtocol, start: &[u8]) {
        let reason = match protocol {
            IpProtocol::Udp => Icmpv4DstUnreachable::PortUnreachable,
            _ => Icmpv4DstUnreachable::CommProhibited,
        };
        let data = &start[..start.len().min(8)];
        let header = header(GUEST, to, protocol, data.len());
        self.icmp(
            crate::GATEWAY,
            Icmpv4Repr::DstUnreachable {
                reason,
                header,
                data,
            },
        );
    }
}

fn header(
    src_addr: Ipv4Addr,
    dst_addr: Ipv4Addr,
    next_header: IpProtocol,
    payload_len: usize,
) -> Ipv4Repr {
    Ipv4Repr {
        src_addr,
        dst_addr,
        next_header,
        payload_len,
        hop_limit: 64,
    }
}
