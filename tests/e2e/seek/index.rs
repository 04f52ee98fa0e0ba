//! Replays in segments, and indexes that are damaged, wrong, contested or too many.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use reprise_emulator::Backend;
use reprise_pc::PhysAddr;
use reprise_replayer::{Replayer, Spacing};
use reprise_schema::{Kind, Trace};
use reprise_store::Store;

use super::state;
use crate::support::cli::{HOME, Ran, User};

const DENSE: &str = "--checkpoints=3ms";

/// An index, held open so that its successor cannot be taken for it.
pub struct File(PathBuf, fs::File);

impl File {
    pub fn is_kept(&self) -> bool {
        self.1.metadata().unwrap().nlink() > 0
    }
}

pub fn files(user: &User) -> Vec<File> {
    let paths = fs::read_dir(user.home.join("cache/indexes"))
        .into_iter()
        .flatten()
        .map(|file| file.unwrap().path());
    paths
        .map(|path| File(path.clone(), fs::File::open(path).unwrap()))
        .collect()
}

/// A trace that prints all along, and what a plain replay makes of it.
static RUN: LazyLock<(Vec<u8>, Ran)> = LazyLock::new(|| {
    let user = User::new();
    user.shell("for n in $(seq 30); do seq $n 900 | sha1sum; echo $n >&2; done")
        .expect(0);
    (
        user.read("run.trace"),
        user.run(&["replay", "--no-index", "run.trace"])
            .expect(0)
            .says("verified"),
    )
});

fn newcomer() -> User {
    let user = User::with_images(&HOME);
    user.write("run.trace", &RUN.0);
    user
}

#[track_caller]
fn same(ran: Ran) {
    assert_eq!(
        (ran.status, ran.text(), &ran.stderr),
        (Some(0), RUN.1.text(), &RUN.1.stderr)
    );
}

#[track_caller]
fn replay(user: &User, options: &[&str]) {
    same(user.run(&[&["replay", "run.trace"], options].concat()));
}

/// Checks that there is one, and that a replay in segments finds nothing wrong with it.
#[track_caller]
fn sound_index(user: &User) -> File {
    let [index] = files(user).try_into().ok().expect("one index");
    replay(user, &["-j3"]);
    assert!(index.is_kept());
    index
}

#[test]
fn only_a_long_replay_leaves_an_index_and_any_number_of_jobs_agree() {
    let user = newcomer();
    let short = User::new();
    short.shell("true").expect(0);
    user.run(&["replay", short.path("run.trace").to_str().unwrap()])
        .expect(0);
    same(
        user.command(&["replay", "run.trace", DENSE])
            .env("REPRISE_INDEX_BUDGET", "0")
            .output()
            .unwrap()
            .into(),
    );
    assert!(files(&user).is_empty());
    Ran::from(
        user.command(&["store"])
            .env("REPRISE_INDEX_BUDGET", "2G")
            .output()
            .unwrap(),
    )
    .expect(2)
    .says("MiB");

    // Whichever has the lock builds it.
    let start = |_| {
        user.command(&["replay", "run.trace", DENSE])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
    };
    [0, 1]
        .map(start)
        .into_iter()
        .for_each(|child| same(child.unwrap().wait_with_output().unwrap().into()));
    replay(&user, &["-j1"]);
    sound_index(&user);
    user.run(&["store"]).expect(0).says("indexes take another");
    user.run(&["store", "remove", "--indexes"]).expect(0);
    assert!(files(&user).is_empty());
}

#[test]
fn a_damaged_index_is_rebuilt() {
    let user = newcomer();
    replay(&user, &[DENSE]);
    let path = files(&user).remove(0).0;
    let whole = fs::read(&path).unwrap();
    let word = |at: usize| u64::from_le_bytes(*whole[at..].first_chunk().unwrap()) as usize;
    let starts =
        |&at: &usize| Some(at + 48 + word(at) + word(at + 8)).filter(|&next| next < whole.len());
    let records: Vec<_> = std::iter::successors(Some(0), starts).collect();
    let middle = records[records.len() / 2];

    // Cut short, or with a bad table, it is good as far as it goes.
    let mut bad_table = whole.clone();
    bad_table[middle + 16 + word(middle) + 100] ^= 1;
    for damaged in [&whole[..middle + 5000], &bad_table, &[0xff; 100]] {
        fs::write(&path, damaged).unwrap();
        replay(&user, &[DENSE, "-j2"]);
        let mended = fs::read(&path).unwrap();
        assert!(mended.len() > middle + 5000 && !mended.starts_with(damaged));
    }
    sound_index(&user);

    // Its pages are found out only as they are read: after some output has been shown, or in a
    // seek.
    let mut bad_pages = whole.clone();
    for &record in records.iter().filter(|&&record| record >= middle) {
        (0..word(record))
            .step_by(4096)
            .for_each(|page| bad_pages[record + 16 + page] ^= 1);
    }
    let damage = || {
        fs::write(&path, &bad_pages)
            .map(|()| files(&user).remove(0))
            .unwrap()
    };
    let damaged = damage();
    replay(&user, &[DENSE, "-j2"]);
    assert!(!damaged.is_kept());
    sound_index(&user);

    let store = Store::at(&user.home);
    let trace = Trace::open(&user.path("run.trace")).unwrap();
    let end = user.run(&["replay", "--json", "run.trace"]).json()["instructions"]
        .as_u64()
        .unwrap();
    let seek = || {
        state(
            Replayer::new(&store, Backend::Jit)
                .timeline(&trace)
                .unwrap()
                .seek(end - 1)
                .unwrap(),
        )
    };
    let expected = seek();
    let damaged = damage();
    assert_eq!(seek(), expected);
    assert!(!damaged.is_kept());
}

/// Digests are logged by the host's clock, so where they fall depends on how busy it was.
fn longest_run_without_a_digest(trace: &Trace) -> Range<u64> {
    let proven = trace
        .events()
        .filter_map(|event| match event.unwrap().kind {
            Kind::Moment(moment) if moment.proof.is_some() => Some(moment.count),
            _ => None,
        });
    let counts = Vec::from_iter(std::iter::once(0).chain(proven));
    let runs = counts.windows(2).map(|pair| pair[0]..pair[1]);
    runs.max_by_key(|run| run.end - run.start).unwrap()
}

#[test]
fn an_index_whose_states_are_wrong_proves_nothing() {
    let user = newcomer();
    let store = Store::at(&user.home);
    let trace = Trace::open(&user.path("run.trace")).unwrap();
    let mut replayer = Replayer::new(&store, Backend::Jit);
    replayer.spacing = Spacing::Every(Duration::from_millis(1));
    let mut timeline = replayer.timeline(&trace).unwrap();
    // The guest never reads this byte, and it is put back before a digest could see it.
    let stray = PhysAddr(0x9_e800);
    let unproven = longest_run_without_a_digest(&trace);
    let from = unproven.start + 1000;
    let to = (from + 4_000_000).min(unproven.end - 1000);
    for at in [from, to] {
        let ram = &mut timeline.seek(at).unwrap().machine.ram;
        ram.put(stray, !ram.get::<u8>(stray).unwrap()).unwrap();
    }
    timeline
        .seek((to + 4_000_000).min(unproven.end - 1))
        .unwrap();
    drop(timeline);

    let wrong = files(&user).remove(0);
    replay(&user, &[DENSE, "-j2"]);
    assert!(!wrong.is_kept());
    sound_index(&user);
}

#[test]
fn an_index_keeps_to_half_of_the_budget_and_the_oldest_make_room() {
    let user = newcomer();
    let store = Store::at(&user.home);
    let [old, used] = [b"old", b"new"].map(|name| reprise_schema::ImageId::of(name));
    for key in [used, old] {
        let file = store.create_index(key).unwrap();
        file.set_len(16 << 20)
            .and_then(|()| file.set_modified(std::time::UNIX_EPOCH))
            .unwrap();
    }
    store.open_index(used).unwrap();
    same(
        user.command(&["replay", "run.trace", DENSE])
            .env("REPRISE_INDEX_BUDGET", "33")
            .output()
            .unwrap()
            .into(),
    );
    assert!(store.open_index(old).is_none() && store.open_index(used).is_some());
    store.remove_index(used);
    assert!((1..=33 << 19).contains(&store.indexes_size().unwrap()));
    sound_index(&user);
}
