//! Reading glibc's heap from the headers of its chunks.
//!
//! A chunk begins with two words: the size of the chunk before it if that is free, and its own
//! size. Any data may look like that, so a header is believed only if the chain of sizes leads to
//! it from the first chunk of its heap. The main heap lies below the program break. Those of other
//! threads are aligned to 64 MiB, and begin with a `heap_info`. Blocks so large that each has a
//! mapping of its own are in no chain, and are not found.

use std::iter;
use std::ops::Range;

use reprise_pc::VirtAddr;

use crate::Guest;

const WORD: u64 = 8;
const ALIGNMENT: u64 = 16;
const HEADER: u64 = 2 * WORD;
const SMALLEST_CHUNK: u64 = 32;
/// The low bits of a size are flags. This one says that the chunk before is in use.
const PREVIOUS_IN_USE: u64 = 1;
const FLAGS: u64 = 7;
const THREAD_HEAP_ALIGNMENT: u64 = 64 << 20;
/// The sizes of `heap_info` before and since glibc 2.35, and of `malloc_state` since 2.27.
const HEAP_INFO_SIZES: [u64; 2] = [32, 48];
const ARENA_SIZE: u64 = 2200;
/// A walk gives up after this many chunks, and finds nothing.
const CHUNK_BUDGET: usize = 1 << 20;

/// One heap of the running process, which must use glibc as a shared library. A static program
/// puts other things before its first chunk.
pub struct GlibcHeap<'a> {
    guest: &'a Guest<'a>,
    /// From the first chunk to the end of the last.
    addresses: Range<u64>,
}

impl<'a> GlibcHeap<'a> {
    /// The one that the first thread allocates from.
    pub fn main(guest: &'a Guest<'a>) -> Option<Self> {
        let memory = guest.memory()?;
        let mm = memory.current().ok()?.mm().ok()??;
        let first = mm.heap_start().ok()?.checked_next_multiple_of(ALIGNMENT)?;
        let addresses = first..mm.heap_end().ok()?;
        Some(Self { guest, addresses })
    }

    /// The one that holds this address.
    pub fn around(address: u64, guest: &'a Guest<'a>) -> Option<Self> {
        let holds = |heap: &Self| heap.addresses.contains(&address);
        Self::main(guest)
            .filter(holds)
            .or_else(|| Self::of_thread(address, guest).filter(holds))
    }

    fn of_thread(address: u64, guest: &'a Guest<'a>) -> Option<Self> {
        let start = address - address % THREAD_HEAP_ALIGNMENT;
        let word = |address: u64| guest.user_word(VirtAddr(address), WORD as usize);
        // An arena follows the `heap_info` of its first heap, and each of its heaps points to it.
        let arena = word(start);
        let info_size = arena % THREAD_HEAP_ALIGNMENT;
        let size = word(start + 2 * WORD);
        if !HEAP_INFO_SIZES.contains(&info_size)
            || word(arena - info_size) != arena
            || size > THREAD_HEAP_ALIGNMENT
        {
            return None;
        }
        let first = match arena - info_size == start {
            true => (arena + ARENA_SIZE).next_multiple_of(ALIGNMENT),
            false => start + info_size,
        };
        let addresses = first..start.checked_add(size)?;
        Some(Self { guest, addresses })
    }

    /// The usable bytes of the block that holds this one, unless it is known to be free. A small
    /// block that was freed still looks as if it were in use.
    pub fn block_at(&self, address: u64) -> Option<Range<u64>> {
        // A block may use the first word of the next chunk.
        let chunk = self
            .chunks()
            .find(|chunk| address < chunk.end.saturating_add(WORD))?;
        let is_unallocated = chunk.end.saturating_add(SMALLEST_CHUNK) > self.addresses.end;
        let is_free = || {
            self.word(chunk.end + WORD) & PREVIOUS_IN_USE == 0
                && self.word(chunk.end) == chunk.end - chunk.start
        };
        (address >= chunk.start + HEADER && !is_unallocated && !is_free())
            .then(|| chunk.start + HEADER..chunk.end + WORD)
    }

    /// The address of the first size that cannot be right.
    pub fn first_damage(&self) -> Option<u64> {
        let next = self.chunks().last()?.end;
        let is_damaged =
            next.saturating_add(SMALLEST_CHUNK) <= self.addresses.end && self.chunk(next).is_none();
        is_damaged.then(|| next + WORD)
    }

    fn chunks(&self) -> impl Iterator<Item = Range<u64>> {
        let first = self.chunk(self.addresses.start);
        iter::successors(first, |chunk| self.chunk(chunk.end)).take(CHUNK_BUDGET)
    }

    fn chunk(&self, start: u64) -> Option<Range<u64>> {
        let size = self.word(start.checked_add(WORD)?) & !FLAGS;
        let end = start.checked_add(size)?;
        let is_sound =
            size >= SMALLEST_CHUNK && size.is_multiple_of(ALIGNMENT) && end <= self.addresses.end;
        is_sound.then_some(start..end)
    }

    fn word(&self, address: u64) -> u64 {
        self.guest.user_word(VirtAddr(address), WORD as usize)
    }
}
