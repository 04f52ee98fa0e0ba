//! Undefined flags that the recording CPU set otherwise than this host does.
//!
//! Such an instruction still runs natively if nothing can see its flags, or if they are easy to
//! correct afterwards. The rest go to the interpreter. On a host with mixed cores, every undefined
//! flag counts as one that differs.

use dynasmrt::{DynasmApi, dynasm};
use iced_x86::{Instruction, OpCodeOperandKind};
use reprise_pc::cpu::bits::{gpr, rflags};
use reprise_pc::profile::flags::{Case, FLAGS, Family, Source};

use super::memory::guest_index;
use super::{Block, Declined, Flags};
use crate::host;
use crate::interpreter::integer;
use crate::interpreter::operands::operand_size;
use crate::jit::context::{HOST_RBP, at};

/// The flags to replace after an instruction, by where their values come from. The masks are in the
/// form of the context's flags.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Correction {
    all: i32,
    set: i32,
    kept: i32,
    /// From the low half of a product.
    result: i32,
}

fn saved_form(flag: u64) -> i32 {
    if flag == rflags::OF {
        1
    } else {
        (flag << 8) as i32
    }
}

/// A shift by CL, which changes no flag when the count is zero.
pub(super) fn is_counted(insn: &Instruction) -> bool {
    insn.op_code().op_kinds().contains(&OpCodeOperandKind::cl)
}

impl Block<'_> {
    pub(super) fn correction(&self, insn: &Instruction) -> Result<Option<Correction>, Declined> {
        let Some(family) = integer::family(insn) else {
            return Ok(None);
        };
        let measured = host::measurement();
        let guest = &self.translator.profile.flags;
        let host = &measured.profile.flags;
        // A host that fits no rule is trusted only where every CPU agrees.
        if !measured.misfits.is_empty() && family != Family::Logic {
            return Err(Declined);
        }
        let has_mixed_cores = self.translator.has_mixed_cores;
        if guest.agree(host, family) && (!has_mixed_cores || family == Family::Logic)
            || family.quirks().is_empty() && self.flags_are_dead_after(self.index)
        {
            return Ok(None);
        }
        let simple = matches!(
            family,
            Family::Multiply | Family::Divide | Family::ShiftOnce | Family::Shift | Family::Rotate
        );
        let wide_counted =
            family == Family::ShiftAny && is_counted(insn) && insn.op0_register().size() >= 4;
        if !simple && !wide_counted {
            return Err(Declined);
        }

        let mut correction = Correction::default();
        for flag in FLAGS {
            let differs = |&case: &Case| {
                let by_rule = Source::ALL.iter().any(|&s| {
                    (guest.rule(case).supplied_by(s) ^ host.rule(case).supplied_by(s)) & flag != 0
                });
                by_rule || has_mixed_cores && case.undefined() & flag != 0
            };
            if !family.cases().iter().any(differs) {
                continue;
            }
            let everywhere = |&source: &Source| {
                family
                    .cases()
                    .iter()
                    .all(|&case| guest.rule(case).supplied_by(source) & flag != 0)
            };
            correction.all |= saved_form(flag);
            match Source::ALL.into_iter().find(everywhere) {
                Some(Source::Cleared) => {}
                Some(Source::Set) => correction.set |= saved_form(flag),
                Some(Source::Kept) => correction.kept |= saved_form(flag),
                Some(Source::Result) if family == Family::Multiply && flag != rflags::AF => {
                    correction.result |= saved_form(flag)
                }
                _ => return Err(Declined),
            }
        }
        Ok(Some(correction))
    }

    /// Leaves the old flags in the context, and a count of zero to the interpreter.
    pub(super) fn prepare_correction(&mut self, insn: &Instruction) {
        self.free_flags();
        if is_counted(insn) {
            let slow = self.slow();
            dynasm!(self.a; test cl, 8 * insn.op0_register().size() as i8 - 1; jz =>slow);
        }
    }

    pub(super) fn correct(
        &mut self,
        insn: &Instruction,
        Correction {
            all,
            set,
            kept,
            result,
        }: Correction,
    ) {
        dynasm!(self.a; lahf; seto al; and eax, !all);
        if set != 0 {
            dynasm!(self.a; or eax, set);
        }
        if kept != 0 {
            dynasm!(self.a; mov ebp, [rsp + at!(flags)]; and ebp, kept; or eax, ebp);
        }
        dynasm!(self.a; mov [rsp + at!(flags)], eax);
        if result != 0 {
            let product = self.fetch(
                if insn.op_count() == 1 {
                    gpr::RAX
                } else {
                    guest_index(insn.op0_register())
                },
                HOST_RBP,
            );
            match operand_size(insn, 0) {
                1 => dynasm!(self.a; test Rb(product), Rb(product)),
                2 => dynasm!(self.a; test Rw(product), Rw(product)),
                4 => dynasm!(self.a; test Rd(product), Rd(product)),
                _ => dynasm!(self.a; test Rq(product), Rq(product)),
            }
            dynasm!(self.a; lahf; and eax, result; or [rsp + at!(flags)], eax);
        }
        self.flags = Flags::Context;
    }
}
