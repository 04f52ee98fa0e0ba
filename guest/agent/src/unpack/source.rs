//! Reading a tar archive a piece at a time.
//!
//! The *window* is the buffer that the agent shares with the host. A [`Reader`] loads part of the
//! archive into it, and [`Source`] parses headers and writes out files straight from there.

use alloc::vec::Vec;
use core::ops::Range;

use rustix::fd::OwnedFd;
use tar_core::EntryType;
use tar_core::parse::{ParseEvent, Parser};

use crate::abi::Request;
use crate::channel::Channel;
use crate::error::Cause;
use crate::{files, path};

/// Brings pieces of an archive into a window.
pub trait Reader {
    /// Fills the window from `offset` on, and says how many bytes there were.
    fn load(&mut self, offset: u64) -> Result<usize, Cause>;
    /// The whole window. Only as many bytes as `load` last returned are of the archive.
    fn window(&mut self) -> &[u8];
}

/// One of the job's archives, which the host holds.
pub struct Attached<'a, C> {
    pub host: &'a mut C,
    pub index: u32,
}

impl<C: Channel> Reader for Attached<'_, C> {
    fn load(&mut self, offset: u64) -> Result<usize, Cause> {
        self.host
            .fetch(Request::Read, [self.index.into(), offset])
            .map(<[u8]>::len)
    }

    fn window(&mut self) -> &[u8] {
        self.host.data()
    }
}

/// Reads an archive's entries in order, and loads the window only when it lacks the next bytes.
pub struct Source<R> {
    reader: R,
    /// The part of the archive that the window holds.
    held: Range<u64>,
    parser: Parser,
    /// Where the next entry's headers start.
    next: u64,
}

/// A file, folder or link in the archive.
pub struct Entry {
    pub kind: EntryType,
    pub path: Vec<u8>,
    /// What a link points to.
    pub target: Option<Vec<u8>>,
    pub mode: u32,
    /// When it was last modified, in seconds since 1970.
    pub time: i64,
    /// Where the file's bytes are in the archive.
    pub contents: Range<u64>,
}

impl<R: Reader> Source<R> {
    pub fn new(reader: R) -> Self {
        let mut parser = Parser::with_defaults();
        // The host has just written the archive, and checksums would take most of the parsing time.
        parser.set_verify_checksums(false);
        Self {
            reader,
            held: 0..0,
            parser,
            next: 0,
        }
    }

    /// The next entry, with its path put beneath `root`.
    pub fn entry(&mut self, root: &[u8]) -> Result<Option<Entry>, Cause> {
        let mut wanted = 1;
        loop {
            let part = self.hold(self.next, wanted)?;
            match self.parser.parse(&self.reader.window()[part]) {
                Ok(ParseEvent::NeedData { min_bytes }) => wanted = min_bytes as u64,
                Ok(ParseEvent::Entry { consumed, entry }) => {
                    let start = self.next + consumed as u64;
                    self.next = start + entry.padded_size();
                    return Ok(Some(Entry {
                        kind: entry.entry_type,
                        path: path::join(root, entry.path),
                        target: entry.link_target.map(Into::into),
                        mode: entry.mode,
                        time: entry.mtime as i64,
                        contents: start..start + entry.size,
                    }));
                }
                Ok(ParseEvent::End { .. }) => return Ok(None),
                _ => return Err(Cause::Malformed),
            }
        }
    }

    /// Writes `range` of the archive to a file. It goes straight from the window, so that the guest
    /// copies each byte once.
    pub fn copy(&mut self, mut range: Range<u64>, to: &OwnedFd) -> Result<(), Cause> {
        while !range.is_empty() {
            let part = self.hold(range.start, 1)?;
            let length = part.len().min((range.end - range.start) as usize);
            files::write_all(to, &self.reader.window()[part][..length])?;
            range.start += length as u64;
        }
        Ok(())
    }

    /// Makes sure that the window holds at least `length` bytes from offset `start` of the archive.
    /// Returns the range of the window from that offset to the end of what is loaded.
    fn hold(&mut self, start: u64, length: u64) -> Result<Range<usize>, Cause> {
        if start < self.held.start || start + length > self.held.end {
            let fetched = self.reader.load(start)? as u64;
            self.held = start..start + fetched;
            if fetched < length {
                return Err(Cause::Truncated);
            }
        }
        Ok((start - self.held.start) as usize..(self.held.end - self.held.start) as usize)
    }
}
