//! What a guest says to the sinkhole.

use std::io::{Read, Write};

use reprise_net::Sinkhole;

use crate::Target;

/// The first byte gives the size of the pieces in which the rest comes.
pub const SINKHOLE: Target = Target {
    name: "sinkhole",
    run: |input| {
        let Some((&size, request)) = input.split_first() else {
            return false;
        };
        assert!(
            Sinkhole::request_length(request).is_none_or(|it| (1..=request.len()).contains(&it))
        );
        let mut sinkhole = Sinkhole::default();
        for piece in request.chunks(usize::from(size) + 1) {
            sinkhole.write_all(piece).expect("it swallows everything");
        }
        sinkhole.read_to_end(&mut Vec::new()).is_ok()
    },
    seeds: || {
        let seeds: [&[u8]; 2] = [
            b"\x03PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\nab",
            b"\x07POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nab\r\n0\r\nA: b\r\n\r\n",
        ];
        seeds.map(Vec::from).into()
    },
};
