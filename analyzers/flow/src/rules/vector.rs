//! SSE and MMX, and the saving of those registers and the x87's.

use std::mem::offset_of;

use iced_x86::{Mnemonic, OpKind};
use reprise_pc::cpu::Fpu;

use super::op::*;
use super::{Lane, RuleBuilder, bits, lanes, sign_extend};

impl RuleBuilder<'_> {
    pub fn vector(&mut self) -> bool {
        use Mnemonic::*;
        let mnemonic = self.insn.mnemonic();
        let to = self.target(0);
        let from = self.source(1);
        let loads = self.insn.op0_kind() == OpKind::Register;
        let both_registers = loads && self.insn.op1_kind() == OpKind::Register;
        let choice = usize::from(self.insn.immediate8());
        match mnemonic {
            Movaps | Movapd | Movups | Movupd | Movdqa | Movdqu | Lddqu | Movntps | Movntpd
            | Movntdq | Movntdqa | Movntq => self.assign(to, from),
            Movd => self.assign(to, from.low(4)),
            Movq | Movq2dq | Movdq2q => self.assign(to, from.low(8)),
            Movss if both_registers => self.assign(to.low(4), from),
            Movsd | Movlps | Movlpd if both_registers || mnemonic != Movsd => {
                self.assign(to.low(8), from)
            }
            Movss | Movsd => self.assign(to, from),
            Movhps | Movhpd if !loads => self.assign(to, from.above(8)),
            Movhps | Movhpd | Movlhps => self.assign(to.above(8), from),
            Movhlps => self.assign(to.low(8), from.above(8)),
            Pinsrb | Pinsrw | Pinsrd | Pinsrq => {
                let size = self.insn.memory_size().size();
                self.assign(to.element(size, choice % (to.size() / size)), from);
            }
            Pextrb | Pextrw | Pextrd | Pextrq => {
                let size = if mnemonic == Pextrw {
                    2
                } else {
                    self.insn.memory_size().size()
                };
                self.assign(to, from.element(size, choice % (from.size() / size)));
            }
            Pxor | Xorps | Xorpd | Psubb | Psubw | Psubd | Psubq | Pcmpeqb | Pcmpeqw | Pcmpeqd
                if self.same_operands() =>
            {
                self.emit(Op::Clear(to));
            }
            Pand | Andps | Andpd | Pandn | Andnps | Andnpd | Por | Orps | Orpd | Pxor | Xorps
            | Xorpd | Paddb | Psubb | Paddusb | Psubusb | Pminub | Pmaxub | Pavgb => {
                _ = self.combine(from)
            }
            Paddw | Psubw | Pmullw | Pmulhuw | Pmaddubsw => self.by_element(2, Op::Fill),
            Paddd | Psubd | Pmulld | Pmaddwd => self.by_element(4, Op::Fill),
            Paddq | Psubq | Pmuludq => self.by_element(8, Op::Fill),
            Pcmpeqb | Pcmpgtb => self.by_element(1, Op::Compare),
            Pcmpeqw | Pcmpgtw => self.by_element(2, Op::Compare),
            Pcmpeqd | Pcmpgtd => self.by_element(4, Op::Compare),
            _ => match self.rearranged() {
                Some(row) => self.route(to, row),
                None => return self.float_state(),
            },
        }
        true
    }

    fn by_element(&mut self, size: usize, mix: fn(Field, Field) -> Op) {
        let to = self.combine(self.source(1));
        (0..to.size() / size)
            .map(|index| to.element(size, index))
            .for_each(|it| self.emit(mix(it, it)));
    }

    fn rearranged(&self) -> Option<Vec<Lane>> {
        use Mnemonic::*;
        let old = lanes(self.source(0));
        let new = lanes(self.source(1));
        let size = self.source(0).size();
        let choice = self.insn.immediate8();
        let counts = self.insn.op1_kind() == OpKind::Immediate8;
        let element =
            |row: &[Lane], size: usize, index: usize| bits(row, (8 * size * index) as i64, size);
        let interleave = |width: usize, half: usize| {
            let pair = |index| [&old, &new].map(|row| element(row, width, index)).concat();
            (half * size / width / 2..)
                .take(size / width / 2)
                .flat_map(pair)
                .collect()
        };
        let shuffle = |rows: [&[Lane]; 2], width: usize| -> Vec<Lane> {
            (0..4)
                .flat_map(|index| {
                    element(
                        rows[index / 2],
                        width,
                        usize::from(choice) >> (2 * index) & 3,
                    )
                })
                .collect()
        };
        let shift = |width: usize, bit: i64| {
            old.chunks(width)
                .flat_map(|it| bits(it, bit * i64::from(choice), width))
                .collect()
        };
        let widen = |from: usize, to: usize, extend: fn(Vec<Lane>, usize) -> Vec<Lane>| {
            (0..size / to)
                .flat_map(|index| extend(element(&new, from, index), to))
                .collect()
        };
        let zero_extend = |row: Vec<Lane>, size| bits(&row, 0, size);
        Some(match self.insn.mnemonic() {
            Movddup => [0, 0].map(|index| element(&new, 8, index)).concat(),
            Punpcklbw => interleave(1, 0),
            Punpcklwd => interleave(2, 0),
            Punpckldq | Unpcklps => interleave(4, 0),
            Punpcklqdq | Unpcklpd => interleave(8, 0),
            Punpckhbw => interleave(1, 1),
            Punpckhwd => interleave(2, 1),
            Punpckhdq | Unpckhps => interleave(4, 1),
            Punpckhqdq | Unpckhpd => interleave(8, 1),
            Pshufd => shuffle([&new, &new], 4),
            Shufps => shuffle([&old, &new], 4),
            Pshufw => shuffle([&new, &new], 2),
            Pshuflw => [shuffle([&new, &new], 2), element(&new, 8, 1)].concat(),
            Pshufhw => [element(&new, 8, 0), shuffle([&new[8..], &new[8..]], 2)].concat(),
            Shufpd => [
                element(&old, 8, (choice & 1).into()),
                element(&new, 8, (choice >> 1 & 1).into()),
            ]
            .concat(),
            Palignr => bits(&[&new[..], &old].concat(), 8 * i64::from(choice), size),
            Psrldq => shift(16, 8),
            Pslldq => shift(16, -8),
            Psrlw if counts => shift(2, 1),
            Psrld if counts => shift(4, 1),
            Psrlq if counts => shift(8, 1),
            Psllw if counts => shift(2, -1),
            Pslld if counts => shift(4, -1),
            Psllq if counts => shift(8, -1),
            Packuswb | Packsswb => [&old[..], &new]
                .concat()
                .chunks(2)
                .map(<[Lane]>::concat)
                .collect(),
            Pmovzxbw => widen(1, 2, zero_extend),
            Pmovzxbd => widen(1, 4, zero_extend),
            Pmovsxbw => widen(1, 2, sign_extend),
            Pmovsxbd => widen(1, 4, sign_extend),
            Pmovmskb => new.chunks(8).map(<[Lane]>::concat).collect(),
            _ => return None,
        })
    }

    fn float_state(&mut self) -> bool {
        use Mnemonic::*;
        let registers = FLOATS.part(
            0,
            FLOATS.size() + VECTORS.size() * self.bitness as usize / 64,
        );
        let parts = |image: Field| {
            [
                image.part(offset_of!(Fpu, st), registers.size()),
                image.part(offset_of!(Fpu, status), 2),
            ]
        };
        match self.insn.mnemonic() {
            Fxsave | Fxsave64 => {
                let [saved, status] = parts(STORED);
                self.emit(Op::Copy(saved, registers));
                self.emit(Op::Fill(status, CONDITIONS));
            }
            Fxrstor | Fxrstor64 => {
                let [saved, status] = parts(LOADED);
                self.emit(Op::Copy(registers, saved));
                self.emit(Op::Fill(CONDITIONS, status));
            }
            Frstor => {
                self.emit(Op::Fill(FLOATS, self.loaded()));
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
}
