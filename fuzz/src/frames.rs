//! The frames of a guest's network, and the streams that they make.

use std::collections::HashMap;

use reprise_introspect::network::{Contents, Frame, Link, Tracker};

use crate::Target;

const LINKS: [Link; 3] = [Link::Incoming, Link::Outgoing, Link::Loopback];

/// Each frame follows a byte that chooses its link, and one that gives its length.
pub const FRAMES: Target = Target {
    name: "frames",
    run: |mut input| {
        let mut tracker = Tracker::default();
        let mut ends = HashMap::new();
        while let [link, length, rest @ ..] = input
            && let Some((bytes, rest)) = rest.split_at_checked(usize::from(*length))
        {
            input = rest;
            let frame = Frame {
                bytes: bytes.into(),
                peer: None,
                tid: None,
                link: LINKS[usize::from(*link) % LINKS.len()],
                at: 0,
                time: 0,
            };
            let Contents::Segment(segment) = Contents::of(bytes) else {
                continue;
            };
            tracker.carry(&frame, &segment, |delivery| {
                if !delivery.data.is_empty() {
                    let stream = (delivery.connection.session, delivery.side);
                    let end = delivery.offset + delivery.data.len() as u64;
                    let delivered = ends.insert(stream, end).unwrap_or(0);
                    assert!(delivered <= delivery.offset, "a byte is delivered twice");
                }
            });
        }
        tracker.end_all();
        !ends.is_empty()
    },
    seeds: || {
        let ipv4 = [8, 0, 0x45, 0, 0, 44, 0, 0, 0, 0, 64, 6, 0, 0];
        let ipv6 = [0x86, 0xdd, 0x60, 0, 0, 0, 0, 24, 6, 64];
        let headers = [
            [&ipv4[..], &[1; 8]].concat(),
            [&ipv6[..], &[1; 32]].concat(),
        ];
        let exchange = |ip: Vec<u8>| {
            // Each side sends a SYN, then a FIN that comes early, and then what fills the gap.
            let segments = [(0, 0x02), (7, 0x11), (4, 0x10)].into_iter();
            let frames = segments.flat_map(|(sequence, flags)| {
                [[1, 2], [2, 1]].map(|[from, to]| {
                    let tcp = [0, from, 0, to, 0, 0, 0, sequence, 0, 0, 0, 1, 0x50, flags];
                    let frame = [&[0; 12][..], &ip, &tcp, &[9, 0, 0, 0, 0, 0], b"data"].concat();
                    [&[from, frame.len() as u8][..], &frame].concat()
                })
            });
            frames.flatten().collect()
        };
        headers.map(exchange).into()
    },
};
