//! What the comparison with the host cannot reach: other CPUs' rules, and the kernel's switches.

use reprise_pc::VirtAddr;
use reprise_pc::cpu::Fpu;
use reprise_pc::cpu::bits::{cr0, cr4, gpr};
use reprise_pc::profile::float::FloatRules;

use super::host::mxcsr;
use crate::interpreter::x87::tests::{FILLER, Guest, MAPPED, raises};
use crate::trap::Trap;

const MMX_PXOR: &[u8] = &[0x0f, 0xef, 0xc0];
const SSE_PXOR: &[u8] = &[0x66, 0x0f, 0xef, 0xc0];
const DIVPS: &[u8] = &[0x0f, 0x5e, 0xc0];
const RCPSS: &[u8] = &[0xf3, 0x0f, 0x53, 0xc0];
const LDMXCSR: &[u8] = &[0x0f, 0xae, 0x10];
const FXSAVE: &[u8] = &[0x0f, 0xae, 0x00];
const SFENCE: &[u8] = &[0x0f, 0xae, 0xf8];

#[test]
fn control_registers_take_the_units_away() {
    let outcomes = |cr0, cr4| {
        [MMX_PXOR, SSE_PXOR, SFENCE].map(|instruction| {
            let mut guest = Guest::new(FloatRules::default());
            guest.state.cr0 ^= cr0;
            guest.state.cr4 ^= cr4;
            guest.run(&[instruction])
        })
    };
    let undefined = raises(Trap::InvalidOpcode);
    let switched = raises(Trap::NoFpu);
    assert_eq!(outcomes(cr0::TS, 0), [switched, switched, Ok(())]);
    assert_eq!(
        outcomes(cr0::TS | cr0::EM, 0),
        [undefined, undefined, Ok(())]
    );
    assert_eq!(outcomes(0, cr4::OSFXSR), [Ok(()), undefined, Ok(())]);
}

#[test]
fn an_exception_that_the_kernel_does_not_expect_is_an_invalid_opcode() {
    let mut guest = Guest::new(FloatRules::default());
    guest.state.fpu.mxcsr = 0;
    assert_eq!(guest.run(&[DIVPS]), raises(Trap::Simd));
    guest.state.cr4 &= !cr4::OSXMMEXCPT;
    assert_eq!(guest.run(&[DIVPS]), raises(Trap::InvalidOpcode));
}

#[test]
fn the_misaligned_mode_is_reserved_or_outside_the_model() {
    let outcomes = FloatRules::MXCSR_MASKS.map(|mxcsr_mask| {
        let mut guest = Guest::new(FloatRules {
            mxcsr_mask,
            ..FloatRules::default()
        });
        guest.set_data(mxcsr::MISALIGNED);
        guest.run(&[LDMXCSR])
    });
    assert_eq!(
        outcomes,
        [raises(Trap::Protection(0)), raises(Trap::OutsideModel)]
    );
}

#[test]
fn estimates_come_from_the_profile() {
    let mut guest = Guest::new(FloatRules::default());
    guest.state.fpu.xmm[0] = 3f32.to_bits().into();
    guest.run(&[RCPSS]).unwrap();
    assert_eq!(guest.state.fpu.xmm[0], (1f32 / 3.0).to_bits().into());
}

#[test]
fn fxsave_touches_its_unused_end_if_the_profile_does() {
    let outcomes = [0, 511].map(|fxsave_first_touch| {
        let mut guest = Guest::new(FloatRules {
            fxsave_first_touch,
            ..FloatRules::default()
        });
        guest.state.gpr[gpr::RAX] = MAPPED - Fpu::LEGACY_SIZE as u64;
        guest.run(&[FXSAVE])
    });
    assert_eq!(
        outcomes,
        [
            Ok(()),
            raises(Trap::Page {
                address: VirtAddr(MAPPED + 95),
                error: 2
            })
        ]
    );
}

#[test]
fn fxsave_skips_gaps_if_the_profile_does() {
    let gaps = |fxsave_skips_gaps| {
        let mut guest = Guest::new(FloatRules {
            fxsave_skips_gaps,
            ..FloatRules::default()
        });
        guest.run(&[FXSAVE]).unwrap();
        let saved: Fpu = guest.data();
        [
            saved.last_opcode as u8,
            saved.st[7].to_le_bytes()[10],
            saved.st[7].to_le_bytes()[9],
        ]
    };
    assert_eq!(gaps(false), [0, 0, 0]);
    assert_eq!(gaps(true), [FILLER, FILLER, 0]);
}
