//! The frames that translated code may reach by walking the page tables itself.
//!
//! The page tables give only the guest's rights. The interpreter has reasons of its own to see a
//! frame used: it may be absent, clean, watched or hold code. So each of its walks permits what it
//! found no such reason against, and a permit is withdrawn along with the TLB's tags.

use bytemuck::Zeroable;
use reprise_pc::{Frame, PAGE_SIZE, Ram};

/// With room for the hole below 4 GiB.
pub(crate) const FRAMES: usize = (Ram::MAX_SIZE as usize + (4 << 30)) / PAGE_SIZE;

#[derive(Clone, Copy)]
pub(crate) enum Permit {
    Read,
    Write,
    /// To read it as a page table, which no watch sees.
    Walk,
}

#[derive(Zeroable)]
#[repr(C)]
pub(crate) struct Permits {
    /// The groups from here on are empty.
    end: usize,
    /// Each has a bitmap of 64 frames for each [`Permit`].
    pub groups: [[u64; 4]; FRAMES / 64],
}

impl Permits {
    #[inline]
    pub fn grant(&mut self, permit: Permit, frame: Frame) {
        self.end = self.end.max(frame.0 / 64 + 1);
        self.groups[frame.0 / 64][permit as usize] |= 1 << (frame.0 % 64);
    }

    pub fn forbid_writes(&mut self, frame: Option<Frame>) {
        let (groups, kept) = match frame.map(|frame| (frame.0 / 64, frame.0 % 64)) {
            Some((group, bit)) => (group..group + 1, !(1 << bit)),
            None => (0..self.end, 0),
        };
        for group in &mut self.groups[groups] {
            group[Permit::Write as usize] &= kept;
        }
    }

    pub fn clear(&mut self) {
        self.groups[..std::mem::take(&mut self.end)].fill([0; 4]);
    }
}
