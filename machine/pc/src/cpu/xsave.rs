//! The layout of XSAVE's area in its standard form, for the components that the machine has.

use std::mem::offset_of;
use std::ops::Range;

use super::Fpu;
use super::bits::xcr0;

/// The offset of the header, whose first word has a bit for each component that the area holds.
pub const HEADER: usize = 512;
/// The bytes of the header that XRSTOR reads.
pub const HEADER_READ: usize = 24;
/// The offset of the upper halves of the YMM registers.
pub const UPPER: usize = 576;
pub const SIZE: usize = UPPER + size_of::<[u128; 16]>();

/// Some bytes of an [`Fpu`] that lie together in the area too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub in_area: usize,
    pub in_fpu: Range<usize>,
}

/// How many vector registers code of this width has.
pub const fn vector_count(bitness: u32) -> usize {
    if bitness == 64 { 16 } else { 8 }
}

/// What is moved, in order, when the `requested` components are saved or loaded. Those that are not
/// `present` are skipped, but MXCSR moves whenever SSE or AVX is requested.
pub fn parts(requested: u64, present: u64, bitness: u32) -> impl Iterator<Item = Part> {
    let moved = requested & present;
    let [mxcsr, st] = [offset_of!(Fpu, mxcsr), offset_of!(Fpu, st)];
    let [xmm, upper] = [offset_of!(Fpu, xmm), offset_of!(Fpu, upper)];
    let vectors = size_of::<u128>() * vector_count(bitness);
    let all = [
        (moved & xcr0::X87, 0, 0..mxcsr),
        (requested & (xcr0::SSE | xcr0::AVX), mxcsr, mxcsr..st),
        (moved & xcr0::X87, st, st..xmm),
        (moved & xcr0::SSE, xmm, xmm..xmm + vectors),
        (moved & xcr0::AVX, UPPER, upper..upper + vectors),
    ];
    all.into_iter()
        .filter(|&(wanted, ..)| wanted != 0)
        .map(|(_, in_area, in_fpu)| Part { in_area, in_fpu })
}

/// Takes all components from an area that holds them.
pub fn read(area: &[u8]) -> Fpu {
    let mut fpu = Fpu::default();
    for Part { in_area, in_fpu } in parts(xcr0::ALL, xcr0::ALL, 64) {
        let bytes = &area[in_area..][..in_fpu.len()];
        bytemuck::bytes_of_mut(&mut fpu)[in_fpu].copy_from_slice(bytes);
    }
    fpu
}

/// Puts these components into an area, and marks them in its header.
pub fn write(area: &mut [u8], fpu: &Fpu, components: u64) {
    for Part { in_area, in_fpu } in parts(components, components, 64) {
        area[in_area..][..in_fpu.len()].copy_from_slice(&bytemuck::bytes_of(fpu)[in_fpu]);
    }
    area[HEADER] |= components as u8;
}
