//! The oracle for system mode: the JIT against an interpreter whose TLB is emptied at every step.
//!
//! Steps read, write and call through aliases of a few frames, in every mode. Between them the page
//! tables change, with only the flushes that the architecture demands. So a stale translation or TLB
//! entry, or a write that goes unnoted, makes the two differ. `REPRISE_CASES` sets how many seeds run.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod memory;
mod routines;

use fastrand::Rng;
use memory::*;
use reprise_emulator::bench::UserBench;
use reprise_emulator::{Backend, Emulator, host};
use reprise_pc::cpu::bits::{cr0, cr4, efer, gpr, pte, rflags, seg};
use reprise_pc::cpu::{Cpu, CpuState, Segment};
use reprise_pc::{Frame, PhysAddr, Ram};
use routines::Routine;

const STEPS: usize = 4000;
const INVALID_OPCODE: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    User,
    Compat,
    Kernel,
    /// With AC set, which lifts SMAP.
    Open,
}

struct Side {
    emulator: Emulator,
    ram: Ram,
}

struct Trial {
    rng: Rng,
    reference: Side,
    jit: Side,
    paths: Vec<[Path; REGIONS.len()]>,
    space: usize,
    state: CpuState,
    /// How many accesses came to their end without a fault.
    completed: usize,
}

impl Trial {
    fn new(seed: u64) -> Self {
        let mut paths = Vec::new();
        let [reference, jit] = [Backend::Interpreter, Backend::Jit].map(|backend| {
            let mut builder = Builder::new();
            paths = (0..SPACES).map(|space| builder.space(space)).collect();
            let mut ram = builder.ram;
            ram.write(ROUTINES, &routines::assemble()).unwrap();
            let emulator = Emulator::new(host::measurement().profile.clone(), backend).unwrap();
            Side { emulator, ram }
        });
        let mut state = UserBench::state(64, 0);
        state.cr0 |= cr0::WP;
        state.cr3 = root(0);
        state.cr4 = cr4::PAE | cr4::PGE | cr4::SMEP | cr4::SMAP;
        state.efer |= efer::NXE;
        let mut trial = Self {
            rng: Rng::with_seed(seed),
            reference,
            jit,
            paths,
            space: 0,
            state,
            completed: 0,
        };
        for space in 0..SPACES as usize {
            for (region, base) in REGIONS.into_iter().enumerate() {
                for page in 0..PAGES {
                    trial.remap_page(space, region, base + page * PAGE);
                }
            }
        }
        trial
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Now and then it is not canonical.
    fn address(&mut self, mode: Mode, offsets: &[u64]) -> u64 {
        let reach = if mode == Mode::Compat {
            3
        } else {
            REGIONS.len()
        };
        let page = self.pick(&REGIONS[..reach]) + self.rng.u64(..PAGES) * PAGE;
        let stray = u64::from(self.rng.u8(..50) == 0) << 60;
        (page + self.pick(offsets)) ^ stray
    }

    fn put(&mut self, place: PhysAddr, entry: u64) {
        for side in [&mut self.reference, &mut self.jit] {
            side.ram.put(place, entry).unwrap();
        }
    }

    /// Most entries allow everything and need no marks.
    fn spoil(&mut self, entry: u64) -> u64 {
        const RESERVED: u64 = 1 << 51;
        let usual = entry | OPEN | pte::ACCESSED | pte::DIRTY;
        let changes = [
            pte::PRESENT,
            pte::WRITABLE,
            pte::USER,
            pte::USER,
            pte::ACCESSED,
            pte::DIRTY,
            pte::NO_EXECUTE,
            RESERVED,
        ];
        usual
            ^ changes
                .get(self.rng.usize(..3 * changes.len()))
                .unwrap_or(&0)
    }

    /// Says whether the routine came to its end without a fault.
    fn run(&mut self, mode: Mode, routine: Routine) -> bool {
        let state = &mut self.state;
        let (base, selector, code) = match mode {
            Mode::User => (USER_CODE, 0x33, Segment::FLAT_CODE_64),
            Mode::Compat => (USER_CODE, 0x23, Segment::FLAT_CODE_32),
            Mode::Kernel | Mode::Open => (KERNEL_CODE, 0x10, Segment::FLAT_CODE_64),
        };
        state.segments[seg::CS] = Segment::flat(selector, code);
        state.segments[seg::SS] = Segment::flat(selector + 8, Segment::FLAT_DATA);
        state.rflags = rflags::FIXED | if mode == Mode::Open { rflags::AC } else { 0 };
        state.rip = base + routine.offset();
        state.gpr[gpr::RSP] = base + 2 * PAGE;

        let start = *state;
        self.reference.emulator.set_state(&start).unwrap();
        let [expected, found] = [&mut self.reference, &mut self.jit].map(|side| {
            let mut state = start;
            (side.emulator.execute(&mut side.ram, &mut state, 100), state)
        });
        assert_eq!(
            found, expected,
            "{routine:?} in {mode:?} from {:x?}",
            start.gpr
        );
        self.state = found.1;
        found.0.is_err_and(|fault| fault.vector == INVALID_OPCODE)
    }

    fn control(&mut self, routine: Routine, value: u64) {
        self.state.gpr[gpr::RDX] = value;
        assert!(self.run(Mode::Kernel, routine), "{routine:?} faults");
    }

    fn access(&mut self) {
        use Routine::*;
        let mode = self.pick(&[Mode::User, Mode::Compat, Mode::Kernel, Mode::Open]);
        let routine = self.pick(&[
            Load,
            Load,
            Store,
            Update,
            Neighbours,
            Copy,
            Call,
            StoreAndCall,
        ]);
        let registers = [
            (gpr::RSI, self.address(mode, &WORDS)),
            (gpr::RDI, self.address(mode, &WORDS)),
            (gpr::RBX, self.address(mode, &FUNCTIONS)),
        ];
        // A page gets into the TLB only if it is used again.
        for _ in 0..self.pick(&[1, 1, 2, 12]) {
            for (register, value) in registers {
                self.state.gpr[register] = value;
            }
            self.state.gpr[gpr::RDX] = self.rng.u32(..).into();
            self.completed += usize::from(self.run(mode, routine));
        }
    }

    fn remap_page(&mut self, space: usize, region: usize, address: u64) {
        let is_shared = REGIONS[region] == SHARED;
        let global = if is_shared && self.rng.bool() {
            pte::GLOBAL
        } else {
            0
        };
        let frame = self.pick(&Vec::from_iter(frames()));
        let entry = self.spoil(frame | global);
        self.put(self.paths[space][region].leaf(address), entry);
        if is_shared || space == self.space {
            match global == 0 && !is_shared && self.rng.bool() {
                true => self.switch(space),
                false => self.control(Routine::FlushPage, address),
            }
        }
    }

    /// Puts a large page in the place of a page table, or the table back.
    fn remap_region(&mut self, space: usize, region: usize) {
        let Path {
            entries: [.., directory],
            table,
        } = self.paths[space][region];
        let was_large = self.reference.ram.get::<u64>(directory).unwrap() & pte::LARGE != 0;
        let target = self.pick(&[table, table, POOLS[0] | pte::LARGE, POOLS[1] | pte::LARGE]);
        let misaligned = u64::from(target != table && self.rng.u8(..10) == 0) << 14;
        let entry = self.spoil(target | misaligned);
        self.put(directory, entry);
        match REGIONS[region] {
            base if was_large => self.control(Routine::FlushPage, base + 9 * PAGE),
            SHARED => self.toggle_global_pages(),
            _ if space == self.space => self.switch(space),
            _ => {}
        }
    }

    /// Changes the rights in the top two levels, for a region that has those to itself.
    fn restrict(&mut self, space: usize) {
        let entries = self.paths[space][3].entries;
        let place = self.pick(&entries[..2]);
        let table = self.reference.ram.get::<u32>(place).unwrap() & !0xfff;
        let entry = self.spoil(table.into());
        self.put(place, entry);
        if space == self.space {
            self.switch(space);
        }
    }

    fn switch(&mut self, space: usize) {
        self.space = space;
        self.control(Routine::SetCr3, root(space as u64));
    }

    fn toggle_global_pages(&mut self) {
        for _ in 0..2 {
            self.control(Routine::SetCr4, self.state.cr4 ^ cr4::PGE);
        }
    }

    /// As a digest does, which begins a new epoch.
    fn compare_memory(&mut self) {
        let [expected, found] = [&mut self.reference, &mut self.jit].map(|side| {
            let mut dirty = side.ram.take_dirty();
            dirty.sort_by_key(|frame| frame.0);
            let page = |&frame: &Frame| *side.ram.page(frame);
            (Vec::from_iter(dirty.iter().map(page)), dirty)
        });
        assert_eq!(found.1, expected.1, "other frames are dirty");
        assert!(found.0 == expected.0, "memory differs");
    }

    fn step(&mut self) {
        // Most changes are to a few spaces, which so stay in the TLB.
        let spaces = self.pick(&[2, 2, 2, SPACES as usize]);
        let space = self.rng.usize(..spaces);
        let region = self.rng.usize(..REGIONS.len());
        let page = REGIONS[region] + self.rng.u64(..PAGES) * PAGE;
        match self.rng.u8(..100) {
            0..8 => self.remap_page(space, region, page),
            8..10 => self.remap_region(space, region),
            10 => self.restrict(space),
            11..15 => self.switch(space),
            15 => self.compare_memory(),
            _ => self.access(),
        }
    }
}

#[test]
fn the_jit_follows_every_change_of_mappings_and_code() {
    let seeds = std::env::var("REPRISE_CASES").map_or(20, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut trial = Trial::new(seed);
        (0..STEPS).for_each(|_| trial.step());
        trial.compare_memory();
        assert!(trial.completed > STEPS, "only {} ran", trial.completed);
    }
}
