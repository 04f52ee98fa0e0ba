//! What a guest says to the user-mode network: ARP, fragments, ICMP, UDP, DNS and TCP.
//!
//! The stack allows no destination, so it opens no socket whatever the frames say.

use std::net::Ipv4Addr;
use std::time::Duration;

use reprise_net::{DNS, GATEWAY, GUEST};
use smoltcp::wire::{Icmpv4Packet, IpProtocol, Ipv4Packet, TcpPacket, UdpPacket};

use crate::Target;
use crate::parts::{choose, join, numbered, split};

const ETHERNET_HEADER: usize = 14;
const LONGEST_FRAME: usize = 1518;
const IPV4: [u8; 2] = [8, 0];
const ARP: [u8; 2] = [8, 6];
/// In the byte before a frame: that it is sent as it is. The other bits are a pause, in seconds.
const RAW: u8 = 0x80;

/// The first byte says whether there is a sinkhole. Then each piece is a byte and a frame.
pub const NETWORK: Target = Target {
    name: "network",
    run,
    seeds,
};

fn run(input: &[u8]) -> bool {
    let Some((&sinkhole, frames)) = choose(&[false, true], input) else {
        return false;
    };
    // The stack draws its sequence numbers from this.
    fastrand::seed(0);
    let mut stack = reprise_net::offline_stack(sinkhole);
    let mut now = Duration::ZERO;
    let mut first_sequence = 0;
    let mut is_answered = false;
    for (&how, frame) in split(frames).into_iter().filter_map(<[u8]>::split_first) {
        let mut frame = frame[..frame.len().min(LONGEST_FRAME)].to_vec();
        if how & RAW == 0 {
            repair(&mut frame, first_sequence);
        }
        now += Duration::from_secs((how & !RAW).into());
        let answers = stack(now, &frame);
        is_answered = !answers.is_empty();
        for answer in answers {
            first_sequence = check(&answer).unwrap_or(first_sequence);
        }
    }
    is_answered
}

/// Sets the lengths and the checksums, and counts an acknowledgement from the stack's last SYN.
fn repair(frame: &mut [u8], first_sequence: i32) -> Option<()> {
    let (header, bytes) = frame.split_at_mut_checked(ETHERNET_HEADER)?;
    let length = bytes.len() as u16;
    let total = bytes.get_mut(2..4).filter(|_| header.ends_with(&IPV4))?;
    total.copy_from_slice(&length.to_be_bytes());
    let mut packet = Ipv4Packet::new_checked(bytes).ok()?;
    packet.fill_checksum();
    if packet.more_frags() || packet.frag_offset() > 0 {
        return None;
    }
    let from = packet.src_addr().into();
    let to = packet.dst_addr().into();
    let protocol = packet.next_header();
    let payload = packet.payload_mut();
    match protocol {
        IpProtocol::Icmp => Icmpv4Packet::new_checked(payload).ok()?.fill_checksum(),
        IpProtocol::Udp => {
            let length = (payload.len() as u16).to_be_bytes();
            payload.get_mut(4..6)?.copy_from_slice(&length);
            UdpPacket::new_checked(payload)
                .ok()?
                .fill_checksum(&from, &to);
        }
        IpProtocol::Tcp => {
            let mut segment = TcpPacket::new_checked(payload).ok()?;
            let mut ack = segment.ack_number();
            ack.0 = ack.0.wrapping_add(first_sequence);
            segment.set_ack_number(ack);
            segment.fill_checksum(&from, &to);
        }
        _ => {}
    }
    Some(())
}

/// Checks that a frame is sound and for the guest. Returns its sequence number if it is a SYN.
fn check(frame: &[u8]) -> Option<i32> {
    assert!(frame.len() <= LONGEST_FRAME);
    let (header, bytes) = frame.split_at(ETHERNET_HEADER);
    if header.ends_with(&ARP) {
        return None;
    }
    let packet = Ipv4Packet::new_checked(bytes).unwrap();
    assert!(packet.verify_checksum());
    assert_eq!(packet.dst_addr(), GUEST);
    if packet.next_header() != IpProtocol::Tcp {
        return None;
    }
    let segment = TcpPacket::new_checked(packet.payload()).unwrap();
    assert!(segment.verify_checksum(&packet.src_addr().into(), &GUEST.into()));
    segment.syn().then(|| segment.seq_number().0)
}

fn ethernet(protocol: [u8; 2], payload: &[u8]) -> Vec<u8> {
    [&[0][..], &[2; 12], &protocol, payload].concat()
}

/// `fragment` is the field of the flags and the offset.
fn ipv4(to: Ipv4Addr, protocol: IpProtocol, fragment: [u8; 2], payload: &[u8]) -> Vec<u8> {
    let packet = [
        &[0x45, 0, 0, 0, 0, 1][..],
        &fragment,
        &[64, protocol.into(), 0, 0],
        &GUEST.octets(),
        &to.octets(),
        payload,
    ];
    ethernet(IPV4, &packet.concat())
}

/// Each ends with a frame that is answered.
fn seeds() -> Vec<Vec<u8>> {
    let [guest, gateway] = [GUEST, GATEWAY].map(|address| address.octets());
    let who_has = [
        &[0, 1, 8, 0, 6, 4, 0, 1][..],
        &[2; 6],
        &guest,
        &[0; 6],
        &gateway,
    ];
    let arp = ethernet(ARP, &who_has.concat());
    let ping = ipv4(
        GATEWAY,
        IpProtocol::Icmp,
        [0; 2],
        b"\x08\0\0\0\0\x01\0\x01ping",
    );

    let question = b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\x01a\x04test\0\0\x01\0\x01";
    let query = [
        &[4, 0, 0, 53, 0, 8 + question.len() as u8, 0, 0][..],
        question,
    ]
    .concat();
    let fragments = join([
        ipv4(DNS, IpProtocol::Udp, [0x20, 0], &query[..16]),
        ipv4(DNS, IpProtocol::Udp, [0, 2], &query[16..]),
    ]);
    let query = ipv4(DNS, IpProtocol::Udp, [0; 2], &query);

    let tcp = |sequence: u8, flags: u8, data: &[u8]| {
        let header = [
            4, 0, 0, 80, 0, 0, 0, sequence, 0, 0, 0, 1, 0x60, flags, 9, 0,
        ];
        let segment = [&header[..], &[0, 0, 0, 0, 2, 4, 5, 180], data].concat();
        ipv4(GATEWAY, IpProtocol::Tcp, [0; 2], &segment)
    };
    let syn = tcp(0, 0x02, b"");
    let request = b"GET / HTTP/1.1\r\n\r\n";
    let exchange = join([
        syn.clone(),
        tcp(1, 0x10, b""),
        tcp(1, 0x18, request),
        tcp(1 + request.len() as u8, 0x11, b""),
        ping.clone(),
    ]);
    numbered([vec![arp, ping, fragments, syn], vec![query, exchange]].into_iter())
}
