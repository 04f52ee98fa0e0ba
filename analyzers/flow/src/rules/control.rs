//! The stack, jumps, and the ways into and out of the kernel.

use iced_x86::{FlowControl, Mnemonic, Register};
use reprise_pc::VirtAddr;
use reprise_pc::cpu::bits::gpr::RSP;

use super::op::*;
use super::{Bulk, RuleBuilder, register};
use crate::backward::{How, Touch};

impl RuleBuilder<'_> {
    pub fn control(&mut self) -> bool {
        use Mnemonic::*;
        let stored = self.stored();
        let loaded = self.loaded();
        let [rcx, rdx, r11] = [Register::RCX, Register::RDX, Register::R11].map(register);
        let [rsp, rbp] = [Register::RSP, Register::RBP].map(register);
        // Of each register that PUSHA or POPA moves.
        let width = self.insn.stack_pointer_increment().unsigned_abs() as usize / 8;
        let general = |number| GENERAL.element(16, number).low(width);
        match self.insn.mnemonic() {
            Push => self.assign(stored, self.source(0)),
            Pop => self.assign(self.target(0), loaded),
            Pusha | Pushad => {
                for number in 0..8 {
                    self.assign(STORED.element(width, number), general(number));
                }
            }
            Popa | Popad => {
                for number in (0..8).filter(|&number| number != RSP) {
                    self.assign(general(number), LOADED.element(width, 7 - number));
                }
            }
            Leave => {
                self.emit(Op::Copy(rsp, rbp));
                self.carry(rsp, self.before(rbp));
                self.assign(rbp.low(loaded.size()), loaded);
            }
            Pushf | Pushfd | Pushfq => self.save_flags(stored),
            Popf | Popfd | Popfq => self.emit(Op::Compare(FLAGS, loaded.low(2))),
            Ret => self.jump(loaded),
            Retf | Iret | Iretd if let Some(target) = self.popped(0) => self.jump(target),
            Call | Jmp => {
                let flow = self.insn.flow_control();
                if matches!(
                    flow,
                    FlowControl::IndirectCall | FlowControl::IndirectBranch
                ) {
                    self.jump(self.source(0));
                }
                self.emit(Op::Clear(stored));
            }
            Syscall => {
                self.emit(Op::Clear(rcx));
                self.save_flags(r11);
            }
            Sysret | Sysretq => {
                self.jump(rcx);
                self.emit(Op::Compare(FLAGS, r11.low(2)));
            }
            Sysexit | Sysexitq => {
                self.jump(rdx);
                self.assign(
                    rsp,
                    rcx.low(if self.insn.mnemonic() == Sysexit {
                        4
                    } else {
                        8
                    }),
                );
            }
            Int | Int1 | Int3 | Into => self.enter_handler(),
            // The interpreter loads the flags first, and then the address.
            Iretq => {
                self.emit(Op::Compare(FLAGS, LOADED.low(2)));
                self.jump(LOADED.element(8, 1));
                self.assign(rsp, self.popped(3).unwrap_or(CONSTANT));
            }
            // The machine answers the kernel's stand-in for RDTSC.
            Out if self.insn.try_immediate(0).ok() == Some(reprise_pc::clock::READ_PORT.into()) => {
                for half in [register(Register::RAX), rdx] {
                    self.emit(Op::Clear(half));
                    self.emit(Op::Alter(half, How::Device));
                }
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

    /// Where the word is that was loaded from this far up the stack, if values are given.
    /// Descriptors are loaded too.
    fn popped(&self, words: u64) -> Option<Field> {
        let values = self.values?;
        let address = VirtAddr(values.of.step.before.gpr[RSP]) + 8 * words;
        let mut loaded = values.loaded.iter();
        let offset = loaded.position(|byte| byte.address == Some(address))?;
        Some(self.loaded().above(offset).low(8))
    }

    fn jump(&mut self, mut target: Field) {
        // A far pointer goes on with a selector.
        if let Some(values) = self.values {
            let wrong = values.number(Touch::Read, target) ^ values.number(Touch::Write, PC);
            target = target.low(PC.size().min(wrong.trailing_zeros() as usize / 8));
        }
        self.emit(Op::Jump(target));
    }

    /// Only the flags keep their labels in the frame. A trail also leads through its RIP and RSP.
    pub fn enter_handler(&mut self) {
        let rsp = register(Register::RSP);
        if let Some(values) = self.values {
            if self.store < FRAME {
                return;
            }
            // After an INT, the address is a constant of the code.
            if values.of.step.code().is_none() {
                self.emit(Op::Copy(STORED.element(8, 0), PC));
            }
            self.emit(Op::Copy(STORED.element(8, 3), rsp));
        }
        self.bulk = Some(Bulk::Frame);
        self.emit(Op::Fill(SUM, FLAGS));
        self.emit(Op::Clear(FLAGS));
        self.emit(Op::Clear(rsp));
    }
}
