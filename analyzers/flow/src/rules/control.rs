//! The stack, jumps, and the ways into and out of the kernel.

use iced_x86::{FlowControl, Mnemonic, Register};

use super::op::*;
use super::{Bulk, RuleBuilder, register};

impl RuleBuilder<'_> {
    pub fn control(&mut self) -> bool {
        use Mnemonic::*;
        let stored = self.stored();
        let loaded = self.loaded();
        let [rcx, r11, rsp, rbp] =
            [Register::RCX, Register::R11, Register::RSP, Register::RBP].map(register);
        match self.insn.mnemonic() {
            Push => self.assign(stored, self.source(0)),
            Pop => self.assign(self.target(0), loaded),
            Leave => {
                self.emit(Op::Copy(rsp, rbp));
                self.emit(Op::Carry(rsp));
                self.assign(rbp.low(loaded.size()), loaded);
            }
            Pushf | Pushfd | Pushfq => self.save_flags(stored),
            Popf | Popfd | Popfq => self.emit(Op::Compare(FLAGS, loaded.low(2))),
            Ret => self.emit(Op::Jump(loaded)),
            Call | Jmp => {
                let flow = self.insn.flow_control();
                if matches!(
                    flow,
                    FlowControl::IndirectCall | FlowControl::IndirectBranch
                ) {
                    self.emit(Op::Jump(self.source(0)));
                }
                self.emit(Op::Clear(stored));
            }
            Syscall => {
                self.emit(Op::Clear(rcx));
                self.save_flags(r11);
            }
            Sysret | Sysretq => {
                self.emit(Op::Jump(rcx));
                self.emit(Op::Compare(FLAGS, r11.low(2)));
            }
            Int | Int1 | Int3 | Into => self.enter_handler(),
            // The interpreter loads the flags first, and then the address.
            Iretq => {
                self.emit(Op::Compare(FLAGS, LOADED.low(2)));
                self.emit(Op::Jump(LOADED.element(8, 1)));
                self.emit(Op::Clear(rsp));
            }
            // The machine answers the kernel's stand-in for RDTSC.
            Out if self.insn.try_immediate(0).ok() == Some(reprise_pc::clock::READ_PORT.into()) => {
                [Register::RAX, Register::RDX]
                    .into_iter()
                    .for_each(|half| self.emit(Op::Clear(register(half))));
            }
            // With no shadow stack they do nothing.
            Rdsspd | Rdsspq => {}
            _ => return self.insn.is_jcc_short_or_near(),
        }
        true
    }

    fn save_flags(&mut self, to: Field) {
        self.emit(Op::Fill(to.low(2), FLAGS));
        self.emit(Op::Clear(to.above(2)));
    }

    /// The frame ends with the flags, RSP and SS. Of those, only the flags keep their labels.
    pub fn enter_handler(&mut self) {
        self.bulk = Some(Bulk::Frame);
        self.emit(Op::Fill(SUM, FLAGS));
        self.emit(Op::Clear(FLAGS));
        self.emit(Op::Clear(register(Register::RSP)));
    }
}
