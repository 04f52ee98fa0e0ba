//! Passing at full speed over the time in which none of the wanted bytes is written.
//!
//! Memory is watched. Registers cannot be, but a window writes none unless it runs an instruction
//! that could, and the emulator tells of each instruction's first run at no cost to the later ones.

use std::ops::Range;
use std::sync::Arc;

use reprise_pc::cpu::bits::gpr::RSP;
use reprise_pc::cpu::bits::seg;
use reprise_pc::cpu::paging;
use reprise_pc::{Frame, PhysAddr, VirtAddr};
use reprise_replayer::hooks::{
    Access, Executed, FirstRuns, Hook, Hooks, Rings, Watches, Watchlist,
};
use reprise_replayer::{Observer, SeekError, Stretch, View};

use super::registers::{RegisterSet, Writes};
use super::window;

/// Each watched store stops the CPU. Beyond this many, halving the window is quicker.
const STORES_BEFORE_HALVING: u32 = 1000;
/// The most instructions that are looked through at a time.
const LONGEST_REACH: u64 = 1 << 25;

/// Notes the last point in a span at which a wanted byte may have been written.
struct WriteWatcher<'a> {
    hooks: Option<Arc<Hooks>>,
    registers: RegisterSet,
    writes: &'a mut Writes,
    stores: u32,
    /// The position and RSP at the start.
    start: (u64, u64),
    /// Where it last saw what may be a write.
    latest: Option<u64>,
}

impl WriteWatcher<'_> {
    fn stored(&mut self, view: &View) {
        self.latest = Some(view.at);
        self.stores += 1;
        self.hooks.take_if(|_| self.stores == STORES_BEFORE_HALVING);
    }
}

impl Observer for WriteWatcher<'_> {
    fn hooks(&self) -> Option<Arc<Hooks>> {
        self.hooks.clone()
    }

    fn start(&mut self, view: &View) {
        self.start = (view.at, view.cpu.gpr[RSP]);
    }

    /// An interrupt moves RSP without any instruction.
    fn finish(&mut self, view: &View) {
        let (at, stack) = self.start;
        if self.registers.meets(RegisterSet::DELIVERY) && view.cpu.gpr[RSP] != stack {
            self.latest.get_or_insert(at);
        }
    }

    fn observe(&mut self, hook: Hook, view: &View) {
        let Hook::FirstRun { length } = hook else {
            return;
        };
        let code = &mut [0; 16][..length.into()];
        let cpu = view.cpu;
        let base = if cpu.bitness() == 64 {
            0
        } else {
            cpu.segments[seg::CS].base
        };
        let read = paging::peek(view.ram, cpu.cr3, VirtAddr(cpu.rip) + base, code);
        if read != code.len() || self.writes.of(code, cpu.bitness()).meets(self.registers) {
            self.latest = Some(view.at);
        }
    }

    fn executed(&mut self, _: &Executed, view: &View) {
        self.stored(view);
    }

    fn transferred(&mut self, _: &Access, view: &View) {
        self.stored(view);
    }
}

/// Returns a position from which nothing wanted is written until the end of `span`. It is the
/// span's start, or else a possible write is less than a window before it.
pub(super) fn quiet_since(
    stretch: &mut Stretch,
    span: Range<u64>,
    registers: RegisterSet,
    memory: impl Iterator<Item = PhysAddr>,
    writes: &mut Writes,
) -> Result<u64, SeekError> {
    let Range {
        start: floor,
        end: mut now,
    } = span;
    if registers.meets(RegisterSet::PC) {
        return Ok(now);
    }
    let watched: Arc<Watchlist> = Arc::new(memory.map(|address| address..address + 1).collect());
    let frames = || {
        watched
            .iter()
            .flat_map(|bytes| bytes.start.frame().0..=bytes.end.frame().0)
            .map(Frame)
    };
    let rings = if registers.is_empty() {
        Rings::default()
    } else {
        Rings::BOTH
    };
    let hooks = Arc::new(Hooks {
        first_runs: FirstRuns {
            rings,
            ..FirstRuns::default()
        },
        watches: Watches {
            writes: vec![Arc::clone(&watched)],
            ..Watches::default()
        },
        ..Hooks::default()
    });

    let mut reach = window::LENGTH;
    let mut suspect = None;
    let mut look_just_behind = false;
    while now > floor {
        let from = match suspect {
            Some(suspect) if now < suspect + window::LENGTH => break,
            // The first run of a write is often the only one, so every other try looks just behind
            // it.
            Some(suspect) if look_just_behind => suspect + window::LENGTH / 2,
            Some(suspect) => u64::midpoint(suspect, now),
            None => floor.max(now.saturating_sub(reach)),
        };
        let hooks = Some(Arc::clone(&hooks));
        let mut watcher = WriteWatcher {
            hooks,
            registers,
            writes,
            stores: 0,
            start: (0, 0),
            latest: None,
        };
        if !(registers.is_empty() && stretch.is_untouched(&(from..now), frames())) {
            stretch.replay(from..now, &mut watcher)?;
        }
        match watcher.latest {
            None => {
                now = from;
                reach = LONGEST_REACH.min(8 * reach);
            }
            // A device's store that is told at some count may belong to the step that follows.
            Some(last) if registers.is_empty() && watcher.hooks.is_some() => {
                return Ok(now.min(last + 1));
            }
            latest => {
                suspect = latest;
                look_just_behind = !look_just_behind;
            }
        }
    }
    Ok(now)
}
