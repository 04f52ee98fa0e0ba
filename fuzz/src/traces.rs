//! Traces and packs. An input is a file's messages, each after its length, since no changed frame
//! would pass its hash.

use std::cell::Cell;
use std::io::Write;

use reprise_evidence::Packing;
use reprise_replayer::{Backend, Observer, Replayer};
use reprise_schema::Trace;
use reprise_store::Store;

use crate::{Target, project};

const PREAMBLE: &[u8] = b"\x89REPRISE\x01\0\x01\0";
const CHECK: usize = 16;
/// A replay is given up when it has asked this often whether to go on.
const PATIENCE: u32 = 2000;
/// The longer sample has six million.
const MAX_INSTRUCTIONS: u64 = 8_000_000;

pub const TRACE: Target = Target {
    name: "trace",
    run,
    seeds: || samples().map(|file| messages(&file)).into(),
};

pub const PACK: Target = Target {
    name: "pack",
    run,
    seeds: || {
        let mut pack = Vec::new();
        let store = store();
        let trace = sample();
        let packing = Packing {
            from: None,
            to: None,
            key: None,
            kernel_notes: None,
            bookmarks: &[],
        };
        packing
            .write(
                &mut Replayer::new(&store, Backend::Jit),
                &trace,
                &mut Nobody,
                &mut pack,
            )
            .expect("it replays");
        vec![messages(&pack)]
    },
};

struct Nobody;

impl Observer for Nobody {}

pub fn store() -> Store {
    Store::at(project("traces/store"))
}

/// The sample that the emulator recorded.
pub fn sample() -> Trace {
    Trace::open(&project("traces/emu.trace")).expect("it is the project's")
}

fn samples() -> [Vec<u8>; 2] {
    ["emu", "kvm-intel"].map(|name| {
        std::fs::read(project(&format!("traces/{name}.trace"))).expect("it is the project's")
    })
}

fn messages(file: &[u8]) -> Vec<u8> {
    let mut rest = &file[PREAMBLE.len()..];
    let mut all = Vec::new();
    while let Some(&length) = rest.first_chunk() {
        let (packed, after) = rest[8..].split_at(u32::from_le_bytes(length) as usize);
        let message = zstd::decode_all(packed).expect("it is sound");
        all.extend(
            (message.len() as u32)
                .to_le_bytes()
                .into_iter()
                .chain(message),
        );
        rest = &after[CHECK..];
    }
    all
}

fn framed(mut input: &[u8]) -> Vec<u8> {
    let mut file = PREAMBLE.to_vec();
    let mut link = blake3::hash(PREAMBLE);
    while let Some((&length, rest)) = input.split_first_chunk() {
        let message;
        (message, input) = rest.split_at(rest.len().min(u32::from_le_bytes(length) as usize));
        let packed = zstd::bulk::compress(message, -5).expect("anything can be");
        let length = packed.len() as u32;
        link = blake3::keyed_hash(link.as_bytes(), &packed);
        file.extend(
            [
                &length.to_le_bytes()[..],
                &(!length).to_le_bytes(),
                &packed,
                &link.as_bytes()[..CHECK],
            ]
            .concat(),
        );
    }
    file
}

fn open(bytes: &[u8]) -> Option<Trace> {
    let mut file = tempfile::NamedTempFile::new().expect("there is a temporary folder");
    file.write_all(bytes).expect("it has room");
    Trace::open(file.path()).ok()
}

fn run(input: &[u8]) -> bool {
    // As it stands, it tries the frames.
    open(&[PREAMBLE, input].concat()).inspect(|trace| _ = reprise_evidence::verify(trace, None));
    let Some(trace) = open(&framed(input)) else {
        return false;
    };
    let store = store();
    let asked = Cell::new(0);
    let gives_up = |progress: reprise_replayer::Progress| {
        asked.replace(asked.get() + 1) > PATIENCE || progress.at > MAX_INSTRUCTIONS
    };
    let mut replayer = Replayer::new(&store, Backend::Jit);
    replayer.gives_up = &gives_up;
    let is_sound = reprise_evidence::verify(&trace, None).is_ok()
        & trace.notes().is_ok()
        & trace.kernel_notes().is_ok();
    replayer
        .review(&trace, &mut Nobody)
        .is_ok_and(|report| report.is_verified())
        && is_sound
}
