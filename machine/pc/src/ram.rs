//! Guest RAM, and the record of what was written to it.
//!
//! The host mapping mirrors the guest-physical space, so a guest address is an offset into it.
//! Whoever writes through a raw pointer (a vCPU, translated code) must report the page with
//! [`Ram::mark_dirty`], and again in each new [epoch](Ram::epoch).

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};

use crate::coverage::Coverage;

use crate::{Frame, PAGE_SIZE, PageSet, PhysAddr};

/// Devices live here, so RAM beyond the first 3 GiB continues above it.
const HOLE: Range<u64> = 3 << 30..4 << 30;
/// Writes to code are tracked in 64 lines a page.
const LINE: usize = PAGE_SIZE / 64;
/// About how many written frames are remembered for [`Ram::expect_writes`]: all that a short run
/// has.
const MAX_EXPECTED: usize = 2048;
/// So many pages of the snapshot are read before the host is told to drop them.
const ORIGINALS_CACHED: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum RamError {
    #[error("guest memory must be a whole number of MiB from 4 MiB to 64 GiB, not {0} bytes")]
    Size(u64),
    #[error("cannot map the guest's memory: {0}; it takes twice its size in address space")]
    Map(#[from] io::Error),
}

/// An access to an address that has no RAM, or to a page that a pack lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no RAM at guest address {0}")]
pub struct Unmapped(pub PhysAddr);

/// Chooses the stores by devices that [`Ram::take_device_stores`] reports.
pub trait StoreFilter: Send + Sync {
    fn wants(&self, span: &Range<PhysAddr>) -> bool;
}

/// The guest's physical memory.
pub struct Ram {
    size: u64,
    bytes: Arc<MmapRaw>,
    /// The contents at the start of the run, which digests are relative to.
    origin: MmapRaw,
    /// How many of its pages have been read.
    originals_read: AtomicUsize,
    /// The frames that came from a file. The rest began as zeros.
    mapped: PageSet,
    id: u64,
    epoch: u64,
    is_dirty: Vec<bool>,
    dirty: Vec<Frame>,
    /// The frames that were written in any earlier epoch.
    changed: PageSet,
    /// The first frames to be written.
    written: PageSet,
    /// For each frame, the lines that hold translated code.
    code: Vec<u64>,
    overwritten: Vec<Frame>,
    pub(crate) coverage: Coverage,
    /// The frames that digests have found changed, since a CPU last emptied this.
    pub busy: PageSet,
    /// With none, no store by a device is noted.
    pub device_store_filter: Option<Arc<dyn StoreFilter>>,
    device_is_writing: bool,
    /// The stores that the filter chose, and the bytes that they replaced.
    device_stores: Vec<(PhysAddr, Vec<u8>)>,
}

impl Ram {
    pub const MAX_SIZE: u64 = 64 << 30;

    /// Makes `size` bytes of zeroed RAM. The host pays only for the pages that get touched.
    pub fn new(size: u64) -> Result<Self, RamError> {
        if !(4 << 20..=Self::MAX_SIZE).contains(&size) || !size.is_multiple_of(1 << 20) {
            return Err(RamError::Size(size));
        }
        let span = if size > HOLE.start {
            size + (HOLE.end - HOLE.start)
        } else {
            size
        } as usize;
        let reserve = || {
            MmapOptions::new()
                .len(span)
                .no_reserve_swap()
                .map_anon()
                .map(MmapRaw::from)
        };
        Ok(Self {
            size,
            bytes: Arc::new(reserve()?),
            origin: reserve()?,
            originals_read: AtomicUsize::new(0),
            mapped: PageSet::new(),
            id: unique(),
            epoch: unique(),
            is_dirty: vec![false; span / PAGE_SIZE],
            dirty: Vec::new(),
            changed: PageSet::new(),
            written: PageSet::new(),
            code: vec![0; span / PAGE_SIZE],
            overwritten: Vec::new(),
            coverage: Coverage::default(),
            busy: PageSet::new(),
            device_store_filter: None,
            device_is_writing: false,
            device_stores: Vec::new(),
        })
    }

    /// Backs `frames` copy-on-write with `file` from `offset` on. The file must be that long.
    pub(crate) fn map_file(
        &mut self,
        frames: Range<usize>,
        file: &File,
        offset: u64,
    ) -> io::Result<()> {
        let span = self
            .bounds(Frame(frames.start).address(), frames.len() * PAGE_SIZE)
            .map_err(io::Error::other)?;
        for mapping in [&*self.bytes, &self.origin] {
            // SAFETY: this replaces whole pages inside a mapping that nothing borrows, and which
            // unmaps them when dropped. Images in the store never change.
            let mapped = unsafe {
                libc::mmap(
                    mapping.as_mut_ptr().add(span.start).cast(),
                    span.len(),
                    libc::PROT_READ | libc::PROT_WRITE,
                    libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE,
                    file.as_raw_fd(),
                    offset as i64,
                )
            };
            if mapped == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
        }
        self.mapped
            .insert_range(frames.start as u32..frames.end as u32);
        Ok(())
    }

    pub(crate) fn mapped_frames(&self) -> impl Iterator<Item = Frame> {
        self.mapped.iter().map(|frame| Frame(frame as usize))
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// The guest-physical ranges that hold RAM.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let span = self.bytes.len() as u64;
        [0..span.min(HOLE.start), HOLE.end..span]
            .into_iter()
            .filter(|range| !range.is_empty())
    }

    /// Whether there is RAM to use at `address`. To ask counts as using it.
    #[inline]
    pub fn contains(&self, address: PhysAddr) -> bool {
        self.span(address, 1).is_ok()
    }

    /// Like [`Ram::contains`], but it does not count as a use, so a pack need not hold the page.
    pub fn holds(&self, address: PhysAddr) -> bool {
        self.bounds(address, 1).is_ok() && self.coverage.has(address.frame().0 as u32)
    }

    /// Every use of RAM comes through here, so a page that a pack lacks never passes for zeros.
    #[inline]
    fn span(&self, address: PhysAddr, len: usize) -> Result<Range<usize>, Unmapped> {
        let span = self.bounds(address, len)?;
        self.coverage
            .reach(address.0, len)
            .map(|()| span)
            .map_err(|_| Unmapped(address))
    }

    #[inline]
    fn bounds(&self, address: PhysAddr, len: usize) -> Result<Range<usize>, Unmapped> {
        let end = address.0.saturating_add(len as u64);
        if end <= self.bytes.len() as u64 && (end <= HOLE.start || address.0 >= HOLE.end) {
            Ok(address.0 as usize..end as usize)
        } else {
            Err(Unmapped(address))
        }
    }

    #[inline]
    pub fn slice(&self, address: PhysAddr, len: usize) -> Result<&[u8], Unmapped> {
        let span = self.span(address, len)?;
        // SAFETY: the span is inside the mapping, and the guest runs only with `&mut self`.
        Ok(unsafe { std::slice::from_raw_parts(self.bytes.as_ptr().add(span.start), len) })
    }

    /// Lends out bytes to be written, and notes that they were.
    #[inline]
    pub fn slice_mut(&mut self, address: PhysAddr, len: usize) -> Result<&mut [u8], Unmapped> {
        let span = self.span(address, len)?;
        if self.device_is_writing
            && let Some(filter) = &self.device_store_filter
            && filter.wants(&(address..address + len as u64))
        {
            self.device_stores
                .push((address, self.slice(address, len)?.into()));
        }
        let mut rest = span.clone();
        while !rest.is_empty() {
            let frame = Frame(rest.start / PAGE_SIZE);
            let offset = rest.start % PAGE_SIZE;
            let len = rest.len().min(PAGE_SIZE - offset);
            self.mark_dirty(frame);
            if self.code[frame.0] & Self::lines(offset..offset + len) != 0 {
                self.unwatch(frame);
                self.overwritten.push(frame);
            }
            rest.start += len;
        }
        // SAFETY: the span is inside the mapping, which we borrow exclusively.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.bytes.as_mut_ptr().add(span.start), len) })
    }

    /// Runs `work`, and counts whatever it stores as a device's store.
    pub(crate) fn as_device<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.device_is_writing = true;
        let result = work(self);
        self.device_is_writing = false;
        result
    }

    /// The stores by devices that the filter has chosen since the last call: where each began, and
    /// the bytes that it replaced.
    pub fn take_device_stores(&mut self) -> Vec<(PhysAddr, Vec<u8>)> {
        std::mem::take(&mut self.device_stores)
    }

    pub fn write(&mut self, address: PhysAddr, bytes: &[u8]) -> Result<(), Unmapped> {
        self.slice_mut(address, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    /// Copies as `memmove` does.
    #[inline]
    pub fn copy(&mut self, from: PhysAddr, to: PhysAddr, len: usize) -> Result<(), Unmapped> {
        let source = self.span(from, len)?;
        self.slice_mut(to, len)?;
        let base = self.host_base();
        // SAFETY: both ranges are inside the mapping, which we borrow exclusively.
        unsafe { base.add(source.start).copy_to(base.add(to.0 as usize), len) };
        Ok(())
    }

    /// Reads a value, which need not be aligned.
    pub fn get<T: bytemuck::Pod>(&self, address: PhysAddr) -> Result<T, Unmapped> {
        self.slice(address, size_of::<T>())
            .map(bytemuck::pod_read_unaligned)
    }

    /// Writes a value, which need not be aligned.
    pub fn put<T: bytemuck::Pod>(&mut self, address: PhysAddr, value: T) -> Result<(), Unmapped> {
        self.write(address, bytemuck::bytes_of(&value))
    }

    /// The contents of a frame that is known to be there.
    pub fn page(&self, frame: Frame) -> &[u8; PAGE_SIZE] {
        self.page_of(&self.bytes, frame)
    }

    /// Whether the snapshot has anything but zeros for this frame.
    pub fn snapshot_holds(&self, frame: Frame) -> bool {
        self.mapped.contains(frame.0 as u32)
    }

    /// Whether nothing has written to this frame since the snapshot was loaded.
    pub fn is_original(&self, frame: Frame) -> bool {
        !self.is_dirty(frame) && !self.changed.contains(frame.0 as u32)
    }

    /// The contents that a frame had in the snapshot.
    pub fn original_page(&self, frame: Frame) -> &[u8; PAGE_SIZE] {
        // To read zeros from the mapping would cost the host a fault for each page.
        if !self.snapshot_holds(frame) {
            return &[0; PAGE_SIZE];
        }
        // Few are read twice, and each would stay resident with the neighbours that came with it.
        let count = self.originals_read.fetch_add(1, Ordering::Relaxed) + 1;
        if count.is_multiple_of(ORIGINALS_CACHED) {
            // SAFETY: nothing writes to this mapping, so its pages come back the same.
            let _ = unsafe { self.origin.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
        self.page_of(&self.origin, frame)
    }

    fn page_of<'a>(&'a self, mapping: &'a MmapRaw, frame: Frame) -> &'a [u8; PAGE_SIZE] {
        let span = self
            .bounds(frame.address(), PAGE_SIZE)
            .expect("the frame is RAM");
        // SAFETY: the page is inside both mappings, and the guest runs only with `&mut self`.
        unsafe { &*mapping.as_ptr().add(span.start).cast() }
    }

    /// Where guest-physical zero is in this process. It stays there for as long as the RAM lives.
    pub fn host_base(&self) -> *mut u8 {
        self.bytes.as_mut_ptr()
    }

    pub(crate) fn mapping(&self) -> Arc<MmapRaw> {
        Arc::clone(&self.bytes)
    }

    /// Tells this RAM from every other that the process has made.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Changes whenever the set of dirty pages is emptied.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Notes that the frame has been written in this [epoch](Self::epoch).
    #[inline]
    pub fn mark_dirty(&mut self, frame: Frame) {
        if !std::mem::replace(&mut self.is_dirty[frame.0], true) {
            self.dirty.push(frame);
        }
    }

    pub fn is_dirty(&self, frame: Frame) -> bool {
        self.is_dirty[frame.0]
    }

    /// Returns the frames that were written in this epoch, and begins the next.
    pub fn take_dirty(&mut self) -> Vec<Frame> {
        self.epoch = unique();
        for frame in &self.dirty {
            self.is_dirty[frame.0] = false;
        }
        self.changed
            .extend(self.dirty.iter().map(|frame| frame.0 as u32));
        let room = MAX_EXPECTED.saturating_sub(self.written.len() as usize);
        self.written
            .extend(self.dirty.iter().take(room).map(|frame| frame.0 as u32));
        std::mem::take(&mut self.dirty)
    }

    /// The first frames that this run wrote, to pass to [`Ram::expect_writes`] in the next.
    pub fn first_written(&self) -> PageSet {
        self.written.clone()
    }

    /// Has the host copy these frames now, which changes no byte. To copy one that has been read
    /// first, it must interrupt every core that runs a thread of ours.
    pub fn expect_writes(&mut self, frames: &PageSet) {
        let frames = Vec::from_iter(frames.iter().map(|frame| frame as usize));
        for run in frames.chunk_by(|last, next| last + 1 == *next) {
            if let Ok(span) = self.bounds(Frame(run[0]).address(), run.len() * PAGE_SIZE) {
                let _ = self
                    .bytes
                    .advise_range(Advice::PopulateWrite, span.start, span.len());
            }
        }
    }

    /// The mask of the lines that a non-empty range of offsets within a page touches.
    #[inline]
    pub fn lines(offsets: Range<usize>) -> u64 {
        (u64::MAX << (offsets.start / LINE)) & (u64::MAX >> (63 - (offsets.end - 1) / LINE))
    }

    /// Asks to be told, through [`Ram::pop_overwritten`], of the next write to these lines.
    pub fn watch(&mut self, frame: Frame, lines: u64) {
        self.code[frame.0] |= lines;
    }

    pub fn unwatch(&mut self, frame: Frame) {
        self.code[frame.0] = 0;
    }

    /// The mask of the frame's lines that hold translated code. They must not be written through
    /// raw pointers.
    pub fn watched_lines(&self, frame: Frame) -> u64 {
        self.code[frame.0]
    }

    /// Takes a frame whose [watched](Self::watch) lines have been written.
    #[inline]
    pub fn pop_overwritten(&mut self) -> Option<Frame> {
        self.overwritten.pop()
    }
}

fn unique() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ram_skips_the_device_hole() {
        let mut ram = Ram::new(4 << 30).unwrap();
        assert_eq!(
            ram.ranges().collect::<Vec<_>>(),
            [0..3 << 30, 4 << 30..5 << 30]
        );
        assert!(ram.put(PhysAddr(HOLE.start - 8), 1u64).is_ok());
        assert!(ram.put(PhysAddr(HOLE.start - 7), 1u64).is_err());
        assert!(ram.put(PhysAddr(HOLE.end), 1u64).is_ok());
        assert!(ram.get::<u64>(PhysAddr(u64::MAX - 3)).is_err());
    }

    #[test]
    fn only_writes_to_watched_lines_are_reported() {
        let mut ram = Ram::new(4 << 20).unwrap();
        ram.watch(Frame(1), Ram::lines(64..130));
        ram.write(PhysAddr(0xff0), &[1; 0x50]).unwrap();
        ram.write(PhysAddr(0x10c0), &[1]).unwrap();
        assert_eq!(ram.pop_overwritten(), None);
        ram.write(PhysAddr(0x10bf), &[1]).unwrap();
        assert_eq!(ram.pop_overwritten(), Some(Frame(1)));
        assert_eq!(ram.take_dirty(), [Frame(0), Frame(1)]);
    }
}
