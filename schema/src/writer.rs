//! Appending to a trace as the run goes.

use std::io::{self, Write};

use crate::framing::{self, Link, MAX_MESSAGE_SIZE};
use crate::{Event, Header, Kind, wire};

/// Events wait in memory for about this many nanoseconds at most.
const BATCH_TIME: u64 = 500_000_000;
const BATCH_BYTES: usize = 1 << 20;
const COMPRESSION_LEVEL: i32 = 3;

/// Writes whole frames only, so what a killed recorder leaves is a valid prefix.
pub struct Writer<W> {
    out: W,
    link: Link,
    batch: Vec<Event>,
    batch_bytes: usize,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, header: &Header) -> io::Result<Self> {
        let preamble = framing::preamble();
        out.write_all(&preamble)?;
        let mut writer =
            Self { out, link: framing::first_link(&preamble), batch: Vec::new(), batch_bytes: 0 };
        writer.frame(&wire::header::encode(header))?;
        Ok(writer)
    }

    pub fn append(&mut self, event: Event) -> io::Result<()> {
        self.batch_bytes += match &event.kind {
            Kind::Input { bytes, .. } => size_of::<Event>() + bytes.len(),
            _ => size_of::<Event>(),
        };
        let time = event.time;
        self.batch.push(event);
        self.tick(time)
    }

    /// Writes out the events in memory if they are many, or old by `time`.
    pub fn tick(&mut self, time: u64) -> io::Result<()> {
        let age = self.batch.first().map_or(0, |first| time.saturating_sub(first.time));
        if age >= BATCH_TIME || self.batch_bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    /// Writes out the events that wait in memory.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let message = wire::events::encode(&self.batch);
        self.batch.clear();
        self.batch_bytes = 0;
        self.frame(&message)
    }

    fn frame(&mut self, message: &[u8]) -> io::Result<()> {
        if message.len() > MAX_MESSAGE_SIZE {
            return Err(io::Error::other("a message exceeds the format's limit of 16 MiB"));
        }
        let packed = zstd::bulk::compress(message, COMPRESSION_LEVEL)?;
        let length = u32::try_from(packed.len()).map_err(io::Error::other)?;
        self.link = framing::next_link(&self.link, &packed);
        self.out.write_all(
            &[&length.to_le_bytes()[..], &(!length).to_le_bytes(), &packed, &self.link].concat(),
        )?;
        self.out.flush()
    }
}
