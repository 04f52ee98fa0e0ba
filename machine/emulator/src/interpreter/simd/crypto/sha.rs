//! Rounds and message schedules of SHA-1 and SHA-256, with the names of FIPS 180-4.
//!
//! SHA-1's message runs from the top lane down, and SHA-256's from the bottom lane up.

use bytemuck::cast;

use crate::interpreter::simd::lanes::{build, lane, with_lane};

pub(super) fn sha1_rounds(state: u128, message: u128, stage: usize) -> u128 {
    let [mut d, mut c, mut b, mut a]: [u32; 4] = cast(state);
    // The first word of the message already includes E.
    let mut e = 0;
    for w in cast::<_, [u32; 4]>(message).into_iter().rev() {
        let (f, k) = match stage {
            0 => (choose(b, c, d), 0x5a82_7999),
            1 => (b ^ c ^ d, 0x6ed9_eba1),
            2 => (majority(b, c, d), 0x8f1b_bcdc),
            _ => (b ^ c ^ d, 0xca62_c1d6),
        };
        (a, b, c, d, e) = (
            sum([a.rotate_left(5), f, e, k, w]),
            a,
            b.rotate_left(30),
            c,
            d,
        );
    }
    cast([d, c, b, a])
}

pub(super) fn sha1_next_e(state: u128, message: u128) -> u128 {
    with_lane(
        message,
        3,
        lane::<u32>(state, 3)
            .rotate_left(30)
            .wrapping_add(lane(message, 3)),
    )
}

pub(super) fn sha1_begin_schedule(earlier: u128, later: u128) -> u128 {
    earlier ^ (earlier << 64 | later >> 64)
}

pub(super) fn sha1_end_schedule(partial: u128, latest: u128) -> u128 {
    let [w19, w18, w17, w16] =
        cast::<_, [u32; 4]>(partial ^ latest << 32).map(|w| w.rotate_left(1));
    cast([w19 ^ w16.rotate_left(1), w18, w17, w16])
}

pub(super) fn sha256_rounds(cdgh: u128, abef: u128, message: u128) -> u128 {
    let [mut h, mut g, mut d, mut c]: [u32; 4] = cast(cdgh);
    let [mut f, mut e, mut b, mut a]: [u32; 4] = cast(abef);
    for round in 0..2 {
        let sigma0 = a.rotate_right(2) ^ a.rotate_right(13) ^ a.rotate_right(22);
        let sigma1 = e.rotate_right(6) ^ e.rotate_right(11) ^ e.rotate_right(25);
        let t1 = sum([h, sigma1, choose(e, f, g), lane(message, round)]);
        (e, f, g, h) = (sum([d, t1]), e, f, g);
        (a, b, c, d) = (sum([t1, sigma0, majority(a, b, c)]), a, b, c);
    }
    cast([f, e, b, a])
}

pub(super) fn sha256_begin_schedule(earlier: u128, later: u128) -> u128 {
    let sigma0 = |w: u32| w.rotate_right(7) ^ w.rotate_right(18) ^ w >> 3;
    build(|i| {
        sum([
            lane(earlier, i),
            sigma0(lane(earlier >> 32 | later << 96, i)),
        ])
    })
}

pub(super) fn sha256_end_schedule(partial: u128, latest: u128) -> u128 {
    let next = |i, w: u32| {
        sum([
            lane(partial, i),
            w.rotate_right(17) ^ w.rotate_right(19) ^ w >> 10,
        ])
    };
    let w16 = next(0, lane(latest, 2));
    let w17 = next(1, lane(latest, 3));
    cast([w16, w17, next(2, w16), next(3, w17)])
}

fn choose(x: u32, y: u32, z: u32) -> u32 {
    x & y ^ !x & z
}

fn majority(x: u32, y: u32, z: u32) -> u32 {
    x & y ^ x & z ^ y & z
}

fn sum<const N: usize>(terms: [u32; N]) -> u32 {
    terms.into_iter().fold(0, u32::wrapping_add)
}
