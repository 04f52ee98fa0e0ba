//! A machine with no kernel, for tests that run a little user code.

use std::ops::Range;

use bytemuck::Zeroable;
use reprise_pc::cpu::bits::{cr0, cr4, efer, pte, seg, xcr0};
use reprise_pc::cpu::{CpuState, Segment};
use reprise_pc::{PAGE_SIZE, PhysAddr, Ram};

use crate::{Backend, Emulator, host};

/// One page table of each level.
const TABLES: [u64; 4] = [0x1000, 0x2000, 0x3000, 0x4000];

/// An emulator and some RAM, with page tables that let user code run in it.
pub struct UserBench {
    pub emulator: Emulator,
    pub ram: Ram,
}

impl UserBench {
    /// These pages, between the tables and 2 MiB, are mapped to themselves with every right.
    pub fn new(backend: Backend, pages: Range<u64>) -> Self {
        let mut ram = Ram::new(4 << 20).expect("it is small");
        let leaves = pages
            .step_by(PAGE_SIZE)
            .map(|page| [TABLES[3] + page / PAGE_SIZE as u64 * 8, page]);
        for [slot, target] in TABLES.array_windows().copied().chain(leaves) {
            ram.put(
                PhysAddr(slot),
                target | pte::PRESENT | pte::USER | pte::WRITABLE,
            )
            .expect("it is RAM");
        }
        let emulator = Emulator::new(host::measurement().profile.clone(), backend);
        Self {
            emulator: emulator.expect("the host has the memory"),
            ram,
        }
    }

    pub fn state(bitness: u32, rip: u64) -> CpuState {
        let mut state = CpuState::zeroed();
        state.segments = [Segment::flat(0x2b, Segment::FLAT_DATA); 6];
        state.segments[seg::CS] = Segment::flat(
            0x33,
            if bitness == 64 {
                Segment::FLAT_CODE_64
            } else {
                Segment::FLAT_CODE_32
            },
        );
        state.cr0 = cr0::PE | cr0::MP | cr0::NE | cr0::PG;
        state.cr3 = TABLES[0];
        state.cr4 = cr4::PAE | cr4::OSFXSR | cr4::OSXMMEXCPT | cr4::OSXSAVE;
        state.xcr0 = xcr0::ALL;
        state.efer = efer::LME | efer::LMA;
        state.rip = rip;
        state.rflags = 2;
        state.fpu.control = 0x37f;
        state.fpu.mxcsr = 0x1f80;
        state
    }
}
