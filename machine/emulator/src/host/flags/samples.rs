//! The inputs of the probes: the same on every run, so that a host always measures the same.

use reprise_pc::cpu::bits::rflags::ARITHMETIC;

use super::native::Registers;

/// The counts at which some CPU changes its ways, for some width.
const COUNTS: [u64; 13] = [1, 2, 16, 3, 8, 9, 17, 16, 7, 18, 27, 31, 45];

/// Endless samples whose operands are `size` bytes wide.
pub(super) fn samples(size: usize) -> impl Iterator<Item = Registers> {
    let mask = u64::MAX >> (64 - 8 * size);
    let mut state = size as u64;
    // A linear congruential generator, with its good high bits folded into its poor low ones.
    let mut random = move || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        state ^ state >> 32
    };
    COUNTS.into_iter().cycle().map(move |c| {
        let choice = random();
        let mut operand = |choice: u64| match choice % 8 {
            0 => 0,
            1 => mask,
            2 => random() & mask & 0xf8,
            3 => 1,
            _ => random() & mask,
        };
        let a = operand(choice >> 40);
        let b = operand(choice >> 48);
        Registers {
            a,
            b,
            c,
            d: [0, 0, 1, mask][(choice >> 62) as usize],
            flags: choice & ARITHMETIC,
        }
    })
}
