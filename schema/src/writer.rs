//! Appending to a trace as the run goes.

use std::io::{self, Write};

use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

use crate::framing::{self, CHECK_SIZE, Link, MAX_MESSAGE_SIZE};
use crate::{Event, Header, Keyframe, Kind, Note, Pages, wire};

const BATCH_BYTES: usize = 1 << 20;
/// A pack's level manages a few megabytes a second, so after this many bytes it takes a
/// recording's.
const PATIENCE: usize = 64 << 20;

/// How a writer trades its own speed against the file's size.
struct WriterSettings {
    /// How many nanoseconds events wait in memory, which is what a killed recorder loses.
    batch_time: u64,
    pages_per_frame: usize,
    level: i32,
}

/// The guest stands still while its recorder writes. A pack is made at leisure, to be sent.
const RECORDING: WriterSettings = WriterSettings {
    batch_time: 750_000_000,
    pages_per_frame: 256,
    level: 3,
};
const PACK: WriterSettings = WriterSettings {
    batch_time: u64::MAX,
    pages_per_frame: 4000,
    level: 16,
};

/// Writes a trace. It writes whole frames only, so what a killed recorder leaves is a valid prefix.
pub struct Writer<W> {
    out: W,
    compressor: Compressor<'static>,
    settings: WriterSettings,
    compressed: usize,
    link: Link,
    size: u64,
    batch: Vec<Event>,
    batch_bytes: usize,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, header: &Header) -> io::Result<Self> {
        let preamble = framing::preamble();
        out.write_all(&preamble)?;
        let settings = if header.pack.is_some() {
            PACK
        } else {
            RECORDING
        };
        let mut compressor = Compressor::new(settings.level)?;
        compressor.set_parameter(CParameter::WindowLog(MAX_MESSAGE_SIZE.ilog2()))?;
        let mut writer = Self {
            out,
            compressor,
            settings,
            compressed: 0,
            link: framing::first_link(&preamble),
            size: preamble.len() as u64,
            batch: Vec::new(),
            batch_bytes: 0,
        };
        writer.frame(&wire::header::encode(header))?;
        Ok(writer)
    }

    /// The bytes written out so far.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Stands for all of those bytes.
    pub fn link(&self) -> Link {
        self.link
    }

    /// Adds an event to the batch that the next flush writes.
    pub fn append(&mut self, event: Event) -> io::Result<()> {
        self.batch_bytes += size_of::<Event>()
            + match &event.kind {
                Kind::Input { bytes, .. } => bytes.len(),
                Kind::Alarm { .. } => 0,
                Kind::Moment(moment) => {
                    let packets = moment.packets.iter().map(|packet| packet.len() + 16);
                    packets.sum::<usize>()
                        + size_of_val(&moment.peers[..])
                        + moment
                            .proof
                            .as_ref()
                            .map_or(0, |proof| 2 * size_of_val(&**proof))
                }
            };
        let time = event.time;
        self.batch.push(event);
        self.tick(time)
    }

    /// When [`Writer::tick`] next has something to do.
    pub fn due(&self) -> Option<u64> {
        self.batch
            .first()
            .map(|first| first.time.saturating_add(self.settings.batch_time))
    }

    /// Writes out the events in memory if they are many, or old by `time`.
    pub fn tick(&mut self, time: u64) -> io::Result<()> {
        let old = self.due().is_some_and(|due| due <= time);
        if old || self.batch_bytes >= BATCH_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Writes out the events that wait in memory.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let message = wire::frame::batch(&self.batch, std::mem::take(&mut self.batch_bytes));
        self.batch.clear();
        self.frame(&message)
    }

    /// Begins a keyframe. It must be followed by this many [`pages`](Self::pages).
    pub fn keyframe(&mut self, time: u64, state: Vec<u8>, pages: u64) -> io::Result<()> {
        if pages > Keyframe::MAX_PAGES {
            return Err(io::Error::other(
                "a keyframe exceeds the format's limit of 128 GiB",
            ));
        }
        self.flush()?;
        self.frame(&wire::frame::keyframe(&Keyframe { time, state, pages }))
    }

    /// The most to give [`Writer::pages`] at once.
    pub fn pages_per_frame(&self) -> usize {
        self.settings.pages_per_frame
    }

    pub fn pages(&mut self, pages: &Pages) -> io::Result<()> {
        self.frame(&wire::frame::pages(pages))
    }

    /// Adds notes to the trace. They must come before the run's end.
    pub fn notes(&mut self, notes: &[Note]) -> io::Result<()> {
        self.frame(&wire::frame::notes(notes))
    }

    pub fn kernel_notes(&mut self, notes: &[u8]) -> io::Result<()> {
        self.frame(&wire::frame::kernel(notes))
    }

    /// Ends a pack. `sign` is given the link that stands for all of it.
    pub fn seal(mut self, sign: impl FnOnce(&Link) -> Option<[u8; 64]>) -> io::Result<()> {
        self.flush()?;
        let signature = sign(&self.link);
        self.frame(&wire::frame::seal(
            signature.as_ref().map_or(&[], |signature| signature),
        ))
    }

    fn frame(&mut self, message: &[u8]) -> io::Result<()> {
        if message.len() > MAX_MESSAGE_SIZE {
            return Err(io::Error::other(
                "a message exceeds the format's limit of 16 MiB",
            ));
        }
        let packed = self.compressor.compress(message)?;
        self.compressed += message.len();
        if self.compressed > PATIENCE {
            self.compressor
                .set_parameter(CParameter::CompressionLevel(RECORDING.level))?;
        }
        let length = u32::try_from(packed.len()).map_err(io::Error::other)?;
        self.link = framing::next_link(&self.link, &packed);
        let frame = [
            &length.to_le_bytes()[..],
            &(!length).to_le_bytes(),
            &packed,
            &self.link[..CHECK_SIZE],
        ]
        .concat();
        self.size += frame.len() as u64;
        self.out.write_all(&frame)?;
        self.out.flush()
    }
}
