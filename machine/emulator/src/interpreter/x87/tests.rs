//! What the comparison with the host cannot reach: other CPUs' rules, and the kernel's switches.

use bytemuck::Zeroable;
use reprise_pc::cpu::bits::{cr0, cr4, efer, pte, rflags};
use reprise_pc::cpu::{CpuState, Fpu, Segment};
use reprise_pc::profile::Profile;
use reprise_pc::profile::float::{C1Rule, FloatRules, SavedPointers, Tracked};
use reprise_pc::{PhysAddr, Ram};

use crate::trap::Trap;
use crate::{Backend, Emulator, Fault};

pub const MAPPED: u64 = 2 << 20;
const CODE: u64 = 0x4000;
/// Where RAX points.
const DATA: u64 = 0x5000;
const SELECTOR: u16 = 0x10;
/// What the data holds at first.
pub const FILLER: u8 = 0xa5;

const FLD1: &[u8] = &[0xd9, 0xe8];
const FLDZ: &[u8] = &[0xd9, 0xee];
const FDIVP: &[u8] = &[0xde, 0xf9];
const FILD: &[u8] = &[0xdb, 0x00];
const FCOMI: &[u8] = &[0xdb, 0xf1];
const FWAIT: &[u8] = &[0x9b];
const FNCLEX: &[u8] = &[0xdb, 0xe2];
const FNSTENV: &[u8] = &[0xd9, 0x30];
const FXSAVE: &[u8] = &[0x0f, 0xae, 0x00];

/// A 64-bit kernel with its first [`MAPPED`] bytes mapped to themselves.
pub struct Guest {
    pub state: CpuState,
    pub ram: Ram,
    emulator: Emulator,
}

impl Guest {
    pub fn new(float: FloatRules) -> Self {
        let mut ram = Ram::new(4 << 20).unwrap();
        for (table, entry) in [(0x1000, 0x2000), (0x2000, 0x3000), (0x3000, pte::LARGE)] {
            ram.put(PhysAddr(table), entry | pte::PRESENT | pte::WRITABLE)
                .unwrap();
        }
        ram.write(PhysAddr(DATA), &[FILLER; 512]).unwrap();
        let state = CpuState {
            gpr: [DATA; 16],
            rip: CODE,
            segments: [Segment::flat(SELECTOR, Segment::FLAT_CODE_64); 6],
            cr0: cr0::PE | cr0::MP | cr0::NE | cr0::PG,
            cr3: 0x1000,
            cr4: cr4::PAE | cr4::OSFXSR | cr4::OSXMMEXCPT,
            efer: efer::LME | efer::LMA,
            fpu: Fpu::default(),
            ..CpuState::zeroed()
        };
        let emulator = Emulator::new(
            Profile {
                float,
                ..Profile::default()
            },
            Backend::Interpreter,
        )
        .unwrap();
        Self {
            state,
            ram,
            emulator,
        }
    }

    pub fn run(&mut self, instructions: &[&[u8]]) -> Result<(), Fault> {
        self.ram
            .write(PhysAddr(self.state.rip), &instructions.concat())
            .unwrap();
        self.emulator
            .execute(&mut self.ram, &mut self.state, instructions.len() as u64)
    }

    pub fn data<T: bytemuck::Pod>(&self) -> T {
        self.ram.get(PhysAddr(DATA)).unwrap()
    }

    pub fn set_data(&mut self, value: impl bytemuck::Pod) {
        self.ram.put(PhysAddr(DATA), value).unwrap();
    }
}

pub fn raises(trap: Trap) -> Result<(), Fault> {
    Err(Fault {
        vector: trap.exception().0,
    })
}

#[test]
fn cr0_takes_the_fpu_away() {
    let outcome = |toggled, instruction| {
        let mut guest = Guest::new(FloatRules::default());
        guest.state.cr0 ^= toggled;
        guest.run(&[instruction])
    };
    for instruction in [FLD1, FNCLEX, FNSTENV, FXSAVE] {
        assert_eq!(outcome(cr0::TS, instruction), raises(Trap::NoFpu));
        assert_eq!(outcome(cr0::EM, instruction), raises(Trap::NoFpu));
    }
    assert_eq!(outcome(cr0::TS, FWAIT), raises(Trap::NoFpu));
    assert_eq!(outcome(cr0::TS | cr0::MP, FWAIT), Ok(()));
    assert_eq!(outcome(cr0::EM, FWAIT), Ok(()));
}

/// No instruction can load such a state, but a snapshot can.
#[test]
fn an_inconsistent_error_summary_does_not_reach_the_host() {
    let mut guest = Guest::new(FloatRules::default());
    guest.state.fpu.control = 0;
    guest.state.fpu.status = 0x3f;
    assert_eq!(guest.run(&[FLD1]), raises(Trap::X87));
    guest.state.fpu.status = 0x8080;
    assert_eq!(guest.run(&[FLD1]), Ok(()));
}

#[test]
fn the_environment_follows_the_profile() {
    let environment = |rules| {
        let mut guest = Guest::new(rules);
        guest.run(&[FLD1, FILD, FNSTENV]).unwrap();
        let [_, _, _, pointers @ ..] = guest.data::<[u32; 7]>();
        pointers
    };
    let intel = FloatRules::default();
    assert_eq!(environment(intel.clone()), [0x4002, 0, 0, 0xffff_0000]);
    let amd = FloatRules {
        last_opcode: Tracked::Always,
        last_operand: Tracked::Always,
        keeps_selectors: true,
        ..intel
    };
    assert_eq!(
        environment(amd.clone()),
        [0x4002, 0x0300_0010, 0x5000, 0xffff_0010]
    );
    let qemu = FloatRules {
        last_opcode: Tracked::Never,
        fstenv_pads_with_ones: false,
        ..amd
    };
    assert_eq!(environment(qemu), [0x4002, 0x10, 0x5000, 0x10]);
}

#[test]
fn fxsave_shows_the_pointers_as_the_profile_says() {
    let saved = |saved_pointers, control| {
        let mut guest = Guest::new(FloatRules {
            saved_pointers,
            ..FloatRules::default()
        });
        guest.state.fpu.control = control;
        guest.run(&[FLD1, FLDZ, FDIVP, FXSAVE]).unwrap();
        guest.data::<Fpu>().last_instruction
    };
    let masked_and_pending = |rule| [saved(rule, 0x37f), saved(rule, 0x37b)];
    assert_eq!(masked_and_pending(SavedPointers::Always), [0x4004, 0x4004]);
    assert_eq!(
        masked_and_pending(SavedPointers::ZeroUnlessPending),
        [0, 0x4004]
    );
    assert_eq!(
        masked_and_pending(SavedPointers::SkippedUnlessPending),
        [u64::from_ne_bytes([FILLER; 8]), 0x4004]
    );
    assert_eq!(masked_and_pending(SavedPointers::Zero), [0, 0]);
}

#[test]
fn c1_follows_the_profile() {
    let survivors = |c1, instruction| {
        let mut guest = Guest::new(FloatRules {
            c1,
            ..FloatRules::default()
        });
        guest.run(&[FLD1, FLD1]).unwrap();
        guest.state.fpu.status |= 1 << 9;
        guest.state.rflags |= rflags::SF;
        guest.run(&[instruction]).unwrap();
        (
            guest.state.fpu.status & 1 << 9 != 0,
            guest.state.flag(rflags::SF),
        )
    };
    assert_eq!(survivors(C1Rule::ClearedByFcomi, FCOMI), (false, false));
    assert_eq!(survivors(C1Rule::KeptByFcomi, FCOMI), (true, false));
    assert_eq!(survivors(C1Rule::KeptByFcomi, FDIVP), (false, true));
    assert_eq!(survivors(C1Rule::IgnoresRounding, FCOMI), (true, true));
    assert_eq!(survivors(C1Rule::IgnoresRounding, FDIVP), (true, true));
}
