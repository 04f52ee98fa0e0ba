//! What a client says to the debugger: packets of GDB's remote protocol, and monitor commands.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;

use reprise_debugger::{Overview, Server, Session};
use reprise_evidence::Bookmarks;
use reprise_replayer::{Backend, Replayer};

use crate::parts::{folder_of, join, split};
use crate::{Target, traces};

const MAX_PIECES: usize = 40;
/// The session has only this many of the sample's instructions, so that each move is quick.
const INSTRUCTIONS: u64 = 2000;

/// Each piece begins with `$` for a packet, or `>` for a monitor command. Any other goes as it is.
pub const GDB: Target = Target {
    name: "gdb",
    run,
    seeds: || {
        let seeds = [
            "$qSupported:multiprocess+;swbreak+|$QStartNoAckMode|$?|$Hg1|$g|$p10|$qfThreadInfo",
            "$qXfer:features:read:target.xml:0,80|$qXfer:auxv:read::0,8|$qThreadExtraInfo,1|$D",
            "$vFile:open:2f70726f632f312f6d617073,0,0|$vFile:pread:10000,8,0|$vFile:fstat:0",
            "$m200000,10|$M200000,1:00|$X200000,0:|-|+$g#00|\x03|$vKill;1",
            "$Z0,200093,1|$Z2,7ff8,8|$Hc1|$s|$c|$vCont;s:1;c|$bs|$bc|$z0,200093,1|$k",
            ">goto 100|>back|>back-over|>caller|>last-write rax|>last-write rsp+0x10 4|>where",
            ">end|>reverse 0x200093 write:0x7ff8,8|>back-to 0x200093|>origin rcx|>stay|$c|>user",
            ">bookmark a note|>bookmarks|>start|>goto a|>forget a|>goto 1ms|>fault|>process 1|>",
        ];
        seeds.map(|seed| join(seed.split('|'))).into()
    },
};

fn checksum(body: &[u8]) -> String {
    let sum = body.iter().fold(0, |sum: u8, &byte| sum.wrapping_add(byte));
    format!("{sum:02x}")
}

fn on_the_wire(piece: &[u8]) -> Vec<u8> {
    let packet = |body: &[u8]| [b"$", body, b"#", checksum(body).as_bytes()].concat();
    match piece {
        [b'$', body @ ..] => packet(body),
        [b'>', command @ ..] => packet(format!("qRcmd,{}", hex::encode(command)).as_bytes()),
        _ => piece.into(),
    }
}

fn run(input: &[u8]) -> bool {
    let mut store = traces::store();
    store.index_budget = 0;
    let trace = traces::sample();
    // Bookmarks are saved beside the file that is named here.
    let folder = folder_of(&["trace"], b"");
    let bookmarks = Bookmarks::open(&folder.path().join("trace"), &trace).unwrap();
    let overview = Overview {
        stretches: vec![0..=INSTRUCTIONS],
        processes: Vec::new(),
        findings: Vec::new(),
        limits: Default::default(),
    };
    let mut replayer = Replayer::new(&store, Backend::Jit);
    let timeline = replayer.timeline(&trace).unwrap();
    let session = Session::new(timeline, None, &overview, bookmarks).unwrap();
    let mut server = Server::new(session, |_| {}, str::to_owned);

    // A move ends at once if the client has hung up, so one more packet follows the last.
    let pieces = split(input)
        .into_iter()
        .take(MAX_PIECES)
        .chain([&b"$?"[..]]);
    let requests = Vec::from_iter(pieces.flat_map(on_the_wire));
    let (client, connection) = UnixStream::pair().unwrap();
    let mut replies = Vec::new();
    thread::scope(|scope| {
        // Both fail if the server leaves requests unread, as it does after `k`.
        scope.spawn(|| {
            (&client)
                .write_all(&requests)
                .and(client.shutdown(Shutdown::Write))
        });
        scope.spawn(|| (&client).read_to_end(&mut replies));
        server.serve(connection.into()).unwrap();
    });
    assert!(server.session.position() <= INSTRUCTIONS);
    count_packets(&replies) > 1
}

/// Checks that the replies are nothing but sound packets and acknowledgements.
fn count_packets(mut replies: &[u8]) -> usize {
    let mut count = 0;
    while let Some((&first, rest)) = replies.split_first() {
        replies = rest;
        if !b"+-".contains(&first) {
            assert_eq!(first, b'$');
            let (body, rest) = rest.split_at(memchr::memchr(b'#', rest).expect("a packet ends"));
            assert!(!body.contains(&b'$'));
            assert_eq!(&rest[1..3], checksum(body).as_bytes());
            replies = &rest[3..];
            count += 1;
        }
    }
    count
}
