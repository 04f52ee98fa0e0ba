//! A trace's bytes, which its recorder may still be adding to.
//!
//! A recorder keeps its file locked, so a reader can tell a recording that goes on from one that was killed.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use reprise_fs::is_locked;

const PAUSE: Duration = Duration::from_millis(50);

/// A file as long as it was when opened, unless it is followed.
pub(crate) struct Source {
    file: File,
    size: AtomicU64,
    /// If it is followed, what says to wait no more.
    pub halt: Option<Arc<AtomicBool>>,
}

impl Source {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { size: file.metadata()?.len().into(), file, halt: None })
    }

    pub fn size(&self) -> u64 {
        self.size.load(Ordering::Relaxed)
    }

    pub fn is_at(&self, path: &Path) -> bool {
        let both = self.file.metadata().ok().zip(path.metadata().ok());
        both.is_some_and(|(ours, theirs)| (ours.dev(), ours.ino()) == (theirs.dev(), theirs.ino()))
    }

    /// Says whether it has so many bytes. One that is followed is waited for, as long as it is being written.
    pub fn reaches(&self, size: u64) -> bool {
        while let Some(halt) = self.halt.as_ref().filter(|_| self.size() < size) {
            // The lock comes first, since the recorder may write its last between the two.
            let goes_on = is_locked(&self.file) && !halt.load(Ordering::Relaxed);
            self.size.fetch_max(self.file.metadata().map_or(0, |now| now.len()), Ordering::Relaxed);
            if !goes_on || self.size() >= size {
                break;
            }
            std::thread::sleep(PAUSE);
        }
        self.size() >= size
    }

    /// `None` if the file ends too soon.
    pub fn read(&self, offset: u64, length: usize) -> io::Result<Option<Vec<u8>>> {
        if !self.reaches(offset + length as u64) {
            return Ok(None);
        }
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(Some(bytes))
    }

    /// All that it has now.
    pub fn bytes(&self) -> impl Read {
        FromStart { file: &self.file, offset: 0 }.take(self.size())
    }
}

/// Leaves the file's own position alone, which threads would share.
struct FromStart<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for FromStart<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|&length| self.offset += length as u64)
    }
}
