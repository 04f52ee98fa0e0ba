//! Running a case in the emulator, in a guest that maps what the native run maps.

use bytemuck::Zeroable;
use reprise_emulator::{Backend, Emulator};
use reprise_pc::cpu::bits::{cr0, cr4, efer, pte, seg, xcr0};
use reprise_pc::cpu::{CpuState, Segment};
use reprise_pc::profile::Profile;
use reprise_pc::{PhysAddr, Ram};

use crate::machine::{
    Case, Context, DATA, DATA_SELECTOR, Ending, GS_BASE, Mode, PAGE, REGIONS, Rights,
};

/// Far more instructions than any case that ends can retire.
const ALLOWANCE: u64 = 100_000;
const TOP_TABLE: u64 = PAGE;

pub struct Emulated {
    pub emulator: Emulator,
    ram: Ram,
}

/// Each region's pages are contiguous in RAM, above the page tables.
fn physical(address: u64) -> PhysAddr {
    PhysAddr((1 << 20) + address % (2 << 20))
}

impl Emulated {
    pub fn new(profile: &Profile, backend: Backend) -> Self {
        let mut ram = Ram::new(4 << 20).unwrap();
        let mut free = TOP_TABLE;
        for (range, rights) in REGIONS {
            let rights = match rights {
                Rights::Read => pte::NO_EXECUTE,
                Rights::Write => pte::NO_EXECUTE | pte::WRITABLE,
                Rights::Execute => 0,
            };
            for page in range.step_by(PAGE as usize) {
                let slot = |table: u64, shift: u32| {
                    PhysAddr((table & pte::ADDRESS) + (page >> shift & 511) * 8)
                };
                let table = [39, 30, 21].into_iter().fold(TOP_TABLE, |table, shift| {
                    if ram.get::<u64>(slot(table, shift)).unwrap() == 0 {
                        free += PAGE;
                        ram.put(
                            slot(table, shift),
                            free | pte::PRESENT | pte::USER | pte::WRITABLE,
                        )
                        .unwrap();
                    }
                    ram.get(slot(table, shift)).unwrap()
                });
                ram.put(
                    slot(table, 12),
                    physical(page).0 | pte::PRESENT | pte::USER | rights,
                )
                .unwrap();
            }
        }
        Self {
            emulator: Emulator::new(profile.clone(), backend).unwrap(),
            ram,
        }
    }

    /// `None` if the case does not end.
    pub fn run(&mut self, case: &Case) -> Option<Ending> {
        // Writing code that is there already would throw its translation away.
        case.load(|address, bytes| {
            if self.ram.slice(physical(address), bytes.len()).unwrap() != bytes {
                self.ram.write(physical(address), bytes).unwrap();
            }
        });
        let mut state = user_state(case);
        let fault = self
            .emulator
            .execute(&mut self.ram, &mut state, ALLOWANCE)
            .err()?;
        let CpuState {
            gpr,
            rip,
            rflags,
            fpu,
            ..
        } = state;
        let data = self
            .ram
            .slice(physical(DATA.start), case.data.len())
            .unwrap();
        Some(Ending::new(
            fault.vector,
            Context {
                gpr,
                rip,
                rflags,
                fpu,
            },
            data,
        ))
    }
}

fn user_state(case: &Case) -> CpuState {
    let code = if case.mode == Mode::Long {
        Segment::FLAT_CODE_64
    } else {
        Segment::FLAT_CODE_32
    };
    let mut segments = [Segment::flat(DATA_SELECTOR, Segment::FLAT_DATA); 6];
    segments[seg::CS] = Segment::flat(case.mode.code_selector(), code);
    segments[seg::FS] = Segment::default();
    segments[seg::GS] = Segment {
        base: GS_BASE,
        ..Segment::default()
    };
    let Context {
        gpr,
        rip,
        rflags,
        fpu,
    } = case.start;
    CpuState {
        gpr,
        rip,
        rflags,
        fpu,
        segments,
        cr0: cr0::PE | cr0::MP | cr0::ET | cr0::NE | cr0::WP | cr0::AM | cr0::PG,
        cr3: TOP_TABLE,
        cr4: cr4::PAE
            | cr4::OSFXSR
            | cr4::OSXMMEXCPT
            | cr4::FSGSBASE
            | cr4::SMEP
            | cr4::SMAP
            | cr4::OSXSAVE,
        xcr0: xcr0::ALL,
        efer: efer::SCE | efer::LME | efer::LMA | efer::NXE,
        ..CpuState::zeroed()
    }
}
