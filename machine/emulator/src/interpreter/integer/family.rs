//! Which part of the CPU profile an instruction depends on.

use iced_x86::{Instruction, Mnemonic};
use reprise_pc::profile::flags::Family;

use super::shift::masked_count;
use crate::interpreter::operands::operand_size;

/// `None` if every CPU gives the same flags and results.
pub(crate) fn family(insn: &Instruction) -> Option<Family> {
    use Mnemonic::*;
    Some(match insn.mnemonic() {
        And | Or | Xor | Test => Family::Logic,
        Mul | Imul => Family::Multiply,
        Div | Idiv => Family::Divide,
        Shl | Sal | Shr | Sar => match constant_count(insn) {
            Some(1) => Family::ShiftOnce,
            Some(count) if count < bits(insn) => Family::Shift,
            _ => Family::ShiftAny,
        },
        Rol | Ror | Rcl | Rcr if constant_count(insn) == Some(1) => return None,
        Rol | Ror if constant_count(insn).is_some() => Family::Rotate,
        Rol | Ror => Family::RotateAny,
        Rcl | Rcr => Family::RotateCarry,
        Shld | Shrd if constant_count(insn).is_some_and(|count| count < bits(insn)) => {
            Family::Double
        }
        Shld | Shrd => Family::DoubleAny,
        Bt | Bts | Btr | Btc => Family::BitTest,
        Bsf | Bsr => Family::Scan,
        Lzcnt | Tzcnt => Family::ZeroCount,
        Andn | Bextr | Blsi | Blsmsk | Blsr | Bzhi => Family::Bmi,
        Aaa | Aas | Aad | Aam | Daa | Das => Family::Decimal,
        Bswap if bits(insn) == 16 => Family::SwapWord,
        Cmpxchg if insn.op0_register().is_gpr32() => Family::Exchange,
        _ => return None,
    })
}

/// The width of the first operand.
fn bits(insn: &Instruction) -> u32 {
    8 * operand_size(insn, 0) as u32
}

/// The count, if it is known and is not zero.
fn constant_count(insn: &Instruction) -> Option<u32> {
    let count = insn.try_immediate(insn.op_count() - 1).ok()?;
    Some(masked_count(count, operand_size(insn, 0))).filter(|&count| count != 0)
}
