//! Digests of the machine's state, kept current at the cost of what changed.
//!
//! Each frame adds `H(frame, contents) - H(frame, original contents)` to the digest of memory, so
//! an untouched page adds nothing and is never read. `H` is XXH3 under a secret that is drawn for
//! each recording, so a guest cannot aim for a collision.

use std::collections::HashMap;

use reprise_schema::MemoryDigest;
use twox_hash::XxHash3_64;

use crate::cpu::bits::{rflags, seg, xcr0};
use crate::cpu::{CpuState, Fpu};
use crate::{Frame, PAGE_SIZE, PageSet, Ram, clock};

/// Computes the digests of one run, and tracks the frames that they have found changed.
pub(crate) struct Digester {
    secret: [u8; 192],
    /// For each frame that was ever written, its hash at the last look.
    hashes: HashMap<Frame, u64>,
    /// A pack lacks the snapshot that this is relative to, and so says where it starts.
    pub memory: MemoryDigest,
    /// The frames that were found changed since this was last emptied.
    pub changed: PageSet,
    /// Likewise those that were found written, changed or not.
    pub dirtied: PageSet,
    pub pages_hashed: u64,
}

impl Digester {
    pub fn new(key: &[u8; 32]) -> Self {
        let mut secret = [0; 192];
        blake3::Hasher::new_keyed(key)
            .finalize_xof()
            .fill(&mut secret);

        Self {
            secret,
            hashes: Default::default(),
            memory: MemoryDigest::default(),
            changed: PageSet::new(),
            dirtied: PageSet::new(),
            pages_hashed: 0,
        }
    }

    pub fn hash(&self, bytes: &[u8]) -> u64 {
        XxHash3_64::oneshot_with_secret(&self.secret, bytes).expect("the secret is long enough")
    }

    pub fn words(&self, words: &[u64]) -> u64 {
        self.hash(bytemuck::cast_slice(words))
    }

    fn page(&self, frame: Frame, page: &[u8; PAGE_SIZE]) -> u64 {
        let contents = if frame == clock::ALARM.frame() {
            let mut page = *page;
            page[clock::ALARM.offset()..][..8].fill(0);
            self.hash(&page)
        } else {
            self.hash(page)
        };
        self.words(&[frame.0 as u64, contents])
    }

    pub fn memory(&mut self, ram: &mut Ram) -> MemoryDigest {
        for frame in ram.take_dirty() {
            let now = self.page(frame, ram.page(frame));
            let last = self.hashes.insert(frame, now);
            let change = now
                .wrapping_sub(last.unwrap_or_else(|| self.page(frame, ram.original_page(frame))));
            self.dirtied.insert(frame.0 as u32);
            if change != 0 {
                self.changed.insert(frame.0 as u32);
                ram.busy.insert(frame.0 as u32);
            }
            self.memory.sum = self.memory.sum.wrapping_add(change);
            self.memory.weighted = self
                .memory
                .weighted
                .wrapping_add(change.wrapping_mul(frame.0 as u64));
            self.pages_hashed += 1;
        }
        self.memory
    }

    /// Every frame that was written before the last digest.
    pub fn written(&self) -> impl Iterator<Item = Frame> {
        self.hashes.keys().copied()
    }

    /// Leaves out the pointers to the last instruction, which do not survive the host's XSAVE on
    /// every CPU. They are covered when the guest stores them.
    pub fn float(&self, fpu: &Fpu) -> u64 {
        let kept = Fpu {
            tags: fpu.tags & 0xff,
            last_opcode: 0,
            last_instruction: 0,
            last_operand: 0,
            mxcsr_mask: 0,
            st: fpu.st.map(|register| register & u128::MAX >> 48),
            ..*fpu
        };
        // AVX's state counts only once it is used, so the digests of machine 1 hold.
        match fpu.upper == [0; 16] {
            true => self.hash(kept.legacy_bytes()),
            false => self.words(kept.words()),
        }
    }

    /// Leaves out the segments' hidden attributes, which each vendor's VMCS or VMCB keeps its own
    /// way.
    pub fn system(&self, state: &CpuState) -> u64 {
        let CpuState {
            segments,
            tr,
            ldt,
            gdt,
            idt,
            ..
        } = state;
        let selectors = segments
            .iter()
            .chain([tr, ldt])
            .map(|segment| u64::from(segment.selector));
        let mut words = vec![
            state.rflags & !(rflags::ARITHMETIC | rflags::RF),
            segments[seg::FS].base,
            segments[seg::GS].base,
            state.kernel_gs_base,
            gdt.base,
            idt.base,
            state.cr0,
            state.cr2,
            state.cr3,
            state.cr4,
            state.efer,
            state.star,
            state.lstar,
            state.cstar,
            state.sfmask,
            state.sysenter_eip,
        ];
        words.extend(selectors);
        words.extend((state.xcr0 > xcr0::X87).then_some(state.xcr0));
        self.words(&words)
    }
}

/// If two digests differ because of one page alone, that page.
pub fn differing_frame(ram: &Ram, one: MemoryDigest, other: MemoryDigest) -> Option<Frame> {
    let sum = one.sum.wrapping_sub(other.sum);
    let weighted = one.weighted.wrapping_sub(other.weighted);
    let frames = ram.ranges().last()?.end / PAGE_SIZE as u64;
    (0..frames)
        .find(|&frame| sum != 0 && sum.wrapping_mul(frame) == weighted)
        .map(|frame| Frame(frame as usize))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::PhysAddr;

    fn digest_after(writes: &[(u64, u8)], look_between: bool) -> (Ram, MemoryDigest) {
        let mut ram = Ram::new(4 << 20).unwrap();
        let mut digester = Digester::new(&[7; 32]);
        for &(address, byte) in writes {
            ram.put(PhysAddr(address), byte).unwrap();
            if look_between {
                digester.memory(&mut ram);
            }
        }
        let digest = digester.memory(&mut ram);
        (ram, digest)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn depends_on_contents_alone(
            writes in prop::collection::vec((0..0x8000u64, any::<u8>()), 0..40),
        ) {
            prop_assert_eq!(digest_after(&writes, true).1, digest_after(&writes, false).1);
            let zeros = writes.iter().map(|&(at, _)| (at, 0));
            let undone: Vec<_> = writes.iter().copied().chain(zeros).collect();
            prop_assert_eq!(digest_after(&undone, true).1, MemoryDigest::default());
        }

        #[test]
        fn names_a_single_differing_page(stray in 0x10_0000..0x40_0000u64) {
            let (ram, one) = digest_after(&[(5, 1)], false);
            let (_, other) = digest_after(&[(5, 1), (stray, 1)], false);
            prop_assert_eq!(differing_frame(&ram, one, other), Some(PhysAddr(stray).frame()));
        }
    }

    #[test]
    fn ignores_the_alarm_but_not_the_clock() {
        assert_eq!(
            digest_after(&[(clock::ALARM.0, 1)], false).1,
            MemoryDigest::default()
        );
        assert_ne!(
            digest_after(&[(clock::BASE.0, 1)], false).1,
            MemoryDigest::default()
        );
    }
}
