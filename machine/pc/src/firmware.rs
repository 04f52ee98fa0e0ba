//! What a PC's firmware would leave in memory: the memory map and the ACPI tables.

use std::ops::Range;

use acpi_tables::fadt::{FADTBuilder, Flags};
use acpi_tables::gas::{AccessSize, AddressSpace, GAS};
use acpi_tables::madt::{
    EnabledStatus, IoApic, LocalInterruptController, MADT, ProcessorLocalApic,
};
use acpi_tables::rsdp::Rsdp;
use acpi_tables::sdt::Sdt;
use acpi_tables::xsdt::XSDT;
use acpi_tables::{Aml, aml};

use crate::devices::{apic, ioapic, power, serial, virtio};
use crate::model::{Device, DeviceKind};
use crate::{Model, PhysAddr, Ram, abi, clock};

pub const RSDP: PhysAddr = PhysAddr(0xe_0000);
/// The clock, the ACPI tables and the agent's window. The guest must not use it as ordinary RAM.
pub const RESERVED: Range<u64> = clock::TICKS.0..abi::WINDOW + abi::WINDOW_SIZE as u64;

const OEM: [u8; 6] = *b"REPRIS";
const TABLE: [u8; 8] = *b"REPRISE ";
/// In the FADT's boot flags. The bits for an 8042 and for legacy devices stay clear.
const NO_VGA_NO_CMOS_CLOCK: u16 = 1 << 2 | 1 << 5;

/// The RAM that the guest may use.
pub fn usable_ranges(ram: &Ram) -> impl Iterator<Item = Range<u64>> + use<> {
    let above = ram
        .ranges()
        .map(|range| range.start.max(RESERVED.end)..range.end);
    std::iter::once(0..RESERVED.start).chain(above)
}

/// Describes a hardware-reduced PC: no PIC, PIT, SCI or PCI.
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
        .dsdt_64(place(&dsdt(model)))
        .flag(Flags::HwReducedAcpi)
        .flag(Flags::ResetRegSup);
    fadt = fadt.flag(Flags::PwrButton).flag(Flags::SlpButton);
    fadt.iapc_boot_arch = NO_VGA_NO_CMOS_CLOCK.into();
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

fn dsdt(model: &Model) -> Sdt {
    let (uarts, others): (Vec<&Device>, _) = model
        .devices
        .iter()
        .partition(|device| matches!(device.kind, DeviceKind::Console | DeviceKind::WakeUp));
    let mut dsdt = Sdt::new(*b"DSDT", 36, 6, OEM, TABLE, 1);
    for (number, uart) in (1u8..).zip(uarts) {
        let interrupt = aml::Interrupt::new(true, true, false, false, uart.line.into());
        let base = uart.address as u16;
        let ports = aml::IO::new(base, base, 1, serial::PORTS);
        dsdt.append_slice(&bytes(&aml::Device::new(
            format!("_SB_.COM{number}").as_str().into(),
            vec![
                &aml::Name::new("_HID".into(), &aml::EISAName::new("PNP0501")),
                &aml::Name::new("_UID".into(), &number),
                &aml::Name::new(
                    "_CRS".into(),
                    &aml::ResourceTemplate::new(vec![&interrupt, &ports]),
                ),
            ],
        )));
    }
    for (number, device) in (0u8..).zip(others) {
        let interrupt = aml::Interrupt::new(true, true, false, false, device.line.into());
        let registers =
            aml::Memory32Fixed::new(true, device.address, virtio::REGISTERS_SIZE as u32);
        dsdt.append_slice(&bytes(&aml::Device::new(
            format!("_SB_.VIO{number}").as_str().into(),
            vec![
                &aml::Name::new("_HID".into(), &"LNRO0005"),
                &aml::Name::new("_UID".into(), &number),
                &aml::Name::new(
                    "_CRS".into(),
                    &aml::ResourceTemplate::new(vec![&registers, &interrupt]),
                ),
            ],
        )));
    }
    dsdt.append_slice(&bytes(&aml::Name::new(
        "_S5_".into(),
        &aml::Package::new(vec![&power::SOFT_OFF]),
    )));
    dsdt
}

fn bytes(table: &dyn Aml) -> Vec<u8> {
    let mut bytes = Vec::new();
    table.to_aml_bytes(&mut bytes);
    bytes
}
