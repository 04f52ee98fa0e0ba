//! Returns in the kernel that match no call.
//!
//! The emulator finds each return to an address that no call stored in that very slot. The kernel
//! makes some on purpose. Each is let through only when all that it relies on is in place, so none
//! of them is a gadget for others.

use reprise_pass::bits::gpr::RSP;
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::{Event, Life, PhysAddr, StrayReturn, Subscriptions, VirtAddr};

use super::{Check, Result, Start, all_tasks};
use crate::scene::Scene;
use crate::violation::{Kind, Violation};

pub const START: Start = Start {
    subject: "the kernel's returns",
    new: Returns::start,
};

const CALL: u8 = 0xe8;
const CALL_LENGTH: u64 = 5;
/// `__switch_to_asm` pops six registers and then returns.
const SWITCH_FRAME: u64 = 6 * 8;
/// How far `PUSH_REGS` moves its return address, to make room for `struct pt_regs`.
const SAVED_REGISTERS: u64 = 15 * 8;

struct Returns {
    first_return: VirtAddr,
    register_savers: Vec<VirtAddr>,
    /// Tracers put these in the place of a return address, and go on to it when they are done.
    tracers: Vec<VirtAddr>,
    breakpoint: VirtAddr,
}

impl Returns {
    fn start(scene: &mut Scene) -> Result<Box<dyn Check>> {
        let memory = scene.memory;
        let guest = scene.guest;
        let linux = scene.memory.linux();
        let current = memory.current()?;
        for task in all_tasks(memory)?.into_iter().chain([current]) {
            let stack = task.stack()?;
            let from = if task.address == current.address {
                stack.start
            } else {
                task.saved_stack_pointer()?
            };
            scene.stacks.inherit(memory, guest, from, Some(stack.end));
        }
        let top = VirtAddr(guest.cpu.gpr[RSP]);
        if guest.cpu.cpl() == 0 && !current.stack()?.contains(&top) {
            scene.stacks.inherit(memory, guest, top, None);
        }
        let existing =
            |names: [&str; 2]| names.iter().filter_map(|name| linux.symbol(name)).collect();
        Ok(Box::new(Self {
            first_return: linux
                .variable("ret_from_fork_asm")
                .or_else(|_| linux.variable("ret_from_fork"))?,
            register_savers: existing(["error_entry", "paranoid_entry"]),
            tracers: existing(["return_to_handler", "arch_rethook_trampoline"]),
            breakpoint: linux.variable("asm_exc_int3")?,
        }))
    }

    fn is_sound(
        &self,
        StrayReturn { slot, expected }: StrayReturn,
        target: VirtAddr,
        scene: &mut Scene,
    ) -> bool {
        // The ledger lacks a call that was under way when the replay began.
        let expected = expected.or_else(|| scene.stacks.expected(slot));
        if self.saved_registers(target, scene)
            || expected.is_some_and(|expected| is_retpoline(expected, target, scene))
            || scene.stacks.take_expected(slot, target)
        {
            return true;
        }
        let traced = expected.filter(|_| self.tracers.contains(&target));
        traced
            .inspect(|&expected| scene.stacks.expect(slot, expected))
            .is_some()
    }

    /// The entry code calls a routine that pushes all the registers beneath its own return address.
    fn saved_registers(&self, target: VirtAddr, scene: &Scene) -> bool {
        let called_from = |slot: PhysAddr| {
            [
                scene.guest.ram.ledger.get(slot, 8),
                scene.stacks.expected(slot),
            ]
            .contains(&Some(target))
        };
        let original = VirtAddr(scene.guest.cpu.gpr[RSP]) + (SAVED_REGISTERS - 8);
        callee(target, scene).is_some_and(|callee| self.register_savers.contains(&callee))
            && scene.memory.physical(original).is_ok_and(called_from)
    }

    /// While a call is being patched it begins with INT3, whose handler makes the call by hand.
    fn expect_emulated_call(scene: &mut Scene) -> Result {
        let [after, code_segment, _, stack]: [u64; 4] =
            scene.memory.get(VirtAddr(scene.guest.cpu.gpr[RSP]))?;
        if code_segment & 3 == 0 {
            let slot = scene.memory.physical(VirtAddr(stack.wrapping_sub(8)))?;
            scene
                .stacks
                .expect(slot, VirtAddr(after) + (CALL_LENGTH - 1));
        }
        Ok(())
    }
}

/// What the direct call before a return address calls.
fn callee(return_address: VirtAddr, scene: &Scene) -> Option<VirtAddr> {
    let [opcode, distance @ ..]: [u8; 5] = scene
        .memory
        .get(return_address + CALL_LENGTH.wrapping_neg())
        .ok()?;
    (opcode == CALL).then(|| return_address + i64::from(i32::from_le_bytes(distance)) as u64)
}

/// A retpoline is an indirect jump: it calls `mov [rsp], REGISTER`, and returns to that register.
fn is_retpoline(expected: VirtAddr, target: VirtAddr, scene: &Scene) -> bool {
    let code = callee(expected, scene).and_then(|callee| scene.memory.get::<[u8; 4]>(callee).ok());
    let Some([rex @ (0x48 | 0x4c), 0x89, modrm, 0x24]) = code else {
        return false;
    };
    modrm & 0xc7 == 0x04
        && scene.guest.cpu.gpr[usize::from((rex & 4) << 1 | modrm >> 3)] == target.0
}

impl Check for Returns {
    fn subscribe(&self, wants: &mut Subscriptions) {
        wants.lives = true;
        wants.addresses.insert(self.breakpoint);
    }

    fn observe(&mut self, event: &Event, scene: &mut Scene) -> Result {
        match *event {
            Event::StrayReturn(_, stray) => {
                let target = VirtAddr(scene.guest.cpu.rip);
                if !self.is_sound(stray, target, scene) {
                    let expected = stray.expected.or(scene.stacks.expected(stray.slot));
                    let deed = match expected {
                        Some(expected) => {
                            format!(
                                "returned to {}, not to {}",
                                scene.name(target),
                                scene.name(expected)
                            )
                        }
                        None => format!("returned to {}, where no call led", scene.name(target)),
                    };
                    let expected = expected.map(|expected| expected.0);
                    scene.accuse(
                        Violation::new(Kind::StrayReturn, deed).changing(expected, target.0),
                    );
                }
            }
            // A new task's stack is made to look as if it had been switched away from.
            Event::Life(Ok(&Life::Fork { child })) => {
                let frame = TaskStruct::at(scene.memory, child).saved_stack_pointer()?;
                scene.stacks.expect(
                    scene.memory.physical(frame + SWITCH_FRAME)?,
                    self.first_return,
                );
            }
            Event::Address(address) if address == self.breakpoint => {
                Self::expect_emulated_call(scene)?
            }
            _ => {}
        }
        Ok(())
    }
}
