//! What else comes from a guest: its answers to `reprise exec`, its users, the formats that it
//! gives to `printf`, and what a PoV says to the referee.

use std::io;
use std::sync::LazyLock;

use reprise_agent::User;
use reprise_decree::{Negotiation, REGISTERS, Transcript};
use reprise_guest::{Exec, Request};
use reprise_pc::abi::Report;
use reprise_recorder::ExecClient;
use reprise_store::Store;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType};
use tempfile::TempDir;

use crate::parts::{self, Part, join, split};
use crate::{Target, project};

pub const GUEST: Target = Target {
    name: "guest",
    run: |input| parts::run(&PARTS, input),
    seeds: || parts::seeds(&PARTS),
};

const PARTS: [Part; 5] = [
    Part {
        run: exec,
        seeds: || {
            use Report::{Exited, Room, Started, Stderr, Stdout, Want};
            let reports: [(Report, &[u8]); 7] = [
                (Room, b""),
                (Want, &[0; 4]),
                (Room, b""),
                (Started, b""),
                (Stdout, b"out"),
                (Stderr, b"err"),
                (Exited, &[3]),
            ];
            vec![join(
                reports.map(|(kind, bytes)| [&[kind as u8], bytes].concat()),
            )]
        },
    },
    Part {
        run: user,
        seeds: || {
            let passwd = "root:x:0:0::/root:/bin/sh\nweb:x:33:33:Web:/srv:/bin/false\n";
            let groups = "web:x:33:\nlog:x:4:root,web\n";
            ["web", "33:log"]
                .map(|wanted| join([passwd, groups, wanted]))
                .into()
        },
    },
    Part {
        run: |format| {
            let kinds = reprise_listings::calls::conversions(format);
            assert!(kinds.len() <= format.len());
            !kinds.is_empty()
        },
        seeds: || vec![b"%% %-*.3s %lu %zx %c %f".into()],
    },
    Part {
        run: negotiation,
        seeds: || {
            let type1: [&[u32]; 2] = [&[1, 0x7f7f_7f7f, u32::MAX, 7], &[4, 5]];
            let type2: [&[u32]; 2] = [&[2, 6], &[]];
            [type1, type2]
                .map(|words| join(words.map(bytemuck::cast_slice::<_, u8>)))
                .into()
        },
    },
    Part {
        run: transcript,
        seeds: || vec![b"asked=02000000\nanswered=00\nblocked=a\nverdict=failed: b".into()],
    },
];

/// A job with one small file to copy.
static EXEC: LazyLock<Exec> = LazyLock::new(|| {
    let store = TempDir::new().unwrap();
    let mut request = Request::new(Vec::new());
    let copy = format!("{}:/file", project("traces/emu.out").display());
    request.copies.push(copy.parse().unwrap());
    Exec::assemble(&Store::at(store.path()), request).unwrap()
});

/// Each piece is one of the agent's reports.
fn exec(input: &[u8]) -> bool {
    let (agent, client) = net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )
    .unwrap();
    let reports = split(input);
    for report in &reports {
        if net::send(&agent, report, SendFlags::DONTWAIT).is_err() {
            break;
        }
    }
    drop(agent);
    let sink = || Box::new(io::sink());
    let outcome = ExecClient::over(client).run(&EXEC, false, io::empty(), sink(), sink());
    outcome
        .inspect(|&status| assert!(reports.contains(&&[Report::Exited as u8, status][..])))
        .is_ok()
}

/// The pieces are /etc/passwd, /etc/group and the value of `--user`.
fn user(input: &[u8]) -> bool {
    let texts = Vec::from_iter(split(input).into_iter().map(String::from_utf8_lossy));
    let [passwd, groups, wanted] = &texts[..] else {
        return false;
    };
    let Ok(user) = User::find_in(passwd, groups, wanted) else {
        return false;
    };
    // To the kernel that number means "no change", which would leave the command as root.
    assert!(user.uid != u32::MAX && !user.groups.contains(&u32::MAX));
    assert_eq!(user.groups[0], user.gid);
    true
}

/// The pieces are what the PoV said, and what the referee did.
fn negotiation(input: &[u8]) -> bool {
    let [asked, answered] = split(input)[..] else {
        return false;
    };
    let negotiation = Negotiation::parse(asked, answered);
    if let Ok(Negotiation::Type1 { register, .. }) = negotiation {
        assert!(usize::from(register) < REGISTERS.len());
    }
    negotiation.is_ok()
}

/// Each line is a note's name and value.
fn transcript(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let notes = text.lines().filter_map(|line| line.split_once('='));
    let notes = Vec::from_iter(notes.map(|(name, value)| (name.into(), value.into())));
    let transcript = Transcript::read(&notes);
    assert_eq!(Transcript::read(&transcript.notes()), transcript);
    transcript.negotiation.is_some()
}
