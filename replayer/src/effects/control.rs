//! The stack, jumps, and the ways into and out of the kernel.

use iced_x86::{Mnemonic, OpKind, Register};
use reprise_pc::VirtAddr;
use reprise_pc::cpu::bits::gpr::{R11, RBP, RCX, RDX, RSP};

use super::lane::{self, Lane, Value};
use super::operands::copies;
use super::{Model, Place, Touch};

/// An interrupt's frame: RIP, CS, RFLAGS, RSP and SS. An error code may come before it.
const FRAME: usize = 5 * 8;

impl Model<'_> {
    pub fn control(&mut self) -> bool {
        use Mnemonic::*;
        let insn = self.insn;
        let width = self.insn.stack_pointer_increment().unsigned_abs() as usize;
        let read = |number, size| copies(self.general(Touch::Read, number, size));
        match insn.mnemonic() {
            Push => self.assign(self.memory(Touch::Write), self.get(0)),
            Pop => self.set(0, self.loaded()),
            Pusha | Pushad => {
                let all: Value = (0..8).flat_map(|number| read(number, width / 8)).collect();
                self.write(self.memory(Touch::Write), all);
            }
            Popa | Popad => {
                for (number, value) in (0..8)
                    .rev()
                    .zip(self.loaded().chunks(width / 8))
                    .filter(|&(number, _)| number != RSP)
                {
                    self.assign(
                        self.general(Touch::Write, number, value.len()),
                        value.into(),
                    );
                }
            }
            Leave => {
                let saved = self.loaded();
                let stack = self.general(Touch::Write, RSP, 8);
                let top = lane::sum(&[read(RBP, 8)], &stack);
                self.write(stack, top);
                self.assign(self.general(Touch::Write, RBP, saved.len()), saved);
            }
            Jmp | Call if matches!(insn.op0_kind(), OpKind::Register | OpKind::Memory) => {
                self.jump(self.get(0))
            }
            // A return address is a constant of the code, and the flags are not followed.
            Jmp | Call | Pushf | Pushfd | Pushfq | Popf | Popfd | Popfq => {}
            Ret => self.jump(self.loaded()),
            Retf | Iret | Iretd => self.jump(self.popped()),
            Int | Int1 | Int3 | Into => self.enter_handler(),
            Iretq => {
                let frame = lane::zero_extend(self.popped(), FRAME);
                self.jump(frame[..8].into());
                self.assign(self.general(Touch::Write, RSP, 8), frame[24..32].into());
            }
            Syscall => {
                for number in [RCX, R11] {
                    self.assign(self.general(Touch::Write, number, 8), Value::new());
                }
            }
            Sysret | Sysretq => self.jump(read(RCX, 8)),
            Sysexit | Sysexitq => {
                let target = read(RDX, 8);
                let stack = read(RCX, 8);
                self.jump(target);
                self.write(self.general(Touch::Write, RSP, 8), stack);
            }
            _ => return false,
        }
        true
    }

    /// What was loaded from the top of the stack, in the order of its addresses. Descriptors are
    /// loaded too.
    fn popped(&self) -> Value {
        let top = VirtAddr(self.of.step.before.gpr[RSP]);
        let loaded = self.memory(Touch::Read);
        let at = |offset| {
            loaded
                .iter()
                .find(|byte| byte.address == Some(top + offset))
                .copied()
        };
        (0..FRAME as u64).map_while(at).map(Lane::copy).collect()
    }

    fn jump(&mut self, mut target: Value) {
        // A far pointer goes on with a selector.
        let pc = self.pc(Touch::Write);
        target.truncate(
            target
                .iter()
                .zip(&pc)
                .take_while(|(lane, byte)| lane.value == byte.value)
                .count(),
        );
        self.assign(pc, target);
    }

    pub fn enter_handler(&mut self) {
        let stored = self.memory(Touch::Write);
        let faulted = self.of.step.code().is_none();
        let Some(before) = stored.len().checked_sub(FRAME) else {
            return;
        };
        let pc = if faulted {
            copies(self.pc(Touch::Read))
        } else {
            vec![Lane::ZERO; 8]
        };
        let stack = copies(self.general(Touch::Read, RSP, 8));
        self.assign(
            stored,
            [vec![Lane::ZERO; before], pc, vec![Lane::ZERO; 16], stack].concat(),
        );
        self.assign(self.general(Touch::Write, RSP, 8), Value::new());
    }

    /// The registers that the instruction only steps along.
    pub fn pointers(&self) -> &'static [Register] {
        match self.insn.mnemonic() {
            _ if self.insn.is_string_instruction() => {
                &[Register::RCX, Register::RSI, Register::RDI]
            }
            _ if self.insn.stack_pointer_increment() != 0 => &[Register::RSP],
            _ => &[],
        }
    }

    pub fn move_pointers(&mut self) {
        for number in self.pointers().iter().map(|register| register.number()) {
            if !self
                .effects
                .iter()
                .any(|effect| effect.to.place == Place::General(number as u8, 0))
            {
                let moved = self.general(Touch::Write, number, 8);
                let value = lane::sum(&[copies(self.general(Touch::Read, number, 8))], &moved);
                self.write(moved, value);
            }
        }
    }
}
