//! What a PC's firmware would leave in memory: the memory map and the ACPI tables.

mod dsdt;

use std::ops::Range;

use acpi_tables::Aml;
use acpi_tables::fadt::{FADTBuilder, Flags};
use acpi_tables::gas::{AccessSize, AddressSpace, GAS};
use acpi_tables::madt::{
    EnabledStatus, IoApic, LocalInterruptController, MADT, ProcessorLocalApic,
};
use acpi_tables::rsdp::Rsdp;
use acpi_tables::xsdt::XSDT;

use crate::devices::{apic, ioapic, power};
use crate::{Model, PhysAddr, Ram, abi, clock};

pub const RSDP: PhysAddr = PhysAddr(0xe_0000);
/// The clock, the ACPI tables and the agent's window. The guest must not use it as ordinary RAM.
pub const RESERVED: Range<u64> = clock::TICKS.0..abi::WINDOW + abi::WINDOW_SIZE as u64;

const OEM: [u8; 6] = *b"REPRIS";
const TABLE: [u8; 8] = *b"REPRISE ";
/// In the FADT's boot flags. The bits for an 8042 and for legacy devices stay clear.
const NO_VGA: u16 = 1 << 2;

/// The RAM that the guest may use.
pub fn usable_ranges(ram: &Ram) -> impl Iterator<Item = Range<u64>> + use<> {
    let above = ram
        .ranges()
        .map(|range| range.start.max(RESERVED.end)..range.end);
    std::iter::once(0..RESERVED.start).chain(above)
}

/// Describes a hardware-reduced PC: no PIC, PIT or SCI.
pub fn install(ram: &mut Ram, model: &Model) {
    let mut next = RSDP + 64;
    let mut place = |table: &dyn Aml| {
        let at = next;
        let bytes = bytes(table);
        ram.write(at, &bytes).expect("the tables fit below 1 MiB");
        next = at + bytes.len().next_multiple_of(16) as u64;
        at.0
    };

    let mut madt = MADT::new(
        OEM,
        TABLE,
        1,
        LocalInterruptController::Address(apic::REGISTERS.start as u32),
    );
    madt.add_structure(ProcessorLocalApic::new(0, 0, EnabledStatus::Enabled));
    madt.add_structure(IoApic::new(0, ioapic::REGISTERS.start as u32, 0));

    let port = |port: u16| {
        GAS::new(
            AddressSpace::SystemIo,
            8,
            0,
            AccessSize::ByteAccess,
            port.into(),
        )
    };
    let mut fadt = FADTBuilder::new(OEM, TABLE, 1)
        .dsdt_64(place(&dsdt::table(model)))
        .flag(Flags::HwReducedAcpi)
        .flag(Flags::ResetRegSup);
    fadt = fadt.flag(Flags::PwrButton).flag(Flags::SlpButton);
    fadt.iapc_boot_arch = NO_VGA.into();
    fadt.reset_reg = port(power::RESET_PORT);
    fadt.reset_value = 1;
    fadt.sleep_control_reg = port(power::SLEEP_PORT);
    fadt.sleep_status_reg = port(power::SLEEP_PORT);

    let mut xsdt = XSDT::new(OEM, TABLE, 1);
    xsdt.add_entry(place(&fadt.finalize()));
    xsdt.add_entry(place(&madt));
    let rsdp = Rsdp::new(OEM, place(&xsdt));
    ram.write(RSDP, &bytes(&rsdp))
        .expect("the tables fit below 1 MiB");
}

fn bytes(table: &dyn Aml) -> Vec<u8> {
    let mut bytes = Vec::new();
    table.to_aml_bytes(&mut bytes);
    bytes
}
