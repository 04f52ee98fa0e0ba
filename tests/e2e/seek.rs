//! Any sequence of seeks gives the states that a straight replay has.

use std::collections::BTreeMap;
use std::path::Path;

use reprise_emulator::Backend;
use reprise_pc::cpu::CpuState;
use reprise_replayer::{At, Goal, ReplayError, Replayer, Report, SeekError, Stretch, Verdict};
use reprise_schema::{Fingerprint, Kind, Source, Trace};
use reprise_store::Store;

use crate::support::cli::User;
use crate::support::{images, project, traces};

fn state(stretch: &mut Stretch) -> (u64, u64, CpuState, Fingerprint) {
    let machine = &mut stretch.machine;
    let (cpu, fingerprint) = (machine.cpu.state().unwrap(), machine.fingerprint().unwrap());
    (stretch.position(), stretch.tally().events, cpu, fingerprint)
}

/// Visits places all over the trace, and on both sides of its logged points, in a random order.
pub fn check(store: &Store, trace: &Path) -> Report {
    let (trace, mut random) = (Trace::open(trace).unwrap(), fastrand::Rng::with_seed(1));
    let mut replayer = Replayer::new(store, Backend::Jit);
    let mut points = Vec::new();
    let report = replayer.drive::<ReplayError>(&trace, |stretch| {
        loop {
            points.push(stretch.position());
            let next = stretch.tally().nanoseconds.max(stretch.next_event().map_or(0, |event| event.time));
            let goal = Goal::At(At::Time(std::time::Duration::from_nanos(next)));
            if let Some(verdict) = stretch.run(goal, &mut |_, _| Ok(()), &mut ())? {
                return Ok(Some(verdict));
            }
        }
    });
    let report = report.unwrap();
    let mut counts: Vec<_> = (0..12).map(|_| random.u64(report.start..report.instructions)).collect();
    let edges = report.gaps.iter().flat_map(|(divergence, resumed)| [divergence.at, resumed.at]);
    let points = random.choose_multiple(points, 8).into_iter().chain(edges);
    counts.extend(
        points.chain([report.start, report.instructions]).flat_map(|at| [at.saturating_sub(1), at, at + 1]),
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

    let mut timeline = replayer.timeline(&trace).unwrap();
    random.shuffle(&mut counts);
    for at in counts {
        match (timeline.seek(at), expected.get(&at)) {
            (Ok(stretch), Some(expected)) => assert_eq!(state(stretch), *expected),
            (Err(SeekError::Before { .. } | SeekError::Beyond { .. }), None) => {}
            (found, _) => panic!("at {at}: {:?}", found.map(state)),
        }
    }
    // The recorder's digests bear out what follows a seek back, the disk's contents included.
    let start = report.gaps.last().map_or(report.start, |(_, resumed)| resumed.at + 1);
    let verdict = timeline.seek(start).unwrap().run(Goal::End, &mut |_, _| Ok(()), &mut ()).unwrap();
    assert!(matches!(verdict, Some(Verdict::Verified(_))), "{verdict:?}");
    report
}

#[test]
fn seeks_in_a_trace_with_a_disk_in_its_packs_and_across_a_gap() {
    let (user, stranger) = (User::new(), User::stranger());
    let script =
        "for n in 1 2; do date >>/log; sync; echo 3 >/proc/sys/vm/drop_caches; cat /log; sleep 0.1; done";
    user.record(&["--rootfs", images::services(), "--keyframes", "0.1"], &["sh", "-c", script]).expect(0);
    let (store, trace) = (Store::at(&user.home), user.path("run.trace"));
    let end = check(&store, &trace).instructions;

    let [from, to] = [end / 8 * 7, end - 1000].map(|at| at.to_string());
    user.run(&["pack", "run.trace", "-o", "window.trace", "--from", &from, "--to", &to]).expect(0);
    assert!(check(&Store::at(&stranger.home), &user.path("window.trace")).start >= end / 8 * 7);

    traces::alter(&trace, &user.path("altered.trace"), |event| match &mut event.kind {
        Kind::Input { source: Source::WallClock, bytes } => std::mem::replace(bytes, vec![1; 8]) != *bytes,
        _ => false,
    });
    assert_eq!(check(&store, &user.path("altered.trace")).gaps.len(), 1);
}

#[test]
fn seeks_in_what_kvm_recorded() {
    for sample in ["kvm-intel", "kvm-amd"] {
        let report = check(&Store::at(project("traces/store")), &project(&format!("traces/{sample}.trace")));
        assert!(report.tally.landmarks > 0);
    }
}
