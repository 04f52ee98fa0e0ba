//! When a recording is due for a proof, a keyframe or its next part.

use std::time::Duration;

use reprise_schema::Kind;

const SECOND: u64 = 1_000_000_000;
/// The state is proven whenever the guest has run for this long, which bounds the replayer's
/// search.
const PROOF_WORK: u64 = SECOND;
/// And at least this often. A proof would be most of what a sleeping guest logs.
const PROOF_INTERVAL: u64 = 30 * SECOND;
/// A guest with no input is idle if it is awake for less than one part in this many.
const IDLE: u64 = 50;

/// What is kept besides the log.
#[derive(Clone, Copy, Debug, Default)]
pub struct Keeping {
    /// The time between keyframes. An idle guest gets none.
    pub keyframes: Option<Duration>,
    /// A part ends after this long, or when it has grown by this many bytes, whichever is first.
    pub part_time: Option<Duration>,
    pub part_size: Option<u64>,
}

impl Keeping {
    pub fn rotates(&self) -> bool {
        self.part_time.is_some() || self.part_size.is_some()
    }
}

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Duty {
    Proof,
    Keyframe,
    Rotation,
}

/// How far a recording has come.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    /// Nanoseconds since the run began, and how many of them the guest was awake for.
    pub time: u64,
    pub awake: u64,
    /// The bytes of all parts together.
    pub size: u64,
}

#[derive(Default)]
pub(crate) struct Duties {
    keeping: Keeping,
    /// When each was last done.
    proof: Extent,
    keyframe: Extent,
    rotation: Extent,
    input_since_keyframe: bool,
}

impl Duties {
    pub fn new(keeping: Keeping) -> Self {
        Self {
            keeping,
            ..Self::default()
        }
    }

    pub fn logged(&mut self, kind: &Kind, now: Extent) {
        match kind {
            Kind::Input { .. } => self.input_since_keyframe = true,
            Kind::Alarm { .. } => {}
            Kind::Moment(moment) => {
                self.input_since_keyframe |= !moment.packets.is_empty();
                if moment.proof.is_some() {
                    self.proof = now;
                }
            }
        }
    }

    /// `now` is when the writing ended, so that a slow keyframe still leaves the guest its time.
    pub fn written(&mut self, duty: Duty, now: Extent) {
        self.keyframe = now;
        self.input_since_keyframe = false;
        if duty == Duty::Rotation {
            self.rotation = now;
        }
    }

    pub fn due(&self, now: Extent) -> Option<Duty> {
        let Self {
            keeping,
            proof,
            keyframe,
            rotation,
            ..
        } = self;
        let passed = |span: Option<Duration>, since: &Extent| {
            span.is_some_and(|span| u128::from(now.time - since.time) >= span.as_nanos())
        };
        let idle = !self.input_since_keyframe
            && now.awake - keyframe.awake < (now.time - keyframe.time) / IDLE;
        if passed(keeping.part_time, rotation)
            || keeping
                .part_size
                .is_some_and(|size| now.size - rotation.size >= size)
        {
            Some(Duty::Rotation)
        } else if passed(keeping.keyframes, keyframe) && !idle {
            Some(Duty::Keyframe)
        } else {
            (now.awake - proof.awake >= PROOF_WORK || now.time - proof.time >= PROOF_INTERVAL)
                .then_some(Duty::Proof)
        }
    }
}

#[cfg(test)]
mod tests {
    use reprise_schema::Source;

    use super::*;

    fn after(seconds: u64, awake_milliseconds: u64) -> Extent {
        Extent {
            time: seconds * SECOND,
            awake: awake_milliseconds * 1_000_000,
            size: 0,
        }
    }

    #[test]
    fn a_keyframe_waits_for_work_or_input() {
        let mut duties = Duties::new(Keeping {
            keyframes: Some(Duration::from_secs(10)),
            ..Keeping::default()
        });
        let due = [
            after(9, 900),
            after(9, 1000),
            after(10, 100),
            after(10, 200),
            after(60, 100),
        ]
        .map(|now| duties.due(now));
        assert_eq!(
            due,
            [
                None,
                Some(Duty::Proof),
                None,
                Some(Duty::Keyframe),
                Some(Duty::Proof)
            ]
        );
        duties.logged(
            &Kind::Input {
                source: Source::Message,
                bytes: Vec::new(),
            },
            after(1, 1),
        );
        assert_eq!(duties.due(after(10, 100)), Some(Duty::Keyframe));
        duties.written(Duty::Keyframe, after(11, 100));
        assert_eq!(duties.due(after(22, 110)), None);
    }
}
