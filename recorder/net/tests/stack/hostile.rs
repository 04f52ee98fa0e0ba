//! Nonsense from the guest. After each dose the stack must still answer a ping.

use std::net::TcpStream;

use fastrand::Rng;
use reprise_net::{GATEWAY, GUEST};
use simple_dns::TYPE;
use smoltcp::wire::{IpProtocol, Ipv4Packet, TcpPacket, TcpSeqNumber};

use crate::datagrams::{NAME_SERVER, query};
use crate::guest::{Guest, frame, noise};
use crate::incoming::{ask, segments};

fn assert_alive(guest: &mut Guest) {
    guest.send_ping(b"still there?");
    guest.until(|guest| {
        guest
            .card
            .inbox
            .drain(..)
            .find(|packet| packet.ends_with(b"still there?"))
    });
}

fn bytes(rng: &mut Rng, longest: usize) -> Vec<u8> {
    let mut bytes = vec![0; rng.usize(..=longest)];
    rng.fill(&mut bytes);
    bytes
}

#[test]
fn malformed_frames_fragments_and_queries() {
    let mut guest = Guest::new(&[], true);
    let mut rng = Rng::with_seed(1);
    for _ in 0..20 {
        for _ in 0..500 {
            guest.card.network.transmit(&bytes(&mut rng, 2000));
            guest
                .card
                .network
                .transmit(&[&[0; 12][..], &[8, 6, 0, 1, 8, 0], &bytes(&mut rng, 30)].concat());

            let mut packet =
                Ipv4Packet::new_unchecked([&[0; 60][..], &bytes(&mut rng, 4).repeat(8)].concat());
            packet.set_version(4);
            packet.set_header_len(rng.choice([0, 16, 20, 20, 20, 60]).unwrap());
            packet.set_total_len(rng.choice([0, 20, 21, 28, 36, 60, 68, 65_535]).unwrap());
            packet.set_ident(rng.u16(..20));
            packet.set_frag_offset(rng.choice([0, 0, 8, 16, 65_528]).unwrap());
            packet.set_more_frags(rng.bool());
            packet.set_next_header(rng.choice([1, 6, 17, 99]).unwrap().into());
            packet.set_src_addr(GUEST);
            packet.set_dst_addr(GATEWAY);
            packet.fill_checksum();
            guest.card.network.transmit(&frame(&packet.into_inner()));

            let mut query = query("a.name.test", TYPE::A);
            let index = rng.usize(..query.len());
            let byte = rng.u8(..);
            query[index] = rng.choice([0, 1, 12, 0xc0, byte]).unwrap();
            query.extend(bytes(&mut rng, 20));
            guest.send_udp(NAME_SERVER, &query);
        }
        assert_alive(&mut guest);
    }
    guest.send(GATEWAY, IpProtocol::Icmp, &noise(66_000));
    assert_alive(&mut guest);
}

/// A number at or near the edge of some window that starts at `expected`.
fn near(rng: &mut Rng, expected: TcpSeqNumber) -> TcpSeqNumber {
    let edge = rng
        .choice([
            0,
            0,
            0,
            0,
            0,
            0,
            1000,
            1460,
            32 << 10,
            65_535,
            -65_535,
            i32::MIN,
            1 << 30,
        ])
        .unwrap();
    TcpSeqNumber(
        expected
            .0
            .wrapping_add(edge)
            .wrapping_add(rng.choice([0, 0, 0, 1, -1, 2, -700]).unwrap()),
    )
}

/// A client that has sent `request` and a FIN, to a guest whose own TCP hears nothing.
fn deaf_to(request: &[u8]) -> (Guest, TcpStream) {
    let mut guest = Guest::new(&[], false);
    let client = ask(guest.address(), request);
    guest.card.is_deaf = true;
    guest.until(|guest| guest.card.segments.first().map(|_| ()));
    (guest, client)
}

type Segment = TcpPacket<Vec<u8>>;

/// Acknowledges the stack's latest segment, with whatever changes `alter` makes.
fn answer(guest: &mut Guest, length: usize, alter: impl FnOnce(&mut Segment)) {
    let theirs = segments(guest)
        .filter(|segment| !segment.rst())
        .last()
        .unwrap();
    let mut ours = TcpPacket::new_unchecked(vec![0; 20 + length]);
    ours.set_src_port(theirs.dst_port());
    ours.set_dst_port(theirs.src_port());
    ours.set_seq_number(theirs.ack_number());
    ours.set_ack_number(theirs.seq_number() + theirs.segment_len());
    ours.set_header_len(20);
    ours.set_ack(true);
    ours.set_syn(theirs.syn());
    alter(&mut ours);
    ours.fill_checksum(&GUEST.into(), &GATEWAY.into());
    guest.send(GATEWAY, IpProtocol::Tcp, &ours.into_inner());
}

#[test]
fn segments_that_are_nearly_right() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let (mut guest, _client) = deaf_to(&bytes(&mut rng, 5000));
        for _ in 0..30 {
            for _ in 0..3 {
                answer(
                    &mut guest,
                    rng.choice([0, 0, 1, 1400, 40_000]).unwrap(),
                    |segment| {
                        segment.set_seq_number(near(&mut rng, segment.seq_number()));
                        segment.set_ack_number(near(&mut rng, segment.ack_number()));
                        segment.set_header_len(if rng.u8(..8) == 0 {
                            rng.u8(..16) * 4
                        } else {
                            20
                        });
                        segment.set_window_len(rng.choice([0, 1, 1000, 65_535]).unwrap());
                        segment.set_syn(segment.syn() ^ (rng.u8(..16) == 0));
                        segment.set_fin(rng.u8(..16) == 0);
                        segment.set_rst(rng.u8(..64) == 0);
                    },
                );
            }
            assert_alive(&mut guest);
        }
    }
}

#[test]
fn an_ack_for_what_was_never_sent() {
    let (mut guest, _client) = deaf_to(b"unsent");
    answer(&mut guest, 0, |_| {});
    assert_alive(&mut guest);
    answer(&mut guest, 0, |segment| {
        segment.set_ack_number(segment.ack_number() + b"unsent".len() + 1)
    });
    guest.until(|guest| segments(guest).any(|segment| segment.rst()).then_some(()));
    assert_alive(&mut guest);
}

#[test]
fn a_fin_past_the_window_and_a_segment_from_the_far_side() {
    let (mut guest, _client) = deaf_to(b"unsent");
    answer(&mut guest, 0, |_| {});
    guest.until(|guest| guest.card.segments.get(1).map(|_| ()));
    // The start of the window comes last, so that no ACK has moved it when the FIN arrives.
    answer(&mut guest, 1, |segment| {
        segment.set_seq_number(segment.seq_number() + 65_534)
    });
    answer(&mut guest, 40_000, |segment| {
        segment.set_seq_number(segment.seq_number() + 100)
    });
    answer(&mut guest, 25_434, |segment| {
        segment.set_seq_number(segment.seq_number() + 40_100)
    });
    assert_alive(&mut guest);
    answer(&mut guest, 100, |_| {});
    answer(&mut guest, 0, |segment| {
        segment.set_seq_number(segment.seq_number() + 65_535);
        segment.set_fin(true);
    });
    answer(&mut guest, 0, |segment| {
        segment.set_seq_number(segment.seq_number() + 65_537 + i32::MAX as usize)
    });
    assert_alive(&mut guest);
}
