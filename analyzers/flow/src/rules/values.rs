//! The bytes that one step had in each slot, before and after.

use iced_x86::ConditionCode;
use reprise_pc::cpu::bits::rflags::{CF, OF, PF, SF, ZF};

use super::op::*;
use crate::backward::{Byte, Place, Touch, Transition, float_number};
use crate::row::WIDTH;

pub struct Values<'a> {
    pub of: &'a Transition<'a>,
    /// All that the step loaded and stored, in order.
    pub loaded: Vec<Byte>,
    pub stored: Vec<Byte>,
    /// MMX names the x87's registers by their fixed numbers, wherever the stack's top was.
    is_mmx: bool,
}

impl<'a> Values<'a> {
    pub fn new(of: &'a Transition<'a>) -> Self {
        let memory = |is_write| {
            let accesses = of.step.accesses.iter();
            let accesses = accesses.filter(|access| access.is_write() == is_write);
            let bytes = accesses.flat_map(|access| {
                (0..).zip(&access.data).map(|(offset, &value)| Byte {
                    place: Place::Memory(access.physical + offset),
                    address: access.address.map(|address| address + offset),
                    value,
                })
            });
            bytes.collect()
        };
        let insn = of.instruction();
        Self {
            of,
            loaded: memory(false),
            stored: memory(true),
            is_mmx: insn.op0_register().is_mm() || insn.op1_register().is_mm(),
        }
    }

    /// A slot's byte: before the step if it is read, and after it if it is written. The flags have
    /// none, and nor have the slots that last only as long as one instruction.
    pub fn byte(&self, touch: Touch, slot: usize) -> Option<Byte> {
        let (registers, fpu) = match touch {
            Touch::Read => (&self.of.step.before, self.of.fpu[0]),
            Touch::Write => (&self.of.after, self.of.fpu[1]),
        };
        let number_in = |field: Field| Some((field.offset_of(slot)? / WIDTH) as u8);
        let byte = (slot % WIDTH) as u8;
        let place = if let Some(number) = number_in(GENERAL) {
            Place::General(number, byte)
        } else if let Some(offset) = VECTORS.offset_of(slot) {
            Place::Vector((offset / VECTOR) as u8, (offset % VECTOR) as u8)
        } else if let Some(index) = number_in(FLOATS) {
            match self.is_mmx {
                true => Place::Float(index, byte),
                false => Place::Float(float_number(fpu, index.into()), byte),
            }
        } else if PC.offset_of(slot).is_some() {
            Place::Pc(byte)
        } else {
            return match touch {
                Touch::Read => self.loaded.get(LOADED.offset_of(slot)?).copied(),
                Touch::Write => self.stored.get(STORED.offset_of(slot)?).copied(),
            };
        };
        Some(Byte {
            place,
            address: None,
            value: place.held(registers, fpu)?,
        })
    }

    /// The value of a field's first 16 bytes.
    pub fn number(&self, touch: Touch, field: Field) -> u128 {
        let value = |slot| self.byte(touch, slot).map_or(0, |byte| byte.value);
        let bytes = field.low(WIDTH).slots().rev().map(value);
        bytes.fold(0, |number, byte| number << 8 | u128::from(byte))
    }

    /// Whether the step left ZF set.
    pub fn found_zero(&self) -> bool {
        self.of.after.rflags & ZF != 0
    }

    /// Whether a condition held as the step began.
    pub fn holds(&self, condition: ConditionCode) -> bool {
        use ConditionCode::*;
        let flags = self.of.step.before.rflags;
        let [carry, overflow, parity, sign, zero] =
            [CF, OF, PF, SF, ZF].map(|flag| flags & flag != 0);
        let less = sign != overflow;
        let negated = matches!(condition, no | ae | ne | a | ns | np | ge | g);
        negated
            != match condition {
                o | no => overflow,
                b | ae => carry,
                e | ne => zero,
                be | a => carry || zero,
                s | ns => sign,
                p | np => parity,
                l | ge => less,
                le | g => less || zero,
                None => true,
            }
    }
}
