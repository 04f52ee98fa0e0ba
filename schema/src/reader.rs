//! Reading a trace, one checked frame at a time.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use memmap2::Mmap;

use crate::framing::{self, FORMAT_VERSION, Link, MAGIC, MAX_MESSAGE_SIZE, PREAMBLE_SIZE};
use crate::{Action, Event, Header, Kind, wire};

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("{0}; give the path of a file that `reprise record -o` wrote")]
    Open(io::Error),
    #[error("this is not a Reprise trace; give the path of a file that `reprise record -o` wrote")]
    NotATrace,
    #[error(
        "the trace needs a reader of format {0}, and this one reads up to {FORMAT_VERSION}; upgrade Reprise"
    )]
    Newer(u16),
    #[error("the trace is cut off inside its header, so nothing can be replayed; copy it again")]
    NoHeader,
    #[error("the trace is corrupt in the frame at byte {offset}: {cause}; copy it again from its source")]
    Corrupt { offset: usize, cause: String },
}

pub struct Trace {
    bytes: Mmap,
    pub version: u16,
    pub header: Header,
    after_header: Cursor,
}

#[derive(Clone)]
struct Cursor {
    offset: usize,
    link: Link,
}

impl Trace {
    pub fn open(path: &Path) -> Result<Self, TraceError> {
        // Opening a FIFO would wait for a writer.
        if !path.metadata().map_err(TraceError::Open)?.is_file() {
            return Err(TraceError::NotATrace);
        }
        let file = File::open(path).map_err(TraceError::Open)?;
        // SAFETY: traces are only ever appended to, and a new recording replaces the file whole.
        #[allow(unsafe_code)]
        let bytes = unsafe { Mmap::map(&file) }.map_err(TraceError::Open)?;
        if !bytes.starts_with(&MAGIC) {
            return Err(TraceError::NotATrace);
        }
        let preamble: &[u8; PREAMBLE_SIZE] = bytes.first_chunk().ok_or(TraceError::NoHeader)?;
        let [version, oldest_reader] = [8, 10].map(|at| u16::from_le_bytes([preamble[at], preamble[at + 1]]));
        if oldest_reader > FORMAT_VERSION {
            return Err(TraceError::Newer(oldest_reader));
        }
        let mut cursor = Cursor { offset: PREAMBLE_SIZE, link: framing::first_link(preamble) };
        let header = cursor.next(&bytes, wire::header::decode)?.ok_or(TraceError::NoHeader)?;
        Ok(Self { bytes, version, header, after_header: cursor })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The events in order. They stop short of an [`Action::End`] if the trace is incomplete.
    pub fn events(&self) -> Events<'_> {
        let cursor = Some(self.after_header.clone());
        Events { bytes: &self.bytes, cursor, batch: Vec::new().into_iter(), time: 0, ended: false }
    }
}

impl Cursor {
    /// Decodes the next frame, or returns `None` if the file ends before it does.
    fn next<T>(
        &mut self,
        bytes: &[u8],
        decode: impl FnOnce(&[u8]) -> capnp::Result<T>,
    ) -> Result<Option<T>, TraceError> {
        let offset = self.offset;
        let corrupt = |cause: String| TraceError::Corrupt { offset, cause };
        let Some((prefix, rest)) = bytes[offset..].split_first_chunk::<8>() else { return Ok(None) };
        let prefix = u64::from_le_bytes(*prefix);
        let length = prefix & 0xffff_ffff;
        if length != !prefix >> 32 {
            return Err(corrupt("its length is damaged".into()));
        }
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        let Some((packed, rest)) = rest.split_at_checked(length) else { return Ok(None) };
        let Some(link) = rest.first_chunk() else { return Ok(None) };
        if *link != framing::next_link(&self.link, packed) {
            return Err(corrupt("its hash does not match".into()));
        }
        *self = Self { offset: offset + 8 + length + link.len(), link: *link };
        let message = unpack(packed).map_err(|error| corrupt(error.to_string()))?;
        decode(&message).map(Some).map_err(|error| corrupt(error.to_string()))
    }
}

fn unpack(packed: &[u8]) -> io::Result<Vec<u8>> {
    let mut message = Vec::new();
    zstd::Decoder::with_buffer(packed)?.take(MAX_MESSAGE_SIZE as u64 + 1).read_to_end(&mut message)?;
    if message.len() > MAX_MESSAGE_SIZE {
        return Err(io::Error::other("it unpacks to more than the limit of 16 MiB"));
    }
    Ok(message)
}

pub struct Events<'a> {
    bytes: &'a [u8],
    /// `None` once an error has been reported.
    cursor: Option<Cursor>,
    batch: std::vec::IntoIter<Event>,
    time: u64,
    ended: bool,
}

impl Events<'_> {
    fn next_batch(&mut self, cursor: &mut Cursor) -> Result<Option<Vec<Event>>, TraceError> {
        let offset = cursor.offset;
        let corrupt = |cause: &str| Err(TraceError::Corrupt { offset, cause: cause.into() });
        if self.ended && offset < self.bytes.len() {
            return corrupt("it follows the run's end");
        }
        let batch = cursor.next(self.bytes, wire::events::decode)?;
        for event in batch.iter().flatten() {
            if self.ended || event.time < self.time {
                return corrupt("its events are out of order");
            }
            self.time = event.time;
            self.ended =
                matches!(&event.kind, Kind::Moment(moment) if matches!(moment.action, Action::End(_)));
        }
        Ok(batch)
    }
}

impl Iterator for Events<'_> {
    type Item = Result<Event, TraceError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(event) = self.batch.next() {
                return Some(Ok(event));
            }
            let mut cursor = self.cursor.take()?;
            match self.next_batch(&mut cursor) {
                Ok(batch) => (self.batch, self.cursor) = (batch?.into_iter(), Some(cursor)),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
