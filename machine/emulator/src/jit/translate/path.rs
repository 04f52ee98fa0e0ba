//! Choosing a block's instructions: the way through a page that the interpreter has usually gone.
//!
//! It starts at the entry point and decodes forwards. At a branch it follows the side that the
//! page's table has counted more often, and the other side becomes an exit. It stops at an indirect
//! transfer, at the end of the page, at a hook, and where it would repeat code that is translated
//! already.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind};
use reprise_pc::PAGE_SIZE;
use reprise_pc::profile::Profile;

use super::{MAX_INSTRUCTIONS, Source};
use crate::interpreter::decode::decode;
use crate::jit::HOT;
use crate::jit::pages::FIRST_CODE;
use crate::mmu::Mode;

const MAX_LENGTH: usize = 15;

/// A direct branch's target, from the start of the page.
pub(super) fn target(insn: &Instruction) -> Option<i32> {
    match insn.op0_kind() {
        OpKind::NearBranch64 => i32::try_from(insn.near_branch64() as i64).ok(),
        OpKind::NearBranch32 => Some(insn.near_branch32() as i32),
        _ => None,
    }
}

pub(super) fn is_direct_jump(insn: &Instruction) -> bool {
    use Code::*;
    matches!(
        insn.code(),
        Jmp_rel8_64 | Jmp_rel32_64 | Jmp_rel8_32 | Jmp_rel32_32
    )
}

impl Source<'_> {
    /// The block's instructions, whose IPs are offsets in the page. The last is invalid if it did
    /// not decode.
    pub(super) fn path(&self, profile: &Profile) -> Vec<Instruction> {
        let mut path = Vec::<Instruction>::new();
        let mut offset = self.offset;
        loop {
            let (insn, bytes) = self.decode(profile, offset);
            let new = |scope| !self.seen.contains(scope, offset, &bytes[..insn.len()]);
            if !path.is_empty() && self.variant.scope.is_some_and(new) {
                return path;
            }
            path.push(insn);
            offset = self.successor(&insn);
            let stops = match insn.flow_control() {
                FlowControl::Next => {
                    matches!(
                        insn.mnemonic(),
                        Mnemonic::Stac | Mnemonic::Clac | Mnemonic::Hlt
                    )
                }
                // A copy of what has a translation, or of a loop's body, would only take up room.
                _ if offset != insn.next_ip() as usize => {
                    self.table[offset] >= FIRST_CODE
                        || path.iter().any(|seen| seen.ip() as usize == offset)
                }
                flow => flow != FlowControl::ConditionalBranch,
            };
            let full = path.len() == MAX_INSTRUCTIONS || offset >= PAGE_SIZE;
            if stops || full || self.variant.hooks.contains(&offset) {
                return path;
            }
        }
    }

    fn decode(&self, profile: &Profile, offset: usize) -> (Instruction, [u8; MAX_LENGTH]) {
        let bitness = if self.variant.mode == Mode::UserCompat {
            32
        } else {
            64
        };
        let mut window = [0; MAX_LENGTH];
        let mut length = 0;
        for (slot, &byte) in window.iter_mut().zip(
            self.bytes[offset..]
                .iter()
                .chain(self.next_page.into_iter().flatten()),
        ) {
            *slot = byte;
            length += 1;
        }
        let insn =
            decode(profile, bitness, &window[..length], offset as u64).unwrap_or_else(|_| {
                let mut invalid = Instruction::default();
                invalid.set_next_ip(offset as u64);
                invalid
            });
        (insn, window)
    }

    /// How often control has come here by a branch, as far as that was counted.
    pub(super) fn weight(&self, offset: i32) -> Option<u32> {
        Some(HOT.min(*self.table.get(usize::try_from(offset).ok()?)?))
    }

    /// Where the main line goes on after an instruction. If that is not the next one, it is in this
    /// page.
    pub(super) fn successor(&self, insn: &Instruction) -> usize {
        let next = insn.next_ip() as usize;
        let is_usual = |target: &i32| match (self.weight(*target), self.weight(next as i32)) {
            (Some(_), Some(_)) if is_direct_jump(insn) => true,
            (Some(taken), Some(passed)) if insn.is_jcc_short_or_near() => {
                // A backward branch is a loop, and is usually taken.
                if *target < next as i32 {
                    taken >= passed
                } else {
                    taken > 2 * passed
                }
            }
            _ => false,
        };
        target(insn)
            .filter(is_usual)
            .map_or(next, |target| target as usize)
    }
}
