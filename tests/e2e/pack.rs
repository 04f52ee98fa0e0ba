//! `reprise pack`: one file, for someone who has nothing else.

use std::collections::BTreeSet;
use std::fs;

use reprise_schema::{Entry, Kind, Source};
use serde_json::Value;

use crate::support::cli::User;
use crate::support::{images, project, traces};

/// Packs `run.trace`, and hands the pack to a stranger under the same name.
fn share(user: &User, options: &[&str], status: i32) -> User {
    let stranger = User::stranger();
    user.run(
        &[
            &[
                "pack",
                "run.trace",
                "-o",
                stranger.path("run.trace").to_str().unwrap(),
            ],
            options,
        ]
        .concat(),
    )
    .expect(status);
    stranger
}

fn findings(user: &User) -> Vec<Value> {
    user.run(&["analyze", "run.trace", "--json", "-a", "syscalls,programs"])
        .json_lines()
}

#[test]
fn a_short_run_is_small_and_stands_alone() {
    let user = User::new();
    user.write("flag", "from the organiser\n");
    let script = "cat /flag; head -c 16 /dev/urandom | od -x; /usr/bin/sort /flag; echo written >/file; sync; sleep 0.1";
    let glibc = [
        "/usr/bin/sort",
        "/lib/x86_64-linux-gnu/libc.so.6",
        "/lib64/ld-linux-x86-64.so.2",
    ];
    let root = glibc.iter().fold(images::busybox(), |root, path| {
        root.file(path, fs::read(path).unwrap())
    });
    user.write("root.tar", root.bytes());
    let options = ["--rootfs", "root.tar", "--copy", "flag:/flag"];
    let recorded = user.record(&options, &["sh", "-c", script]).expect(0);
    let stranger = share(&user, &[], 0);
    let size = stranger.read("run.trace").len();
    println!("the pack is {size} bytes");
    assert!(size < 5_000_000);

    stranger.replays_as(&recorded);
    let [ours, theirs] =
        [&user, &stranger].map(|user| user.run(&["replay", "--json", "run.trace"]).json());
    assert_eq!(ours, theirs);
    assert_eq!(
        stranger
            .run(&["replay", "--json", "--interpreter", "run.trace"])
            .json(),
        ours
    );
    let found = findings(&stranger);
    assert!(found.iter().any(|call| {
        call["symbol"]
            .as_str()
            .is_some_and(|name| name.starts_with("libc.so.6!write"))
    }));
    assert!(found == findings(&user));
    assert_eq!(
        stranger
            .run(&["info", "--json", "run.trace"])
            .expect(0)
            .json()["images"],
        serde_json::json!([])
    );
    assert!(!stranger.home.join("images").exists());

    // A pack can be cut down further, by someone who has only the pack.
    let half = (ours["instructions"].as_u64().unwrap() / 2).to_string();
    assert_eq!(
        share(&stranger, &["--from", &half], 0)
            .run(&["replay", "--json", "run.trace"])
            .json()["digest"],
        ours["digest"]
    );
}

#[test]
fn a_window_is_that_part_of_the_run_and_keeps_its_positions() {
    let user = User::new();
    let recorded = user
        .shell("for n in 1 2 3 4 5; do echo $n $RANDOM; sleep 0.05; done")
        .expect(0);
    let calls = user
        .run(&["analyze", "run.trace", "--json", "-a", "syscalls"])
        .json_lines();
    let sleeps: Vec<_> = calls
        .iter()
        .filter(|call| call["name"] == "clock_nanosleep")
        .map(|call| &call["at"])
        .collect();
    let from = sleeps[0].to_string();
    let to = sleeps[2].to_string();

    let stranger = share(&user, &["--from", &from, "--to", &to], 0);
    let printed = stranger
        .run(&["replay", "run.trace"])
        .expect(0)
        .says("the packed window ends")
        .text();
    assert_eq!(
        printed.lines().collect::<Vec<_>>(),
        recorded.text().lines().collect::<Vec<_>>()[1..3]
    );
    let report = stranger.run(&["replay", "--json", "run.trace"]).json();
    assert_eq!(
        [&report["start"], &report["instructions"]],
        [sleeps[0], sleeps[2]]
    );
    let seen = stranger
        .run(&["analyze", "run.trace", "--json", "-a", "syscalls"])
        .expect(0)
        .json_lines();
    assert!(seen.contains(calls.iter().find(|call| call["at"] == *sleeps[1]).unwrap()));

    for (window, phrase) in [
        (["--from", "1h", "--to", "2h"], "is not in the trace"),
        (["--from", &to, "--to", &from], "is empty"),
    ] {
        user.run(&[&["pack", "run.trace", "-o", "none"], &window[..]].concat())
            .expect(2)
            .says(phrase);
        assert!(!user.path("none").exists());
    }
}

#[test]
fn an_absent_page_is_an_error_and_never_zeros() {
    let user = User::new();
    user.record(&["--rootfs", images::services()], &["true"])
        .expect(0);
    let stranger = share(&user, &[], 0);
    for (volume, phrase) in [(0, "of memory"), (1, "of the disk")] {
        traces::rewrite(
            &stranger.path("run.trace"),
            &stranger.path("thin.trace"),
            |entries| {
                let index = entries
                    .iter()
                    .position(|entry| matches!(entry, Entry::Pages(of) if of.volume == volume));
                // Each frame of memory that holds nothing but zeros would pass for them.
                let Entry::Pages(pages) = &mut entries[index.unwrap()] else {
                    unreachable!()
                };
                let zero = pages
                    .iter()
                    .position(|(_, page)| volume == 1 || *page == [0; 4096])
                    .unwrap();
                pages.numbers.remove(zero);
                pages.contents.drain(zero * 4096..(zero + 1) * 4096);
                entries.iter_mut().for_each(|entry| {
                    if let Entry::Keyframe(keyframe) = entry {
                        keyframe.pages -= 1
                    }
                });
            },
        );
        stranger
            .run(&["replay", "thin.trace"])
            .expect(2)
            .says("the pack does not hold the page at")
            .says(phrase);
    }
}

#[test]
fn a_pack_hides_no_divergence_and_no_missing_end() {
    let user = User::new();
    user.record(
        &["--keyframes", "0.1"],
        &["sh", "-c", "date +%s; sleep 0.3; echo later"],
    )
    .expect(0);
    let whole = user.read("run.trace");
    traces::alter(
        &user.path("run.trace"),
        &user.path("altered.trace"),
        |event| match &mut event.kind {
            Kind::Input {
                source: Source::WallClock,
                bytes,
            } => std::mem::replace(bytes, vec![1; 8]) != *bytes,
            _ => false,
        },
    );
    fs::rename(user.path("altered.trace"), user.path("run.trace")).unwrap();
    let stranger = share(&user, &[], 3);
    let [ours, theirs] = [&user, &stranger].map(|user| {
        user.run(&["replay", "--json", "run.trace"])
            .expect(3)
            .json()
    });
    assert!(
        ours == theirs && ours["gaps"][0]["resumed"].is_object(),
        "{ours}\n{theirs}"
    );
    // The window ends before the replay notices, but the recorder's next digest does not bear it
    // out.
    let early = (ours["divergence"]["at"].as_u64().unwrap() - 1).to_string();
    share(&user, &["--to", &early], 3)
        .run(&["replay", "run.trace"])
        .expect(3)
        .says("incomplete");

    user.write("run.trace", &whole[..whole.len() - 1]);
    let stranger = share(&user, &[], 3);
    stranger
        .run(&["replay", "run.trace"])
        .expect(3)
        .says("incomplete");
    stranger
        .run(&["verify", "run.trace"])
        .expect(3)
        .says("incomplete when it was packed");
}

/// Every number and flag in a JSON document.
fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

#[test]
fn no_state_that_a_pack_claims_can_crash_the_replayer() {
    let user = User::with_store(&project("traces/store"));
    let mut random = fastrand::Rng::with_seed(1);
    let sample = project("traces/emu.trace");
    user.run(&[
        "pack",
        sample.to_str().unwrap(),
        "-o",
        "sound.trace",
        "--from",
        "1000",
    ])
    .expect(0);
    let mut statuses = BTreeSet::new();
    for case in 0..std::env::var("REPRISE_CASES").map_or(100, |count| count.parse().unwrap()) {
        traces::rewrite(
            &user.path("sound.trace"),
            &user.path("hostile.trace"),
            |entries| {
                let [Entry::Kernel(_), Entry::Keyframe(keyframe), ..] = &mut entries[..] else {
                    unreachable!()
                };
                let mut state: Value = serde_json::from_slice(&keyframe.state).unwrap();
                let part = ["/cpu", "/cpu/fpu", "/devices", "/progress", "/sizes"][case % 5];
                let mut leaves = leaves(state.pointer_mut(part).unwrap());
                let share = random.usize(1..=leaves.len().min(20));
                leaves.retain(|_| random.usize(..share) == 0);
                for leaf in leaves {
                    *leaf = match leaf.as_u64() {
                        // No wider than the number was, give or take, so that it mostly fits its
                        // field.
                        Some(old) => {
                            let bits = [8, 16, 32, 64]
                                .into_iter()
                                .find(|bits| old >> (bits - 1) <= 1)
                                .unwrap();
                            (random.u64(..) >> (64 - bits)).into()
                        }
                        None if leaf.is_boolean() => random.bool().into(),
                        None => leaf.take(),
                    };
                }
                keyframe.state = serde_json::to_vec(&state).unwrap();
            },
        );
        let ran = user.run(&["replay", "hostile.trace"]);
        assert!(
            matches!(ran.status, Some(0 | 2 | 3)),
            "case {case}: {:?} {}",
            ran.status,
            ran.stderr
        );
        statuses.insert(ran.status);
    }
    assert_eq!(statuses.len(), 3);
}
