//! A recording's files: the log, its keyframes, and its rotation into parts.

use std::fs::File;
use std::io;

use reprise_pc::Machine;
use reprise_schema::{Header, Writer};

use crate::Keeping;
use crate::duties::{Duties, Duty};

/// Creates the file for a part. Parts count from 1, and an unrotated recording is part 0.
pub type Parts<'a> = &'a mut dyn FnMut(u32) -> io::Result<File>;

pub(crate) struct Journal<'a> {
    pub writer: Writer<File>,
    pub duties: Duties,
    header: Header,
    parts: Box<dyn FnMut(u32) -> io::Result<File> + 'a>,
    /// Their size.
    earlier_parts: u64,
}

impl<'a> Journal<'a> {
    pub fn new(
        header: Header,
        keeping: Keeping,
        mut parts: impl FnMut(u32) -> io::Result<File> + 'a,
    ) -> io::Result<Self> {
        let header = Header { part: keeping.rotates().into(), ..header };
        let writer = Writer::new(parts(header.part)?, &header)?;
        Ok(Self { writer, duties: Duties::new(keeping), header, parts: Box::new(parts), earlier_parts: 0 })
    }

    pub fn part(&self) -> u32 {
        self.header.part
    }

    /// Of all parts together.
    pub fn size(&self) -> u64 {
        self.earlier_parts + self.writer.size()
    }

    /// Follows the proven moment at `time` with a keyframe, which may open the next part.
    pub fn keyframe(&mut self, duty: Duty, machine: &mut Machine, time: u64) -> io::Result<()> {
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
}
