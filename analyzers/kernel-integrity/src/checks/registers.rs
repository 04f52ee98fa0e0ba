//! Changes to how the kernel is entered, and the clearing of its protections. The kernel does
//! neither once it has booted.

use reprise_pass::bits::{cr0, cr4, efer};
use reprise_pass::{Event, Subscriptions, SystemRegisters};

use super::{Check, CheckInfo, Result};
use crate::context::Context;
use crate::violation::{Kind, Violation};

pub const CHECK: CheckInfo = CheckInfo {
    subject: "the system registers",
    new: |_| Ok(Box::new(Registers)),
};

type Register = fn(&SystemRegisters) -> u64;

const PROTECTIONS: [(&str, Register, u64); 4] = [
    ("CR0.WP", |registers| registers.cr0, cr0::WP),
    ("CR4.SMEP", |registers| registers.cr4, cr4::SMEP),
    ("CR4.SMAP", |registers| registers.cr4, cr4::SMAP),
    ("EFER.NXE", |registers| registers.efer, efer::NXE),
];

const ENTRY_POINTS: [(&str, Register, Kind); 9] = [
    (
        "the IDT's address",
        |registers| registers.idt.base,
        Kind::Idt,
    ),
    (
        "the IDT's limit",
        |registers| registers.idt.limit.into(),
        Kind::Idt,
    ),
    ("STAR", |registers| registers.star, Kind::SystemCallMsr),
    ("LSTAR", |registers| registers.lstar, Kind::SystemCallMsr),
    ("CSTAR", |registers| registers.cstar, Kind::SystemCallMsr),
    ("SFMASK", |registers| registers.sfmask, Kind::SystemCallMsr),
    (
        "SYSENTER_CS",
        |registers| registers.sysenter_cs,
        Kind::SystemCallMsr,
    ),
    (
        "SYSENTER_ESP",
        |registers| registers.sysenter_esp,
        Kind::SystemCallMsr,
    ),
    (
        "SYSENTER_EIP",
        |registers| registers.sysenter_eip,
        Kind::SystemCallMsr,
    ),
];

struct Registers;

impl Check for Registers {
    fn subscribe(&self, wants: &mut Subscriptions) {
        wants.system_registers = true;
    }

    fn observe(&mut self, event: &Event, context: &mut Context) -> Result {
        let Event::SystemRegisters(_, old) = *event else {
            return Ok(());
        };
        let new = &SystemRegisters::of(context.guest.cpu);
        for (name, read, _) in PROTECTIONS
            .iter()
            .filter(|(_, read, bit)| read(old) & !read(new) & bit != 0)
        {
            context.report(
                Violation::new(Kind::ProtectionOff, format!("cleared {name}"))
                    .changing(read(old), read(new)),
            );
        }
        for (name, read, kind) in ENTRY_POINTS
            .iter()
            .filter(|(_, read, _)| read(old) != read(new))
        {
            // With `reboot=triple`, the kernel empties its IDT so that the next exception resets
            // the machine.
            let is_reboot = *kind == Kind::Idt
                && new.idt.limit == 0
                && context.is_called_through(&["native_machine_emergency_restart"])?;
            if !is_reboot {
                context.report(
                    Violation::new(*kind, format!("changed {name}")).changing(read(old), read(new)),
                );
            }
        }
        Ok(())
    }
}
