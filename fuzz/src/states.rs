//! The machine's states in the store: snapshots, and the checkpoints of a trace's index.

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use reprise_pc::{PAGE_SIZE, Snapshot};
use reprise_replayer::{Backend, Replayer, Spacing};
use reprise_store::Store;
use tempfile::TempDir;

use crate::parts::{self, Part};
use crate::{Target, devices, project, traces};

const MAGIC: &[u8] = b"\x89RPRSNAP";

pub const STATES: Target = Target {
    name: "states",
    run: |input| parts::run(&PARTS, input),
    seeds: || parts::seeds(&PARTS),
};

const PARTS: [Part; 2] = [
    Part {
        run: snapshot,
        seeds: || vec![SAMPLE.description.clone()],
    },
    Part {
        run: index,
        seeds: || vec![vec![0, 0x10, 0, 0, 1]],
    },
];

/// The snapshot of the sample traces.
struct Sample {
    description: Vec<u8>,
    pages: Vec<u8>,
}

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let image = traces::store()
        .get(traces::sample().header.snapshot)
        .unwrap();
    let (&length, rest) = image[MAGIC.len()..].split_first_chunk().unwrap();
    let description = rest[..u32::from_le_bytes(length) as usize].to_vec();
    let pages = image[head(&description).len()..].to_vec();
    Sample { description, pages }
});

fn head(description: &[u8]) -> Vec<u8> {
    let mut head = [
        MAGIC,
        &(description.len() as u32).to_le_bytes(),
        description,
    ]
    .concat();
    head.resize(head.len().next_multiple_of(PAGE_SIZE), 0);
    head
}

/// The input is a snapshot's description. Its devices must then bear being used.
fn snapshot(description: &[u8]) -> bool {
    let folder = TempDir::new().unwrap();
    let store = Store::at(folder.path());
    let image = store
        .put(&[&head(description)[..], &SAMPLE.pages].concat())
        .unwrap();
    let Ok(snapshot) = Snapshot::open(store.get(image).unwrap()) else {
        return false;
    };
    devices::drive(snapshot, &(devices::DEVICES.seeds)().concat());
    true
}

/// A store that has the sample's images, and the index that a replay has left in it.
struct Indexed {
    folder: TempDir,
    path: PathBuf,
    index: Vec<u8>,
}

static INDEXED: LazyLock<Indexed> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    let store = Store::at(folder.path());
    for image in fs::read_dir(traces::store().images_folder()).unwrap() {
        store
            .put(&fs::read(image.unwrap().path()).unwrap())
            .unwrap();
    }
    replay(folder.path());
    let mut indexes = fs::read_dir(store.cache_folder().join("indexes")).unwrap();
    let path = indexes.next().expect("the replay made one").unwrap().path();
    let index = fs::read(&path).unwrap();
    Indexed {
        folder,
        path,
        index,
    }
});

fn replay(store: &Path) {
    let store = Store::at(store);
    let mut replayer = Replayer::new(&store, Backend::Jit);
    replayer.spacing = Spacing::Every(Duration::ZERO);
    let mut output = Vec::new();
    let mut sink = |_, bytes: &[u8]| std::io::Write::write_all(&mut output, bytes);
    let jobs = NonZeroUsize::new(2).unwrap();
    let report = replayer.replay(&traces::sample(), jobs, &mut sink).unwrap();
    assert!(report.is_verified());
    assert_eq!(output, fs::read(project("traces/emu.out")).unwrap());
}

/// Each five bytes are an offset in the index and the bits to flip there, or none to cut it off.
/// An index is only a cache, so no damage to it may change a replay.
fn index(damage: &[u8]) -> bool {
    let mut index = INDEXED.index.clone();
    for &[ref offset @ .., bits] in damage.as_chunks::<5>().0 {
        let offset = u32::from_le_bytes(*offset) as usize % INDEXED.index.len();
        match index.get_mut(offset) {
            Some(byte) if bits != 0 => *byte ^= bits,
            _ => index.truncate(offset),
        }
    }
    fs::write(&INDEXED.path, index).unwrap();
    replay(INDEXED.folder.path());
    true
}
