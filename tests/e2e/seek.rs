//! Any sequence of seeks and steps gives the states that a straight replay has, with an index or
//! without.

mod index;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use reprise_emulator::Backend;
use reprise_pc::cpu::{Cpu, CpuState};
use reprise_replayer::{
    At, Goal, ReplayError, Replayer, Report, SeekError, Spacing, Stretch, Verdict,
};
use reprise_schema::{Fingerprint, Kind, Source, Trace};
use reprise_store::Store;

use crate::support::cli::User;
use crate::support::{images, project, traces};

fn state(stretch: &mut Stretch) -> (u64, u64, CpuState, Fingerprint) {
    let machine = &mut stretch.machine;
    let cpu = machine.cpu.state().unwrap();
    let fingerprint = machine.fingerprint().unwrap();
    (stretch.position(), stretch.tally().events, cpu, fingerprint)
}

/// Visits places all over the trace, and on both sides of its logged points, in a random order.
pub fn check(store: &Store, path: &Path) -> Report {
    let user = User::with_images(store.root());
    let mut random = fastrand::Rng::with_seed(1);
    let trace = Trace::open(path).unwrap();
    let store = &Store::at(&user.home);
    let mut replayer = Replayer::new(store, Backend::Jit);
    let mut points = Vec::new();
    let report = replayer.drive::<ReplayError>(&trace, |stretch| {
        loop {
            let next = stretch
                .tally()
                .nanoseconds
                .max(stretch.next_event().map_or(0, |event| event.time));
            let time = At::Time(Duration::from_nanos(next));
            if let Some(verdict) = stretch.run(Goal::At(time), &mut |_, _| Ok(()), &mut ())? {
                return Ok(Some(verdict));
            }
            points.push((time, stretch.position()));
        }
    });
    let report = report.unwrap();
    let mut counts: Vec<_> = (0..12)
        .map(|_| random.u64(report.start..report.instructions))
        .collect();
    let edges = report
        .gaps
        .iter()
        .flat_map(|(divergence, resumed)| [divergence.at, resumed.at]);
    let times = random.choose_multiple(points, 8);
    let points = times.iter().map(|&(_, at)| at).chain(edges);
    counts.extend(
        points
            .chain([report.start, report.instructions])
            .flat_map(|at| [at.saturating_sub(1), at, at + 1]),
    );
    counts.sort();

    let mut expected = BTreeMap::new();
    let straight = replayer.drive::<ReplayError>(&trace, |stretch| {
        let start = stretch.position();
        for &at in counts.iter().filter(|&&at| at >= start) {
            let verdict = stretch.run(Goal::At(At::Count(at)), &mut |_, _| Ok(()), &mut ())?;
            if stretch.position() == at {
                expected.entry(at).or_insert_with(|| state(stretch));
            }
            if verdict.is_some() {
                return Ok(verdict);
            }
        }
        unreachable!("the last count is beyond the end")
    });
    assert_eq!(straight.unwrap().instructions, report.instructions);

    // The first round builds an index as it goes, and the second has one from another process.
    replayer.spacing = Spacing::Every(Duration::from_millis(2));
    for foreign in [false, true] {
        let before = foreign.then(|| {
            store.trim_indexes(0).unwrap();
            let replay = |more| {
                user.run(&["replay", "--json", path.to_str().unwrap(), more])
                    .json()
            };
            let first = replay("--checkpoints=1ms");
            let indexes = index::files(&user);
            assert_eq!(first["instructions"], report.instructions);
            assert_eq!(replay("-j3"), first);
            indexes
        });
        let mut timeline = replayer.timeline(&trace).unwrap();
        let mut place = 0;
        let mut unvisited = Vec::from_iter(0..counts.len());
        random.shuffle(&mut unvisited);
        while let Some(&leap) = unvisited.last() {
            // Most neighbours are one instruction apart.
            place = [leap, place.max(1) - 1, (place + 1) % counts.len()][random.usize(..3)];
            unvisited.retain(|&other| other != place);
            match (timeline.seek(counts[place]), expected.get(&counts[place])) {
                (Ok(stretch), Some(expected)) => assert_eq!(state(stretch), *expected),
                (Err(SeekError::Before { .. } | SeekError::Beyond { .. }), None) => {}
                (found, _) => panic!("at {}: {:?}", counts[place], found.map(state)),
            }
        }
        for &(time, at) in times.iter().take(2) {
            assert_eq!(timeline.count_of(time).unwrap(), at, "{time}");
        }
        // The recorder's digests bear out what follows a seek back, the disk's contents included.
        let start = report
            .gaps
            .last()
            .map_or(report.start, |(_, resumed)| resumed.at + 1);
        let start = if foreign {
            start.midpoint(report.instructions)
        } else {
            start
        };
        let verdict = timeline
            .seek(start)
            .unwrap()
            .run(Goal::End, &mut |_, _| Ok(()), &mut ())
            .unwrap();
        assert!(matches!(verdict, Some(Verdict::Verified(_))), "{verdict:?}");
        if let Some(before) = before {
            assert!(!before.is_empty() || report.instructions - report.start < 5_000_000);
            assert!(
                before.iter().all(index::File::is_kept),
                "an index was found wrong"
            );
        }
    }
    report
}

#[test]
fn seeks_in_a_trace_with_a_disk_in_its_packs_and_across_a_gap() {
    let user = User::new();
    let stranger = User::stranger();
    let script = "for n in 1 2; do date >>/log; sync; echo 3 >/proc/sys/vm/drop_caches; cat /log; sleep 0.1; done";
    user.record(
        &["--rootfs", images::services(), "--keyframes", "0.1"],
        &["sh", "-c", script],
    )
    .expect(0);
    let store = Store::at(&user.home);
    let trace = user.path("run.trace");
    let end = check(&store, &trace).instructions;

    let [from, to] = [end / 8 * 7, end - 1000].map(|at| at.to_string());
    user.run(&[
        "pack",
        "run.trace",
        "-o",
        "window.trace",
        "--from",
        &from,
        "--to",
        &to,
    ])
    .expect(0);
    assert!(check(&Store::at(&stranger.home), &user.path("window.trace")).start >= end / 8 * 7);

    traces::alter(
        &trace,
        &user.path("altered.trace"),
        |event| match &mut event.kind {
            Kind::Input {
                source: Source::WallClock,
                bytes,
            } => std::mem::replace(bytes, vec![1; 8]) != *bytes,
            _ => false,
        },
    );
    assert_eq!(check(&store, &user.path("altered.trace")).gaps.len(), 1);
}

#[test]
fn seeks_in_what_kvm_recorded() {
    for sample in ["kvm-intel", "kvm-amd"] {
        let report = check(
            &Store::at(project("traces/store")),
            &project(&format!("traces/{sample}.trace")),
        );
        assert!(report.tally.landmarks > 0);
    }
}
