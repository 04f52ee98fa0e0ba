//! Connections made of frames that are built by hand, and seeded tests of reassembly.

use fastrand::Rng;
use reprise_base::Limit;

use super::segment::sum_of_words;
use super::tracker::ENDED_CACHED;
use super::{Contents, Ending, Frame, Link, Tracker};

const FIN: u8 = 1;
const SYN: u8 = 2;
const RESET: u8 = 4;
const ACK: u8 = 16;
/// The client is another host, and the server is the guest.
const CLIENT: usize = 0;
const SERVER: usize = 1;
const WINDOW: u16 = 30_000;

/// A TCP segment between hosts 1 and 2, on ports 1 and 2.
fn frame(is_ipv6: bool, side: usize, numbers: [u32; 2], flags: u8, data: &[u8]) -> Vec<u8> {
    let [from, to] = [[1, 2], [2, 1]][side];
    let mut tcp = [
        &[0, from, 0, to][..],
        &numbers[0].to_be_bytes(),
        &numbers[1].to_be_bytes(),
        &[0x50, flags],
        &WINDOW.to_be_bytes(),
        &[0; 4],
        data,
    ]
    .concat();
    let length = tcp.len() as u16;
    let sum = sum_of_words(&tcp) + u64::from(from + to) + 6 + u64::from(length);
    tcp[16..18].copy_from_slice(&(0xffff - (sum % 0xffff) as u16).to_be_bytes());
    let ip = if is_ipv6 {
        // It has a header of destination options before TCP's.
        let [high, low] = (length + 8).to_be_bytes();
        let start = [0x86, 0xdd, 0x60, 0, 0, 0, high, low, 60, 64];
        let options = [6, 0, 1, 4, 0, 0, 0, 0];
        [&start[..], &[0; 15], &[from], &[0; 15], &[to], &options].concat()
    } else {
        let [high, low] = (length + 20).to_be_bytes();
        let start = [8, 0, 0x45, 0, high, low, 0, 0, 0, 0, 64, 6, 0, 0];
        [&start[..], &[0, 0, 0, from, 0, 0, 0, to]].concat()
    };
    [&[0; 12][..], &ip, &tcp].concat()
}

/// A tracker, and all that it has delivered.
#[derive(Default)]
struct Wire {
    tracker: Tracker,
    is_ipv6: bool,
    streams: [Vec<u8>; 2],
}

impl Wire {
    /// After a handshake that makes these the sequence numbers of the two sides' first bytes.
    fn connected(is_ipv6: bool, [client, server]: [u32; 2]) -> Self {
        let mut wire = Self {
            is_ipv6,
            ..Self::default()
        };
        wire.send(CLIENT, [client.wrapping_sub(1), 0], SYN, b"");
        wire.send(SERVER, [server.wrapping_sub(1), client], SYN | ACK, b"");
        wire
    }

    /// `numbers` are those of the sequence and the acknowledgment. Returns the session.
    fn send(&mut self, side: usize, numbers: [u32; 2], flags: u8, data: &[u8]) -> u64 {
        let bytes = frame(self.is_ipv6, side, numbers, flags, data);
        self.carry(side, &bytes, 0).unwrap()
    }

    fn carry(&mut self, side: usize, bytes: &[u8], time: u64) -> Option<u64> {
        let frame = Frame {
            bytes: bytes.into(),
            peer: None,
            tid: None,
            link: [Link::Incoming, Link::Outgoing][side],
            at: 0,
            time,
        };
        let Contents::Segment(segment) = Contents::of(bytes) else {
            return None;
        };
        let placement = self.tracker.carry(&frame, &segment, |delivery| {
            self.streams[delivery.side].extend(delivery.data)
        });
        Some(placement.session)
    }

    fn endings(&mut self) -> Vec<Ending> {
        self.tracker.take_ended().map(|it| it.ending()).collect()
    }
}

#[test]
fn segments_in_any_order_and_number_make_the_same_streams() {
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let firsts =
            [(); 2].map(|()| [random.u32(..), u32::MAX - random.u32(..500)][seed as usize % 2]);
        let texts =
            [(); 2].map(|()| Vec::from_iter((0..random.usize(1..900)).map(|_| random.u8(..))));
        let mut segments = Vec::new();
        for (side, text) in texts.iter().enumerate() {
            let mut covered = 0;
            while covered < text.len() {
                let start = covered.saturating_sub(random.usize(..30));
                covered = text.len().min(covered + random.usize(1..60));
                segments.extend(vec![(side, start..covered); random.usize(1..4)]);
            }
        }
        random.shuffle(&mut segments);

        let mut wire = Wire::connected(random.bool(), firsts);
        for (side, part) in segments {
            let sequence = firsts[side].wrapping_add(part.start as u32);
            let received = firsts[1 - side].wrapping_add(wire.streams[1 - side].len() as u32);
            let fin = if part.end == texts[side].len() {
                FIN
            } else {
                0
            };
            wire.send(side, [sequence, received], ACK | fin, &texts[side][part]);
            assert!(texts[side].starts_with(&wire.streams[side]), "seed {seed}");
        }
        assert_eq!(wire.streams, texts, "seed {seed}");
        let ended = Vec::from_iter(wire.tracker.take_ended().map(|it| (it.ending(), it.bytes)));
        let lengths = texts.map(|text| text.len() as u64);
        assert_eq!(ended, [(Ending::Closed, lengths)], "seed {seed}");
        assert_eq!(wire.tracker.size(), (1, 0), "seed {seed}");
    }
}

#[test]
fn segments_that_the_guest_ignores_change_nothing() {
    for seed in 0..500 {
        let mut random = Rng::with_seed(seed);
        let first = random.u32(..);
        let mut wire = Wire::connected(random.bool(), [first, 1]);
        let text = Vec::from_iter((0..600).map(|_| random.u8(..)));
        for (index, part) in text.chunks(20).enumerate() {
            let next = first.wrapping_add(20 * index as u32);
            let other = next.wrapping_add(random.u32(1..));
            let beyond = next.wrapping_add(random.u32(u32::from(WINDOW) + 1..1 << 30));
            let old = next.wrapping_sub(random.u32(5..1000));
            match random.u8(..6) {
                0 => _ = wire.send(CLIENT, [other, 1], RESET | ACK, b""),
                1 => _ = wire.send(CLIENT, [other, 1], SYN | ACK, b"junk"),
                2 => _ = wire.send(CLIENT, [beyond, 1], ACK | FIN, b"junk"),
                3 => _ = wire.send(CLIENT, [old, 1], ACK | FIN, b"junk"),
                4 => _ = wire.send(CLIENT, [next, 0], 0, b"junk"),
                _ => {
                    let flags = [ACK, RESET][random.usize(..2)];
                    let mut damaged = frame(wire.is_ipv6, CLIENT, [next, 1], flags, b"junk");
                    *damaged.last_mut().unwrap() ^= 1;
                    wire.carry(CLIENT, &damaged, 0);
                }
            }
            wire.send(CLIENT, [next, 1], ACK, part);
            assert_eq!(wire.tracker.size(), (1, 0), "seed {seed}");
        }
        assert_eq!(wire.streams[CLIENT], text, "seed {seed}");
        assert_eq!(wire.endings(), [], "seed {seed}");
    }
}

#[test]
fn a_reset_counts_where_linux_takes_it() {
    // After bytes 100-102, a FIN at 103 or an early segment at 110-112.
    let cases = [
        (0, 103, true),
        (0, 102, false),
        (0, 104, false),
        (103, 103, true),
        (103, 104, true),
        (103, 105, false),
        (110, 103, true),
        (110, 110, false),
        (110, 113, true),
    ];
    for (then, sequence, is_taken) in cases {
        let mut wire = Wire::connected(false, [100, 1]);
        wire.send(CLIENT, [100, 1], ACK, b"abc");
        match then {
            103 => _ = wire.send(CLIENT, [then, 1], ACK | FIN, b""),
            110 => _ = wire.send(CLIENT, [then, 1], ACK, b"xyz"),
            _ => {}
        }
        wire.send(CLIENT, [sequence, 0], RESET, b"");
        let is_reset = wire.endings() == [Ending::Reset];
        assert_eq!(is_reset, is_taken, "{then} {sequence}");
    }

    let mut wire = Wire::default();
    wire.send(SERVER, [7, 0], SYN, b"");
    wire.send(CLIENT, [0, 9], RESET | ACK, b"");
    wire.send(CLIENT, [0, 8], RESET, b"");
    assert_eq!(wire.endings(), []);
    wire.send(CLIENT, [0, 8], RESET | ACK, b"");
    assert_eq!(wire.endings(), [Ending::Refused]);
}

#[test]
fn of_overlapping_segments_the_one_that_starts_first_or_covers_the_other_wins() {
    let mut wire = Wire::connected(false, [0, 0]);
    let segments = [
        (4, "bbb"),
        (3, "cc"),
        (8, "d"),
        (7, "eee"),
        (7, "f"),
        (0, "aaaa"),
    ];
    for (sequence, text) in segments {
        wire.send(CLIENT, [sequence, 0], ACK, text.as_bytes());
    }
    assert_eq!(wire.streams[CLIENT], b"aaaacbbeee");
}

#[test]
fn a_connection_that_was_already_open_is_picked_up() {
    let mut wire = Wire::default();
    // A keep-alive, and then a segment that is sent again from long before.
    wire.send(CLIENT, [499, 900], ACK, b"");
    wire.send(SERVER, [800, 500], ACK, b"old ");
    wire.send(SERVER, [900, 500], ACK, b"new");
    wire.send(CLIENT, [500, 903], ACK, b"reply");
    assert_eq!(wire.streams, [&b"reply"[..], b"old new"]);
}

#[test]
fn addresses_can_serve_again_and_ipv6_has_numbers_of_its_own() {
    let mut wire = Wire::connected(true, [5, 5]);
    assert_eq!(wire.send(CLIENT, [5, 5], ACK, b""), 2_000_000_001);
    wire.is_ipv6 = false;
    let sessions = [
        wire.send(CLIENT, [0, 0], SYN, b""),
        wire.send(SERVER, [7, 1], SYN | ACK, b""),
        wire.send(CLIENT, [1, 8], ACK | FIN, b""),
        wire.send(SERVER, [8, 2], ACK | FIN, b""),
        wire.send(CLIENT, [2, 9], ACK, b""),
        wire.send(CLIENT, [99, 0], SYN, b""),
        wire.send(SERVER, [0, 100], RESET | ACK, b""),
    ];
    assert_eq!(sessions, [1, 1, 1, 1, 1, 2, 2]);
    assert_eq!(wire.endings(), [Ending::Closed, Ending::Refused]);
}

#[test]
fn sessions_that_have_ended_do_not_push_out_an_open_one() {
    let mut wire = Wire::default();
    let open = wire.send(CLIENT, [0, 0], SYN, b"");
    for host in 10..300_000u32 {
        let mut refused = frame(false, SERVER, [0, 0], RESET | ACK, b"");
        refused[30..34].copy_from_slice(&host.to_be_bytes());
        wire.carry(SERVER, &refused, 0);
    }
    assert_eq!(wire.send(CLIENT, [1, 0], ACK, b"late"), open);
    assert!(Limit::take_reached().is_empty());
    assert!(wire.tracker.size().0 <= ENDED_CACHED + 1);
}

#[test]
fn fragments_are_told_from_whole_packets() {
    let mut ipv4 = frame(false, CLIENT, [0, 0], SYN, b"");
    ipv4[20] = 0x20;
    let mut ipv6 = frame(true, CLIENT, [0, 0], SYN, b"");
    ipv6[20] = 44;
    for (bytes, expected) in [(ipv4, (false, false)), (ipv6, (true, true))] {
        let Contents::Fragment {
            is_ipv6,
            is_last,
            payload,
        } = Contents::of(&bytes)
        else {
            panic!("it is a fragment");
        };
        assert_eq!(((is_ipv6, is_last), payload.len()), (expected, 20));
    }
}

#[test]
fn whatever_comes_each_session_ends_once() {
    let mut random = Rng::with_seed(1);
    let mut wire = Wire::default();
    for time in 0..200_000 {
        let side = random.usize(..2);
        let numbers = [(); 2].map(|()| random.u32(..) >> random.u32(..32));
        let mut bytes = frame(false, side, numbers, random.u8(..), b"data");
        for _ in 0..random.usize(..5) {
            bytes[random.usize(14..54)] = [1, 17, random.u8(..)][random.usize(..3)];
        }
        bytes.truncate(random.usize(40..200));
        wire.carry(side, &bytes, time << 24);
    }
    wire.tracker.end_all();
    let mut ended = Vec::from_iter(wire.tracker.take_ended().map(|it| it.session));
    ended.sort_unstable();
    let count = ended.len() as u64;
    assert!(count > 10_000 && ended.into_iter().eq(1..=count));
    assert_eq!(wire.tracker.size(), (0, 0));
}
