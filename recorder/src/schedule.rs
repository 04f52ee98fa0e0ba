//! When a recording is due for a proof of its state, a keyframe or its next part.

use std::time::Duration;

use reprise_schema::Kind;

const SECOND: u64 = 1_000_000_000;
/// The state is proven whenever the guest has run for this long, which bounds the replayer's
/// search.
const PROOF_WORK: u64 = SECOND;
/// The state is also proven at least this often. More proofs would be most of what a sleeping guest
/// logs.
const PROOF_INTERVAL: u64 = 30 * SECOND;
/// A guest with no input is idle if it is awake for less than one part in this many.
const IDLE: u64 = 50;

/// How often a recording saves keyframes, and when it rotates to a new part. By default it does
/// neither.
#[derive(Clone, Copy, Debug, Default)]
pub struct SaveOptions {
    /// The time between keyframes. An idle guest gets none.
    pub keyframes: Option<Duration>,
    /// A part ends after this long, or when it has grown by this many bytes, whichever is first.
    pub part_time: Option<Duration>,
    pub part_size: Option<u64>,
}

impl SaveOptions {
    /// Whether the recording is split into parts.
    pub fn rotates(&self) -> bool {
        self.part_time.is_some() || self.part_size.is_some()
    }
}

/// What to save of the machine's state. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Save {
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

/// Decides when each kind of [`Save`] is due.
#[derive(Default)]
pub(crate) struct SaveSchedule {
    saving: SaveOptions,
    /// When each was last done.
    proof: Extent,
    keyframe: Extent,
    rotation: Extent,
    input_since_keyframe: bool,
}

impl SaveSchedule {
    pub fn new(saving: SaveOptions) -> Self {
        Self {
            saving,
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
    pub fn written(&mut self, save: Save, now: Extent) {
        self.keyframe = now;
        self.input_since_keyframe = false;
        if save == Save::Rotation {
            self.rotation = now;
        }
    }

    pub fn due(&self, now: Extent) -> Option<Save> {
        let Self {
            saving,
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
        if passed(saving.part_time, rotation)
            || saving
                .part_size
                .is_some_and(|size| now.size - rotation.size >= size)
        {
            Some(Save::Rotation)
        } else if passed(saving.keyframes, keyframe) && !idle {
            Some(Save::Keyframe)
        } else {
            (now.awake - proof.awake >= PROOF_WORK || now.time - proof.time >= PROOF_INTERVAL)
                .then_some(Save::Proof)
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
        let mut schedule = SaveSchedule::new(SaveOptions {
            keyframes: Some(Duration::from_secs(10)),
            ..SaveOptions::default()
        });
        let due = [
            after(9, 900),
            after(9, 1000),
            after(10, 100),
            after(10, 200),
            after(60, 100),
        ]
        .map(|now| schedule.due(now));
        assert_eq!(
            due,
            [
                None,
                Some(Save::Proof),
                None,
                Some(Save::Keyframe),
                Some(Save::Proof)
            ]
        );
        schedule.logged(
            &Kind::Input {
                source: Source::Message,
                bytes: Vec::new(),
            },
            after(1, 1),
        );
        assert_eq!(schedule.due(after(10, 100)), Some(Save::Keyframe));
        schedule.written(Save::Keyframe, after(11, 100));
        assert_eq!(schedule.due(after(22, 110)), None);
    }
}
