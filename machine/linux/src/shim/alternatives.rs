//! Keeping undefined flags out of memory where the kernel saves its interrupt state.
//!
//! Each inline `save_fl` is six bytes, which the kernel replaces at boot with `pushf; pop rax`.
//! Pointing its entry at `cmp eax, eax; pushf; pop rax` defines the arithmetic flags first.

use super::Patch;
use crate::Kernel;

const SAVE_FLAGS: &[u8] = &[0x9c, 0x58];
const NEW_LENGTH: u8 = 4;

/// An entry has the site's and the replacement's offsets first, and their lengths last. It is 12
/// bytes long until Linux 6.2, and 14 after. With any other layout the CPU profile has to do.
pub(super) fn define_saved_flags(kernel: &Kernel, replacement: u64) -> Vec<Patch> {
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
        if room >= NEW_LENGTH && kernel.at(new).get(..length.into()) == Some(SAVE_FLAGS) {
            patches.push((
                at + 4,
                (replacement.wrapping_sub(at + 4) as u32)
                    .to_le_bytes()
                    .into(),
            ));
            patches.push((at + size as u64 - 1, vec![NEW_LENGTH]));
        }
    }
    patches
}
