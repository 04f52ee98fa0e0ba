//! Moving the kernel to a random address, which is otherwise the job of a bzImage's decompressor.
//!
//! The unpacked ELF image is followed by lists of the places that hold an address. Each list starts
//! with a zero: 64-bit places, 32-bit ones that move the other way (until Linux 6.14), and 32-bit
//! ones. Moving the kernel adds a random distance, the *slide*, to the value at each place.
//! Only virtual addresses move. In physical memory the kernel stays where it was linked.

use crate::kernel::Section;
use crate::{IMAGE_MAP, Kernel};

/// The kernel is mapped with large pages, so the slide is a multiple of their size.
const STEP: u64 = 2 << 20;
/// The moved kernel must end within this many bytes of [`IMAGE_MAP`].
const SPAN: u64 = 1 << 30;
/// These two limits are far above any real kernel's needs. They bound the work for a crafted one.
const MAX_TABLE: usize = 32 << 20;
const MAX_SEGMENTS: usize = 32;
/// The low bits of the entropy give the clock's first value, and the rest choose the slide. This
/// many bits of nanoseconds are 18 minutes, which leaves the clock centuries to run.
const CLOCK_BITS: u32 = 40;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KaslrError {
    #[error("it has no relocation table (a bzImage built with CONFIG_RANDOMIZE_BASE has)")]
    NoTable,
    #[error("its relocation table is malformed")]
    Malformed,
}

/// The random choices for one boot.
#[derive(Clone, Copy, Default)]
pub(crate) struct Placement {
    /// What was added to the kernel's virtual addresses.
    pub slide: u64,
    /// Where the clock starts. With no RDRAND, the kernel places its memory regions by RDTSC.
    pub clock: u64,
}

impl Kernel {
    /// Moves a kernel that is not yet shimmed, or leaves it untouched and says why it cannot.
    pub fn randomize(&mut self, entropy: [u8; 8]) -> Result<(), KaslrError> {
        let entropy = u64::from_le_bytes(entropy);
        let slots = SPAN.saturating_sub(self.physical_end()) / STEP + 1;
        let slide = (entropy >> CLOCK_BITS) % slots * STEP;
        for (at, width, amount) in self.relocations(slide)? {
            let place = &mut self.elf[at..at + width];
            let mut value = [0; 8];
            value[..width].copy_from_slice(place);
            place.copy_from_slice(
                &u64::from_le_bytes(value).wrapping_add(amount).to_le_bytes()[..width],
            );
        }
        for section in &mut self.sections {
            section.address += slide;
        }
        self.placement = Some(Placement {
            slide,
            clock: entropy % (1 << CLOCK_BITS),
        });
        Ok(())
    }

    /// Each place's offset in the file, its width, and what to add to it.
    fn relocations(&self, slide: u64) -> Result<Vec<(usize, usize, u64)>, KaslrError> {
        // The table starts with a zero, so the first piece is empty. A fifth means too many lists.
        let lists: Vec<_> = self
            .trailer()
            .as_chunks()
            .0
            .splitn(5, |&word| word == [0; 4])
            .collect();
        let (wide, inverse, narrow) = match lists[..] {
            [[]] => return Err(KaslrError::NoTable),
            [[], wide, inverse, narrow] => (wide, inverse, narrow),
            [[], wide, narrow] => (wide, &[][..], narrow),
            _ => return Err(KaslrError::Malformed),
        };
        let overflows = |section: &Section| section.addresses().end.checked_add(slide).is_none();
        if self.trailer().len() > MAX_TABLE || self.sections.iter().any(overflows) {
            return Err(KaslrError::Malformed);
        }
        let mut places = Vec::new();
        for (list, width, amount) in [
            (wide, 8, slide),
            (inverse, 4, slide.wrapping_neg()),
            (narrow, 4, slide),
        ] {
            for &word in list {
                // Each word is the low half of a virtual address, which is sign-extended.
                let physical = (i64::from(i32::from_le_bytes(word)) as u64).wrapping_sub(IMAGE_MAP);
                places.push((
                    self.offset_of(physical, width)
                        .ok_or(KaslrError::Malformed)?,
                    width,
                    amount,
                ));
            }
        }
        Ok(places)
    }

    /// The offset in the file of `width` bytes at a physical address, if one segment has them all.
    fn offset_of(&self, physical: u64, width: usize) -> Option<usize> {
        self.segments.iter().take(MAX_SEGMENTS).find_map(|segment| {
            let offset = physical.checked_sub(segment.physical)? as usize;
            (offset <= segment.file.len().checked_sub(width)?).then(|| segment.file.start + offset)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::Segment;

    const BASE: u32 = 0x8100_0000;
    const THIRD_SLOT: [u8; 8] = (3u64 << CLOCK_BITS).to_le_bytes();

    /// Four words of kernel, and then `table`.
    fn moved(table: &[u32]) -> (Result<(), KaslrError>, Vec<u32>) {
        let words = [BASE, u32::MAX, 0x7000_0000, BASE + 5]
            .into_iter()
            .chain(table.iter().copied());
        let mut kernel = Kernel {
            elf: words.flat_map(u32::to_le_bytes).collect(),
            elf_size: 16,
            entry: 0,
            segments: vec![Segment {
                physical: 16 << 20,
                file: 0..16,
                memory_size: 16,
            }],
            sections: Vec::new(),
            placement: None,
        };
        let outcome = kernel.randomize(THIRD_SLOT);
        (
            outcome,
            kernel.elf[..16]
                .as_chunks()
                .0
                .iter()
                .map(|&word| u32::from_le_bytes(word))
                .collect(),
        )
    }

    #[test]
    fn each_list_moves_its_places() {
        assert_eq!(
            moved(&[0, BASE, 0, BASE + 8, 0, BASE + 12]),
            (
                Ok(()),
                vec![0x8160_0000, u32::MAX, 0x6fa0_0000, 0x8160_0005]
            )
        );
        assert_eq!(
            moved(&[0, BASE, 0, BASE + 12]).1,
            [0x8160_0000, u32::MAX, 0x7000_0000, 0x8160_0005]
        );
    }

    #[test]
    fn a_bad_table_leaves_the_kernel_alone() {
        let (outcome, untouched) = moved(&[]);
        assert_eq!(outcome, Err(KaslrError::NoTable));
        for table in [
            &[0, BASE, 0, 0, BASE + 13][..],
            &[0, BASE, 0, 0, 5],
            &[BASE, 0, 0],
            &[0; 9],
        ] {
            assert_eq!(
                moved(table),
                (Err(KaslrError::Malformed), untouched.clone())
            );
        }
    }
}
