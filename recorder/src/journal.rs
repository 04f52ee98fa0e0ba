//! A recording's files: the log, its keyframes, and its rotation into parts.

use std::fs::File;
use std::io;

use reprise_pc::Machine;
use reprise_schema::{Header, Writer};

use crate::SaveOptions;
use crate::schedule::{Save, SaveSchedule};
use crate::syncer::Syncer;

/// Creates the file for a part. Parts count from 1, and an unrotated recording is part 0.
pub type Parts<'a> = &'a mut dyn FnMut(u32) -> io::Result<File>;

/// Writes one recording, over all of its parts.
pub(crate) struct Journal<'a> {
    pub writer: Writer<File>,
    pub schedule: SaveSchedule,
    syncer: Syncer,
    header: Header,
    parts: Box<dyn FnMut(u32) -> io::Result<File> + 'a>,
    /// The bytes of the parts before this one.
    earlier_parts: u64,
}

impl<'a> Journal<'a> {
    pub fn new(
        header: Header,
        saving: SaveOptions,
        mut parts: impl FnMut(u32) -> io::Result<File> + 'a,
    ) -> io::Result<Self> {
        let header = Header {
            part: saving.rotates().into(),
            ..header
        };
        let file = parts(header.part)?;
        Ok(Self {
            syncer: Syncer::start(&file)?,
            writer: Writer::new(file, &header)?,
            schedule: SaveSchedule::new(saving),
            header,
            parts: Box::new(parts),
            earlier_parts: 0,
        })
    }

    /// Writes out the events that are old by `time`.
    pub fn tick(&mut self, time: u64) -> io::Result<()> {
        self.writer.tick(time)?;
        self.syncer.check()
    }

    /// Writes out all events, and waits until they are on the disk.
    pub fn finish(&mut self) -> io::Result<()> {
        self.writer.flush()?;
        self.syncer.finish()
    }

    pub fn part(&self) -> u32 {
        self.header.part
    }

    /// The bytes of all parts together.
    pub fn size(&self) -> u64 {
        self.earlier_parts + self.writer.size()
    }

    /// Follows the proven moment at `time` with a keyframe, which may open the next part.
    pub fn keyframe(&mut self, save: Save, machine: &mut Machine, time: u64) -> io::Result<()> {
        let mut pages = machine.take_changed();
        if save == Save::Rotation {
            self.writer.flush()?;
            self.header.part += 1;
            self.header.previous = Some(self.writer.link());
            self.earlier_parts = self.size();
            tracing::debug!(part = self.header.part, time, "rotating to the next part");
            let file = (self.parts)(self.header.part)?;
            self.syncer.move_to(&file)?;
            self.writer = Writer::new(file, &self.header)?;
            pages = machine.written();
        }
        tracing::debug!(time, "writing a keyframe");
        machine.write_keyframe(&mut self.writer, time, &pages)
    }
}
