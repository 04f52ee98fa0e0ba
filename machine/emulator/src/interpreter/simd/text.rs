//! SSE4.2's string comparisons.

use iced_x86::Mnemonic as M;
use reprise_pc::cpu::bits::{gpr, rflags};

use super::lanes::{blend, lane};
use super::registers::{Operands, set_register};
use crate::interpreter::operands::sign_extend;
use crate::interpreter::{Handler, Step};
use crate::trap::Outcome;

pub(super) fn handler(mnemonic: M) -> Option<Handler> {
    Some(match mnemonic {
        M::Pcmpistri => |s| index(s, Length::Terminated),
        M::Pcmpestri => |s| index(s, Length::InRegisters(4)),
        M::Pcmpestri64 => |s| index(s, Length::InRegisters(8)),
        M::Pcmpistrm => |s| mask(s, Length::Terminated),
        M::Pcmpestrm => |s| mask(s, Length::InRegisters(4)),
        M::Pcmpestrm64 => |s| mask(s, Length::InRegisters(8)),
        _ => return None,
    })
}

#[derive(Clone, Copy)]
enum Length {
    Terminated,
    /// In this many bytes of RAX and of RDX.
    InRegisters(usize),
}

/// The instruction's immediate.
#[derive(Clone, Copy)]
struct Control(u8);

impl Control {
    const WORDS: u8 = 1 << 0;
    const SIGNED: u8 = 1 << 1;
    const NEGATED: u8 = 1 << 4;
    const ONLY_WITHIN_TEXT: u8 = 1 << 5;
    /// The last match rather than the first, or a mask of lanes rather than of bits.
    const OTHER_OUTPUT: u8 = 1 << 6;

    fn has(self, bit: u8) -> bool {
        self.0 & bit != 0
    }

    fn lanes(self) -> usize {
        if self.has(Self::WORDS) { 8 } else { 16 }
    }

    fn characters(self, vector: u128) -> [i32; 16] {
        std::array::from_fn(|i| match (self.has(Self::WORDS), self.has(Self::SIGNED)) {
            (false, false) => lane::<u8>(vector, i).into(),
            (false, true) => lane::<i8>(vector, i).into(),
            (true, _) if i >= 8 => 0,
            (true, false) => lane::<u16>(vector, i).into(),
            (true, true) => lane::<i16>(vector, i).into(),
        })
    }

    fn matches_at(self, pattern: &[i32], text: &[i32], at: usize) -> bool {
        let character = text.get(at);
        let hit = match self.0 >> 2 & 3 {
            // Equal any, ranges, equal each and equal ordered.
            0 => character.is_some_and(|c| pattern.contains(c)),
            1 => character
                .is_some_and(|c| pattern.chunks_exact(2).any(|r| (r[0]..=r[1]).contains(c))),
            2 => character == pattern.get(at),
            _ => (at..self.lanes())
                .zip(pattern)
                .all(|(i, wanted)| text.get(i) == Some(wanted)),
        };
        hit != (self.has(Self::NEGATED)
            && (character.is_some() || !self.has(Self::ONLY_WITHIN_TEXT)))
    }
}

/// Sets the flags, and returns a bit for each position that matches.
fn compare(step: &mut Step, length: Length) -> Outcome<(Control, u32)> {
    let [operands, _] = Operands::read(step)?;
    let state = &mut step.core.state;
    let control = Control(operands.immediate);
    let lanes = control.lanes();
    let len = |characters: &[i32], register: usize| match length {
        Length::Terminated => characters.iter().position(|&c| c == 0).unwrap_or(lanes),
        Length::InRegisters(size) => {
            lanes.min(sign_extend(state.gpr[register], size).unsigned_abs() as usize)
        }
    };
    let a = control.characters(operands.a);
    let b = control.characters(operands.b);
    let pattern = &a[..len(&a, gpr::RAX)];
    let text = &b[..len(&b, gpr::RDX)];
    let hits: u32 = (0..lanes)
        .map(|at| u32::from(control.matches_at(pattern, text, at)) << at)
        .sum();

    let flags = [
        (rflags::CF, hits != 0),
        (rflags::OF, hits & 1 != 0),
        (rflags::SF, pattern.len() < lanes),
        (rflags::ZF, text.len() < lanes),
    ];
    state.set_flags(
        rflags::ARITHMETIC,
        flags.iter().map(|&(flag, set)| flag * u64::from(set)).sum(),
    );
    Ok((control, hits))
}

fn index(step: &mut Step, length: Length) -> Outcome {
    let (control, hits) = compare(step, length)?;
    step.core.state.gpr[gpr::RCX] = match hits {
        0 => control.lanes() as u64,
        _ if control.has(Control::OTHER_OUTPUT) => hits.ilog2().into(),
        _ => hits.trailing_zeros().into(),
    };
    Ok(())
}

fn mask(step: &mut Step, length: Length) -> Outcome {
    let (control, hits) = compare(step, length)?;
    let mask = match (
        control.has(Control::OTHER_OUTPUT),
        control.has(Control::WORDS),
    ) {
        (false, _) => hits.into(),
        (true, false) => blend::<u8>(0, u128::MAX, hits),
        (true, true) => blend::<u16>(0, u128::MAX, hits),
    };
    set_register(step, 0, [mask, 0]);
    Ok(())
}
