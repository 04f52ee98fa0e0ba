//! Saving and loading the x87's and the vector registers, and moving the x87's about.

use std::mem::offset_of;

use iced_x86::Mnemonic;
use reprise_pc::cpu::bits::xcr0;
use reprise_pc::cpu::{Fpu, xsave};

use super::RuleBuilder;
use super::lane::lanes;
use super::op::*;
use crate::row::WIDTH;

/// Every part of an area begins at a multiple of this, so a word lies within one row.
const WORD: usize = 8;

/// The slots of the word at this offset in an [`Fpu`]. The first has the x87's condition codes.
fn slots_at(offset: usize) -> Option<Field> {
    const ST: usize = offset_of!(Fpu, st);
    const XMM: usize = offset_of!(Fpu, xmm);
    const UPPER: usize = offset_of!(Fpu, upper);
    let in_half = |half: usize, offset: usize| {
        let register = VECTORS.element(VECTOR, offset / WIDTH);
        register.part(WIDTH * half + offset % WIDTH, WORD)
    };
    match offset {
        0 => Some(CONDITIONS),
        1..ST => None,
        ST..XMM => Some(FLOATS.part(offset - ST, WORD)),
        XMM..UPPER => Some(in_half(0, offset - XMM)),
        UPPER.. => Some(in_half(1, offset - UPPER)),
    }
}

fn status_in(word: Field) -> Field {
    word.part(offset_of!(Fpu, status), 2)
}

impl RuleBuilder<'_> {
    pub fn saved_state(&mut self) -> bool {
        use Mnemonic::*;
        let legacy = [xcr0::X87 | xcr0::SSE; 2];
        match self.insn.mnemonic() {
            Fxsave | Fxsave64 => self.save(legacy),
            Xsave | Xsave64 => self.save(self.selection.components()),
            Fxrstor | Fxrstor64 => self.restore(legacy, LOADED),
            Xrstor | Xrstor64 => {
                let [requested, present] = self.selection.components();
                for (slots, _) in self.words([requested, !present], LOADED) {
                    self.emit(Op::Clear(slots));
                }
                self.restore([requested, present], LOADED.above(xsave::HEADER_READ));
            }
            Frstor => {
                let saved = self.loaded().above(self.load.saturating_sub(8 * 10));
                for (index, float) in FLOATS.rows().enumerate() {
                    self.route(float, lanes(saved.element(10, index)));
                }
                self.emit(Op::Compare(CONDITIONS, self.loaded()));
            }
            Fxch => {
                let one = self.source(0);
                let other = self.source(1);
                self.assign(SPARE.low(one.size()), one);
                self.assign(one, other);
                self.assign(other, SPARE);
            }
            _ => return false,
        }
        true
    }

    /// For each word that is moved and can have labels, its slots and its place in `moved`.
    fn words(&self, [requested, present]: [u64; 2], moved: Field) -> Vec<(Field, Field)> {
        let parts = xsave::parts(requested, present, self.bitness);
        let offsets = parts.flat_map(|part| part.in_fpu.step_by(WORD));
        let pair = |(index, offset)| Some((slots_at(offset)?, moved.element(WORD, index)));
        offsets.enumerate().filter_map(pair).collect()
    }

    fn save(&mut self, components: [u64; 2]) {
        for (slots, word) in self.words(components, STORED) {
            self.emit(match slots {
                CONDITIONS => Op::Fill(status_in(word), slots),
                _ => Op::Copy(word, slots),
            });
        }
    }

    fn restore(&mut self, components: [u64; 2], loaded: Field) {
        for (slots, word) in self.words(components, loaded) {
            self.emit(match slots {
                CONDITIONS => Op::Fill(slots, status_in(word)),
                _ => Op::Copy(slots, word),
            });
        }
    }
}
