//! Reading a trace, one checked frame at a time, in memory that does not grow with it.
//!
//! The parts of a rotated recording, one after another, read as the trace that it would have been
//! without rotation. The end of each but the last becomes a check, and the keyframe that opens the
//! next is like any other.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};

use crate::framing::{
    self, CHECK_SIZE, FORMAT_VERSION, Link, MAGIC, MAX_MESSAGE_SIZE, PREAMBLE_SIZE,
};
use crate::order::Order;
use crate::source::Source;
use crate::{Action, Ending, Entry, Event, Header, ImageId, Kind, Note, wire};

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("{0}; give the path of a file that `reprise record -o` wrote")]
    Open(io::Error),
    #[error("{0}")]
    Read(#[from] io::Error),
    #[error("this is not a Reprise trace; give the path of a file that `reprise record -o` wrote")]
    NotATrace,
    #[error(
        "the trace needs a reader of format {0}, and this one reads up to {FORMAT_VERSION}; \
         upgrade Reprise"
    )]
    Newer(u16),
    #[error("the trace is cut off inside its header, so nothing can be replayed; copy it again")]
    NoHeader,
    #[error(
        "a file does not continue the one before it; give the parts of one recording, in order, \
         with none left out"
    )]
    NotNextPart,
    #[error(
        "the trace is corrupt in the frame at byte {offset}: {cause}; copy it again from its source"
    )]
    Corrupt { offset: u64, cause: String },
}

/// An open trace file, or the parts of one recording. Its header has been read and checked.
pub struct Trace {
    source: Source,
    pub version: u16,
    pub header: Header,
    after_header: Cursor,
}

/// The start of a frame, and the hash that the frame must continue.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Cursor {
    offset: u64,
    link: Link,
}

/// A place between two entries of one trace.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct EntryPosition {
    /// Where a frame begins, and how many of its entries are behind.
    start: (Cursor, Order),
    taken: usize,
}

impl EntryPosition {
    /// The place before the entry that had just been read.
    pub fn back(self) -> Self {
        Self {
            taken: self.taken - 1,
            ..self
        }
    }
}

fn corrupt(offset: u64, cause: impl ToString) -> TraceError {
    TraceError::Corrupt {
        offset,
        cause: cause.to_string(),
    }
}

/// Reads the start of the file that begins at this offset: its format's version, its header, and
/// the place after that.
fn read_header(source: &Source, offset: u64) -> Result<(u16, Header, Cursor), TraceError> {
    let magic = source
        .read(offset, MAGIC.len())?
        .ok_or(TraceError::NotATrace)?;
    match magic
        .iter()
        .zip(MAGIC)
        .filter(|&(&found, wanted)| found != wanted)
        .count()
    {
        0 => {}
        1 => return Err(corrupt(offset, "its magic number is damaged")),
        _ => return Err(TraceError::NotATrace),
    }
    let preamble = source
        .read(offset, PREAMBLE_SIZE)?
        .ok_or(TraceError::NoHeader)?;
    let [version, oldest_reader] =
        [8, 10].map(|at| u16::from_le_bytes([preamble[at], preamble[at + 1]]));
    if oldest_reader > version {
        return Err(corrupt(offset, "its version is damaged"));
    }
    if oldest_reader > FORMAT_VERSION {
        return Err(TraceError::Newer(oldest_reader));
    }
    let mut cursor = Cursor {
        offset: offset + PREAMBLE_SIZE as u64,
        link: framing::first_link(&preamble),
    };
    let header = cursor
        .next_in_part(source, wire::header::decode)?
        .ok_or(TraceError::NoHeader)?;
    Ok((version, header, cursor))
}

impl Trace {
    pub fn open(path: &Path) -> Result<Self, TraceError> {
        // Opening a FIFO would wait for a writer.
        if !path.metadata().map_err(TraceError::Open)?.is_file() {
            return Err(TraceError::NotATrace);
        }
        Self::new(Source::new(
            reprise_base::fs::open(path).map_err(TraceError::Open)?,
            path,
        )?)
    }

    /// Opens a trace, or these parts of one recording as one. That they follow on from each other
    /// is checked as they are read.
    pub fn open_parts(paths: &[impl AsRef<Path>]) -> Result<Self, TraceError> {
        let (first, rest) = paths.split_first().ok_or(TraceError::NotATrace)?;
        let trace = Self::open(first.as_ref())?;
        rest.iter()
            .try_for_each(|path| trace.append_part(path.as_ref()))?;
        Ok(trace)
    }

    pub fn from_file(file: File) -> Result<Self, TraceError> {
        Self::new(Source::new(file, Path::new(""))?)
    }

    fn new(source: Source) -> Result<Self, TraceError> {
        let (version, header, after_header) = read_header(&source, 0)?;
        Ok(Self {
            source,
            version,
            header,
            after_header,
        })
    }

    /// The part before must have all its bytes.
    pub fn append_part(&self, path: &Path) -> Result<(), TraceError> {
        Self::open(path)?;
        Ok(self.source.append(path)?)
    }

    /// Whether a recorder is at work on this file.
    pub fn is_being_written(path: &Path) -> bool {
        path.is_file()
            && reprise_base::fs::open(path).is_ok_and(|file| reprise_base::fs::is_locked(&file))
    }

    /// From now on, a read beyond the file's end waits for the recorder, unless `halt` is set. At
    /// the end of a part it waits until the next is [appended](Self::append_part), or [none is
    /// expected](Self::expect_no_more_parts).
    pub fn following(mut self, halt: Arc<AtomicBool>) -> Self {
        self.source.halt = Some(halt);
        self.source.expects_parts = (self.header.part > 0).into();
        self
    }

    /// Tells the readers of a followed recording that its present part is the last.
    pub fn expect_no_more_parts(&self) {
        self.source.expects_parts.store(false, Ordering::Release);
    }

    /// Waits until one that is followed grows no more.
    pub fn wait_for_end(&self) {
        self.source.goes_on_after(u64::MAX - 1);
    }

    /// Whether this path still leads to its file, or to its last part.
    pub fn is_at(&self, path: &Path) -> bool {
        self.source.is_at(path)
    }

    pub fn size(&self) -> u64 {
        self.source.size()
    }

    pub fn bytes(&self) -> impl Read {
        self.source.bytes()
    }

    /// The hash of all of the trace's bytes, which it reads.
    pub fn hash(&self) -> io::Result<ImageId> {
        Ok(<[u8; 32]>::from(self.source.hash()?).into())
    }

    /// The entries in order. They stop short of the run's end if the trace is incomplete.
    pub fn entries(&self) -> Entries<'_> {
        self.source.entries(EntryPosition {
            start: (self.after_header, Order::new(&self.header)),
            taken: 0,
        })
    }

    /// The log alone, without keyframes and their pages.
    pub fn events(&self) -> impl Iterator<Item = Result<Event, TraceError>> {
        self.entries().filter_map(|entry| match entry {
            Ok(Entry::Event(event)) => Some(Ok(event)),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        })
    }

    /// The header's metadata, and then what the recorder noted during the run. It reads the whole
    /// file.
    pub fn notes(&self) -> Result<Vec<Note>, TraceError> {
        let mut notes = self.header.metadata.clone();
        let mut cursor = self.after_header;
        let mut size = 0;
        loop {
            let offset = cursor.offset;
            let Some(more) = cursor.next(&self.source, wire::frame::decode_notes)? else {
                break;
            };
            size += more
                .iter()
                .map(|(name, value)| size_of::<Note>() + name.len() + value.len())
                .sum::<usize>();
            if size > MAX_MESSAGE_SIZE {
                return Err(corrupt(offset, "its notes exceed the limit of 16 MiB"));
            }
            notes.extend(more);
        }
        Ok(notes)
    }

    /// What a pack carries in place of its kernel's image.
    pub fn kernel_notes(&self) -> Result<Option<Vec<u8>>, TraceError> {
        let first = self
            .header
            .pack
            .and_then(|_| self.entries().next())
            .transpose()?;
        Ok(if let Some(Entry::Kernel(notes)) = first {
            Some(notes)
        } else {
            None
        })
    }
}

impl Source {
    /// No frame begins as a file does, since its length is followed by the complement.
    fn has_file_at(&self, offset: u64) -> io::Result<bool> {
        Ok(self
            .read(offset, MAGIC.len())?
            .is_some_and(|start| start == MAGIC))
    }

    fn entries(&self, spot: EntryPosition) -> Entries<'_> {
        let (cursor, order) = spot.start.clone();
        let frame = Vec::new().into_iter();
        Entries {
            source: self,
            cursor,
            order,
            frame,
            finished: false,
            spot,
        }
    }
}

impl Cursor {
    /// Decodes the next frame, or returns `None` if the trace ends before it does. It passes the
    /// header of a next part.
    fn next<T>(
        &mut self,
        source: &Source,
        decode: impl FnOnce(&[u8]) -> capnp::Result<T>,
    ) -> Result<Option<T>, TraceError> {
        if source.has_file_at(self.offset)? {
            let (_, header, after_header) = match read_header(source, self.offset) {
                Err(TraceError::NoHeader) => return Ok(None),
                read => read?,
            };
            if header.previous != Some(self.link) || header.pack.is_some() {
                return Err(TraceError::NotNextPart);
            }
            *self = after_header;
        }
        self.next_in_part(source, decode)
    }

    fn next_in_part<T>(
        &mut self,
        source: &Source,
        decode: impl FnOnce(&[u8]) -> capnp::Result<T>,
    ) -> Result<Option<T>, TraceError> {
        let offset = self.offset;
        let Some(prefix) = source.read(offset, 8)? else {
            return Ok(None);
        };
        let [length, inverted] = [0, 1].map(|half| u32::from_le_bytes(prefix.as_chunks().0[half]));
        if length != !inverted {
            return Err(corrupt(offset, "its length is damaged"));
        }
        if length as usize > zstd::compress_bound(MAX_MESSAGE_SIZE) {
            return Err(corrupt(
                offset,
                format!("it claims {length} bytes, and the limit is 16 MiB"),
            ));
        }
        let Some(body) = source.read(offset + 8, length as usize + CHECK_SIZE)? else {
            return Ok(None);
        };
        let (packed, check) = body.split_at(length as usize);
        let link = framing::next_link(&self.link, packed);
        if !link.starts_with(check) {
            return Err(corrupt(offset, "its hash does not match"));
        }
        *self = Self {
            offset: offset + 8 + body.len() as u64,
            link,
        };
        let message = unpack(packed).map_err(|error| corrupt(offset, error))?;
        decode(&message)
            .map(Some)
            .map_err(|error| corrupt(offset, error))
    }
}

fn unpack(packed: &[u8]) -> io::Result<Vec<u8>> {
    match zstd::zstd_safe::get_frame_content_size(packed) {
        Ok(Some(size)) if size > MAX_MESSAGE_SIZE as u64 => Err(io::Error::other(format!(
            "it claims to unpack to {size} bytes, and the limit is 16 MiB"
        ))),
        _ => {
            let mut message = Vec::new();
            zstd::Decoder::with_buffer(packed)?
                .take(MAX_MESSAGE_SIZE as u64 + 1)
                .read_to_end(&mut message)?;
            if message.len() > MAX_MESSAGE_SIZE {
                return Err(io::Error::other(
                    "it unpacks to more than the limit of 16 MiB",
                ));
            }
            Ok(message)
        }
    }
}

/// An iterator over a trace's entries, which checks each frame and their order.
#[derive(Clone)]
pub struct Entries<'a> {
    source: &'a Source,
    cursor: Cursor,
    order: Order,
    frame: std::vec::IntoIter<Entry>,
    finished: bool,
    /// In the frame in hand.
    spot: EntryPosition,
}

impl Entries<'_> {
    /// Where it is, to come back to with [`at`](Self::at).
    pub fn spot(&self) -> EntryPosition {
        self.spot.clone()
    }

    /// The same trace's entries from there on.
    pub fn at(&self, spot: EntryPosition) -> Self {
        self.source.entries(spot)
    }

    /// Where the last frame that was read ends.
    pub fn offset(&self) -> u64 {
        self.cursor.offset
    }

    /// That frame's link, which stands for the whole file up to there.
    pub fn link(&self) -> Link {
        self.cursor.link
    }

    fn next_frame(&mut self) -> Result<Option<Vec<Entry>>, TraceError> {
        let Cursor { offset, link } = self.cursor;
        if offset != self.spot.start.0.offset {
            self.spot = EntryPosition {
                start: (self.cursor, self.order.clone()),
                taken: 0,
            };
        }
        if self.order.is_over() && offset < self.source.size() {
            let is_trace = self.source.has_file_at(offset)?;
            return Err(if is_trace {
                TraceError::NotNextPart
            } else {
                corrupt(offset, "it follows the run's end")
            });
        }
        let awaited_seal = self.order.awaits_seal();
        let mut frame = self
            .cursor
            .next(self.source, |message| wire::frame::decode(message, link))?;
        if let Some(Entry::Event(Event {
            kind: Kind::Moment(last),
            ..
        })) = frame.as_mut().and_then(|all| all.last_mut())
            && last.action == Action::End(Ending::Rotated)
            && !self.order.is_packed()
            && self.source.goes_on_after(self.cursor.offset)
        {
            last.action = Action::Check;
        }
        if !frame.iter().flatten().all(|entry| self.order.admit(entry)) {
            return Err(corrupt(offset, "its entries are out of order"));
        }
        // A replay stops at the run's end, so a pack that is cut off after that must not get there.
        if !awaited_seal && self.order.awaits_seal() && !self.reaches_seal()? {
            frame.as_mut().and_then(Vec::pop);
        }
        Ok(frame)
    }

    fn reaches_seal(&self) -> Result<bool, TraceError> {
        let mut rest = self.clone();
        while rest.next_frame()?.is_some() {}
        Ok(rest.order.is_over())
    }
}

impl Iterator for Entries<'_> {
    type Item = Result<Entry, TraceError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(entry) = self.frame.next() {
                self.spot.taken += 1;
                return Some(Ok(entry));
            }
            if std::mem::replace(&mut self.finished, true) {
                return None;
            }
            match self.next_frame() {
                Ok(frame) => {
                    self.frame = frame?.into_iter();
                    self.finished = false;
                }
                Err(error) => return Some(Err(error)),
            }
            self.frame.by_ref().take(self.spot.taken).for_each(drop);
        }
    }
}
