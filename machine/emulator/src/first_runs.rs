//! The instructions that have run, for an observer who asks only about new ones.
//!
//! The JIT translates none that is not here, so a new one always comes to the dispatcher first.

use reprise_pc::{PAGE_SIZE, VirtAddr};
use rustc_hash::FxHashSet;

use crate::hooks::FirstRuns;

/// The most instructions that are remembered, which take about 130 MB.
const CAPACITY: usize = 3_500_000;
/// No observer's name for a user's address space.
const KERNEL: u64 = u64::MAX;

/// A page of some address space. It never equals one from before [`SeenInstructions`] last forgot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Scope {
    generation: u64,
    space: u64,
    page: VirtAddr,
}

/// Each instruction that has run, by its address space, address and bytes.
#[derive(Default)]
pub(crate) struct SeenInstructions {
    instructions: FxHashSet<(u64, VirtAddr, [u8; 16])>,
    pub generation: u64,
}

impl SeenInstructions {
    /// The scope of the page at `address`, unless nothing there is to be reported.
    #[inline]
    pub fn scope(&self, wanted: &FirstRuns, user: bool, address: VirtAddr) -> Option<Scope> {
        let page = address.page();
        let known = || {
            wanted.known.contains(&page) && wanted.known.contains(&(page + (PAGE_SIZE as u64 - 1)))
        };
        let space = if user { wanted.space } else { KERNEL };
        (wanted.rings.has(user) && (user || !known())).then_some(Scope {
            generation: self.generation,
            space,
            page,
        })
    }

    pub fn contains(&self, scope: Scope, offset: usize, code: &[u8]) -> bool {
        self.instructions.contains(&key(scope, offset, code))
    }

    /// Returns whether it is new.
    pub fn insert(&mut self, scope: Scope, offset: usize, code: &[u8]) -> bool {
        if self.instructions.len() == CAPACITY && !self.contains(scope, offset, code) {
            self.forget();
        }
        self.instructions.insert(key(scope, offset, code))
    }

    pub fn forget(&mut self) {
        *self = Self {
            generation: self.generation + 1,
            ..Self::default()
        };
    }
}

fn key(scope: Scope, offset: usize, code: &[u8]) -> (u64, VirtAddr, [u8; 16]) {
    let mut bytes = [0; 16];
    bytes[..code.len()].copy_from_slice(code);
    (scope.space, scope.page + offset as u64, bytes)
}
