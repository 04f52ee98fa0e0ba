//! Delivering interrupts and exceptions through the IDT.

use iced_x86::Mnemonic;
use reprise_pc::VirtAddr;
use reprise_pc::cpu::bits::{gpr, rflags, seg};
use reprise_pc::cpu::{Segment, Stop};

use super::descriptors::refusal;
use crate::hooks::Gate;
use crate::interpreter::Step;
use crate::trap::{Outcome, Trap};

const DOUBLE_FAULT: u8 = 8;
const PAGE_FAULT: u8 = 14;
const INTERRUPT_GATE: u16 = 0xe;
const TRAP_GATE: u16 = 0xf;
/// Offsets in the TSS of the stack for each privilege level, and of the interrupt stacks.
const PRIVILEGE_STACKS: u64 = 4;
const INTERRUPT_STACKS: u64 = 36;

#[derive(Clone, Copy)]
struct Delivery {
    vector: u8,
    error: Option<u16>,
    /// Raised by INT, so the gate's privilege level applies.
    software: bool,
    rip: u64,
    rflags: u64,
}

pub(super) fn software_interrupt(step: &mut Step) -> Outcome {
    let (vector, software) = match step.insn.mnemonic() {
        Mnemonic::Int1 => (1, false),
        Mnemonic::Int3 => (3, true),
        Mnemonic::Into if step.core.state.flag(rflags::OF) => (4, true),
        Mnemonic::Into => return Ok(()),
        _ => (step.insn.immediate8(), true),
    };
    let rflags = step.core.state.rflags;
    let from_user = step.core.state.cpl() == 3;
    step.deliver(Delivery {
        vector,
        error: None,
        software,
        rip: step.next_rip,
        rflags,
    })?;
    if vector == 0x80 && from_user {
        step.report_system_call(Gate::Int80);
    }
    Ok(())
}

/// Whether a second exception, raised while the first is delivered, makes a double fault.
fn doubles(first: u8, second: u8) -> bool {
    let contributory = |vector| matches!(vector, 0 | 10..=13);
    contributory(first) && contributory(second)
        || first == PAGE_FAULT && (contributory(second) || second == PAGE_FAULT)
}

impl Step<'_> {
    pub(crate) fn take_interrupt(&mut self, vector: u8) {
        let state = &self.core.state;
        match self.deliver(Delivery {
            vector,
            error: None,
            software: false,
            rip: state.rip,
            rflags: state.rflags,
        }) {
            Ok(()) => self.finish_delivery(),
            Err(trap) => self.take_exception(trap),
        }
    }

    pub(crate) fn take_exception(&mut self, mut trap: Trap) {
        let mut previous = None;
        loop {
            let state = &mut self.core.state;
            if let Trap::Page { address, .. } = trap {
                state.cr2 = address.0;
            }
            let (vector, error) = match (previous, trap.exception()) {
                (Some(DOUBLE_FAULT), _) => return self.stop = Some(Stop::TripleFault),
                (Some(first), (second, _)) if doubles(first, second) => (DOUBLE_FAULT, Some(0)),
                (_, exception) => exception,
            };
            let resume = if trap == Trap::Debug || self.profile.software_faults {
                0
            } else {
                rflags::RF
            };
            let delivery = Delivery {
                vector,
                error,
                software: false,
                rip: state.rip,
                rflags: state.rflags | resume,
            };
            match self.deliver(delivery) {
                Ok(()) => return self.finish_delivery(),
                Err(next) => {
                    previous = Some(vector);
                    trap = next;
                }
            }
        }
    }

    fn finish_delivery(&mut self) {
        self.core.state.rip = self.next_rip;
        self.core.shadow = false;
        self.core.retired += 1;
    }

    fn deliver(&mut self, delivery: Delivery) -> Outcome {
        let idt = self.core.state.idt;
        let cpl = self.core.state.cpl();
        let slot = u16::from(delivery.vector) * 16;
        let blame = (slot / 2) | 2 | u16::from(!delivery.software);
        if slot + 15 > idt.limit {
            return Err(Trap::Protection(blame));
        }
        let address = idt.base.wrapping_add(slot.into());
        let low = self.system_load(address, 8)?;
        let high = self.system_load(address.wrapping_add(8), 4)?;
        let gate = Segment::from_descriptor(0, low);
        let kind = gate.attributes & 0x1f;
        if ![INTERRUPT_GATE, TRAP_GATE].contains(&kind) || delivery.software && gate.dpl() < cpl {
            return Err(Trap::Protection(blame));
        }
        if !gate.has(Segment::PRESENT) {
            return Err(Trap::NotPresent(blame));
        }

        let selector = (low >> 16) as u16;
        let handler = high << 32 | low >> 32 & 0xffff_0000 | low & 0xffff;
        let target = self.descriptor(selector)?;
        let new_cpl = if target.has(Segment::DOWN_CONFORMING) {
            cpl
        } else {
            target.dpl()
        };
        if new_cpl > cpl || !target.has(Segment::LONG) {
            return Err(refusal(selector));
        }
        let code = self.code_segment(selector, handler, new_cpl)?;
        let top = match low >> 32 & 7 {
            0 if new_cpl == cpl => self.core.state.gpr[gpr::RSP],
            0 => self.stack_from_tss(PRIVILEGE_STACKS + 8 * u64::from(new_cpl))?,
            number => self.stack_from_tss(INTERRUPT_STACKS + 8 * (number - 1))?,
        };

        let state = &self.core.state;
        let [cs, ss] = [seg::CS, seg::SS].map(|index| state.segments[index].selector.into());
        let frame = [
            delivery.error.unwrap_or(0).into(),
            delivery.rip,
            cs,
            delivery.rflags,
            state.gpr[gpr::RSP],
            ss,
        ];
        let frame: &[u8] = bytemuck::cast_slice(&frame[usize::from(delivery.error.is_none())..]);
        let pointer = (top & !15).wrapping_sub(frame.len() as u64);
        if !VirtAddr(pointer).is_canonical() {
            return Err(Trap::Stack(0));
        }
        self.system_store(pointer, frame)?;

        let state = &mut self.core.state;
        if new_cpl != cpl {
            state.segments[seg::SS] = Segment {
                selector: new_cpl.into(),
                ..Segment::default()
            };
        }
        state.gpr[gpr::RSP] = pointer;
        state.set_flags(
            rflags::TF
                | rflags::NT
                | rflags::RF
                | if kind == INTERRUPT_GATE {
                    rflags::IF
                } else {
                    0
                },
            0,
        );
        self.enter(code, handler);
        Ok(())
    }

    fn stack_from_tss(&mut self, offset: u64) -> Outcome<u64> {
        let tss = self.core.state.tr;
        if offset + 7 > tss.limit.into() {
            return Err(Trap::InvalidTss(tss.selector & !3));
        }
        self.system_load(tss.base.wrapping_add(offset), 8)
    }
}
