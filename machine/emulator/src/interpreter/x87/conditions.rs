//! Condition code C1 and FCOMI's flags, where CPUs disagree. The host runs the instruction, and
//! these bits are then set as the profile says.

use iced_x86::{Instruction, Mnemonic as M};
use reprise_pc::cpu::Fpu;
use reprise_pc::cpu::bits::rflags;
use reprise_pc::profile::float::C1Rule;

use super::status::{self, C1};

/// The bits in which an instruction's outcome is not the host's to decide.
pub(super) struct C1Override {
    c1: Option<u16>,
    /// The flags that are taken from the host.
    pub flags: u64,
}

impl C1Override {
    /// `fpu` is the state before the instruction.
    pub fn new(rule: C1Rule, insn: &Instruction, fpu: &Fpu) -> Self {
        let kept = Some(fpu.status & C1);
        let is_full = |index| status::is_full(fpu, index);
        let (c1, flags) = match insn.mnemonic() {
            M::Fcomi | M::Fcomip | M::Fucomi | M::Fucomip => match rule {
                C1Rule::IgnoresRounding => (kept, rflags::ZF | rflags::PF | rflags::CF),
                // An empty operand is a stack underflow, which clears C1 on all silicon.
                C1Rule::KeptByFcomi if is_full(0) && is_full(insn.op1_register().number()) => {
                    (kept, rflags::ARITHMETIC)
                }
                _ => (Some(0), rflags::ARITHMETIC),
            },
            M::Fxam | M::Fprem | M::Fprem1 | M::Fincstp | M::Fdecstp => (None, 0),
            _ => (kept.filter(|_| rule == C1Rule::IgnoresRounding), 0),
        };
        Self { c1, flags }
    }

    pub fn apply(&self, fpu: &mut Fpu) {
        if let Some(c1) = self.c1 {
            fpu.status = fpu.status & !C1 | c1;
        }
    }
}
