//! Going live from the middle of an earlier run.

use std::fs::File;
use std::time::Duration;

use reprise_pc::cpu::Cpu;
use reprise_pc::{Checkpoint, MACHINE_VERSION, Model, StartError};
use reprise_schema::{Header, ImageId, Note};

use crate::error::random;
use crate::journal::Journal;
use crate::live::{self, Live};
use crate::{Outcome, RecordError, Recorder, SaveOptions, World};

/// A state of an earlier run, from which to record a new one.
pub struct Branch<'a> {
    /// The earlier trace's header and hash. It must be no pack, which lacks the pages that it did
    /// not use.
    pub parent: (&'a Header, ImageId),
    pub state: Checkpoint,
    /// The nanoseconds from that run's start to the state.
    pub time: u64,
    pub notes: Vec<Note>,
    pub timeout: Option<Duration>,
}

impl Recorder<'_> {
    /// The recorder must be made from the parent's profile. Counts and times go on from the parent's.
    pub fn branch(
        &self,
        branch: Branch,
        world: &mut World,
        file: File,
    ) -> Result<Outcome, RecordError> {
        let Branch {
            parent: (parent, hash),
            state,
            time,
            notes,
            timeout,
        } = branch;
        let mut cpu = (self.new_cpu)()?;
        let inherited = parent
            .metadata
            .iter()
            .filter(|(name, _)| !name.starts_with("parent"));
        let header = Header {
            machine: MACHINE_VERSION,
            model: Model::of_trace(parent).map_err(StartError::from)?.to_json(),
            engine: self.engine,
            profile: self.profile.settings(),
            digest_key: random()?,
            started: live::wall_clock().saturating_sub(time),
            part: 0,
            previous: Some(*hash.as_bytes()),
            metadata: inherited.chain(&notes).cloned().collect(),
            reachable: Some(world.is_reachable()),
            ..parent.clone()
        };
        let _images = self.hold(header.images());
        let mut machine = state.start(&mut *cpu as &mut dyn Cpu, &header, self.store, 0)?;
        let mut journal = Journal::new(header, SaveOptions::default(), move |_| file.try_clone())
            .map_err(RecordError::Create)?;
        let pages = machine.written();
        machine
            .write_keyframe(&mut journal.writer, time, &pages)
            .map_err(RecordError::Write)?;
        Live::new(&machine, &self.profile, world, Some(journal), timeout)?
            .resumed_at(time)
            .record(&mut machine)
    }
}
