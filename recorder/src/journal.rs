//! A recording's files: the log, when to prove it, its keyframes, and its rotation into parts.

use std::fs::File;
use std::io;
use std::time::Duration;

use reprise_pc::Machine;
use reprise_schema::{Event, Header, Kind, Writer};

const SECOND: u64 = 1_000_000_000;
/// The state is proven whenever the guest has run for this long, which bounds the replayer's search.
const PROOF_WORK: u64 = SECOND;
/// And at least this often. A proof would be most of what a sleeping guest logs.
const PROOF_INTERVAL: u64 = 30 * SECOND;

#[derive(Clone, Copy, Debug, Default)]
pub struct Keeping {
    /// The time between keyframes. A guest that has had no input and next to no work gets none.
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

/// Creates the file for a part. Parts count from 1, and an unrotated recording is part 0.
pub type Parts<'a> = &'a mut dyn FnMut(u32) -> io::Result<File>;

/// What is due at the next point that can be described. Each includes a proof.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Duty {
    Proof,
    Keyframe,
    Rotation,
}

/// Nanoseconds since the run began, and how many of them the guest was awake for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Times {
    pub now: u64,
    pub awake: u64,
}

pub(crate) struct Journal<'a> {
    writer: Writer<File>,
    header: Header,
    parts: Parts<'a>,
    keeping: Keeping,
    /// The time and the file's size when this part's log began.
    part_start: (u64, u64),
    earlier_parts: u64,
    last_proof: Times,
    last_keyframe: Times,
    input_since_keyframe: bool,
}

fn has_passed(span: Option<Duration>, since: u64, now: u64) -> bool {
    span.is_some_and(|span| u128::from(now - since) >= span.as_nanos())
}

impl<'a> Journal<'a> {
    pub fn new(header: Header, keeping: Keeping, parts: Parts<'a>) -> io::Result<Self> {
        let header = Header { part: keeping.rotates().into(), ..header };
        let writer = Writer::new(parts(header.part)?, &header)?;
        Ok(Self {
            part_start: (0, writer.size()),
            writer,
            header,
            parts,
            keeping,
            earlier_parts: 0,
            last_proof: Times::default(),
            last_keyframe: Times::default(),
            input_since_keyframe: false,
        })
    }

    pub fn part(&self) -> u32 {
        self.header.part
    }

    /// Of all parts together.
    pub fn size(&self) -> u64 {
        self.earlier_parts + self.writer.size()
    }

    pub fn writer(&mut self) -> &mut Writer<File> {
        &mut self.writer
    }

    pub fn append(&mut self, event: Event, awake: u64) -> io::Result<()> {
        match &event.kind {
            Kind::Input { .. } => self.input_since_keyframe = true,
            Kind::Alarm { .. } => {}
            Kind::Moment(moment) => {
                self.input_since_keyframe |= !moment.packets.is_empty();
                if moment.proof.is_some() {
                    self.last_proof = Times { now: event.time, awake };
                }
            }
        }
        self.writer.append(event)
    }

    pub fn duty(&self, Times { now, awake }: Times) -> Option<Duty> {
        let Self { keeping, part_start, last_keyframe, last_proof, .. } = self;
        let is_full = keeping.part_size.is_some_and(|size| self.writer.size() - part_start.1 >= size);
        let worked = awake.saturating_sub(last_keyframe.awake) >= now.saturating_sub(last_keyframe.now) / 50;
        if is_full || has_passed(keeping.part_time, part_start.0, now) {
            Some(Duty::Rotation)
        } else if has_passed(keeping.keyframes, last_keyframe.now, now)
            && (worked || self.input_since_keyframe)
        {
            Some(Duty::Keyframe)
        } else {
            (awake >= last_proof.awake + PROOF_WORK || now >= last_proof.now + PROOF_INTERVAL)
                .then_some(Duty::Proof)
        }
    }

    /// Follows the proven moment at `time` with a keyframe, or with the next part.
    pub fn perform(&mut self, duty: Duty, machine: &mut Machine, time: u64) -> io::Result<()> {
        let mut pages = machine.take_changed();
        if duty == Duty::Rotation {
            self.writer.flush()?;
            (self.header.part, self.header.previous) = (self.header.part + 1, Some(self.writer.link()));
            self.earlier_parts = self.size();
            self.writer = Writer::new((self.parts)(self.header.part)?, &self.header)?;
            pages = machine.written();
        }
        machine.write_keyframe(&mut self.writer, time, &pages)
    }

    /// Counts the next interval from when the guest runs again, so that it gets to run.
    pub fn performed(&mut self, duty: Duty, times: Times) {
        (self.last_keyframe, self.input_since_keyframe) = (times, false);
        if duty == Duty::Rotation {
            self.part_start = (times.now, self.writer.size());
        }
    }
}
