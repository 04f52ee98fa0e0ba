//! Giving the kernel's alternatives longer replacements.
//!
//! At boot the kernel copies a few bytes over each site in its table of alternatives. A site often
//! has more room than those take, so an entry can be pointed at longer code in the shim.

use super::Patch;
use crate::Kernel;

/// Code in the shim that is to be copied where the kernel would copy the `original` bytes.
pub(super) struct Replacement {
    pub original: &'static [u8],
    pub address: u64,
    pub length: u8,
}

/// An entry has the site's and the replacement's offsets first, and their lengths last. It is 12
/// bytes long until Linux 6.2, and 14 after. Any other layout is left alone.
pub(super) fn redirect(kernel: &Kernel, wanted: &[Replacement]) -> Vec<Patch> {
    let Some(table) = kernel.section(".altinstructions") else {
        return Vec::new();
    };
    let replacements = kernel
        .section(".altinstr_replacement")
        .map_or(0..0, |section| section.addresses());
    let bytes = &kernel.elf[table.file.clone()];
    let entries = |size| {
        table
            .addresses()
            .step_by(size)
            .zip(bytes.chunks_exact(size))
            .map(|(at, entry)| {
                let offset = i32::from_le_bytes([entry[4], entry[5], entry[6], entry[7]]);
                (at, (at + 4).wrapping_add_signed(offset.into()), entry)
            })
    };
    let fits = |&size: &usize| {
        entries(size).all(|(_, new, _)| (replacements.start..=replacements.end).contains(&new))
    };
    let Some(size) = [12, 14].into_iter().find(fits) else {
        return Vec::new();
    };

    let mut patches = Vec::new();
    for (at, new, entry) in entries(size) {
        let room = entry[size - 2];
        let length = entry[size - 1];
        let original = kernel.at(new).get(..length.into());
        let suits = |it: &&Replacement| room >= it.length && original == Some(it.original);
        if let Some(replacement) = wanted.iter().find(suits) {
            let distance = replacement.address.wrapping_sub(at + 4) as u32;
            patches.push((at + 4, distance.to_le_bytes().into()));
            patches.push((at + size as u64 - 1, vec![replacement.length]));
        }
    }
    patches
}
