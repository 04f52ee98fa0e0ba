//! The host's FPU is the oracle for accuracy. A fixed hash guards the results that traces rely on.

use fastrand::Rng;
use reprise_pc::cpu::Fpu;
use reprise_pc::profile::float::{FloatRules, Transcendentals};

use super::status::{C0, C1, C2, C3};
use crate::interpreter::x87::tests::Guest;

/// Each instruction's second byte, and the powers of two below which its ST(0) is valid.
const INSTRUCTIONS: [(u8, i32); 8] = [
    (0xf0, 0),
    (0xf1, 16000),
    (0xf2, 63),
    (0xf3, 16000),
    (0xf9, -2),
    (0xfb, 63),
    (0xfe, 63),
    (0xff, 63),
];

fn operand(rng: &mut Rng, limit: i32) -> u128 {
    let power = match rng.u8(..4) {
        0 => rng.i32(-16000..limit),
        1 => rng.i32(-70..limit.min(63)),
        _ => rng.i32(-4..limit.min(4)),
    };
    let (biased, significand) = match rng.u8(..16) {
        0 => (0, 0),
        1 => (power + 16383, 1 << 63),
        _ => (power + 16383, rng.u64(..) | 1 << 63),
    };
    u128::from(rng.bool()) << 79 | (biased as u128) << 64 | u128::from(significand)
}

/// Calls `look` with the instruction and the states before and after, for both ways to compute.
fn each_case(mut look: impl FnMut(u8, &Fpu, [Fpu; 2])) {
    let mut guests =
        [Transcendentals::Portable, Transcendentals::Native(0)].map(|transcendentals| {
            Guest::new(FloatRules {
                transcendentals,
                ..FloatRules::default()
            })
        });
    let mut rng = Rng::with_seed(1);
    let entry = guests[0].state.rip;
    for (opcode, limit) in INSTRUCTIONS.into_iter().cycle().take(40_000) {
        let mut start = Fpu {
            status: 6 << 11,
            tags: 0xc0,
            ..Fpu::default()
        };
        start.control |= rng.u16(..4) << 10;
        start.st[0] = operand(&mut rng, limit);
        start.st[1] = operand(&mut rng, 100);
        let ends = guests.each_mut().map(|guest| {
            guest.state.rip = entry;
            guest.state.fpu = start;
            guest.run(&[&[0xd9, opcode]]).unwrap();
            guest.state.fpu
        });
        look(opcode, &start, ends);
    }
}

/// Numbers the values of one sign in order.
fn rank(register: u128) -> u128 {
    register >> 64 << 63 | register & u128::from(u64::MAX >> 1)
}

#[test]
fn results_are_within_one_unit_of_the_hosts() {
    each_case(|opcode, start, [ours, hosts]| {
        let case = || format!("{opcode:x} of {:x?}: {ours:x?}, {hosts:x?}", &start.st[..2]);
        let distances = (0..8).map(|i| rank(ours.st[i]).abs_diff(rank(hosts.st[i])));
        assert!(distances.max() <= Some(1), "{}", case());
        // CPUs differ in whether the few exact results count as inexact.
        let compared = !(C0 | C1 | C2 | C3 | super::status::INEXACT);
        assert_eq!(
            ours.status & compared,
            hosts.status & compared,
            "{}",
            case()
        );
        assert_eq!(ours.tags, hosts.tags, "{}", case());
    });
}

#[test]
fn results_never_change() {
    let mut hash = 0u128;
    each_case(|_, _, [ours, _]| {
        for word in [ours.st[0], ours.st[1], ours.status.into()] {
            hash = (hash ^ word)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(61);
        }
    });
    assert_eq!(hash, 0x9cca_5a16_a92e_5b8e_ca87_0748_747f_2f05);
}
