//! A trace's bytes: those of one file, or of a recording's parts one after another. The last may
//! still be growing.
//!
//! A recorder keeps its file locked, so a reader can tell a recording that goes on from one that
//! was killed.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use reprise_base::fs::is_locked;

const PAUSE: Duration = Duration::from_millis(50);

/// It is as long as its files were when they were opened, unless it is followed.
pub(crate) struct Source {
    files: Mutex<Files>,
    /// The hash so far, and how many bytes that covers.
    hashed: Mutex<(blake3::Hasher, u64)>,
    /// If it is followed, what says to wait no more.
    pub halt: Option<Arc<AtomicBool>>,
    /// Whether another part may yet be appended.
    pub expects_parts: AtomicBool,
}

/// A recording may have more parts than a process may keep open, so only the last and one other
/// are.
struct Files {
    /// Each with the offset at which it begins.
    paths: Vec<(u64, PathBuf)>,
    last: Arc<File>,
    /// With its place in `paths`.
    reopened: Option<(usize, Arc<File>)>,
    size: u64,
}

impl Files {
    fn last_start(&self) -> u64 {
        self.paths.last().map_or(0, |&(start, _)| start)
    }

    fn measure(&mut self) -> io::Result<()> {
        self.size = self
            .size
            .max(self.last_start() + self.last.metadata()?.len());
        Ok(())
    }

    /// The file that has this offset, and the offsets that it spans.
    fn at(&mut self, offset: u64) -> io::Result<(Arc<File>, Range<u64>)> {
        let place = self.paths.partition_point(|&(start, _)| start <= offset) - 1;
        let (start, path) = &self.paths[place];
        let Some(&(end, _)) = self.paths.get(place + 1) else {
            return Ok((Arc::clone(&self.last), *start..self.size));
        };
        let file = match self
            .reopened
            .take()
            .filter(|&(its_place, _)| its_place == place)
        {
            Some((_, file)) => file,
            None => open_part(path)?.into(),
        };
        self.reopened = Some((place, Arc::clone(&file)));
        Ok((file, *start..end))
    }
}

fn open_part(path: &Path) -> io::Result<File> {
    let explain =
        |error| io::Error::other(format!("cannot open the part {}: {error}", path.display()));
    reprise_base::fs::open(path).map_err(explain)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Source {
    /// The path is needed only if parts are appended.
    pub fn new(file: File, path: &Path) -> io::Result<Self> {
        let mut files = Files {
            paths: vec![(0, path.into())],
            last: file.into(),
            reopened: None,
            size: 0,
        };
        files.measure()?;
        Ok(Self {
            files: files.into(),
            hashed: Mutex::default(),
            halt: None,
            expects_parts: false.into(),
        })
    }

    /// The file that was the last until now must have all its bytes.
    pub fn append(&self, path: &Path) -> io::Result<()> {
        let file = open_part(path)?;
        let files = &mut *lock(&self.files);
        files.measure()?;
        // A replay that is still in the part before goes on, even if that is deleted.
        let before = std::mem::replace(&mut files.last, file.into());
        files.reopened = Some((files.paths.len() - 1, before));
        files.paths.push((files.size, path.into()));
        files.measure()
    }

    pub fn size(&self) -> u64 {
        lock(&self.files).size
    }

    /// Whether this path leads to its last file.
    pub fn is_at(&self, path: &Path) -> bool {
        let both = lock(&self.files)
            .last
            .metadata()
            .ok()
            .zip(path.metadata().ok());
        both.is_some_and(|(ours, theirs)| (ours.dev(), ours.ino()) == (theirs.dev(), theirs.ino()))
    }

    /// Says whether it has so many bytes. One that is followed is waited for, as long as it is
    /// being written.
    pub fn reaches(&self, size: u64) -> bool {
        self.wait_for(size, || false)
    }

    /// Says whether anything follows the part that ends at this offset. It waits while another part
    /// is expected.
    pub fn goes_on_after(&self, offset: u64) -> bool {
        self.wait_for(offset + 1, || self.expects_parts.load(Ordering::Acquire))
    }

    fn wait_for(&self, size: u64, is_expected: impl Fn() -> bool) -> bool {
        while let Some(halt) = self.halt.as_ref().filter(|_| self.size() < size) {
            // This comes before the size, since the last bytes may come between the two.
            let may_grow = is_expected() || is_locked(&lock(&self.files).last);
            let is_measured = lock(&self.files).measure().is_ok();
            if !may_grow || !is_measured || halt.load(Ordering::Relaxed) || self.size() >= size {
                break;
            }
            std::thread::sleep(PAUSE);
        }
        self.size() >= size
    }

    /// `None` if it ends too soon.
    pub fn read(&self, offset: u64, length: usize) -> io::Result<Option<Vec<u8>>> {
        if !self.reaches(offset + length as u64) {
            return Ok(None);
        }
        let mut bytes = vec![0; length];
        Reader {
            source: self,
            offset,
        }
        .read_exact(&mut bytes)?;
        Ok(Some(bytes))
    }

    /// All that it has now.
    pub fn bytes(&self) -> impl Read {
        Reader {
            source: self,
            offset: 0,
        }
        .take(self.size())
    }

    /// The hash of all the bytes that it has now. No byte is read for this twice.
    pub fn hash(&self) -> io::Result<blake3::Hash> {
        let (hasher, done) = &mut *lock(&self.hashed);
        let size = self.size();
        let mut longer = hasher.clone();
        longer.update_reader(
            Reader {
                source: self,
                offset: *done,
            }
            .take(size - *done),
        )?;
        *hasher = longer;
        *done = size;
        Ok(hasher.finalize())
    }
}

/// Leaves the files' own positions alone, which threads would share.
struct Reader<'a> {
    source: &'a Source,
    offset: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (file, span) = lock(&self.source.files).at(self.offset)?;
        let left = usize::try_from(span.end.saturating_sub(self.offset)).unwrap_or(usize::MAX);
        let length = buffer.len().min(left);
        let length = file.read_at(&mut buffer[..length], self.offset - span.start)?;
        self.offset += length as u64;
        Ok(length)
    }
}
