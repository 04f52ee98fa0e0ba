//! Replaying short stretches of a trace, as a long KVM recording does to check itself.

use std::time::Duration;

use reprise_replayer::{Backend, Divergence, Replayer, Sampler};
use reprise_schema::{Action, Kind, Trace};
use reprise_store::Store;

use crate::support::cli::User;
use crate::support::traces;

/// Takes every stretch that it is offered, and notes whether each diverged.
struct Everything(Vec<bool>);

impl Sampler for Everything {
    fn length(&mut self) -> Option<Duration> {
        Some(Duration::from_millis(1))
    }

    fn sampled(&mut self, divergence: Option<Divergence>) {
        self.0.push(divergence.is_some());
    }
}

#[test]
fn a_sample_finds_a_divergence_after_a_keyframe() {
    let user = User::new();
    let script = "timeout 1 sh -c 'while :; do :; done'; echo";
    user.record(&["--keyframes", "0.2"], &["sh", "-c", script])
        .expect(0);
    let store = Store::at(&user.home);
    let sample = |name| {
        let mut sampler = Everything(Vec::new());
        let trace = Trace::open(&user.path(name)).unwrap();
        let mut replayer = Replayer::new(&store, Backend::Jit);
        replayer.sample(&trace, &mut sampler).unwrap();
        sampler.0
    };
    let sound = sample("run.trace");
    assert!(sound.len() >= 2 && !sound.contains(&true), "{sound:?}");

    // Only the stretch from the last keyframe reaches the end.
    traces::alter(&user.path("run.trace"), &user.path("odd.trace"), |event| {
        let Kind::Moment(moment) = &mut event.kind else {
            return false;
        };
        let is_end = matches!(moment.action, Action::End(_));
        moment.mark.registers ^= u32::from(is_end);
        is_end
    });
    let mut expected = vec![false; sound.len() - 1];
    expected.push(true);
    assert_eq!(sample("odd.trace"), expected);
}
