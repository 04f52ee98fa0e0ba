//! Which registers an instruction may write, without running it.

use iced_x86::InstructionInfoFactory;
use reprise_pc::cpu::bits::gpr::RSP;
use reprise_replayer::hooks::trail::Encoding;
use rustc_hash::FxHashMap;

use super::Place;
use crate::rules::RuleBuilder;
use crate::rules::op::{FLOATS, GENERAL, VECTOR, VECTORS};

const INSTRUCTIONS_CACHED: usize = 1 << 17;

/// The bit of each register's field, and one for RIP.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct RegisterSet(u64);

impl RegisterSet {
    pub const PC: Self = Self(1 << 63);
    /// What an interrupt writes.
    pub const DELIVERY: Self = Self(Self::PC.0 | 1 << RSP);

    pub fn of(places: impl Iterator<Item = Place>) -> Self {
        let bit = |place| match place {
            Place::General(number, _) => GENERAL.element(16, number.into()).bit(),
            Place::Vector(number, byte) => {
                let register = VECTORS.element(VECTOR, number.into());
                register.above(byte.into()).bit()
            }
            // A rule names them by their place in the stack, which varies.
            Place::Float(..) => FLOATS.rows().map(|float| float.bit()).sum(),
            Place::Pc(_) => Self::PC.0,
            Place::Memory(_) => 0,
        };
        Self(places.map(bit).fold(0, |set, bit| set | bit))
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// Remembers what the rules have said, by bitness and code.
#[derive(Default)]
pub(super) struct Writes(FxHashMap<(u32, u128), RegisterSet>);

impl Writes {
    pub fn of(&mut self, code: &[u8], bitness: u32) -> RegisterSet {
        if self.0.len() == INSTRUCTIONS_CACHED {
            self.0.clear();
        }
        let key = code
            .iter()
            .fold(1, |key, &byte| key << 8 | u128::from(byte));
        *self.0.entry((bitness, key)).or_insert_with(|| {
            let mut factory = InstructionInfoFactory::new();
            let rule = RuleBuilder::describe(&Encoding::new(code, bitness), &mut factory, None);
            RegisterSet(rule.written() | RegisterSet::PC.0)
        })
    }
}
