//! Changes to how the kernel is entered, and the clearing of its protections. It does neither once
//! booted.

use reprise_pass::bits::{cr0, cr4, efer};
use reprise_pass::{Event, Subscriptions, SystemRegisters};

use super::{Check, Result, Start};
use crate::scene::Scene;
use crate::violation::{Kind, Violation};

pub const START: Start = Start {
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

const ENTRANCES: [(&str, Register, Kind); 9] = [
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

    fn observe(&mut self, event: &Event, scene: &mut Scene) -> Result {
        let Event::SystemRegisters(_, old) = *event else {
            return Ok(());
        };
        let new = &SystemRegisters::of(scene.guest.cpu);
        for (name, read, _) in PROTECTIONS
            .iter()
            .filter(|(_, read, bit)| read(old) & !read(new) & bit != 0)
        {
            scene.accuse(
                Violation::new(Kind::ProtectionOff, format!("cleared {name}"))
                    .changing(read(old), read(new)),
            );
        }
        for (name, read, kind) in ENTRANCES
            .iter()
            .filter(|(_, read, _)| read(old) != read(new))
        {
            // With `reboot=triple`, the kernel empties its IDT so that the next exception resets
            // the machine.
            let is_reboot = *kind == Kind::Idt
                && new.idt.limit == 0
                && scene.is_within(&["native_machine_emergency_restart"])?;
            if !is_reboot {
                scene.accuse(
                    Violation::new(*kind, format!("changed {name}")).changing(read(old), read(new)),
                );
            }
        }
        Ok(())
    }
}
