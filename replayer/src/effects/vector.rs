//! SSE and MMX moves and shuffles, and the saving of those registers and the x87's.

use std::mem::offset_of;

use iced_x86::{Mnemonic, OpKind};
use reprise_pc::cpu::Fpu;

use super::lane::{self, Lane, Value};
use super::operands::copies;
use super::place::float_number;
use super::{Byte, How, Model, Place, Touch};

/// Element `index` of those that are `size` bytes wide.
fn element(value: &[Lane], size: usize, index: usize) -> Value {
    lane::bits(value, (8 * size * index) as i64, size)
}

impl Model<'_> {
    pub fn vector(&mut self) -> bool {
        use Mnemonic::*;
        let old = || self.get(0);
        let new = || self.get(1);
        let mnemonic = self.insn.mnemonic();
        let both_registers = [self.insn.op0_kind(), self.insn.op1_kind()] == [OpKind::Register; 2];
        let loads = self.insn.op0_kind() == OpKind::Register;
        let value = match mnemonic {
            Movaps | Movapd | Movups | Movupd | Movdqa | Movdqu | Lddqu | Movntps | Movntpd
            | Movntdq | Movntdqa | Movntq => new(),
            Movd => element(&new(), 4, 0),
            Movq | Movq2dq | Movdq2q => element(&new(), 8, 0),
            Movss if both_registers => self.insert(element(&new(), 4, 0), 0),
            Movsd if both_registers => self.insert(element(&new(), 8, 0), 0),
            Movlps | Movlpd if loads => self.insert(new(), 0),
            Movss | Movsd | Movlps | Movlpd => new(),
            Movhps | Movhpd if !loads => element(&new(), 8, 1),
            Movhps | Movhpd | Movlhps => self.insert(element(&new(), 8, 0), 1),
            Movhlps => self.insert(element(&new(), 8, 1), 0),
            Movddup => [0, 0].map(|index| element(&new(), 8, index)).concat(),
            Pinsrb => self.insert(element(&new(), 1, 0), self.count(2)),
            Pinsrw => self.insert(element(&new(), 2, 0), self.count(2)),
            Pinsrd | Pinsrq => self.insert(new(), self.count(2)),
            Pextrb => self.extract(1),
            Pextrw => self.extract(2),
            Pextrd | Extractps => self.extract(4),
            Pextrq => self.extract(8),
            Punpcklbw => self.interleave(1, 0),
            Punpcklwd => self.interleave(2, 0),
            Punpckldq | Unpcklps => self.interleave(4, 0),
            Punpcklqdq | Unpcklpd => self.interleave(8, 0),
            Punpckhbw => self.interleave(1, 1),
            Punpckhwd => self.interleave(2, 1),
            Punpckhdq | Unpckhps => self.interleave(4, 1),
            Punpckhqdq | Unpckhpd => self.interleave(8, 1),
            Pshufd => self.shuffle([&new(), &new()], 4),
            Shufps => self.shuffle([&old(), &new()], 4),
            Pshufw => self.shuffle([&new(), &new()], 2),
            Pshuflw => [self.shuffle([&new(), &new()], 2), element(&new(), 8, 1)].concat(),
            Pshufhw => [
                element(&new(), 8, 0),
                self.shuffle([&element(&new(), 8, 1)[..]; 2], 2),
            ]
            .concat(),
            Shufpd => [
                element(&old(), 8, self.count(2) & 1),
                element(&new(), 8, self.count(2) >> 1 & 1),
            ]
            .concat(),
            Pshufb => self.permute(),
            Palignr => lane::bits(&[new(), old()].concat(), 8 * self.count(2) as i64, 16),
            Psrldq => lane::bits(&old(), 8 * self.count(1) as i64, 16),
            Pslldq => lane::bits(&old(), -8 * self.count(1) as i64, 16),
            Psrlw | Psrld | Psrlq | Psllw | Pslld | Psllq
                if self.insn.op1_kind() == OpKind::Immediate8 =>
            {
                let size = match mnemonic {
                    Psrlw | Psllw => 2,
                    Psrld | Pslld => 4,
                    _ => 8,
                };
                let first = self.count(1) as i64
                    * if matches!(mnemonic, Psrlw | Psrld | Psrlq) {
                        1
                    } else {
                        -1
                    };
                old()
                    .chunks(size)
                    .flat_map(|element| lane::bits(element, first, size))
                    .collect()
            }
            Pxor | Xorps | Xorpd | Psubb | Pcmpeqb | Pcmpeqd if self.same_operands() => {
                Value::new()
            }
            Pand | Andps | Andpd => lane::bitwise(&old(), &new(), Some(0)),
            Por | Orps | Orpd => lane::bitwise(&old(), &new(), Some(0xff)),
            Pxor | Xorps | Xorpd | Pandn | Paddb | Psubb | Pcmpeqb | Pcmpgtb => {
                lane::bitwise(&old(), &new(), None)
            }
            Paddw | Paddd | Paddq => lane::sum(&[old(), new()], &self.bytes(Touch::Write, 0)),
            Packuswb | Packsswb => [old(), new()]
                .concat()
                .chunks(2)
                .map(|word| Lane::mixed(How::Adjusted, word))
                .collect(),
            _ => return self.float_state(),
        };
        self.set(0, value);
        true
    }

    fn insert(&self, part: Value, index: usize) -> Value {
        let mut whole = self.get(0);
        let start = (index * part.len()).checked_rem(whole.len()).unwrap_or(0);
        whole
            .iter_mut()
            .skip(start)
            .zip(part)
            .for_each(|(old, new)| *old = new);
        whole
    }

    fn extract(&self, size: usize) -> Value {
        let whole = self.get(1);
        element(
            &whole,
            size,
            self.count(2).checked_rem(whole.len() / size).unwrap_or(0),
        )
    }

    /// The low or the high `half` of each operand.
    fn interleave(&self, size: usize, half: usize) -> Value {
        let operands = [self.get(0), self.get(1)];
        let count = operands[0].len() / size / 2;
        let pair = |index| {
            operands
                .iter()
                .flat_map(move |operand| element(operand, size, half * count + index))
        };
        (0..count).flat_map(pair).collect()
    }

    /// Two elements from each source, as the immediate says.
    fn shuffle(&self, sources: [&[Lane]; 2], size: usize) -> Value {
        (0..4)
            .flat_map(|index| element(sources[index / 2], size, self.count(2) >> (2 * index) & 3))
            .collect()
    }

    /// Either operand may be the data: the first is shuffled, or is a table for the second.
    fn permute(&self) -> Value {
        let table = self.get(0);
        let pick = |chooser: &Lane| match table
            .get(usize::from(chooser.value) & (table.len().wrapping_sub(1) | 0x80))
        {
            Some(entry) => Lane::mixed(How::Adjusted, [entry, chooser]),
            None => Lane::ZERO,
        };
        self.get(1).iter().map(pick).collect()
    }

    fn float_state(&mut self) -> bool {
        use Mnemonic::*;
        match self.insn.mnemonic() {
            Fxsave | Fxsave64 => {
                let stored = self.memory(Touch::Write);
                let mut image = vec![Lane::ZERO; size_of::<Fpu>()];
                self.image(Touch::Read)
                    .for_each(|(offset, byte)| image[offset] = Lane::copy(byte));
                self.write(stored, image);
            }
            Fxrstor | Fxrstor64 => {
                let image = self.loaded();
                let present = self
                    .image(Touch::Write)
                    .filter_map(|(offset, byte)| Some((byte, image.get(offset)?.clone())));
                let (targets, value): (_, Value) = present.unzip();
                self.write(targets, value);
            }
            Frstor => {
                let all = (0..8).flat_map(|index| {
                    self.float(Touch::Write, float_number(self.of.fpu[1], index))
                });
                let image = self.loaded();
                self.write(
                    all.collect(),
                    image[image.len().saturating_sub(80)..].to_vec(),
                );
            }
            Fxch => {
                let [one, other] = [0, 1].map(|operand| copies(self.bytes(Touch::Read, operand)));
                self.set(0, other);
                self.set(1, one);
            }
            _ => return false,
        }
        true
    }

    /// The registers' bytes, with their offsets in FXSAVE's image.
    fn image(&self, touch: Touch) -> impl Iterator<Item = (usize, Byte)> {
        let fpu = self.of.fpu[touch as usize];
        let floats = (0..8).map(move |index| self.float(touch, float_number(fpu, index)));
        let vectors = (0..16)
            .map(move |number| self.held(touch, (0..16).map(|byte| Place::Vector(number, byte))));
        let offsets = (offset_of!(Fpu, st)..).step_by(16);
        offsets
            .zip(floats.chain(vectors))
            .flat_map(|(offset, bytes)| (offset..).zip(bytes))
    }
}
