//! Fences and cache hints. With one CPU and no cache, only their stores and faults remain.

use iced_x86::Mnemonic as M;

use crate::interpreter::{Handler, Step};
use crate::mmu::Access;
use crate::trap::Outcome;

pub(super) fn handler(mnemonic: M) -> Option<Handler> {
    Some(match mnemonic {
        M::Lfence | M::Sfence | M::Mfence => |_| Ok(()),
        M::Prefetchnta | M::Prefetcht0 | M::Prefetcht1 | M::Prefetcht2 => |_| Ok(()),
        M::Prefetch | M::Prefetchw | M::Prefetchwt1 | M::Prefetchit0 | M::Prefetchit1 => |_| Ok(()),
        M::Clflush => |s| s.locate(s.pointer(0), 1, Access::Read).map(drop),
        M::Movnti => store_uncached,
        _ => return None,
    })
}

fn store_uncached(step: &mut Step) -> Outcome {
    let value = step.get(1)?;
    step.set(0, value)
}
