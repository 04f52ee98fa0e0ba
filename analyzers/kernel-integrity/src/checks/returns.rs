//! Returns in the kernel that match no call.
//!
//! The emulator finds each return to an address that no call stored in that very slot. The kernel
//! makes some on purpose. Each is let through only when all that it relies on is in place, so none
//! of them is a gadget for others.

use reprise_pass::bits::gpr::RSP;
use reprise_pass::structures::{Structure, TaskStruct, UserRegisters};
use reprise_pass::{Event, Life, PhysAddr, StrayReturn, Subscriptions, VirtAddr};

use super::{Check, CheckInfo, Result, all_tasks};
use crate::context::Context;
use crate::violation::{Kind, Violation};

pub const CHECK: CheckInfo = CheckInfo {
    subject: "the kernel's returns",
    new: Returns::start,
};

const CALL: u8 = 0xe8;
const CALL_LENGTH: u64 = 5;
/// `__switch_to_asm` pops six registers and then returns.
const SWITCH_FRAME: u64 = 6 * 8;
/// How far `PUSH_REGS` moves its return address, to make room for `struct pt_regs`.
const SAVED_REGISTERS: u64 = 15 * 8;
/// Where a TSS gives the stack that an entry from user mode begins on.
const TSS_STACK: u64 = 4;

struct Returns {
    fork_return: VirtAddr,
    register_savers: Vec<VirtAddr>,
    /// Tracers put these in the place of a return address, and go on to it when they are done.
    tracers: Vec<VirtAddr>,
    breakpoint: VirtAddr,
}

impl Returns {
    fn start(context: &mut Context) -> Result<Box<dyn Check>> {
        let memory = context.memory;
        let guest = context.guest;
        let linux = context.memory.linux();
        let current = memory.current()?;
        for task in all_tasks(memory)?.into_iter().chain([current]) {
            let stack = task.stack()?;
            let from = if task.address == current.address {
                stack.start
            } else {
                task.saved_stack_pointer()?
            };
            context.stacks.inherit(memory, guest, from, Some(stack.end));
        }
        let top = VirtAddr(guest.cpu.gpr[RSP]);
        if guest.cpu.cpl() == 0 && !current.stack()?.contains(&top) {
            context.stacks.inherit(memory, guest, top, None);
        }
        let existing = |names: [&'static str; 2]| {
            let functions = names.into_iter().map(|name| linux.function(name));
            functions.flatten().collect()
        };
        Ok(Box::new(Self {
            fork_return: linux.function("ret_from_fork_asm")?,
            register_savers: existing(["error_entry", "paranoid_entry"]),
            tracers: existing(["return_to_handler", "arch_rethook_trampoline"]),
            breakpoint: linux.function("asm_exc_int3")?,
        }))
    }

    fn is_legitimate(
        &self,
        StrayReturn { slot, expected }: StrayReturn,
        target: VirtAddr,
        context: &mut Context,
    ) -> bool {
        // The ledger lacks a call that was under way when the replay began.
        let expected = expected.or_else(|| context.stacks.expected(slot));
        if self.saved_registers(target, context)
            || expected.is_some_and(|expected| is_retpoline(expected, target, context))
            || context.stacks.take_expected(slot, target)
        {
            return true;
        }
        let traced = expected.filter(|_| self.tracers.contains(&target));
        traced
            .inspect(|&expected| context.stacks.expect(slot, expected))
            .is_some()
    }

    /// The entry code calls a routine that pushes all the registers beneath its own return address.
    fn saved_registers(&self, target: VirtAddr, context: &Context) -> bool {
        let called_from = |slot: PhysAddr| {
            [
                context.guest.ledger.get(slot, 8),
                context.stacks.expected(slot),
            ]
            .contains(&Some(target))
        };
        let was_pushed_at = |registers: VirtAddr| {
            let original = registers + (SAVED_REGISTERS - 8);
            context.memory.physical(original).is_ok_and(called_from)
        };
        let registers = VirtAddr(context.guest.cpu.gpr[RSP]);
        callee(target, context).is_some_and(|callee| self.register_savers.contains(&callee))
            && (was_pushed_at(registers)
                || before_move(registers, context).is_some_and(was_pushed_at))
    }

    /// While a call is being patched it begins with INT3, whose handler makes the call by hand.
    fn expect_emulated_call(context: &mut Context) -> Result {
        let [after, code_segment, _, stack]: [u64; 4] =
            context.memory.get(VirtAddr(context.guest.cpu.gpr[RSP]))?;
        if code_segment & 3 == 0 {
            let slot = context.memory.physical(VirtAddr(stack.wrapping_sub(8)))?;
            context
                .stacks
                .expect(slot, VirtAddr(after) + (CALL_LENGTH - 1));
        }
        Ok(())
    }
}

/// Where these saved registers were on the CPU's entry stack, if they now top the task's stack.
/// Linux 5.10 moves them, and the return address with them, before `error_entry` returns.
fn before_move(registers: VirtAddr, context: &Context) -> Option<VirtAddr> {
    let memory = context.memory;
    let top = memory.current().ok()?.stack().ok()?.end;
    let tss = VirtAddr(context.guest.cpu.tr.base);
    let entry_top: VirtAddr = memory.get(tss + TSS_STACK).ok()?;
    let size = UserRegisters::SAVED_SIZE;
    (registers + size == top).then(|| entry_top + size.wrapping_neg())
}

/// What the direct call before a return address calls.
fn callee(return_address: VirtAddr, context: &Context) -> Option<VirtAddr> {
    let [opcode, distance @ ..]: [u8; 5] = context
        .memory
        .get(return_address + CALL_LENGTH.wrapping_neg())
        .ok()?;
    (opcode == CALL).then(|| return_address + i64::from(i32::from_le_bytes(distance)) as u64)
}

/// A retpoline is an indirect jump: it calls `mov [rsp], REGISTER`, and returns to that register.
fn is_retpoline(expected: VirtAddr, target: VirtAddr, context: &Context) -> bool {
    let code =
        callee(expected, context).and_then(|callee| context.memory.get::<[u8; 4]>(callee).ok());
    let Some([rex @ (0x48 | 0x4c), 0x89, modrm, 0x24]) = code else {
        return false;
    };
    modrm & 0xc7 == 0x04
        && context.guest.cpu.gpr[usize::from((rex & 4) << 1 | modrm >> 3)] == target.0
}

impl Check for Returns {
    fn subscribe(&self, wants: &mut Subscriptions) {
        wants.lives = true;
        wants.addresses.insert(self.breakpoint);
    }

    fn observe(&mut self, event: &Event, context: &mut Context) -> Result {
        match *event {
            Event::StrayReturn(_, stray) => {
                let target = VirtAddr(context.guest.cpu.rip);
                if !self.is_legitimate(stray, target, context) {
                    let expected = stray.expected.or(context.stacks.expected(stray.slot));
                    let description = match expected {
                        Some(expected) => {
                            format!(
                                "returned to {}, not to {}",
                                context.name(target),
                                context.name(expected)
                            )
                        }
                        None => format!(
                            "returned to {}, although no call set that return address",
                            context.name(target)
                        ),
                    };
                    let expected = expected.map(|expected| expected.0);
                    context.report(
                        Violation::new(Kind::StrayReturn, description).changing(expected, target.0),
                    );
                }
            }
            // A new task's stack is made to look as if it had been switched away from.
            Event::Life(Ok(&Life::Fork { child })) => {
                let frame = TaskStruct::at(context.memory, child).saved_stack_pointer()?;
                context.stacks.expect(
                    context.memory.physical(frame + SWITCH_FRAME)?,
                    self.fork_return,
                );
            }
            Event::Address(address) if address == self.breakpoint => {
                Self::expect_emulated_call(context)?
            }
            _ => {}
        }
        Ok(())
    }
}
