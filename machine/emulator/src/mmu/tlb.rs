//! The software TLB: a [`Bank`] for each mode of the kernel, and for each user mode of the last few
//! processes.
//!
//! Each [`Mode`] has its own bank, so a change of privilege flushes nothing and a hit needs no
//! check of rights. The kernel's two banks are shared. Each of the last eight address spaces has
//! two user banks, and a list of the page-table entries that they were filled from. When CR3
//! returns to such a space and those entries are unchanged, its banks are used again as they are.

use std::ops::Range;

use bytemuck::Zeroable;
use reprise_pc::{Frame, PhysAddr, Ram, VirtAddr};

use super::bank::Bank;
use super::permits::{Permit, Permits};
use super::space::AddressSpace;
use super::watched::BloomFilter;
use super::{Access, Mapping, Mode};

const SPACES: usize = 8;
/// Banks come in pairs: the kernel's, and then each space's.
const KERNEL: Range<usize> = 0..2;

#[derive(Zeroable)]
#[repr(C)]
pub(crate) struct Tlb {
    pub banks: [Bank; 2 * (1 + SPACES)],
    spaces: [AddressSpace; SPACES],
    current: usize,
    /// The spaces beyond these have never been touched, and so cost the host no memory.
    opened: usize,
    /// The frames that have had a guarded tag since the last full flush.
    guarded: BloomFilter,
    /// Counts the times that a mapping may have changed.
    pub flushes: u64,
    pub permits: Permits,
}

fn pair(space: usize) -> Range<usize> {
    2 * (1 + space)..2 * (2 + space)
}

fn frame_matcher(only: Option<Frame>) -> impl Fn(Frame) -> bool + Copy {
    move |frame| only.is_none_or(|only| only == frame)
}

impl Tlb {
    /// Must come before any other use of a zeroed TLB.
    pub fn initialize(&mut self) {
        self.opened = 1;
        self.open_banks().iter_mut().for_each(Bank::initialize);
    }

    /// A mode's place in its pair of banks.
    pub fn side(mode: Mode) -> usize {
        mode as usize % 2
    }

    /// The distance in bytes from the kernel's pair of banks to that of the current process.
    pub fn to_user_banks(&self) -> usize {
        pair(self.current).start * size_of::<Bank>()
    }

    #[inline]
    fn index(&self, mode: Mode) -> usize {
        Self::side(mode)
            + if mode.is_user() {
                pair(self.current).start
            } else {
                KERNEL.start
            }
    }

    #[inline]
    pub fn bank(&mut self, mode: Mode) -> &mut Bank {
        &mut self.banks[self.index(mode)]
    }

    fn open_banks(&mut self) -> &mut [Bank] {
        &mut self.banks[..pair(self.opened).start]
    }

    #[inline]
    pub fn lookup(&self, mode: Mode, address: VirtAddr, access: Access) -> Option<Frame> {
        self.banks[self.index(mode)].lookup(address, access)
    }

    /// Notes an entry of the page tables that a translation for this mode is about to be made from.
    pub fn rely_on(&mut self, mode: Mode, place: PhysAddr, value: u64) {
        self.permits.grant(Permit::Walk, place.frame());
        if mode.is_user() {
            self.spaces[self.current].rely_on(place, value);
        }
    }

    /// See [`Bank::fill`].
    pub fn fill(&mut self, mode: Mode, mapping: &Mapping, allowed: [bool; 3], guarded: u64) {
        if allowed[Access::Write as usize] && guarded != 0 {
            self.guarded.insert(mapping.frame.0);
        }
        self.bank(mode).fill(mapping, allowed, guarded);
    }

    /// CR3 goes from `old` to `new`. Afterwards no local translation differs from the page tables.
    pub fn switch(&mut self, ram: &Ram, old: u64, new: u64) {
        self.flushes += 1;
        self.banks[KERNEL]
            .iter_mut()
            .for_each(|bank| bank.flush(false));
        self.spaces[self.current].cr3 = old;
        let known = self.spaces[..self.opened]
            .iter()
            .position(|space| space.cr3 == new);
        self.current = known.unwrap_or_else(|| self.spare_space());
        if known.is_none() || !self.spaces[self.current].is_still_valid(ram) {
            self.banks[pair(self.current)]
                .iter_mut()
                .for_each(Bank::flush_all);
            self.spaces[self.current].clear();
        }
        self.spaces[self.current].used = self.flushes;
    }

    fn spare_space(&mut self) -> usize {
        if self.opened == SPACES {
            return (0..SPACES)
                .min_by_key(|&space| self.spaces[space].used)
                .expect("there are spaces");
        }
        self.banks[pair(self.opened)]
            .iter_mut()
            .for_each(Bank::initialize);
        self.opened += 1;
        self.opened - 1
    }

    pub fn flush_all(&mut self) {
        self.open_banks().iter_mut().for_each(Bank::flush_all);
        self.spaces[..self.opened]
            .iter_mut()
            .for_each(AddressSpace::clear);
        self.guarded = BloomFilter::EMPTY;
        self.permits.clear();
        self.flushes += 1;
    }

    pub fn flush_page(&mut self, address: VirtAddr) {
        KERNEL
            .chain(pair(self.current))
            .for_each(|bank| self.banks[bank].flush_page(address));
        self.flushes += 1;
    }

    /// Sends the next write to `frame`, or to any frame, down the slow path.
    pub fn forbid_writes(&mut self, frame: Option<Frame>) {
        self.permits.forbid_writes(frame);
        self.open_banks()
            .iter_mut()
            .for_each(|bank| bank.forbid(Access::Write, frame_matcher(frame)));
    }

    /// Whether translated code may be writing to the lines of this frame that were not guarded.
    pub fn may_guard(&self, frame: Frame) -> bool {
        self.guarded.may_hold(frame.0)
    }

    /// Sends the next read or write of these frames down the slow path.
    pub fn forbid_access(&mut self, frames: &BloomFilter) {
        self.permits.clear();
        self.open_banks()
            .iter_mut()
            .for_each(|bank| bank.forbid(Access::Read, |frame| frames.may_hold(frame.0)));
    }

    /// Sends the next jump into `frame`, or into any frame, to the dispatcher. It has run only in
    /// these modes.
    pub fn forget_code(&mut self, frame: Option<Frame>, modes: impl IntoIterator<Item = Mode>) {
        for mode in modes {
            let pairs = if mode.is_user() {
                KERNEL.end..pair(self.opened).start
            } else {
                KERNEL
            };
            let banks = self.banks[pairs]
                .iter_mut()
                .skip(Self::side(mode))
                .step_by(2);
            banks.for_each(|bank| bank.forget_code(frame_matcher(frame)));
        }
    }
}
