//! SSE and MMX, which also serve for each half of most of [AVX](super::avx).

use iced_x86::{Mnemonic, OpKind};
use reprise_replayer::vex;

use super::RuleBuilder;
use super::lane::{Lane, bits, lanes};
use super::op::*;
use crate::backward::How;

impl RuleBuilder<'_> {
    pub fn vector(&mut self) -> bool {
        match vex::is_vex(&self.insn) {
            true => self.avx(),
            false => self.sse(),
        }
    }

    /// It emits nothing unless it has a rule.
    pub fn sse(&mut self) -> bool {
        use Mnemonic::*;
        let mnemonic = vex::base_mnemonic(self.insn.code());
        let to = self.target(0);
        let from = self.source(1);
        let loads = self.insn.op0_kind() == OpKind::Register;
        let both_registers = loads && self.insn.op_kind(self.operand(1)) == OpKind::Register;
        let choice = usize::from(self.insn.immediate8());
        match mnemonic {
            Movaps | Movapd | Movups | Movupd | Movdqa | Movdqu | Lddqu | Movntps | Movntpd
            | Movntdq | Movntdqa | Movntq => self.assign(to, from),
            Movd => self.assign(to, from.low(4)),
            Movq | Movq2dq | Movdq2q => self.assign(to, from.low(8)),
            Movss if both_registers => self.replace(to.low(4), from),
            Movsd if both_registers => self.replace(to.low(8), from),
            Movlps | Movlpd if loads => self.replace(to.low(8), from),
            Movss | Movsd | Movlps | Movlpd => self.assign(to, from),
            Movhps | Movhpd if !loads => self.assign(to, from.above(8)),
            Movhps | Movhpd | Movlhps => self.replace(to.above(8), from),
            Movhlps => self.replace(to.low(8), from.above(8)),
            Pinsrb | Pinsrw | Pinsrd | Pinsrq => {
                let size = self.insn.memory_size().size();
                self.replace(to.element(size, choice % (to.size() / size)), from);
            }
            Pextrb | Pextrw | Pextrd | Pextrq | Extractps => {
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
            Pand | Andps | Andpd => self.bitwise(Some(0)),
            Por | Orps | Orpd => self.bitwise(Some(0xff)),
            Pandn | Andnps | Andnpd | Pxor | Xorps | Xorpd | Paddb | Psubb | Paddusb | Psubusb
            | Paddsb | Psubsb | Pminub | Pmaxub | Pminsb | Pmaxsb | Pavgb | Psignb => {
                _ = self.combine(from)
            }
            Paddw | Psubw => self.add_elements(2),
            Paddd | Psubd => self.add_elements(4),
            Paddq | Psubq => self.add_elements(8),
            Pmullw | Pmulhw | Pmulhuw | Pmulhrsw | Pmaddubsw | Paddsw | Paddusw | Psubsw
            | Psubusw | Pminsw | Pminuw | Pmaxsw | Pmaxuw | Pavgw | Psignw => {
                self.by_element(2, Op::Fill)
            }
            Pmulld | Pmaddwd | Pminsd | Pminud | Pmaxsd | Pmaxud | Psignd | Addps | Subps
            | Addsubps | Mulps | Divps | Minps | Maxps => self.by_element(4, Op::Fill),
            Pmuludq | Pmuldq | Psadbw | Addpd | Subpd | Addsubpd | Mulpd | Divpd | Minpd
            | Maxpd => self.by_element(8, Op::Fill),
            Pcmpeqb | Pcmpgtb => self.by_element(1, Op::Compare),
            Pcmpeqw | Pcmpgtw => self.by_element(2, Op::Compare),
            Pcmpeqd | Pcmpgtd => self.by_element(4, Op::Compare),
            Pcmpeqq | Pcmpgtq => self.by_element(8, Op::Compare),
            _ => match self.rearranged() {
                Some(row) => self.route(to, row),
                None => return false,
            },
        }
        true
    }

    /// Changes part of the first operand.
    fn replace(&mut self, part: Field, from: Field) {
        self.update();
        self.assign(part, from);
    }

    fn by_element(&mut self, size: usize, mix: fn(Field, Field) -> Op) {
        let to = self.combine(self.source(1));
        (0..to.size() / size)
            .map(|index| to.element(size, index))
            .for_each(|it| self.emit(mix(it, it)));
    }

    fn add_elements(&mut self, size: usize) {
        let terms = self.known(0).zip(self.known(1)).map(|(old, new)| old | new);
        let to = self.combine(self.source(1));
        for index in 0..to.size() / size {
            self.carry(
                to.element(size, index),
                terms.map(|terms| terms >> (8 * size * index)),
            );
        }
    }

    fn rearranged(&self) -> Option<Vec<Lane>> {
        use Mnemonic::*;
        let old = lanes(self.source(0));
        let new = lanes(self.source(1));
        let size = self.source(0).size();
        let choice = self.insn.immediate8();
        let counts = self.source(1) == CONSTANT;
        let half = self.half.map_or(0, |half| half.index);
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
        let blend = |width: usize| {
            let first = half * size / width;
            let row = |index| [&old, &new][usize::from(choice >> ((first + index) % 8) & 1)];
            let lanes = (0..size / width).flat_map(|index| element(row(index), width, index));
            lanes.collect()
        };
        let shift = |width: usize, bit: i64| {
            old.chunks(width)
                .flat_map(|it| bits(it, bit * i64::from(choice), width))
                .collect()
        };
        let zero_extend = |from: usize, to: usize| {
            let widened = |index| bits(&element(&new, from, index), 0, to);
            (0..size / to).flat_map(widened).collect()
        };
        let sign_extend = |from: usize, to: usize| {
            let widened = |index| self.sign_extended(self.source(1).element(from, index), to);
            (0..size / to).flat_map(widened).collect()
        };
        let narrow = |row: &[Lane], width: usize, how: How| {
            row.chunks(width)
                .map(|parts| Lane::mixed(how, parts))
                .collect()
        };
        Some(match vex::base_mnemonic(self.insn.code()) {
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
                element(&old, 8, (choice >> (2 * half) & 1).into()),
                element(&new, 8, (choice >> (2 * half + 1) & 1).into()),
            ]
            .concat(),
            Pblendw => blend(2),
            Blendps | Vpblendd => blend(4),
            Blendpd => blend(8),
            Palignr => bits(&[&new[..], &old].concat(), 8 * i64::from(choice), size),
            Psrldq => shift(16, 8),
            Pslldq => shift(16, -8),
            Psrlw if counts => shift(2, 1),
            Psrld if counts => shift(4, 1),
            Psrlq if counts => shift(8, 1),
            Psllw if counts => shift(2, -1),
            Pslld if counts => shift(4, -1),
            Psllq if counts => shift(8, -1),
            Packuswb | Packsswb => narrow(&[&old[..], &new].concat(), 2, How::Adjusted),
            Pmovzxbw => zero_extend(1, 2),
            Pmovzxbd => zero_extend(1, 4),
            Pmovzxwd => zero_extend(2, 4),
            Pmovzxdq => zero_extend(4, 8),
            Pmovsxbw => sign_extend(1, 2),
            Pmovsxbd => sign_extend(1, 4),
            Pmovmskb => narrow(&new, 8, How::Computed),
            // Either operand may be the data: the first is shuffled, or is a table for the second.
            Pshufb => {
                let pick = |(chooser, choice): (&Lane, u8)| match old
                    .get(usize::from(choice) & (size.wrapping_sub(1) | 0x80))
                {
                    Some(entry) => Lane::mixed(How::Adjusted, [entry, chooser]),
                    None => Lane::CONSTANT,
                };
                new.iter()
                    .zip(self.known(1)?.to_le_bytes())
                    .map(pick)
                    .collect()
            }
            _ => return None,
        })
    }
}
