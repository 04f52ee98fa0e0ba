//! The rule for an instruction that has no other.

use iced_x86::{Mnemonic, OpAccess, Register};

use super::op::*;
use super::{RuleBuilder, Values, reads, register, writes};
use crate::backward::How;

impl RuleBuilder<'_> {
    pub fn general(&mut self) {
        use Mnemonic::*;
        let insn = self.insn;
        let mnemonic = self.insn.mnemonic();
        let mut used = Vec::from_iter(
            self.info
                .used_registers()
                .iter()
                .map(|used| (used.register(), used.access())),
        );
        for part in self
            .info
            .used_memory()
            .iter()
            .flat_map(|used| [used.base(), used.index()])
        {
            used.iter()
                .position(|&it| it == (part, OpAccess::Read))
                .map(|place| used.remove(place));
        }
        used.retain(|&(used, _)| {
            used.full_register() != Register::RSP || !insn.is_stack_instruction()
        });

        // Whatever the manual says, BSF and BSR keep their target when the source is zero.
        let keeps = |access| match mnemonic {
            _ if reads(access) => true,
            Bsf | Bsr => self.values.is_none_or(Values::found_zero),
            _ => access == OpAccess::CondWrite,
        };
        let inputs = used
            .iter()
            .filter(|&&(_, access)| keeps(access))
            .map(|&(used, _)| register(used));
        let inputs = Vec::from_iter(
            inputs
                .chain([self.loaded()])
                .chain(self.flags_read())
                .filter(|it| it.len > 0),
        );
        let outputs = used
            .iter()
            .filter(|&&(_, access)| writes(access))
            .map(|&(used, _)| used);
        let outputs = Vec::from_iter(
            outputs
                .map(|used| self.as_named(used))
                .chain([self.stored()])
                .filter(|it| it.len > 0),
        );
        let pops = insn.fpu_stack_increment_info().increment();
        if outputs.is_empty() && insn.rflags_modified() == 0 && pops == 0 {
            return;
        }

        self.gather(SUM, inputs);
        // A forward scan finds where two words differ, or where a string ends.
        if matches!(
            mnemonic,
            Bsf | Tzcnt | Pcmpistri | Pcmpistrm | Pcmpestri | Pcmpestrm | Pcmpestri64 | Pcmpestrm64
        ) {
            self.emit(Op::Compare(SUM, SUM));
        }
        if matches!(mnemonic, In | Rdmsr | Rdtsc | Rdtscp | Rdrand | Rdseed) {
            self.emit(Op::Alter(SUM, How::Device));
        }
        for to in outputs {
            self.emit(Op::Fill(to, SUM));
            self.emit(Op::Clear(Self::whole(to).above(to.size())));
        }
        self.judge(SUM);
        match mnemonic {
            Fincstp => self.emit(Op::Rotate(1)),
            Fdecstp => self.emit(Op::Rotate(-1)),
            _ if pops == 0 => {}
            _ => {
                self.emit(Op::Clear(FLOATS.low(16 * pops.max(0) as usize)));
                self.emit(Op::Rotate(pops as i8));
                self.emit(Op::Fill(FLOATS.low(if pops < 0 { 10 } else { 0 }), SUM));
            }
        }
    }

    /// The decoder lists a write to EAX as one to RAX, and AVX's to XMM0 as one to ZMM0.
    fn as_named(&self, used: Register) -> Field {
        let named = self.insn.op0_register();
        let is_widened = named.is_gpr32() || named.is_xmm();
        register(if is_widened && named.full_register() == used {
            named
        } else {
            used
        })
    }
}
