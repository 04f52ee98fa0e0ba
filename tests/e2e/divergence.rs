//! A trace that was altered, with its hashes made good, must not replay.

use std::fs::File;
use std::path::Path;

use reprise_schema::{Action, Event, Kind, Moment, PointKind, Source, Word};

use crate::support::cli::{Ran, User};
use crate::support::{project, traces};

/// Changes the first event that `change` says it changed, and replays the result.
#[track_caller]
fn replay_altered(user: &User, original: &Path, change: impl Fn(&mut Event) -> bool) -> Ran {
    traces::alter(original, &user.path("altered.trace"), change);
    user.run(&["replay", "altered.trace"])
        .expect(3)
        .says("diverged at instruction")
        .says("last verified")
        .says("likely cause")
}

fn input(wanted: Source) -> impl Fn(&mut Event) -> bool {
    move |event| match &mut event.kind {
        Kind::Input { source, bytes } if *source == wanted && bytes.len() > 4 => {
            bytes[4] ^= 1;
            true
        }
        _ => false,
    }
}

fn interrupt(
    place: PointKind,
    change: impl Fn(&mut u64, &mut Moment),
) -> impl Fn(&mut Event) -> bool {
    move |Event { time, kind }| match kind {
        Kind::Moment(moment)
            if moment.place == place
                && matches!(
                    moment.action,
                    Action::Advance {
                        vector: Some(_),
                        ..
                    }
                ) =>
        {
            change(time, moment);
            true
        }
        _ => false,
    }
}

#[test]
fn a_landmark_is_not_sought_by_a_word_that_does_not_exist() {
    let user = User::with_store(&project("traces/store"));
    let trace = project("traces/kvm-intel.trace");
    for word in [Word::Ram(1 << 53), Word::Ram((4 << 20) - 1), Word::Fpu(200)] {
        let misplace =
            |_: &mut u64, moment: &mut Moment| moment.proof.as_mut().unwrap().witnesses[0].0 = word;
        replay_altered(&user, &trace, interrupt(PointKind::Landmark, misplace))
            .says("does not have");
    }
}

#[test]
fn each_kind_of_input_matters() {
    let user = User::new();
    user.write("input", "some standard input\n");
    let mut recorder = user.recorder(
        &[],
        &[
            "sh",
            "-c",
            "head -c 16 /dev/urandom | od -x; date; cat; sleep 0.1",
        ],
    );
    Ran::from(
        recorder
            .stdin(File::open(user.path("input")).unwrap())
            .output()
            .unwrap(),
    )
    .expect(0);
    let trace = user.path("run.trace");

    replay_altered(&user, &trace, input(Source::Entropy));
    replay_altered(&user, &trace, input(Source::WallClock));
    replay_altered(&user, &trace, input(Source::Message)).says("differ");
    replay_altered(
        &user,
        &trace,
        interrupt(PointKind::Retired, |time, _| *time += 1),
    );
    replay_altered(
        &user,
        &trace,
        interrupt(PointKind::Retired, |_, moment| moment.count -= 1),
    );
    replay_altered(
        &user,
        &trace,
        interrupt(PointKind::Retired, |_, moment| moment.mark.rip += 1),
    )
    .says("rip is");
    replay_altered(
        &user,
        &trace,
        interrupt(PointKind::Retired, |_, moment| {
            moment.action = Action::Advance {
                wake: false,
                power_button: false,
                card: 0,
                vector: Some(99),
            }
        }),
    )
    .says("the interrupt is");

    let report = user
        .run(&["replay", "--json", "altered.trace"])
        .expect(3)
        .json();
    assert_eq!(report["verdict"], "diverged");
    assert!(report["divergence"]["at"].as_u64() >= report["divergence"]["last_verified"].as_u64());
    let alert = &user
        .run(&["analyze", "--json", "altered.trace"])
        .expect(3)
        .json_lines()[0];
    assert_eq!([&alert["kind"], &alert["severity"]], ["diverged", "alert"]);
}

#[test]
fn a_landmark_that_is_never_found_is_no_hang() {
    let user = User::with_images(&project("traces/store"));
    let sample = project("traces/kvm-intel.trace");
    replay_altered(
        &user,
        &sample,
        interrupt(PointKind::Landmark, |_, moment| {
            moment.proof.as_mut().unwrap().registers[12] ^= 1
        }),
    )
    .says("far more instructions than it could have run")
    .says("likely cause: the trace was altered");
    replay_altered(
        &user,
        &sample,
        interrupt(PointKind::Landmark, |_, moment| {
            moment.proof.as_mut().unwrap().memory.sum ^= 1
        }),
    )
    .says("closest match")
    .says("memory differs");
}

#[test]
fn a_difference_in_one_page_is_located() {
    let user = User::with_images(&project("traces/store"));
    let sample = project("traces/emu.trace");
    let unused_entropy = |event: &mut Event| match &mut event.kind {
        Kind::Input { bytes, .. } => {
            bytes[40] ^= 1;
            true
        }
        _ => false,
    };
    replay_altered(&user, &sample, unused_entropy)
        .says("memory differs in one page, at physical address 0x101000");
}
