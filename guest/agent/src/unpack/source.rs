//! One of the host's archives, seen through the window.

use std::cell::RefCell;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use crate::abi::Request;
use crate::channel::Channel;

/// Shared by the tar parser, which reads the headers, and by whoever takes the files' contents.
pub struct Source<'a, C> {
    index: u32,
    /// The host, and the part of the archive that the window holds.
    window: RefCell<(&'a mut C, Range<u64>)>,
}

impl<'a, C: Channel> Source<'a, C> {
    pub fn new(host: &'a mut C, index: u32) -> Self {
        Self { index, window: RefCell::new((host, 0..0)) }
    }

    pub fn cursor(&self) -> impl Read + Seek {
        Cursor { source: self, position: 0 }
    }

    /// Writes straight from the window, so that the guest copies each byte once.
    pub fn copy(&self, mut range: Range<u64>, mut to: impl Write) -> io::Result<()> {
        let (host, held) = &mut *self.window.borrow_mut();
        while !range.is_empty() {
            if !held.contains(&range.start) {
                let length = host.fetch(Request::Read, [self.index.into(), range.start])?.len();
                if length == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                *held = range.start..range.start + length as u64;
            }
            let end = range.end.min(held.end);
            to.write_all(&host.data()[(range.start - held.start) as usize..(end - held.start) as usize])?;
            range.start = end;
        }
        Ok(())
    }
}

struct Cursor<'s, 'a, C> {
    source: &'s Source<'a, C>,
    position: u64,
}

impl<C: Channel> Read for Cursor<'_, '_, C> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (start, length) = (self.position, buffer.len());
        self.position += length as u64;
        self.source.copy(start..self.position, buffer).map(|()| length)
    }
}

impl<C> Seek for Cursor<'_, '_, C> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(distance) => self.position.saturating_add_signed(distance),
            SeekFrom::End(_) => return Err(io::ErrorKind::Unsupported.into()),
        };
        Ok(self.position)
    }
}
